"""An existing pattern, referred to this site's controls. With patients, an external validation."""

from bidsssm.methods.calibrate.analysis import CalibratePlan
from bidsssm.methods.calibrate.origin import origin_site_columns, read_origin
from bidsssm.methods.calibrate.report import describe
from bidsssm.methods.calibrate.settings import CalibrateSettings
from bidsssm.methods.registry import Method, never

METHOD = Method(
    name="calibrate",
    settings=CalibrateSettings,
    plan=CalibratePlan,
    describe=describe,
    is_costly=never,
    read_origin=read_origin,
    origin_site_columns=origin_site_columns,
)
