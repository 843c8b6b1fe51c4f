"""PCA-LR, PCA-SVM and SVM patterns."""

from bidsssm.methods.discriminant.analysis import DiscriminantPlan
from bidsssm.methods.discriminant.report import describe
from bidsssm.methods.discriminant.settings import DiscriminantSettings
from bidsssm.methods.registry import Method, always

METHOD = Method(
    name="discriminant",
    settings=DiscriminantSettings,
    plan=DiscriminantPlan,
    describe=describe,
    is_costly=always,
)
