"""The pattern that rises within people over their visits."""

from bidsssm.methods.registry import Method
from bidsssm.methods.trend.analysis import TrendPlan
from bidsssm.methods.trend.design import by_visits
from bidsssm.methods.trend.report import describe
from bidsssm.methods.trend.settings import TrendSettings

METHOD = Method(
    name="trend", settings=TrendSettings, plan=TrendPlan, describe=describe, design=by_visits
)
