"""Who is in a normal database."""

from dataclasses import replace

from bidsssm.core.cohort import NO_GROUP
from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.inputs.designs import Roster, by_groups
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.table import label_key
from bidsssm.inputs.timeline import Timeline
from bidsssm.methods.norms.settings import NormsSettings

_OF_A_DIAGNOSIS = (
    *("diagnosis", "dx", "dxbl", "dxgroup", "group", "researchgroup", "diagnosticgroup"),
    *("disease", "condition", "status", "patient", "class", "label"),
)


def of_controls(
    settings: NormsSettings, keys: list[Key], facts: Facts, timeline: Timeline
) -> Roster:
    """Everyone who is chosen is a control. The others are only read."""
    roster = by_groups(settings, keys, facts, timeline)
    if settings.group_column:
        return roster
    scans = roster.scans
    chosen = [key for key, is_eligible in zip(keys, scans["eligible"], strict=True) if is_eligible]
    _check_one_diagnosis(settings, chosen, facts)
    labels = scans["label"].where(scans["eligible"], NO_GROUP)
    counted = scans["counted"] & scans["eligible"]
    return replace(roster, scans=scans.assign(label=labels, counted=counted))


def _check_one_diagnosis(settings: NormsSettings, keys: list[Key], facts: Facts) -> None:
    """Patients among the controls would hide their own disease from every later reading."""
    columns = [name for name in facts.columns if header_key(name) in _OF_A_DIAGNOSIS]
    if set(map(header_key, columns)) & set(map(header_key, settings.derive_on)):
        return
    for column in columns:
        labels = {label_key(cell): cell for cell in facts.text(column, keys).dropna()}
        if len(labels) > 1:
            cause = f"has {listing(sorted(labels.values()))}, and a normal database takes controls"
            remedy = f"Name every label that is a control's, as in --derive-on {column}=LABEL."
            raise refusal(f"column '{column}'", cause, remedy, ExitCode.USAGE)
