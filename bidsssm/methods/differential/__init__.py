"""Which of several diseases: a pattern for each, and a second stage on their scores."""

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.derivation.settings import Context
from bidsssm.methods.differential.analysis import DifferentialDetails, DifferentialPlan
from bidsssm.methods.differential.existing_patterns import ExistingPatternsPlan
from bidsssm.methods.differential.report import describe
from bidsssm.methods.differential.settings import DifferentialSettings
from bidsssm.methods.registry import Method, Plan, always


def _plan(
    settings: DifferentialSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Plan[DifferentialDetails]:
    plan = ExistingPatternsPlan if settings.model else DifferentialPlan
    return plan(settings, cohort, everything, context)


METHOD = Method(
    name="differential",
    settings=DifferentialSettings,
    plan=_plan,
    describe=describe,
    is_costly=always,
)
