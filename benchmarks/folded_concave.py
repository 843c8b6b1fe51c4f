"""A cross-validated MCP path against skglm.

The tables are Gaussian noise with five features shifted by 0.9 SD in half of the rows. Every
contender gets the same ten standardised training folds and the same 50 lambdas, with a = 3, and
is timed in processor seconds on one thread after compilation. The small size takes the median
over five tables.

skglm is driven in two ways, both warm-started along the path. One is the paper's algorithm and
ours: local linear approximation from the lasso, here with skglm's proximal Newton solver for each
weighted-L1 step. The other is skglm's own MCP, by coordinate descent, which stops at different
stationary points. skglm keeps its default tolerance of 1e-4, against 1e-7 here. It has no ridge
to go with these penalties, so its problem lacks our ridge of 1e-3.
"""

import warnings
from collections.abc import Callable

import numpy as np
from skglm.datafits import Logistic
from skglm.penalties import MCPenalty, WeightedL1
from skglm.solvers import AndersonCD, ProxNewton
from sklearn.exceptions import ConvergenceWarning

from benchmarks.measurement import Measurement, cpu_seconds, sized
from bidsssm.estimators.resampling import splits, stratified_folds
from bidsssm.estimators.tabular.models import learn_scaling
from bidsssm.estimators.tabular.sparse_logistic import Penalty, entry_strength
from bidsssm.estimators.types import Floats, Ints

CONCAVITY = 3.0
TARGET = 10

Fold = tuple[Floats, Ints, Floats]
PathSolver = Callable[[Floats, Ints, Floats], object]


def training_folds(n: int, p: int, seed: int) -> list[Fold]:
    """Each fold's standardised values, labels and lambdas."""
    labels, table = np.arange(n) % 2, np.random.default_rng(seed).normal(size=(n, p))
    table[:, :5] += 0.9 * labels[:, np.newaxis]
    shares, folds = np.geomspace(1, 0.05 if p > n else 0.01, 50), []
    for train, _ in splits(stratified_folds(labels, np.arange(n), 10, 1, seed)[0]):
        values = np.asfortranarray(learn_scaling(table[train]).apply(table[train]))
        folds.append((values, labels[train], shares * entry_strength(values, labels[train])))
    return folds


def skglm_reweighted(values: Floats, labels: Ints, strengths: Floats) -> None:
    design = np.asfortranarray(np.c_[values, np.ones(len(values))])
    solver, signs = ProxNewton(fit_intercept=False), 2.0 * labels - 1
    penalised = np.r_[np.ones(values.shape[1]), 0.0]

    def solve(strength: float, weights: Floats, start: Floats) -> Floats:
        penalty = WeightedL1(strength, weights)
        return solver.solve(design, signs, Logistic(), penalty, start.copy(), design @ start)[0]

    lasso = np.zeros(design.shape[1])
    for strength in strengths:
        weights = penalised
        fit = lasso = solve(strength, weights, lasso)
        for _ in range(100):
            updated = penalised * np.maximum(1 - np.abs(fit) / (CONCAVITY * strength), 0)
            if strength * np.abs(updated - weights).max() < solver.tol:
                break
            weights, fit = updated, solve(strength, updated, fit)


def skglm_direct(values: Floats, labels: Ints, strengths: Floats) -> None:
    solver, signs = AndersonCD(), 2.0 * labels - 1
    fit, logits = np.zeros(values.shape[1] + 1), np.zeros(len(values))
    for strength in strengths:
        solver.solve(values, signs, Logistic(), MCPenalty(strength, CONCAVITY), fit, logits)


def seconds(solver: PathSolver, folds: list[Fold]) -> float:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return cpu_seconds(lambda: [solver(*fold) for fold in folds])[0]


def measure() -> list[Measurement]:
    rivals = {"local linear approximation": skglm_reweighted, "coordinate descent": skglm_direct}
    solvers: list[PathSolver] = [Penalty("mcp", CONCAVITY).path, *rivals.values()]
    for solver in solvers:
        seconds(solver, training_folds(65, 45, 0)[:1])
    found = []
    for n, p, n_tables in sized(((65, 45, 5), (200, 5000, 1)), ((65, 45, 1),)):
        tables = [training_folds(n, p, seed) for seed in range(n_tables)]
        ours, *theirs = np.median(
            [[seconds(s, folds) for s in solvers] for folds in tables], axis=0
        )
        found += [
            Measurement(
                f"10-fold MCP path, {n} x {p:,}, against skglm by {name}",
                f"{ours:.3f} s against {rival:.2f} s: {rival / ours:.1f} times faster",
                f"at least {TARGET} times",
                bool(rival / ours >= TARGET),
            )
            for name, rival in zip(rivals, theirs, strict=True)
        ]
    return found
