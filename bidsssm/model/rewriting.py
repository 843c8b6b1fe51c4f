"""What a model of an earlier format may reveal, and a copy of it that does not."""

from typing import NamedTuple

import numpy as np

from bidsssm import __version__
from bidsssm.core.errors import InputError, refusal
from bidsssm.core.features import TemplateRecipe
from bidsssm.model.covariates import FEWEST_IN_A_CATEGORY
from bidsssm.model.privacy import FEWEST_PEOPLE, outer_limits
from bidsssm.model.schema import FORMAT_VERSION, Discrimination, FittedModel, Privacy
from bidsssm.model.stages import (
    Adjustment,
    ClassReference,
    ControlReference,
    ProfileStage,
    RadialDecision,
)

# An old file does not say how much each person weighs in its pattern. Below this many people,
# one of them often has half of the weight.
_FEWEST_BEHIND_A_PATTERN = 20
_REVEALS = {
    1: "is a model of 0.1.0, which holds participants' data: their scores, and often their "
    "measurements",
    2: "is a model of 0.2.0, from which a participant's data may be recovered: their scan, their "
    "measurements or their score",
}


def privacy_warning(model: FittedModel) -> str | None:
    """What a model of an earlier format may reveal. None for one of today's."""
    if model.format_version == FORMAT_VERSION:
        return None
    return (
        f"{model.name} {_REVEALS[model.format_version]}. Before you share it, use bidsssm-rewrite "
        "or derive it again."
    )


class Rewritten(NamedTuple):
    model: FittedModel
    losses: list[str]  # what the copy can no longer do


def rewritten(model: FittedModel) -> Rewritten:
    """An old model in today's format, which gives new people the scores that it gave."""
    if model.format_version == FORMAT_VERSION:
        return Rewritten(model, [])
    sizes = _group_sizes(model)
    _check_mendable(model, sizes)
    losses = []
    if model.adjustment and _singles_out(model.adjustment, model.controls.count):
        if model.format_version > 1:  # its verdicts and its test are of the adjusted score
            raise _unmendable(model, "its adjustment for covariates singles out a few controls")
        model = model.changed(reference=model.controls.changed(adjustment=None))
        losses.append("Its adjustment for covariates singled out a few controls, and is left out.")
    if model.format_version == 1:
        model = _without_single_values(model, sizes)
    # Which people had which measure is not recorded, so two means of a table may differ by one.
    has_safe_groups = model.is_pattern and min(sizes) >= FEWEST_PEOPLE
    if model.norms and not (has_safe_groups and _is_of_all_controls(model)):
        model = model.changed(norms=None)
        losses.append("It gives no deviation maps, as those could have shown one participant.")
    if isinstance(model.reference, ControlReference) and not has_safe_groups:
        if model.reference.mean_values is not None:
            losses.append("Its pages no longer show how much each measure adds to the score.")
        model = model.changed(reference=model.reference.changed(mean_values=None))
    copy = model.changed(
        format_version=FORMAT_VERSION,
        software_version=__version__,
        privacy=Privacy.of(1 / max(min(sizes), FEWEST_IN_A_CATEGORY), covers_pattern=False),
        known_scans=None,
    )
    return Rewritten(copy, losses)


def _unmendable(model: FittedModel, cause: str) -> InputError:
    return refusal(
        f"Model {model.name}",
        f"cannot be made safe to send without changing its scores: {cause}",
        "It must be derived again, as with --study code/study.toml of its output folder. Until "
        "then it still scores, but keep it private.",
    )


def _group_sizes(model: FittedModel) -> list[int]:
    """Of the people whose scans the model holds means of, controls first."""
    apparent = model.performance.apparent
    if isinstance(apparent, Discrimination) and model.origin is None:
        return [apparent.controls, apparent.cases]
    if isinstance(model.reference, ClassReference):
        return [FEWEST_PEOPLE] * len(model.groups)  # the fewest that it can have been derived from
    return [model.reference.count]


def _check_mendable(model: FittedModel, sizes: list[int]) -> None:
    fewest = _FEWEST_BEHIND_A_PATTERN if model.is_pattern and not model.origin else FEWEST_PEOPLE
    if sum(sizes) < fewest:
        raise _unmendable(model, f"it rests on only {sum(sizes)} people")
    for recipe in model.recipes:
        template = recipe.template if isinstance(recipe, TemplateRecipe) else None
        if template and template.modes is not None and template.modes.any():
            cause = "it aligns scans by their leading components, of which one may be one person"
            raise _unmendable(model, cause)
    if model.correction and model.correction.slopes:
        cause = "it removes covariates, whose effect may be that of one unusual person"
        raise _unmendable(model, cause)


def _is_of_all_controls(model: FittedModel) -> bool:
    assert model.norms is not None
    if model.norms.levels:
        return False
    return isinstance(model.reference, ClassReference) or model.norms.count == model.reference.count


def _singles_out(adjustment: Adjustment, controls: int) -> bool:
    """Whether it lacks a few of the controls, or has a category of one or two."""
    gram = np.linalg.inv(adjustment.inverse_gram)
    size = gram[0, 0]
    counts = []
    at = 1  # after the intercept
    for levels in adjustment.levels.values():
        width = len(levels) - 1 if levels else 1
        sums = gram[0, at : at + width]
        if np.allclose(sums, gram.diagonal()[at : at + len(sums)]):  # of zeros and ones
            counts += [*sums, size - sums.sum()]
        at += len(sums)
    if lacking := controls - round(size):
        counts.append(lacking)
    return bool(min(counts, default=size) < FEWEST_IN_A_CATEGORY - 0.5)


def _without_single_values(model: FittedModel, sizes: list[int]) -> FittedModel:
    """Format 1 has exact ranges, medians, quantiles and support vectors."""
    stage = model.preparation
    decision = model.decision
    reference = model.reference
    if isinstance(reference, ControlReference):
        # A calibrated model records the size of its controls alone.
        size_of_group = {model.groups[label]: size for label, size in enumerate(sizes)}
        reference = _coarse_reference(reference, size_of_group)
    if isinstance(stage, ProfileStage):
        stage = stage.rounded()
    else:
        limits = np.transpose(list(map(outer_limits, stage.lowest, stage.highest, stage.sd)))
        lowest, highest = limits
        stage = stage.changed(lowest=lowest, highest=highest)
        if isinstance(decision, RadialDecision):
            sd = model.controls.sd or float(decision.at(decision.centres).std())
            decision = decision.stand_in(decision.centres, limits, sd)
    return model.changed(preparation=stage, decision=decision, reference=reference)


def _coarse_reference(reference: ControlReference, sizes: dict[str, int]) -> ControlReference:
    adjustment = reference.adjustment
    if adjustment:
        ranges = {
            name: outer_limits(low, high, (high - low) / 4)
            for name, (low, high) in adjustment.ranges.items()
        }
        adjustment = adjustment.changed(ranges=ranges)
    # A quantile can be one person's z. Steps of a half hide that, and still draw the range.
    quantiles = {
        group: tuple(round(2 * z) / 2 for z in values)
        for group, values in reference.quantiles.items()
        if sizes.get(group, 0) >= FEWEST_PEOPLE
    }
    return reference.changed(quantiles=quantiles, adjustment=adjustment)
