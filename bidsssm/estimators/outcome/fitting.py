"""Regression of a number on principal components, which are chosen or shrunk.

Everything takes P sets of values at once, so that permutations share one PCA.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, cast

import numpy as np
import scipy
from scipy.special import stdtrit

from bidsssm.estimators.gram import Components, principal_components
from bidsssm.estimators.harmonisation import with_column_means
from bidsssm.estimators.resampling import block_means, crossed
from bidsssm.estimators.ssm.fitting import ALPHA, Rule, candidate_components
from bidsssm.estimators.tabular.models import learn_scaling
from bidsssm.estimators.types import AnyArray, Floats, FoldScores, Ints

RegressionRuleName: TypeAlias = Literal["ridge", "variance", "best", "significant", "aic", "scree"]
RegressionRule: TypeAlias = RegressionRuleName | Sequence[int]
# Multiples of the mean eigenvalue, from the simplest model down.
RIDGE_PENALTIES = np.geomspace(1e3, 1e-3, 25)


@dataclass(frozen=True)
class RegressionFit:
    """For the first set, prediction = (row - centre) @ weights + covariates @ slopes + intercept.

    Only `coefficients`, `patterns` and `predictions` are of all P sets.
    """

    components: Components  # of the rows less what the covariates explain
    coefficients: Floats  # (P, r) of the components
    penalty: float | None
    centre: Floats  # (k,)
    patterns: Floats  # (P, k)
    slopes: Floats  # (q,)
    intercept: float
    predictions: Floats  # (P, n)

    @property
    def weights(self) -> Floats:
        return self.patterns[0]


@dataclass(frozen=True)
class Regression:
    """A `Procedure` for rows (n, k). Covariates (n, q) enter without a penalty.

    With `standardise`, the rows are measures in their own units, and may hold NaN. With `units`,
    which number the rows of one person, only differences within a unit are learnt from.
    """

    rows: Floats
    participants: AnyArray
    rule: RegressionRule = "ridge"
    covariates: Floats | None = None
    units: Ints | None = None
    standardise: bool = False
    share: float = 1  # of the scans' variance that the rows hold

    def __call__(self, values: Floats, train: Ints, test: Ints) -> FoldScores:
        predictions = self.fit(values, train).predictions[0]
        return FoldScores(predictions[train], predictions[test])

    def permuted(self, values: Floats, train: Ints, test: Ints) -> Floats:
        return self.fit(values, train).predictions[:, test]

    def fit(self, values: Floats, train: Ints) -> RegressionFit:
        """`values` is (n,) or (P, n). The rows `train` may repeat."""
        scaling = learn_scaling(self.rows[train])
        scales = scaling.scales if self.standardise else np.ones(len(scaling.columns))
        rows = np.nan_to_num((self.rows[:, scaling.columns] - scaling.means) / scales)
        known = self.known_columns()
        learnt, wanted, degrees = self._training_set(rows, values, train, known.shape[1])
        inverse = np.linalg.pinv(known[train])
        of_rows = inverse @ learnt
        of_values = inverse @ wanted
        components = principal_components(learnt - known[train] @ of_rows, np.arange(len(train)))
        eigenvalues = components.eigenvalues
        lengths = np.sqrt(eigenvalues)
        residuals = wanted - known[train] @ of_values
        directions = components.scores / lengths
        along = (directions.T @ residuals).T
        penalty = None
        if self.rule == "ridge":
            factors, penalty = self._shrunk(eigenvalues, directions, residuals, known, train)
        else:
            factors = self._selected(eigenvalues, along, (residuals**2).sum(axis=0), degrees)
        coefficients = along * factors / lengths
        patterns = components.axes @ coefficients.T
        if self.units is not None:  # a trend's score is that of a unit pattern, as SSM's is
            patterns /= np.linalg.norm(patterns, axis=0).clip(1e-300)
        rest = of_values - of_rows @ patterns
        centre = np.zeros(self.rows.shape[1])
        centre[scaling.columns] = scaling.means
        weights = np.zeros((len(coefficients), len(centre)))
        weights[:, scaling.columns] = patterns.T / scales
        return RegressionFit(
            components=components,
            coefficients=coefficients,
            penalty=penalty,
            centre=centre,
            patterns=weights,
            slopes=rest[1:, 0],
            intercept=float(rest[0, 0]),
            predictions=(rows @ patterns + known @ rest).T,
        )

    def known_columns(self) -> Floats:
        """(n, 1 + q) a column of ones, and the covariates."""
        ones = np.ones((len(self.rows), 1))
        if self.covariates is None:
            return ones
        return np.column_stack([ones, with_column_means(self.covariates)])

    def _training_set(
        self, rows: Floats, values: Floats, train: Ints, n_known: int
    ) -> tuple[Floats, Floats, int]:
        """The rows (m, k) and values (m, P) to learn from, and their degrees of freedom."""
        learnt = rows[train]
        wanted = np.atleast_2d(values)[:, train].T.astype(float)
        if self.units is None:
            return learnt, wanted, len(train) - n_known
        units = crossed(self.units[train])
        degrees = len(train) - (units.max() + 1)
        return learnt - block_means(learnt, units), wanted - block_means(wanted, units), degrees

    def _shrunk(
        self, eigenvalues: Floats, directions: Floats, residuals: Floats, known: Floats, train: Ints
    ) -> tuple[Floats, float]:
        """(P, r) the share of each component that ridge keeps, and the first set's penalty."""
        fixed = scipy.linalg.orth(known[train]) if self.units is None else known[train, :0]
        penalties = RIDGE_PENALTIES * eigenvalues.mean()
        kept = eigenvalues / np.add.outer(penalties, eigenvalues)
        people = crossed(self.participants[train])
        best = _held_out_errors(residuals, directions, kept, fixed, people).argmin(axis=0)
        return kept[best], float(penalties[best[0]])

    def _selected(self, eigenvalues: Floats, along: Floats, total: Floats, degrees: int) -> Floats:
        """(P, r) 1 for each component that the rule keeps, or for the best if it keeps none."""
        candidates = candidate_components(eigenvalues, cast(Rule, self.rule), self.share)
        explained = (
            along[:, : len(candidates)] ** 2 * candidates / total[:, np.newaxis].clip(1e-300)
        )
        selected = np.broadcast_to(candidates, explained.shape).copy()
        if self.rule in ("variance", "significant"):
            t = stdtrit(max(degrees - 1, 1), 1 - ALPHA / 2)
            selected &= explained > t**2 / (t**2 + degrees - 1)
        elif self.rule == "aic":
            falling = -np.sort(-explained, axis=1)
            left = (1 - falling.cumsum(axis=1)).clip(1e-12)
            improves = np.logical_and.accumulate(degrees * np.log1p(falling / left) > 2, axis=1)
            selected = explained >= np.where(improves, falling, np.inf).min(axis=1, keepdims=True)
        elif self.rule == "best":
            selected[:] = False
        empty = selected.sum(axis=1) == 0
        selected[empty, explained[empty].argmax(axis=1)] = True
        return np.pad(selected, ((0, 0), (0, along.shape[1] - len(candidates)))).astype(float)


def _held_out_errors(
    values: Floats, directions: Floats, kept: Floats, fixed: Floats, people: Ints
) -> Floats:
    """(L, P) the sums of squares of the `held_out_residuals`."""
    errors = np.zeros((len(kept), values.shape[1]))
    for penalties, _, residuals in held_out_residuals(values, directions, kept, fixed, people):
        errors[penalties] += np.einsum("lnp,lnp->lp", residuals, residuals)
    return errors


def held_out_residuals(
    values: Floats, directions: Floats, kept: Floats, fixed: Floats, people: Ints
) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Those of ridge regression when each person is left out, without refitting.

    They come in parts: some of the L penalties, some rows, and their (penalties, rows, P).
    For the hat matrix H and a person's residuals e, theirs are (I - H_person)^-1 e.
    """
    basis = np.column_stack([fixed, directions])
    factors = np.hstack([np.ones((len(kept), fixed.shape[1])), kept])
    along = basis.T @ values
    order = np.argsort(people, kind="stable")
    sizes = np.bincount(people)
    for size in np.unique(sizes):
        rows = order[sizes[people[order]] == size].reshape(-1, size)
        # All penalties at once, unless many permutations would make that large.
        n_batches = len(kept) if values.size > 5000 else 1
        for at in np.array_split(np.arange(len(kept)), n_batches):
            weighted = basis[rows] * factors[at, np.newaxis, np.newaxis]
            left = (1 + 1e-10) * np.eye(size) - weighted @ basis[rows].mT
            fitted = weighted.reshape(-1, basis.shape[1]) @ along
            residuals = values[rows] - fitted.reshape(len(at), *rows.shape, -1)
            held_out = residuals / left if size == 1 else np.linalg.solve(left, residuals)
            yield at, rows.ravel(), held_out.reshape(len(at), rows.size, -1)
