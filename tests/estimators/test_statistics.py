import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from bidsssm.estimators.regression import fit_calibration
from bidsssm.estimators.resampling import (
    bootstrap_counts,
    leave_one_out,
    pattern_stability,
    stratified_folds,
)
from bidsssm.estimators.statistics import (
    agreement_icc,
    auc,
    group_p,
    mean_change,
    mean_roc,
    normal_limit,
    pearson,
    perfect_auc_bound,
    resampled_auc,
    student_p,
    youden_cutoff,
    z_interval,
)
from bidsssm.validation.targets import Target

SEEDS = st.integers(0, 999)


def tied_scores(seed, repeats=1):
    rng = np.random.default_rng(seed)
    case = np.arange(25) < 10
    return (rng.normal(size=(repeats, 25)) + case).round(1), case, rng


@given(SEEDS)
def test_auc_and_youden_match_scikit_learn_with_ties(seed):
    (scores,), case, rng = tied_scores(seed)
    assert auc(scores, case) == pytest.approx(roc_auc_score(case, scores))
    counts = rng.integers(1, 4, (1, 25)).astype(float)
    weighted = roc_auc_score(case, scores, sample_weight=counts[0])
    assert resampled_auc(scores[np.newaxis], case, np.arange(25), counts)[0] == pytest.approx(
        weighted
    )
    false, true, _ = roc_curve(case, scores)
    called = scores > youden_cutoff(scores, case)
    assert called[case].mean() - called[~case].mean() == pytest.approx((true - false).max())


@given(SEEDS)
def test_the_area_under_the_mean_curve_is_the_mean_auc(seed):
    scores, case, _ = tied_scores(seed, repeats=4)
    false, true = mean_roc(scores, case)
    assert np.trapezoid(true, false) == pytest.approx(auc(scores, case).mean())


def test_tests_and_intervals_match_scipy():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 20))
    case = np.arange(20) < 8
    assert student_p(x[:, None], case)[0] == pytest.approx(
        stats.ttest_ind(x[case], x[~case]).pvalue
    )
    for ours, theirs in (
        (pearson(x, x + y), stats.pearsonr(x, x + y)),
        (mean_change(x), stats.ttest_1samp(x, 0)),
    ):
        assert ours[1:] == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))


def test_icc_of_the_worked_example_of_shrout_and_fleiss():
    ratings = np.array(
        [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7.0]]
    )
    assert agreement_icc(ratings) == pytest.approx((0.29, 0.019, 0.76), abs=0.002)
    assert agreement_icc(ratings[:, [0, 0]]) == (1, 1, 1)


@pytest.mark.parametrize("n", [5, 33])
def test_the_normal_limit_and_the_interval_of_z_hold_their_rates(n):
    rng = np.random.default_rng(0)
    controls = rng.normal(size=(4000, n))
    mean, sd = controls.mean(axis=1), controls.std(axis=1, ddof=1)
    assert stats.norm.sf(mean + normal_limit(n) * sd).mean() == pytest.approx(0.05, abs=0.004)
    lower, upper = z_interval((2.5 - mean) / sd, n)
    assert ((lower < 2.5) & (upper > 2.5)).mean() == pytest.approx(0.95, abs=0.012)


def test_probabilities_assume_equal_priors_whatever_the_recruitment():
    rng = np.random.default_rng(0)
    case = np.arange(20_000) < 2000
    # For N(2, 1) against N(0, 1) the log likelihood ratio is 2 s - 2.
    assert fit_calibration(rng.normal(2.0 * case), case) == pytest.approx((2, -2), abs=0.1)
    few = np.arange(20) < 10
    scores = rng.normal(9.0 * few)
    softened = sm.GLM(
        np.where(few, 59 / 60, 1 / 60), sm.add_constant(scores), sm.families.Binomial()
    )
    shrunk = np.divide(fit_calibration(scores, few), softened.fit().params[::-1])
    assert 0.6 < shrunk[0] < 0.7 and shrunk[1] == pytest.approx(shrunk[0])
    assert fit_calibration(-scores, few) == (0, 0)


@given(SEEDS)
def test_folds_depend_on_people_groups_and_seed_alone_and_keep_people_whole(seed):
    people = np.array([f"sub-{n:02}" for n in [*range(30), *range(5)]])
    labels = np.array([*(np.arange(30) % 3 == 0), *(np.arange(5) % 3 == 0)]).astype(int)
    folds = stratified_folds(labels, people, 5, 3, seed)
    assert (folds[:, :5] == folds[:, 30:]).all()
    assert all(np.bincount(fold[:30][labels[:30] == 1]).tolist() == [2] * 5 for fold in folds)
    order = np.random.default_rng(seed).permutation(35)
    assert (stratified_folds(1 - labels[order], people[order], 5, 3, seed) == folds[:, order]).all()
    assert leave_one_out(people)[0].tolist() == [*range(30), *range(5)]


def test_permutations_stay_within_pairs_and_folds_and_resamples_draw_people():
    people = np.array(["a", "a", "b", "b", "c", "d", "e", "f"])
    labels, fold = np.array([0, 1] * 4), np.array([0, 0, 1, 1, 0, 0, 1, 1])
    target = Target(
        rows=np.arange(8), values=labels, participants=people, families=people, fitted=labels >= 0
    )
    permuted = labels[target.orders(400, 0, fold)]
    assert (permuted.reshape(400, 4, 2).sum(axis=2) == 1).all()
    assert len(np.unique(permuted, axis=0)) == 16
    counts = bootstrap_counts(labels, people, 400, 0)
    assert (counts[:, [0, 2]] == counts[:, [1, 3]]).all() and counts.std(axis=0).min() > 0.5
    assert (counts @ labels == 4).all()


def test_stability_maps_equal_those_of_the_patterns_held_whole():
    rng = np.random.default_rng(0)
    coefficients, rows = rng.normal(1, 1, (500, 8)), rng.normal(size=(8, 2500))
    patterns = coefficients @ rows
    expected = (patterns.std(axis=0, ddof=1), *np.percentile(patterns, [2.5, 97.5], axis=0))
    np.testing.assert_allclose(
        pattern_stability(coefficients, rows.astype("f4")), expected, atol=1e-4
    )


def test_the_interval_of_a_huge_z_is_finite_and_joins_the_exact_one():
    z = np.array([59.9, 60.1, -60.1, 1e12, np.nan])
    lower, upper = z_interval(z, 25)
    assert (lower[1] / z[1], upper[1] / z[1]) == pytest.approx(
        (lower[0] / z[0], upper[0] / z[0]), rel=1e-3
    )
    assert (lower[2], upper[2]) == (-upper[1], -lower[1])
    assert lower[3] == pytest.approx(1e12 * np.sqrt(stats.chi2.ppf(0.025, 24) / 24))
    assert np.isnan(lower[4])


def test_groups_of_the_same_people_get_a_paired_test_in_any_order():
    rng = np.random.default_rng(0)
    before = rng.normal(0, 5, 12)
    after, order = before + rng.normal(1, 1, 12), rng.permutation(24)
    values, case = np.r_[before, after][order, None], (np.arange(24) >= 12)[order]
    paired = group_p(values, case, (np.arange(24) % 12)[order])
    assert paired[0] == pytest.approx(stats.ttest_rel(after, before).pvalue)
    kept = order != 0
    partly = group_p(values[kept], case[kept], (np.arange(24) % 12)[order][kept])
    assert partly[0] == pytest.approx(stats.ttest_rel(after[1:], before[1:]).pvalue)
    assert group_p(values, case, order)[0] == pytest.approx(stats.ttest_ind(after, before).pvalue)


@pytest.mark.parametrize("size", [5, 15])
def test_a_true_auc_at_the_bound_seldom_looks_perfect(size):
    shift = np.sqrt(2) * stats.norm.ppf(perfect_auc_bound(size, size))
    cases, controls = np.random.default_rng(0).normal(size=(2, 40_000, size))
    assert 0.001 < np.mean((cases + shift).min(axis=1) > controls.max(axis=1)) < 0.035
