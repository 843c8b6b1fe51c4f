"""Each measure on its own, under each normalisation, left beside right."""

import re

import numpy as np
import pandas as pd

from bidsssm.core.blocks import Block, Chart, Panel, Section, Table
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.estimators.tabular.univariate import univariate_tests

_FDR = 0.05
_MOST_DRAWN = 20
_SIDE = re.compile(r"(?<![A-Za-z])((?i:left|right|lh|rh))(?![a-z])[-_. ]?|[-_. ]([LR])$")


def side_of(name: str) -> tuple[str, str]:
    """A name without its side, and the side: left, right or none."""
    if not (found := _SIDE.search(name)):
        return name, "none"
    side = "left" if (found[1] or found[2])[0] in "lL" else "right"
    return (name[: found.start()] + name[found.end() :]).strip("-_. ") or name, side


def univariate_section(cohort: Cohort, data: Measurements) -> Section:
    frames = []
    labels, people = cohort.labels[cohort.deriving], cohort.participants[cohort.deriving]
    for name, variants in data.variants.items():
        for way, table in variants.items():
            tests = univariate_tests(table.to_numpy(dtype=float)[cohort.deriving], labels, people)
            columns = {"feature": table.columns, "difference": tests.difference, "t": tests.t}
            frames.append(
                pd.DataFrame(
                    {"features": name, "normalisation": way, **columns, "p": tests.p, "q": tests.q}
                )
            )
    frame = pd.concat(frames, ignore_index=True).dropna(subset="p")
    frame = frame.sort_values("p", kind="stable")
    used = {recipe.name: recipe.normalise_by or "raw" for recipe in cohort.recipes}
    significant = (frame["q"] < _FDR) & (frame["normalisation"] == frame["features"].map(used))
    frame["drawn"] = significant & (significant.cumsum() <= _MOST_DRAWN)
    test = f"The paired t-test ({tests.pairs} pairs)" if tests.pairs else "Student’s t-test"
    description = (
        f"{test} of cases less controls in the "
        "derivation, and q, the Benjamini-Hochberg FDR within each set and normalisation."
    )
    tested = Table("univariate", "Univariate tests", description, frame, shown=0)
    blocks: list[Block] = [
        tested,
        Table("sides", "Left beside right", description, _by_side(frame), 20),
    ]
    if significant.any():
        caption = (
            f"The strongest of the {significant.sum()} features that differ at an FDR of "
            f"{_FDR:.0%}, "
            f"as the model gets them. Red is higher in {cohort.groups[1]}, and blue lower."
        )
        panel = Panel("ranking", tested, "t", "feature", "t", "", where={"drawn": True})
        blocks.append(Chart("Significant regions", caption, (panel,)))
    else:
        blocks.append(f"No feature differs between the groups at an FDR of {_FDR:.0%}.")
    return Section("Each feature alone", blocks)


def _by_side(frame: pd.DataFrame) -> pd.DataFrame:
    rows: dict[tuple[str, str, str], dict[str, float]] = {}
    for test in frame.itertuples():
        region, side = side_of(test.feature)
        ending = "" if side == "none" else f"_{side}"
        if f"p{ending}" in rows.get((test.features, region, test.normalisation), {}):
            region = test.feature
        row = rows.setdefault((test.features, region, test.normalisation), {})
        row |= {f"p{ending}": test.p, f"q{ending}": test.q}
    names = ["features", "region", "normalisation"]
    columns = ["p_left", "p_right", "q_left", "q_right", "p", "q"]
    wide = pd.DataFrame(
        [dict(zip(names, key, strict=True)) | row for key, row in rows.items()],
        columns=names + columns,
    )
    first_seen = wide.groupby(names[:2], sort=False).ngroup()
    return wide.iloc[np.lexsort((wide["normalisation"] != "raw", first_seen))]
