"""The time to an event: of a locked pattern, or with a new pattern that predicts it."""

from bidsssm.methods.registry import Method, always
from bidsssm.methods.survival.analysis import SurvivalPlan, apply_locked
from bidsssm.methods.survival.design import by_follow_up
from bidsssm.methods.survival.report import describe
from bidsssm.methods.survival.settings import SurvivalSettings

METHOD = Method(
    name="survival",
    settings=SurvivalSettings,
    plan=SurvivalPlan,
    describe=describe,
    apply=apply_locked,
    design=by_follow_up,
    is_costly=always,
)
