import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from bidsssm.estimators import SSMPattern
from bidsssm.estimators.gram import (
    compact,
    fill_missing,
    principal_components,
    transform_scans,
)
from bidsssm.estimators.regression import fit_logistic
from bidsssm.estimators.ssm.fitting import Ssm, combine_components
from bidsssm.estimators.types import CannotFitError

RULES = ["variance", "best", "significant", "aic", "scree", "shrinkage", (1, 3)]


def planted(seed=0, n=40, p=300, effect=1.0):
    rng = np.random.default_rng(seed)
    labels, truth = np.arange(n) % 2, rng.normal(size=p)
    logs = 0.04 * np.outer(effect * labels + rng.normal(0, 0.4, n), truth)
    logs += rng.normal(size=(n, 4)) @ rng.normal(0, 0.01, (4, p)) + rng.normal(0, 0.03, (n, p))
    return np.exp(logs + rng.normal(size=p) + rng.normal(size=(n, 1))), labels, truth


def component_scores(seed, shifts):
    """Scores of twelve components with falling variance, some of which differ between groups."""
    rng = np.random.default_rng(seed)
    labels = np.arange(80) % 2 == 1
    scores = rng.normal(size=(80, 12))
    scores -= np.where(labels[:, None], scores[labels].mean(0), scores[~labels].mean(0)) * 0.8
    for component, shift in shifts.items():
        scores[:, component - 1] += shift * labels
    eigenvalues = np.array([20, 16, 15, 9, 8, 7, 6, 5, 5, 4, 3, 2.0])
    scores -= scores.mean(axis=0)
    return eigenvalues, scores / np.linalg.norm(scores, axis=0) * np.sqrt(eigenvalues), labels


def weights_of(rule, eigenvalues, scores, labels):
    found = combine_components(eigenvalues, scores, labels[np.newaxis], rule)
    return np.pad(found.weights[0], (0, 12 - found.weights.shape[1])), found


def logit(scores, labels, columns):
    return sm.Logit(labels.astype(float), sm.add_constant(scores[:, columns])).fit(disp=0)


@given(st.integers(0, 999), st.booleans(), st.sampled_from([5, 50]))
def test_components_of_any_subset_or_resample_are_those_of_pca_on_the_voxels(
    seed, resampled, width
):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(14, width)) * np.linspace(3, 0.3, width)
    train = rng.integers(14, size=14) if resampled else np.arange(2, 14)
    ours, theirs = principal_components(rows, train), PCA(3).fit(rows[train])
    signs = np.sign((ours.axes[:, :3].T * theirs.components_).sum(axis=1))
    np.testing.assert_allclose(ours.scores[:, :3] * signs, theirs.transform(rows), atol=1e-8)
    np.testing.assert_allclose(ours.eigenvalues[:3], theirs.singular_values_**2)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("variance", [1, 3]),  # three components reach half the variance
        ("best", [6]),
        ("significant", [1, 3, 6]),  # PC12 differs too, but is not among the first ten
        ("scree", [1, 2, 3]),
        ((2, 12), [2, 12]),
    ],
)
def test_each_rule_selects_its_components_and_weighs_them_as_statsmodels_does(rule, expected):
    eigenvalues, scores, labels = component_scores(0, {1: 0.8, 3: -0.9, 6: 1.4, 12: 1.6})
    weights, found = weights_of(rule, eigenvalues, scores, labels)
    columns = np.array(expected) - 1
    assert list(np.flatnonzero(weights)) == list(columns)
    slopes = logit(scores, labels, columns).params[1:]
    np.testing.assert_allclose(weights[columns], slopes / np.linalg.norm(slopes), atol=1e-7)
    assert not found.fell_back[0] and not found.separated[0]


@pytest.mark.parametrize("seed", range(4))
def test_forward_selection_follows_the_aic_of_statsmodels(seed):
    eigenvalues, scores, labels = component_scores(seed, {2: 0.7, 5: 0.9, 9: -0.45})
    chosen, best = [], logit(scores, labels, []).aic
    while True:
        aic, column = min(
            (logit(scores, labels, [*chosen, c]).aic, c) for c in range(10) if c not in chosen
        )
        if aic >= best:
            break
        chosen, best = [*chosen, column], aic
    assert len(chosen) > 1
    assert set(np.flatnonzero(weights_of("aic", eigenvalues, scores, labels)[0])) == set(chosen)


def test_shrinkage_is_a_ridge_discriminant_on_the_voxels():
    scans, labels, _ = planted(p=60)
    rows = transform_scans(scans)
    rows -= rows.mean(axis=0)
    scatter = rows.T @ rows
    gap = rows[labels == 1].mean(axis=0) - rows[labels == 0].mean(axis=0)
    ridge = np.linalg.solve(scatter + np.linalg.eigvalsh(scatter)[-1] * np.eye(60), gap)
    pattern = SSMPattern("shrinkage").fit(scans, labels).pattern_
    np.testing.assert_allclose(pattern, ridge / np.linalg.norm(ridge), atol=1e-9)


@pytest.mark.parametrize("rule", ["variance", "significant", "aic"])
def test_when_nothing_qualifies_the_best_candidate_is_taken_and_that_is_said(rule):
    eigenvalues, scores, labels = component_scores(1, {2: 0.15})
    weights, found = weights_of(rule, eigenvalues, scores, labels)
    assert found.fell_back[0] and list(np.flatnonzero(weights)) == [1]


def test_separated_groups_get_the_maximum_of_firths_penalised_likelihood():
    rng = np.random.default_rng(0)
    labels = np.arange(20) % 2 == 1
    features = rng.normal(size=(20, 2)) + np.outer(labels, [6, 2])
    design = sm.add_constant(features)

    def loss(beta):
        p = 1 / (1 + np.exp(-design @ beta))
        information = (design.T * (p * (1 - p))) @ design
        return -stats.bernoulli.logpmf(labels, p).sum() - np.linalg.slogdet(information)[1] / 2

    oracle = optimize.minimize(
        loss, [-2, 0.5, 0], method="Nelder-Mead", tol=1e-11, options={"maxiter": 5000}
    ).x
    fits = fit_logistic(features[np.newaxis], labels[np.newaxis])
    assert fits.separated[0]
    np.testing.assert_allclose(fits.slopes[0], oracle[1:], atol=1e-4)


@pytest.mark.parametrize("pca_on", ["both", "case"])
@pytest.mark.parametrize("rule", RULES)
def test_permutations_scored_together_equal_those_scored_one_by_one(rule, pca_on):
    scans, labels, _ = planted(n=24, effect=0.6)
    ssm = Ssm(compact(transform_scans(scans)).rows, rule, pca_on)
    permuted = np.random.default_rng(0).permuted(np.tile(labels, (12, 1)), axis=1)
    permuted[0] = labels
    train, test = np.arange(3, 24), np.arange(3)
    singly = [ssm(one, train, test).test for one in permuted]
    np.testing.assert_allclose(ssm.permuted(permuted, train, test), singly, atol=1e-6)


@pytest.mark.parametrize("rule", RULES)
def test_a_planted_pattern_is_recovered_with_unit_length_and_cases_higher(rule):
    scans, labels, truth = planted(n=80)
    fitted = SSMPattern(rule).fit(scans, np.where(labels, "patient", "control"))
    assert np.corrcoef(fitted.pattern_, truth)[0, 1] > (0.7 if rule in ("aic", "scree") else 0.9)
    assert np.linalg.norm(fitted.pattern_) == pytest.approx(1)
    assert (fitted.predict(scans) == np.where(labels, "patient", "control")).mean() > 0.85


@given(st.lists(st.floats(1e-6, 1e6), min_size=40, max_size=40))
def test_scaling_any_scan_changes_nothing(gains):
    scans, labels, _ = planted(p=40)
    scaled = scans * np.array(gains)[:, np.newaxis]
    np.testing.assert_allclose(
        SSMPattern().fit_transform(scaled, labels),
        SSMPattern().fit_transform(scans, labels),
        atol=1e-8,
    )


def test_missing_voxels_have_no_residual_and_do_not_shift_the_others():
    typical = transform_scans(np.linspace(1, 5, 10))
    scan = 700 * np.exp(typical)
    scan[[7, 8, 9]] = np.nan, 0, -2
    np.testing.assert_allclose(transform_scans(fill_missing(scan, typical)), typical, atol=1e-12)


def test_it_works_in_a_pipeline_and_is_at_chance_on_noise():
    pipeline = make_pipeline(FunctionTransformer(np.sqrt), SSMPattern())
    assert cross_val_score(pipeline, *planted()[:2], scoring="roc_auc").mean() > 0.9
    null = [
        cross_val_score(pipeline, *planted(s, effect=0)[:2], scoring="roc_auc").mean()
        for s in range(20)
    ]
    assert np.mean(null) == pytest.approx(0.5, abs=0.07)


def test_bad_input_is_named():
    scans, labels, _ = planted(n=6)
    with pytest.raises(ValueError, match="no log"):
        SSMPattern().fit(scans - 5, labels)
    with pytest.raises(ValueError, match="components='most' must be one of"):
        SSMPattern("most").fit(scans, labels)
    with pytest.raises(CannotFitError, match="PC9"):
        SSMPattern([9]).fit(scans, labels)


@parametrize_with_checks([SSMPattern("shrinkage", log=False, centre_scans=False)])
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


def test_a_large_cohort_gets_the_same_pattern_from_its_leading_axes_alone(monkeypatch):
    scans, labels, _ = planted(n=120, effect=0.8)
    whole = SSMPattern().fit(scans, labels)
    monkeypatch.setattr("bidsssm.estimators.gram.MOST_AXES", 70)
    leading = SSMPattern().fit(scans, labels)
    assert len(leading.explained_variance_ratio_) == 70
    np.testing.assert_allclose(
        leading.explained_variance_ratio_, whole.explained_variance_ratio_[:70]
    )
    np.testing.assert_allclose(leading.pattern_, whole.pattern_, atol=1e-8)


@pytest.mark.parametrize("noise", [0.05, 0])
def test_a_sketch_of_many_scans_keeps_their_leading_components(monkeypatch, noise):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(10, 3000)) / np.arange(1, 11)[:, np.newaxis]
    factors[-1] = 2 * (np.arange(3000) < 8)  # a focal one
    wide = rng.normal(size=(300, 10)) @ factors + noise * rng.normal(size=(300, 3000))
    wide = (wide - wide.mean(axis=0)).astype(np.float32)
    monkeypatch.setattr("bidsssm.estimators.gram.MOST_AXES", 40)
    monkeypatch.setattr("bidsssm.estimators.gram.SKETCHED_COLUMNS", 200)
    small = compact(wide)
    exact = np.linalg.svd(wide.astype(float), compute_uv=False)
    assert np.linalg.svd(small.rows, compute_uv=False)[:10] == pytest.approx(exact[:10], rel=1e-3)
    assert small.share == pytest.approx((exact[:40] ** 2).sum() / (exact**2).sum(), abs=1e-3)
    weights = small.rows.T @ rng.normal(size=300)
    scores = small.rows @ weights
    in_voxels = wide @ small.expanded(weights, wide)
    assert in_voxels == pytest.approx(scores, abs=1e-4 * scores.std())
