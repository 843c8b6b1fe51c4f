"""Who the people were: each group of each cohort, and its tests against the controls."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import DERIVATION, DESCRIBED, Cohort, category_of
from bidsssm.estimators.group_tests import independence_p
from bidsssm.estimators.statistics import group_p

_MOST_CATEGORIES = 8
_COLUMNS = ["cohort", "group", "people", "variable", "category", "n", "mean", "sd", "p"]


def demographics_of(cohort: Cohort) -> pd.DataFrame:
    """A row for each cohort, group and variable, and for each of a variable's categories.

    `n` counts those who have a value, or that category. `p` is against the first group.
    """
    scans = cohort.scans[["person", "label", "visit"]].assign(cohort=cohort.cohort_names)
    scans = scans[scans["cohort"] != ""].sort_values("visit", kind="stable")
    scans = scans.drop_duplicates(["cohort", "person", "label"])
    variables = _variables(cohort, scans.index)
    rows = []
    for name in (DERIVATION, *cohort.test_cohorts):
        members = scans[scans["cohort"] == name]
        controls = members[members["label"] == 0]
        for label, group in enumerate(cohort.groups):
            people = members[members["label"] == label]
            if people.empty:
                continue
            who = {"cohort": name, "group": group, "people": len(people)}
            against = controls if label else controls.iloc[:0]
            described = [
                who | {"variable": variable} | row
                for variable, values in variables.items()
                for row in _described(values, people, against)
            ]
            rows += described or [who]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"n": "Int64"})


def _variables(cohort: Cohort, rows: pd.Index) -> dict[str, pd.Series]:
    """Two numbers alone, such as 1 and 2 for the sexes, are categories."""
    variables: dict[str, pd.Series] = {}
    for column, cells in cohort.facts.loc[rows].items():
        name = str(column).removeprefix(DESCRIBED)
        values = cells.dropna()
        if name.startswith(" ") or name.casefold() in map(str.casefold, variables) or values.empty:
            continue
        if values.dtype.kind == "f" and values.nunique() > 2:
            variables[name] = values
        elif values.nunique() <= _MOST_CATEGORIES:
            meanings = cohort.category_meanings.get(name, {})
            categories = [meanings.get(each, each) for each in map(category_of, values)]
            variables[name] = pd.Series(pd.Categorical(categories), values.index)
    return variables


def _described(
    values: pd.Series, people: pd.DataFrame, controls: pd.DataFrame
) -> Iterator[dict[str, Any]]:
    theirs = values[values.index.isin(people.index)]
    if theirs.empty:
        return
    both = pd.concat([people, controls]).join(values.rename("value"), how="inner")
    p = _p_between(both)
    if values.dtype.kind == "f":
        yield {"n": len(theirs), "mean": theirs.mean(), "sd": theirs.std(), "p": p}
        return
    for category, count in theirs.value_counts(sort=False).items():
        yield {"category": category, "n": count, "p": p}


def _p_between(both: pd.DataFrame) -> float:
    is_case = (both["label"] > 0).to_numpy()
    values = both["value"]
    if min(is_case.sum(), (~is_case).sum()) < 2 or values.nunique() < 2:
        return np.nan
    people = both["person"].to_numpy(dtype=str)
    if values.dtype.kind == "f":
        return float(group_p(values.to_numpy()[:, np.newaxis], is_case, people)[0])
    if len(set(people)) < len(people):  # the same people in both groups
        return np.nan
    return independence_p(pd.crosstab(is_case, values.to_numpy(dtype=str)).to_numpy())
