"""How far other scanners would move a model's score, and what was done against that."""

from typing import Any

import pandas as pd

from bidsssm.core.acquisition import ScannerEffect
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.model.acquisition_check import MOST_PORTABLE_SHIFT, AcquisitionCheck
from bidsssm.model.schema import FittedModel
from bidsssm.model.stages import OutcomeReference
from bidsssm.report.parts import ReportPart, ResultTable, section_of

_EFFECTS = {
    ScannerEffect.RESOLUTION: "Resolution and filter",
    ScannerEffect.MOTION: "Head motion",
    ScannerEffect.SCATTER: "Scatter correction",
    ScannerEffect.CONVERGENCE: "Number of iterations",
    ScannerEffect.ATTENUATION: "Attenuation correction",
    ScannerEffect.AXIAL_GAIN: "Axial sensitivity",
    ScannerEffect.UNIFORMITY: "Uniformity",
    ScannerEffect.ALIGNMENT: "Residual misalignment",
}


def other_scanners_part(result: AnalysisResult[Any], settings: AnalysisSettings) -> ReportPart:
    model = result.model
    is_robust = any(pattern.robust for pattern in model.patterns)
    part = ReportPart(methods=_methods(result, settings) if is_robust else [])
    if settings.robust and not is_robust:
        idle = (
            "`robust` has no effect here. It applies to a pattern of PET or perfusion images in a "
            "template's space, and needs groups, an outcome or visits to choose its strength by."
        )
        part += ReportPart(warnings=[idle])
    check = model.acquisition
    if check is None or not model.has_score:
        return part
    part += section_of("Other scanners", [_table(model, check, is_robust=is_robust)])
    if model.found is False or model.sites.confounded:
        return part
    return part + _conclusion(model, check, is_robust=is_robust)


def _shift_text(model: FittedModel, shift: float) -> str:
    if isinstance(model.reference, OutcomeReference):
        return f"the prediction by about {shift:.2f} times its own error (RMS)"
    return f"z by about {shift:.2f} (RMS)"


def _conclusion(model: FittedModel, check: AcquisitionCheck, *, is_robust: bool) -> ReportPart:
    shift = check.shift
    amount = _shift_text(model, shift.used)
    moves = f"In simulation, another scanner or reconstruction moves {amount}"
    if shift.used < shift.published:
        moves += f", against {shift.published:.2f} for the published score"
    if check.is_portable:
        return ReportPart(summary=[f"{moves}. Results from other scanners are provisional."])
    cause = ""
    if is_robust and shift.used > shift.published / 2:
        cause = " A stronger filter against scanner effects would have weakened the pattern."
    remedy = "calibrated on controls" if model.can_be_calibrated else "derived again with scans"
    warning = (
        f"{moves}.{cause} That is over {MOST_PORTABLE_SHIFT}, so this model gives no verdict on a "
        f"scanner that it does not know until it is {remedy} from there."
    )
    return ReportPart(warnings=[warning])


def _table(model: FittedModel, check: AcquisitionCheck, *, is_robust: bool) -> ResultTable:
    shifts = {_EFFECTS[effect]: shift for effect, shift in check.shifts.items()}
    motion = _EFFECTS[ScannerEffect.MOTION]
    shifts |= {"All of these together": check.shift, motion: shifts.pop(motion)}
    frame = pd.DataFrame(
        [(name, shift.used, shift.published) for name, shift in shifts.items()],
        columns=["effect", "robust", "published"],
    )
    unit = "SDs of the controls"
    if isinstance(model.reference, OutcomeReference):
        unit = "multiples of the prediction's error"
    description = (
        f"The RMS shift of the score, in {unit}, that is expected from each common difference "
        "between scanners. The differences were simulated on this cohort's mean image."
    )
    if len(model.patterns) > 1:
        description += " These are of the pattern that shifts most."
    if not is_robust:
        frame = frame.drop(columns="robust")
    return ResultTable("scannershifts", "Shifts between scanners", description, frame.round(2))


def _methods(result: AnalysisResult[Any], settings: AnalysisSettings) -> list[str]:
    model = result.model
    strengths = [pattern.robust.strength for pattern in model.patterns if pattern.robust]
    if result.fit.scanner_changes is None or settings.locked_models:
        choice = "The filter was that of the original model."
    else:
        listed = ", ".join(f"{strength:g}" for strength in strengths)
        choice = (
            "The filter's strength was chosen anew in every fold, permutation and resample of the "
            f"validation, and was {listed} in the final model (0 is no filter)."
        )
    has_contrast = any(p.robust and p.robust.contrast is not None for p in model.patterns)
    contrast = ", and each score was corrected for the scan's contrast" if has_contrast else ""
    return [
        "Since scores shift between scanners and reconstructions [@Tomse2018], differences of "
        "resolution, motion, scatter, convergence, attenuation and sensitivity were simulated on "
        f"the mean image and filtered out of the scoring weights{contrast}. {choice} The pattern "
        "that is shown is the unfiltered one."
    ]
