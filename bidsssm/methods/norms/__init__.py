"""A normal database: controls alone, against which a scan is read with no pattern."""

from bidsssm.methods.norms.analysis import NormsPlan
from bidsssm.methods.norms.design import of_controls
from bidsssm.methods.norms.report import describe
from bidsssm.methods.norms.settings import NormsSettings
from bidsssm.methods.registry import Method, never

METHOD = Method(
    name="norms",
    settings=NormsSettings,
    plan=NormsPlan,
    describe=describe,
    design=of_controls,
    is_costly=never,
)
