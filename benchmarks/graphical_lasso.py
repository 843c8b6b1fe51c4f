"""The graphical lasso, against R's glassoFast and glasso and against gglasso.

The problems come from bootstrap resamples of the `fdg-ad` derivation scans under `aal95`, along
paths from 99% to 85% sparsity. They are of a group's whole covariance, or of the rank-one partition
of one component. Every solver starts each problem from cold, and is timed in processor seconds on
one thread, without compilation or start-up. Peers get the covariance scaled to a unit mean
diagonal.

Accuracy is equal: a solution counts when it breaks the optimality conditions by at most a millionth
of the penalty. A peer's tolerance is tightened tenfold until it gets there, from 1e-4 to at most
1e-8, and only that last run is timed. Problems that a peer never solves are left out of its ratio.
Edges are compared with ours.
"""

import contextlib
import csv
import io
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
from gglasso.solver.single_admm_solver import block_SGL

from benchmarks.measurement import Measurement, cpu_seconds, real_data, sized
from bidsssm.estimators.networks.glasso import TOLERANCE, GraphSolver, optimality_residual
from bidsssm.estimators.networks.graphs import decompose, partition_covariance
from bidsssm.estimators.networks.penalty import sparsity_path
from bidsssm.estimators.types import Floats
from bidsssm.images.atlases import aal95, regional_means

SAMPLE = sized(12, 1)
PEER_TOLERANCES = [10.0**-power for power in range(4, 9)]
R_PROGRAM = """
arguments <- commandArgs(trailingOnly = TRUE)
solver <- getExportedValue(arguments[5], arguments[5])
size <- as.integer(arguments[3])
problems <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), size^2 + 1)
answers <- apply(problems, 2, function(problem) {
  covariance <- matrix(problem[-1], size)
  seconds <- system.time(
    fit <- solver(covariance, problem[1], thr = as.numeric(arguments[4])), gcFirst = FALSE
  )
  c(seconds[[1]] + seconds[[2]], (fit$wi + t(fit$wi)) / 2)
})
writeBin(as.vector(answers), arguments[2])
"""


class Problem(NamedTuple):
    covariance: Floats
    penalty: float


# (problems, tolerance) -> the seconds and the precision matrix of each
Peer = Callable[[list[Problem], float], list[tuple[float, Floats]]]


def measure() -> list[Measurement]:
    patients, _ = derivation_rows()
    GraphSolver(np.cov(patients.T)).fit(1e-3)
    peers = {
        f"R's {name}": partial(_r_solver, name)
        for name in ("glassoFast", "glasso")
        if _has_r_package(name)
    }
    found = []
    for kind, component in (("Whole covariances", None), ("Partitions", 0)):
        sample = [
            _rescaled(one) for one in islice(_problems(patients, component), 0, 5 * SAMPLE, 5)
        ]
        _gglasso(sample[:1], PEER_TOLERANCES[0])
        found += [
            _compare(f"{kind}, against {name}", peer, sample)
            for name, peer in (peers | {"gglasso": _gglasso}).items()
        ]
    return found


def derivation_rows() -> tuple[Floats, Floats]:
    folder, groups = real_data() / "fdg-ad", {"AD": [], "nAD": []}
    table = (folder / "participants.tsv").read_text().splitlines()
    for person in csv.DictReader(table, delimiter="\t"):
        if person["cohort"] == "derivation":
            image = nib.load(next(folder.glob(f"{person['participant_id']}/pet/*_pet.nii.gz")))
            volume = np.where(image.get_fdata() == 0, np.nan, image.get_fdata())
            logs = np.log(regional_means(volume, image.affine, aal95()))
            groups[person["diagnosis"]].append(logs - logs.mean())
    return np.array(groups["AD"]), np.array(groups["nAD"])


def _problems(rows: Floats, component: int | None) -> Iterator[Problem]:
    for drawn in np.random.default_rng(0).integers(len(rows), size=(100, len(rows))):
        group = decompose(rows[drawn])
        solver = GraphSolver(
            group.covariance if component is None else partition_covariance(group, component)
        )
        for graph in sparsity_path(solver, lowest=0.85, spacing=0.0125):
            yield Problem(solver.covariance, graph.penalty)


def _rescaled(problem: Problem) -> Problem:
    scale = problem.covariance.diagonal().mean()
    return Problem(problem.covariance / scale, problem.penalty / scale)


def _compare(what: str, peer: Peer, sample: list[Problem]) -> Measurement:
    ours, theirs, differing, unsolved = 0.0, 0.0, 0, list(sample)
    for tolerance in PEER_TOLERANCES:
        problems, unsolved = unsolved, []
        for problem, (seconds, precision) in zip(
            problems, peer(problems, tolerance) if problems else [], strict=True
        ):
            if optimality_residual(problem.covariance, precision, problem.penalty) > TOLERANCE:
                unsolved.append(problem)
                continue
            own, graph = cpu_seconds(lambda p=problem: GraphSolver(p.covariance).fit(p.penalty))
            ours, theirs = ours + own, theirs + seconds
            differing += ((precision != 0) != (graph.precision != 0)).sum() // 2
    solved = len(sample) - len(unsolved)
    value = (
        f"{theirs / ours:.1f} times as fast on {solved} of {len(sample)}; {differing} edges differ"
        if solved
        else "it solved none"
    )
    return Measurement(what, value)


def _gglasso(problems: list[Problem], tolerance: float) -> list[tuple[float, Floats]]:
    answers = []
    for covariance, penalty in problems:
        identity = np.eye(len(covariance))
        # gglasso spares the diagonal; adding the penalty to it gives the same problem.
        solve = partial(block_SGL, covariance + penalty * identity, penalty, identity)
        with contextlib.redirect_stdout(io.StringIO()):
            seconds, solution = cpu_seconds(
                partial(solve, tol=tolerance / 100, rtol=tolerance, max_iter=1000)
            )
        answers.append((seconds, solution["Theta"]))
    return answers


def _has_r_package(name: str) -> bool:
    command = ["Rscript", "-e", f"library({name})"]
    found = shutil.which("Rscript") is not None
    return found and subprocess.run(command, capture_output=True).returncode == 0


def _r_solver(name: str, problems: list[Problem], tolerance: float) -> list[tuple[float, Floats]]:
    size = len(problems[0].covariance)
    with tempfile.TemporaryDirectory() as folder:
        program, given, returned = (Path(folder, name) for name in ("fit.R", "in", "out"))
        program.write_text(R_PROGRAM)
        np.array([np.append(penalty, covariance) for covariance, penalty in problems]).tofile(given)
        subprocess.run(
            ["Rscript", program, given, returned, str(size), str(tolerance), name], check=True
        )
        answers = np.fromfile(returned).reshape(len(problems), -1)
    return [(answer[0], answer[1:].reshape(size, size)) for answer in answers]
