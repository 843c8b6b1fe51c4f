"""Sparse networks of regions, and the signed centrality of the disease partition as a pattern."""

from bidsssm.methods.network.analysis import NetworkPlan
from bidsssm.methods.network.report import describe
from bidsssm.methods.network.settings import NetworkSettings
from bidsssm.methods.registry import Method, always

METHOD = Method(
    name="network", settings=NetworkSettings, plan=NetworkPlan, describe=describe, is_costly=always
)
