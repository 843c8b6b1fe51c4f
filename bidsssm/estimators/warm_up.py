"""Compiles every solver ahead of use: `python -m bidsssm.estimators.warm_up`."""

import numpy as np

from bidsssm.estimators.discriminant.estimators import PCALogisticPattern, SVMPattern
from bidsssm.estimators.networks.estimators import GraphicalLasso
from bidsssm.estimators.networks.graph_measures import eigenvector_centrality
from bidsssm.estimators.solvers.interpolation import warm_up_interpolation
from bidsssm.estimators.tabular.estimators import FoldedConcaveLogistic, RankedSVM


def warm_up() -> None:
    """Fit a small table with each solver, which leaves its machine code on disk."""
    labels = np.arange(16) % 2
    values = np.random.default_rng(0).normal(size=(16, 4)) + labels[:, None]
    for estimator in (
        GraphicalLasso(penalty=0.1),
        SVMPattern(n_inner_folds=2),
        PCALogisticPattern(n_inner_folds=2),
        RankedSVM(n_inner_folds=2),
        FoldedConcaveLogistic(n_strengths=5, n_inner_folds=2),
    ):
        estimator.fit(values, labels)
    eigenvector_centrality(~np.eye(2, dtype=bool))
    warm_up_interpolation()


if __name__ == "__main__":
    warm_up()
