"""One analysis, from found inputs to numbers and words. The API and the workflow both call this."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import SITE, Cohort, Measurements, scan_names
from bidsssm.core.errors import Verdict, listing, refusal
from bidsssm.estimators.types import CannotFitError, NotConvergedError
from bidsssm.images.preparation import ScanStore
from bidsssm.inputs.cohorts import AnalysisInputs, set_aside
from bidsssm.inputs.features.feature_set import assemble
from bidsssm.inputs.new_scans import NewScans
from bidsssm.methods.conclusion import Result
from bidsssm.methods.duplicates import without_copies
from bidsssm.methods.failures import check_failures, with_failures
from bidsssm.methods.scan_limits import with_local_limits, with_measured_edge
from bidsssm.methods.selection import Selection, choose_columns, has_signed_values, usable_regions
from bidsssm.methods.settings import (
    AnalysisSettings,
    Context,
    Masked,
    Validated,
    check_sizes,
    method_module,
)
from bidsssm.model.covariates import check_covariates, strange_covariates, usable_controls
from bidsssm.model.deviation import Deviation, deviation_of
from bidsssm.model.recognition import recognise
from bidsssm.model.schema import FittedModel
from bidsssm.model.scoring import partly_in_sample, score_scans
from bidsssm.model.verdicts import with_verdicts
from bidsssm.report.parts import ReportPart
from bidsssm.report.sections.cohort import copy_warnings, selection_part, set_aside_warnings


def run_analysis(
    found: AnalysisInputs, settings: AnalysisSettings, *, context: Context, store: ScanStore
) -> tuple[Result[Any], ReportPart]:
    """The store must have the scans."""
    cohort, data = _screened(found, settings, context.name, store)
    if isinstance(settings, Validated):
        settings = settings.with_repeats(len(set(cohort.families[cohort.deriving])))
    settings = settings.for_size(len(set(cohort.participants[cohort.deriving])), data.space.size)
    with _explained(context.name):
        result = method_module(settings.method).derive(
            settings, cohort, data, replace(context, origin=found.origin)
        )
    section = importlib.import_module(
        f"bidsssm.report.sections.{settings.method.replace('-', '_')}"
    )
    part: ReportPart = section.describe(result, settings)
    return replace(result, model=result.model.changed(cautions=part.cautions)), part


def check_tables(found: AnalysisInputs, settings: AnalysisSettings, name: str) -> list[str]:
    """What `run_analysis` would refuse or warn of in features that need no image to be read."""
    cohort, data = _screened(found, settings, name, ScanStore())
    selection: Selection = None
    if settings.is_of_measures(cohort):
        from bidsssm.methods.measures import usable_columns

        with _explained(name):
            data, selection = usable_columns(cohort, data)
    elif found.origin is None:
        data, selection = (
            choose_columns(settings, cohort, data)
            if isinstance(settings, Masked)
            else usable_regions(cohort, data)
        )
    screening = set_aside_warnings(cohort) + copy_warnings(cohort)
    return screening + selection_part(selection, settings, cohort, data).warnings


def _screened(
    inputs: AnalysisInputs, settings: AnalysisSettings, name: str, store: ScanStore
) -> tuple[Cohort, Measurements]:
    """The cohort without its failed scans and its copies."""
    cohort = inputs.cohort
    data = assemble(inputs.sets, store)
    data = replace(data, signed=settings.takes_signed_values and has_signed_values(cohort, data))
    if inputs.origin is not None:
        cohort = with_local_limits(cohort, data)
    data = with_failures(settings, cohort, data)
    # A calibration learns only from its controls, and declines a patient's scan like any new one.
    check_failures(
        cohort, data.failures, cohort.deriving if inputs.origin is None else cohort.references
    )
    if data.failures:
        cohort = set_aside(cohort, data.failures, settings, inputs.site_records)
    cohort, data = without_copies(with_measured_edge(cohort, data), data)
    names = scan_names(cohort.scans)
    notes = []
    if cohort.set_aside:
        notes.append(f"These failed: {listing(cohort.set_aside, 6)}.")
    if cohort.copies:
        copies = listing((f"{names[a]} = {names[b]}" for a, b in cohort.copies), 6)
        notes.append(f"Copies count once: {copies}.")
    check_sizes(name, settings, cohort.scans, " ".join(notes))
    return _with_adjustable_controls(cohort), data


def _with_adjustable_controls(cohort: Cohort) -> Cohort:
    """z and adjusted z refer to the same controls, or their two means would differ by someone."""
    if not cohort.covariates:
        return cohort
    controls = cohort.adjusters[cohort.references]
    check_covariates(controls)
    usable = pd.Series(usable_controls(controls), controls.index)
    if cohort.sites.names:  # a site with none to adjust by still needs its own mean
        usable |= ~usable.groupby(controls[SITE]).transform("any")
    return replace(cohort, unadjustable=tuple(usable.index[~usable]))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except NotConvergedError as error:
        remedy = "Look for extreme values in the features, or choose a less extreme setting."
        raise refusal(f"analyses.{name}", str(error), remedy) from None
    except CannotFitError as error:
        remedy = "Folds hold fewer scans than the cohort. Add some, or simplify the settings."
        raise refusal(f"analyses.{name}", f"cannot be fitted: {error}", remedy) from None


def score_new(
    model: FittedModel, scans: NewScans, store: ScanStore
) -> tuple[pd.DataFrame, Measurements | None]:
    """A row for each scan and then for each refused one, and the scans' values."""
    data = assemble(scans.sets, store).within(model.space) if scans.keys else None
    people = np.array([person for person, _ in scans.keys])
    rows = [score_scans(model, data, scans.facts, participants=people)] if data else []
    if scans.refused:
        refused = {"role": "prospective", "status": "declined", "is_held_out": False}
        rows.append(pd.DataFrame({**refused, "reason": list(scans.refused.values())}))
    identity = pd.DataFrame([*scans.keys, *scans.refused], columns=["participant_id", "session_id"])
    scores = pd.concat([identity.assign(group=np.nan), pd.concat(rows, ignore_index=True)], axis=1)
    return with_verdicts(model, scores, scans.facts), data


def deviations(
    model: FittedModel, scans: NewScans, scores: pd.DataFrame, data: Measurements
) -> Iterator[Deviation | None]:
    """For each scan of `data`. One that is declined, or from a strange scanner, has none."""
    known, _ = recognise(model, data, scores["participant_id"].to_numpy()[: len(scans.keys)])
    controls = set(known.index[known["is_control"] == 1] if "is_control" in known else ())
    strange = strange_covariates(model.adjustment, scans.facts) if model.adjustment else {}
    for row, site in enumerate(scans.facts[SITE]):
        is_foreign = bool(model.sites.known) and pd.isna(site) and not model.sites.confounded
        if (
            model.norms is None
            or is_foreign
            or row in strange
            or scores.at[row, "status"] == "declined"
        ):
            yield None
        else:
            yield deviation_of(
                model.norms, data.rows[row], scans.facts.iloc[[row]], is_among=row in controls
            )


def flag_follow_ups(
    model: FittedModel, scores: pd.DataFrame, existing: Sequence[pd.Series] = ()
) -> pd.DataFrame:
    """`existing` are rows of the same people's other scans."""
    doubt = Verdict(
        reason="another scan of this person was in the derivation, so this result is partly in "
        "sample "
        "and cannot be compared with that one's; rerun the group level to hold out both"
    )
    known = pd.concat([scores, pd.DataFrame(existing)], ignore_index=True)
    scores = scores.astype({"reason": object})
    for _, sessions in known.groupby("participant_id"):
        for row in sessions.index[partly_in_sample(model, sessions)].intersection(scores.index):
            reason = scores.at[row, "reason"]
            verdict = Verdict(reason=reason if isinstance(reason, str) else None).joined(doubt)
            scores.at[row, "status"], scores.at[row, "reason"] = verdict
    return scores
