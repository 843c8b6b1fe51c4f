"""The prognostic pattern: a ridge Cox model on principal components."""

from dataclasses import dataclass
from typing import NamedTuple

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
_PRIOR_SDS = 2.0 ** np.arange(-3, 4)
# A disease makes people vary along its pattern, so a component's coefficient is expected to grow
# with its SD. Plain ridge, which leaves far more noise in a pattern, takes over only where the data
# favour it by this many log units.
_HANDICAP_OF_PLAIN_RIDGE = 3
_NEGLIGIBLE_EVIDENCE = 4  # in log units, below the best so far
_SETTLED = 0.05  # the last step is still taken, and leaves about the square of this
_INNER_FOLDS = 4


class Prior(NamedTuple):
    sd: float  # of the log hazard among people
    favours_large_components: bool

    def penalties(self, variances: Floats) -> Floats:
        """(k,) of components with these variances."""
        expected = variances if self.favours_large_components else np.ones(len(variances))
        return (expected @ variances) / (expected * self.sd**2)


_PATHS = [[Prior(sd, favours) for sd in _PRIOR_SDS] for favours in (True, False)]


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

    def fit(self, follow_up: Floats, train: Ints) -> RegressionFit:
        fit, _ = self.fit_and_prior(follow_up, train)
        return fit

    def fit_and_prior(
        self, follow_up: Floats, train: Ints, prior: Prior | None = None
    ) -> tuple[RegressionFit, Prior]:
        """With no `prior`, the fits under many are averaged by their marginal likelihood, and the
        likeliest is given."""
        scaling = learn_scaling(self.rows[train])
        scales = scaling.scales if self.standardise else 1
        rows = np.nan_to_num((self.rows[:, scaling.columns] - scaling.means) / scales)
        components = principal_components(rows, train)
        leading = components.scores[:, :MOST_COMPONENTS]
        count = leading.shape[1]
        known = self._known(train)
        cox = self._cox(np.hstack([leading[train], known]), follow_up, train)
        variances = components.eigenvalues[:count] / len(train)
        paths = [[prior]] if prior else _PATHS
        tried = _along(paths, cox, variances, weak_penalties(known))
        shares = softmax([each.evidence for each in tried])
        likeliest = tried[int(shares.argmax())].prior
        coefficients = np.zeros(len(components.eigenvalues))
        coefficients[:count] = shares @ np.array([each.coefficients[:count] for each in tried])
        centre = np.zeros(self.rows.shape[1])
        centre[scaling.columns] = scaling.means
        weights = np.zeros(len(centre))
        weights[scaling.columns] = components.axes @ coefficients / scales
        fit = RegressionFit(
            components=components,
            coefficients=coefficients[np.newaxis],
            penalty=float(likeliest.penalties(variances)[0]),
            centre=centre,
            patterns=weights[np.newaxis],
            slopes=np.zeros(0),
            intercept=0,
            predictions=(components.scores @ coefficients)[np.newaxis],
        )
        return fit, likeliest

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


class _Tried(NamedTuple):
    prior: Prior
    coefficients: Floats
    evidence: float


def _along(
    paths: list[list[Prior]], cox: Cox, variances: Floats, of_covariates: Floats
) -> list[_Tried]:
    """Each path goes from strong penalties to weak ones, and ends once it is past its best."""
    tried = []
    for path in paths:
        fit = None
        best = -np.inf
        for prior in path:
            penalties = prior.penalties(variances)
            fit = cox.fit(np.append(penalties, of_covariates), fit, _SETTLED)
            # By Laplace's approximation.
            evidence = fit.log_likelihood + (np.log(penalties).sum() - fit.log_determinant) / 2
            handicap = 0 if prior.favours_large_components else _HANDICAP_OF_PLAIN_RIDGE
            tried.append(_Tried(prior, fit.coefficients, evidence - handicap))
            best = max(best, evidence)
            if evidence < best - _NEGLIGIBLE_EVIDENCE:
                break
    return tried


@dataclass(frozen=True)
class RobustCox(RobustProcedure):
    """The filter's strength is judged by the scores of inner folds."""

    cox: RidgeCox
    scanner: ScannerFilter
    families: AnyArray
    seed: int = 0

    def fit(self, follow_up: Floats, train: Ints) -> RobustFit:
        fit, prior = self.cox.fit_and_prior(follow_up, train)
        position = self._position(follow_up, train, prior)
        candidates = candidates_of(self.scanner, self.cox.rows, fit.patterns, train, train)
        return fit_at(position, candidates, fit.weights, candidates.scores[:, 0, train])

    def _position(self, follow_up: Floats, train: Ints, prior: Prior) -> int:
        people = self.families[train]
        (fold,) = stratified_folds(np.zeros_like(train), people, _INNER_FOLDS, 1, self.seed)
        held_out = np.empty((len(STRENGTHS), 1, len(train)))
        try:
            for fitted, left_out in splits(fold):
                inner = train[fitted]
                fit, _ = self.cox.fit_and_prior(follow_up, inner, prior)
                scores, _ = candidates_of(self.scanner, self.cox.rows, fit.patterns, inner, inner)
                held_out[..., left_out] = scores[..., train[left_out]]
        except CannotFitError:  # too few events to tell whether a filter does harm
            return 0
        truth = self.cox.unexplained_events(follow_up, train)
        return int(strongest_keeping(held_out, truth[np.newaxis])[0])
