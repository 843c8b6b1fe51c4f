"""The prognostic pattern: a ridge Cox model on principal components."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bidsssm.estimators.event_times.cox import Cox, weak_penalties
from bidsssm.estimators.gram import principal_components
from bidsssm.estimators.harmonisation import with_column_means
from bidsssm.estimators.outcome.fitting import RegressionFit
from bidsssm.estimators.resampling import splits, stratified_folds
from bidsssm.estimators.robust.procedures import RobustProcedure, fit_at
from bidsssm.estimators.robust.scanner_filter import (
    STRENGTHS,
    RobustFit,
    ScannerFilter,
    candidates_of,
    strongest_keeping,
)
from bidsssm.estimators.tabular.models import learn_scaling
from bidsssm.estimators.types import AnyArray, CannotFitError, Floats, FoldScores, Ints

MOST_COMPONENTS = 100
# Each penalty, as the SD of the log hazard that it expects among people.
_PRIOR_SDS = 2.0 ** np.arange(-3, 4)
_NEGLIGIBLE_EVIDENCE = 4  # in log units, below the best so far
_SETTLED = 0.05  # the last step is still taken, and leaves about the square of this
_INNER_FOLDS = 4


@dataclass(frozen=True)
class RidgeCox:
    """A `Procedure` for rows (n, k). A score is the pattern's own part of the log hazard.

    Covariates enter without a penalty, and each site has its own baseline hazard. With
    `standardise`, the rows are measures in their own units, and may hold NaN.
    """

    rows: Floats
    covariates: Floats | None = None
    sites: Ints | None = None
    standardise: bool = False

    def __call__(self, follow_up: Floats, train: Ints, test: Ints) -> FoldScores:
        (scores,) = self.fit(follow_up, train).predictions
        return FoldScores(scores[train], scores[test])

    def fit(self, follow_up: Floats, train: Ints, penalty: float | None = None) -> RegressionFit:
        """With no `penalty`, the fits at several are averaged by their marginal likelihood."""
        scaling = learn_scaling(self.rows[train])
        scales = scaling.scales if self.standardise else 1
        rows = np.nan_to_num((self.rows[:, scaling.columns] - scaling.means) / scales)
        components = principal_components(rows, train)
        leading = components.scores[:, :MOST_COMPONENTS]
        count = leading.shape[1]
        known = self._known(train)
        cox = self._cox(np.hstack([leading[train], known]), follow_up, train)
        spread = components.eigenvalues[:count].sum() / len(train)
        penalties = spread / _PRIOR_SDS**2 if penalty is None else np.array([penalty])
        path, shares = _along_the_path(cox, penalties, weak_penalties(known))
        coefficients = np.zeros(len(components.eigenvalues))
        coefficients[:count] = shares @ path[:, :count]
        centre = np.zeros(self.rows.shape[1])
        centre[scaling.columns] = scaling.means
        weights = np.zeros(len(centre))
        weights[scaling.columns] = components.axes @ coefficients / scales
        return RegressionFit(
            components=components,
            coefficients=coefficients[np.newaxis],
            penalty=float(np.exp(shares @ np.log(penalties[: len(shares)]))),
            centre=centre,
            patterns=weights[np.newaxis],
            slopes=np.zeros(0),
            intercept=0,
            predictions=(components.scores @ coefficients)[np.newaxis],
        )

    def unexplained_events(self, follow_up: Floats, train: Ints) -> Floats:
        """(m,) the martingale residuals that the covariates and sites leave."""
        known = self._known(train)
        cox = self._cox(known, follow_up, train)
        return cox.martingale_residuals(cox.fit(weak_penalties(known)).coefficients)

    def _known(self, train: Ints) -> Floats:
        if self.covariates is None:
            return np.zeros((len(train), 0))
        return with_column_means(self.covariates[train])

    def _cox(self, columns: Floats, follow_up: Floats, train: Ints) -> Cox:
        return Cox(columns, follow_up[train], None if self.sites is None else self.sites[train])


def _along_the_path(cox: Cox, penalties: Floats, of_covariates: Floats) -> tuple[Floats, Floats]:
    """The coefficients (L, k) at the first L penalties, and the share (L,) that each deserves."""
    count = cox.columns.shape[1] - len(of_covariates)
    path: list[Floats] = []
    evidence = []
    for penalty in penalties:
        ridge = np.append(np.full(count, penalty), of_covariates)
        fit = cox.fit(ridge, path[-1] if path else None, _SETTLED)
        path.append(fit.coefficients)
        # Laplace's approximation.
        _, log_determinant = np.linalg.slogdet(fit.information)
        evidence.append(fit.log_likelihood + (count * np.log(penalty) - log_determinant) / 2)
        if evidence[-1] < max(evidence) - _NEGLIGIBLE_EVIDENCE:
            break
    return np.array(path), softmax(evidence)


@dataclass(frozen=True)
class RobustCox(RobustProcedure):
    """The filter's strength is judged by the scores of inner folds."""

    cox: RidgeCox
    scanner: ScannerFilter
    families: AnyArray
    seed: int = 0

    def fit(self, follow_up: Floats, train: Ints) -> RobustFit:
        fit = self.cox.fit(follow_up, train)
        position = self._position(follow_up, train, fit.penalty)
        candidates = candidates_of(self.scanner, self.cox.rows, fit.patterns, train, train)
        return fit_at(position, candidates, fit.weights, candidates.scores[:, 0, train])

    def _position(self, follow_up: Floats, train: Ints, penalty: float | None) -> int:
        people = self.families[train]
        (fold,) = stratified_folds(np.zeros_like(train), people, _INNER_FOLDS, 1, self.seed)
        held_out = np.empty((len(STRENGTHS), 1, len(train)))
        try:
            for fitted, left_out in splits(fold):
                inner = train[fitted]
                patterns = self.cox.fit(follow_up, inner, penalty).patterns
                scores, _ = candidates_of(self.scanner, self.cox.rows, patterns, inner, inner)
                held_out[..., left_out] = scores[..., train[left_out]]
        except CannotFitError:  # too few events to tell whether a filter does harm
            return 0
        truth = self.cox.unexplained_events(follow_up, train)
        return int(strongest_keeping(held_out, truth[np.newaxis])[0])
