"""SSM/PCA patterns of voxels or regions."""

from bidsssm.methods.registry import Method
from bidsssm.methods.ssm.analysis import SsmPlan
from bidsssm.methods.ssm.report import describe
from bidsssm.methods.ssm.settings import SsmSettings

METHOD = Method(name="ssm", settings=SsmSettings, plan=SsmPlan, describe=describe)
