"""A locked pattern as the endpoint of a trial: the effect of a treatment, and the size needed."""

from bidsssm.methods.registry import Method
from bidsssm.methods.trial.analysis import apply_locked
from bidsssm.methods.trial.design import by_arms
from bidsssm.methods.trial.settings import TrialSettings

METHOD: Method[TrialSettings, None] = Method(
    name="trial", settings=TrialSettings, apply=apply_locked, design=by_arms
)
