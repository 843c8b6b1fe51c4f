"""Scores against clinical measures, and from one session to the next."""

from collections.abc import Iterator

import pandas as pd

from bidsssm.analyses.settings import EVERYONE
from bidsssm.analyses.tell.confounds import long_format
from bidsssm.analyses.tell.wording import p_text, with_interval
from bidsssm.core.blocks import Block, Chart, Panel, Section, Table
from bidsssm.core.cohort import Cohort
from bidsssm.core.errors import listing
from bidsssm.core.model import Model
from bidsssm.core.result import Account
from bidsssm.estimators.statistics import agreement_icc, mean_change, pearson

_FEWEST_PAIRS = 3


def clinical_account(
    model: Model, cohort: Cohort, scores: pd.DataFrame, columns: tuple[str, ...]
) -> Account:
    if not columns:
        return Account()
    values = long_format(cohort, scores, columns)
    rows = []
    for (column, group), part in values.groupby(["column", "group"], sort=False):
        linear = pearson(part["value"].to_numpy(), part["z"].to_numpy())
        ranked = pearson(part["value"].rank().to_numpy(), part["z"].rank().to_numpy())
        row = {"column": column, "group": group, "n": len(part), "r": linear.value}
        row |= {"r_lower": linear.lower, "r_upper": linear.upper, "p": linear.p}
        rows.append(row | {"spearman": ranked.value, "spearman_p": ranked.p})
    if not rows:
        return Account(warnings=["No scored participant has a value in the `clinical` columns."])
    description = (
        "Pearson's r with its 95% interval, and Spearman's, within each group: across groups they "
        "would only restate the diagnosis. One scan a person; p is not corrected for multiplicity."
    )
    points = Table(
        "clinicalvalues", "Clinical values", "Each scan's z and values.", values, shown=0
    )
    panels = tuple(
        Panel("points", points, "value", "z", name, "z", "group", {"column": name}, fit=True)
        for name in columns
    )
    blocks: list[Block] = [
        Table("clinical", "Correlation with clinical measures", description, pd.DataFrame(rows)),
        Chart("Score against clinical measures", "Each group has its least-squares line.", panels),
    ]
    methods = ["z was correlated with clinical measures within each group."]
    features = {name.casefold() for name in getattr(model.space, "names", ())}
    circular = [name for name in columns if name.casefold() in features]
    warnings = [
        f"The score is computed from {listing(circular)}, so its correlation with that is circular."
    ] * bool(circular)
    return Account([], warnings, [Section("Clinical measures", blocks)], methods)


def changes(scores: pd.DataFrame) -> pd.DataFrame:
    """Each later session against the person's first scored one. `scores` is in time order."""
    scored = scores.loc[scores["z"].notna(), ["participant_id", "session_id", "group", "z"]]
    first = scored.drop_duplicates("participant_id")
    pairs = first.merge(
        scored.drop(first.index), on="participant_id", suffixes=("_first", "_later")
    )
    return pairs.assign(change=pairs["z_later"] - pairs["z_first"])


def _pairs_by_group(pairs: pd.DataFrame) -> Iterator[tuple[str, str, str, pd.DataFrame]]:
    """For each two sessions everyone, and then each group if there are several."""
    for (first, later), part in pairs.groupby(["session_id_first", "session_id_later"]):
        groups = list(part.groupby("group_first"))
        for group, people in [(EVERYONE, part), *groups * (len(groups) > 1)]:
            if len(people) >= _FEWEST_PAIRS:
                yield first, later, group, people


def sessions_account(cohort: Cohort, scores: pd.DataFrame) -> Account:
    pairs = changes(scores.assign(group=cohort.group_names))
    if pairs.empty:
        return Account()
    rows, summary = [], []
    for first, later, group, part in _pairs_by_group(pairs):
        change = mean_change(part["change"].to_numpy())
        icc, lower, upper = agreement_icc(part[["z_first", "z_later"]].to_numpy())
        row = {
            "first": first,
            "later": later,
            "group": group,
            "n": len(part),
            "mean_change": change.value,
        }
        row |= {"change_lower": change.lower, "change_upper": change.upper, "p": change.p}
        rows.append(row | {"icc": icc, "icc_lower": lower, "icc_upper": upper})
        who = "people" if group == EVERYONE else f"people of group {group}"
        summary.append(
            f"From {first} to {later}, z changed by {change.value:+.2f} on average in {len(part)} "
            f"{who} ({p_text(change.p)}), with an ICC of {with_interval(icc, (lower, upper))}."
        )
    repeated = scores["participant_id"].isin(pairs["participant_id"]) & scores["z"].notna()
    frame = scores.loc[repeated, ["participant_id", "session_id", "z"]]
    paths = Table("sessionvalues", "Sessions", "z of each repeated scan.", frame, shown=0)
    panel = Panel("paths", paths, "session_id", "z", "Session", "z", path="participant_id")
    caption = "One line a person. All scans of a derivation participant are held out together."
    blocks: list[Block] = [
        Chart("z from session to session", caption, (panel,)),
        Table("change", "Each person's change", "Later z less the first z.", pairs, shown=0),
    ]
    description = (
        "Mean change in z with a paired t-test, and the absolute-agreement ICC(A,1), with 95% "
        "intervals. The ICC is test-retest reliability only if nothing should have changed, "
        "and over all groups it also counts the difference between them."
    )
    if rows:
        blocks.insert(0, Table("retest", "Change and agreement", description, pd.DataFrame(rows)))
    methods = ["Agreement between sessions is the two-way, single-measure ICC(A,1)."] * bool(rows)
    return Account(summary[:3], sections=[Section("Repeated sessions", blocks)], methods=methods)
