"""Who counts where a number and not a group is the truth."""

import numpy as np
import pandas as pd

from bidsssm.core.cohort import scan_names
from bidsssm.core.errors import listing, refusal
from bidsssm.core.reasons import reason
from bidsssm.inputs.designs import Roster, check_earliest, ungrouped_scans, with_roles
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.timeline import Timeline
from bidsssm.methods.outcome.settings import OutcomeSettings

_FEWEST_LEVELS = 5


def by_outcome(
    settings: OutcomeSettings, keys: list[Key], facts: Facts, timeline: Timeline
) -> Roster:
    """Each person's earliest scan that has a value counts."""
    scans = ungrouped_scans(settings, keys, facts)
    scans["value"] = facts.numbers(settings.outcome, keys)
    _check_values(settings.outcome, scans[scans["eligible"]])
    measured = scans.dropna(subset="value")
    preferred = measured.sort_values("eligible", ascending=False, kind="stable")
    scans = with_roles(scans, scans.index.isin(preferred.drop_duplicates("participant_id").index))
    check_earliest(scans, timeline)
    lacking = scans[scans["eligible"] & ~scans["participant_id"].isin(measured["participant_id"])]
    why = reason("no_outcome", column=settings.outcome)
    return Roster(scans, dict.fromkeys(scan_names(lacking), why))


def _check_values(column: str, eligible: pd.DataFrame) -> None:
    where = f"outcome '{column}'"
    measured = eligible.dropna(subset="value")
    people = eligible["participant_id"].nunique()
    having = measured["participant_id"].nunique()
    levels = np.unique(measured["value"])
    if 2 * having < people:
        cause = f"is mostly missing: only {having} of {people} people have it"
        raise refusal(
            where, cause, "Choose the people who have it with `derive_on`, or fill it in."
        )
    if len(levels) == 1:
        cause = f"is constant: everyone has {levels[0]:g}"
        raise refusal(where, cause, "Choose a column that varies.")
    if len(levels) < _FEWEST_LEVELS:
        cause = f"has only {len(levels)} levels ({listing(f'{level:g}' for level in levels)})"
        remedy = "Treat them as groups, with `group_column`, `case` and `control`."
        raise refusal(where, cause, remedy)
