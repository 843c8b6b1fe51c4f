"""The pattern that predicts a number, from voxels, regions or tables of measures."""

from bidsssm.methods.outcome.analysis import OutcomePlan
from bidsssm.methods.outcome.design import by_outcome
from bidsssm.methods.outcome.report import describe
from bidsssm.methods.outcome.settings import OutcomeSettings
from bidsssm.methods.registry import Method

METHOD = Method(
    name="outcome", settings=OutcomeSettings, plan=OutcomePlan, describe=describe, design=by_outcome
)
