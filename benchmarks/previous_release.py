"""Time taken, against version 0.1.

That version (commit `83b9157`) had no realignment, no print figures, no intervals that allow for
training, and a permutation test for SSM alone. Both versions run each default analysis through the
command, on both cores, and are timed by the wall clock. Patterns and networks are of the derivation
scans of `fdg-ad`, whose patients are split in two at random for the differential. The classifiers
of tables are of `oasis1`. SSM's time is the median of three runs.

The network bootstrap is that of the `fdg-ad` patients in 95 regions, of their whole covariance and
of their first partition as a default analysis has it, in processor time on one thread.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from benchmarks.commands import cost_of
from benchmarks.graphical_lasso import derivation_rows
from benchmarks.measurement import Measurement, real_data

COMMIT, HERE = "83b9157", Path(__file__).parents[1]
RESAMPLES = 60
_FROM_FOLDER = "import sys; sys.path.insert(0, sys.argv.pop(1))\n"
_COMMAND = _FROM_FOLDER + "from bidsssm.cli.main import main; sys.exit(main())"
_BOOTSTRAP = """
import time, numpy as np
from bidsssm.estimators.networks import bootstrap as b
rows, count = np.load(sys.argv[1]), int(sys.argv[2])
first = b.decompose(rows).components[:2]
{}
run(1)
start = time.process_time()
run(count)
print(time.process_time() - start)
"""
_BOOTSTRAP_THEN = """
def run(count):
    for pc in (None, 0):
        b.bootstrap_network(rows, np.arange(len(rows)), first, component=pc, n_resamples=count)
"""
_BOOTSTRAP_NOW = """
def run(count):
    draws = np.random.default_rng(0).integers(len(rows), size=(count, len(rows)))
    for like in (None, first[0]):
        b.tally([b.resampled_path(rows, first, like, drawn) for drawn in draws])
"""


def _studies(scratch):
    """By name: the dataset, its features and the analysis."""
    fdg, oasis = real_data() / "fdg-ad", real_data() / "oasis1"
    people = pd.read_csv(fdg / "participants.tsv", sep="\t")
    halves = np.random.default_rng(0).permutation(np.resize(["A", "B"], len(people)))
    people["kind"] = np.where(people["diagnosis"] == "AD", halves, "nAD")
    people[["participant_id", "kind"]].to_csv(scratch / "kinds.tsv", sep="\t", index=False)
    voxels, regions = {"x": {"kind": "voxels"}}, {"x": {"kind": "regions"}}
    tables = {
        "mmse": {"kind": "table", "columns": "mmse"},
        "volumes": {"kind": "table", "file": "phenotype/volumes.tsv"},
    }
    derivation = {"control": "nAD", "derive_on": {"cohort": "derivation"}}
    two = derivation | {"group_column": "diagnosis", "case": "AD"}
    three = derivation | {"group_column": "kind", "cases": ["A", "B"]}
    dementia = {"group_column": "group", "case": "AD", "control": "CN", "features": list(tables)}
    return {
        "SSM": (fdg, voxels, two | {"method": "ssm"}),
        "Network": (fdg, regions, two | {"method": "network"}),
        "PCA-LR": (fdg, voxels, two | {"method": "discriminant", "classifier": "pca-lr"}),
        "PCA-SVM": (fdg, voxels, two | {"method": "discriminant", "classifier": "pca-svm"}),
        "SVM": (fdg, voxels, two | {"method": "discriminant", "classifier": "svm"}),
        "Differential": (fdg, voxels, three | {"method": "differential"}),
        "Ranked SVM": (oasis, tables, dementia | {"method": "ranked-svm"}),
        "MCP": (oasis, tables, dementia | {"method": "sparse-logistic"}),
    }


def _seconds(scratch, code, dataset, features, analysis):
    study, out = scratch / "study.toml", tempfile.mkdtemp(dir=scratch)
    study.write_text(tomli_w.dumps({"features": features, "analyses": {"x": analysis}}))
    flags = ["group", "--study", study, "--nprocs", 2]
    flags += ["--tables", scratch / "kinds.tsv"] if "cases" in analysis else []
    return cost_of(sys.executable, "-c", _COMMAND, code, dataset, out, *flags).seconds


def time_ratio(what, then, now, most):
    value = f"{now:.3g} s against {then:.3g} s, {now / then:.2f} times"
    return Measurement(what, value, f"at most {most}", now / then <= most)


def _default_analyses(scratch, versions):
    studies, (old, new) = _studies(scratch), versions
    dataset, voxels, ssm = studies.pop("SSM")
    contenders = [(old, voxels), (new, voxels), (new, {"x": voxels["x"] | {"realign": False}})]
    runs = [
        [_seconds(scratch, code, dataset, features, ssm) for code, features in contenders]
        for _ in range(3)
    ]
    then, now, unaligned = np.median(runs, axis=0).tolist()
    yield time_ratio("SSM", then, now, 1.25)
    yield time_ratio("SSM with `realign = false`", then, unaligned, 1.25)
    for name, study in studies.items():
        yield time_ratio(name, *(_seconds(scratch, code, *study) for code in versions), 3)


def _network_bootstrap(scratch, versions):
    np.save(rows := scratch / "rows.npy", derivation_rows()[0])
    then, now = (
        float(
            subprocess.check_output(
                [
                    sys.executable,
                    "-c",
                    _FROM_FOLDER + _BOOTSTRAP.format(run),
                    code,
                    rows,
                    str(RESAMPLES),
                ],
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
        )
        / RESAMPLES
        for code, run in zip(versions, (_BOOTSTRAP_THEN, _BOOTSTRAP_NOW), strict=True)
    )
    return time_ratio("A resample of the network bootstrap", then, now, 0.5)


def versions_of(commit, scratch):
    """The folders of the old code and of this, each with its solvers compiled."""
    archive = subprocess.check_output(["git", "archive", commit, "bidsssm"], cwd=HERE)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "old", filter="data")
    for code in (versions := (scratch / "old", HERE)):
        subprocess.run([sys.executable, "-m", "bidsssm.estimators.warm_up"], cwd=code, check=True)
    return versions


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        versions = versions_of(COMMIT, scratch)
        return [*_default_analyses(scratch, versions), _network_bootstrap(scratch, versions)]
