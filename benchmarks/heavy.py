"""Heavy resampling.

The analysis that is run on one process and on two is the default MCP regression of `oasis1`,
through the command. The resampled graphs are those of the `fdg-ad` patients' whole covariance and
first partition, and the exact ones are solved to a millionth of the penalty. The large
network is the default analysis of 30 + 30 simulated people with ten factors in their regions, on
two processes.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import run_study
from benchmarks.graphical_lasso import derivation_rows
from benchmarks.measurement import Measurement, real_data, sized
from benchmarks.scale import GROUPS, write_dataset
from bidsssm.estimators.networks.glasso import GraphSolver, PathSolver
from bidsssm.estimators.networks.graphs import decompose, partition_covariance
from bidsssm.estimators.networks.penalty import sparsity_path
from bidsssm.methods.network.settings import MOST_NODES

RESAMPLES = sized(20, 1)
REGIONS = sized(MOST_NODES, 12)


def two_processes(scratch):
    features = {
        "mmse": {"kind": "table", "columns": "mmse"},
        "volumes": {"kind": "table", "file": "phenotype/volumes.tsv"},
    }
    analysis = {
        "method": "sparse-logistic",
        "group_column": "group",
        "case": "AD",
        "control": "CN",
        "features": list(features),
    }
    study = {"features": features, "analyses": {"x": analysis}}
    one, two = (
        run_study(real_data() / "oasis1", scratch / f"on{count}", study, "--nprocs", count).seconds
        for count in (1, 2)
    )
    return Measurement(
        "One analysis, on one process and on two",
        f"{one:.0f} s and {two:.0f} s, {one / two:.2f} times as fast",
        "1.6",
        one / two >= 1.6,
    )


def wrong_edges():
    rows, rng, differing, edges = derivation_rows()[0], np.random.default_rng(0), 0, 0
    for drawn in rng.integers(len(rows), size=(RESAMPLES, len(rows))):
        group = decompose(rows[drawn])
        for covariance in (group.covariance, partition_covariance(group, 0)):
            path = list(sparsity_path(PathSolver(covariance), 0.85, 0.0125))
            exact = GraphSolver(covariance).path(graph.penalty for graph in path)
            for own, other in zip(path, exact, strict=True):
                differing += (own.adjacency != other.adjacency).sum() // 2
                edges += other.edges
    return Measurement(
        "Edges of resampled graphs that are not the exact ones", f"{differing} of {edges:,}"
    )


def large_network(scratch):
    rng, case = np.random.default_rng(0), np.arange(60) % 2
    factors = rng.normal(size=(11, REGIONS)) * 0.04 / np.sqrt(np.arange(1, 12))[:, np.newaxis]
    logs = np.column_stack(
        [case * rng.normal(1.5, 1, 60), rng.normal(size=(60, 10))]
    ) @ factors + rng.normal(0, 0.02, (60, REGIONS))
    people = write_dataset(scratch / "data", diagnosis=np.where(case, "PD", "HC"))
    pd.DataFrame(np.exp(logs), people).add_prefix("r").to_csv(
        scratch / "data/regions.tsv", sep="\t"
    )
    study = {
        "features": {"x": {"kind": "regions", "file": "regions.tsv"}},
        "analyses": {"x": {"method": "network", **GROUPS}},
    }
    cost = run_study(scratch / "data", scratch / "network", study, "--nprocs", 2)
    return Measurement(
        f"A network of {REGIONS} regions, which is the limit",
        str(cost),
        "ten minutes",
        cost.seconds <= 600,
    )


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        return [two_processes(Path(name)), wrong_edges(), large_network(Path(name))]
