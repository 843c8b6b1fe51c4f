"""Logistic regression that selects its features under an MCP, SCAD or lasso penalty."""

from bidsssm.methods.registry import Method, always
from bidsssm.methods.sparse_logistic.analysis import SparseLogisticPlan
from bidsssm.methods.sparse_logistic.report import describe
from bidsssm.methods.sparse_logistic.settings import SparseLogisticSettings

METHOD = Method(
    name="sparse-logistic",
    settings=SparseLogisticSettings,
    plan=SparseLogisticPlan,
    describe=describe,
    is_costly=always,
)
