"""Features ranked by Student's t, and added one at a time to an SVM."""

from bidsssm.methods.ranked_svm.analysis import RankedSvmPlan
from bidsssm.methods.ranked_svm.report import describe
from bidsssm.methods.ranked_svm.settings import RankedSvmSettings
from bidsssm.methods.registry import Method, always

METHOD = Method(
    name="ranked-svm",
    settings=RankedSvmSettings,
    plan=RankedSvmPlan,
    describe=describe,
    is_costly=always,
)
