"""What sentences call a model's groups and its pattern."""

from bidsssm.core.cohort import Cohort
from bidsssm.derivation.settings import EVERYONE
from bidsssm.model.schema import FittedModel, ModelStages


def group_name(model: ModelStages | Cohort, group: str) -> str:
    """Its meaning in the table's sidecar or, failing that, its label."""
    if group == EVERYONE:
        return "the cohort"
    return model.meanings.get(group) or (f"group {group}" if group[:1].isdigit() else group)


def pattern_name(model: FittedModel) -> str:
    noun = "pattern" if model.is_pattern else "score"
    name = (model.prognosis and model.prognosis.pattern) or model.name
    if len(model.groups) == 2 and (disease := model.meanings.get(model.groups[1])):
        return f"the {disease} {noun} ({name})"
    return f"the {noun} {name}" if name != noun else f"the {noun}"
