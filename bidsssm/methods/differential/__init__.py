"""Which of several diseases: a pattern for each, and a second stage on their scores."""

from bidsssm.methods.differential.analysis import DifferentialPlan
from bidsssm.methods.differential.report import describe
from bidsssm.methods.differential.settings import DifferentialSettings
from bidsssm.methods.registry import Method, always

METHOD = Method(
    name="differential",
    settings=DifferentialSettings,
    plan=DifferentialPlan,
    describe=describe,
    is_costly=always,
)
