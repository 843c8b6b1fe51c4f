import numpy as np
from scipy import stats
from statsmodels.stats.multitest import multipletests

from bidsssm.estimators.tabular.univariate import univariate_tests

LABELS = np.repeat([0, 1], 20)


def table():
    values = np.random.default_rng(0).normal(size=(40, 6)) + np.outer(LABELS, np.arange(6) / 4)
    values[[1, 2, 25], [0, 3, 3]] = np.nan
    return values


def test_untestable_columns_are_nan_and_do_not_dilute_the_false_discovery_rate():
    values = table()
    controls_only = np.where(LABELS, np.nan, values[:, 1])
    padded = np.c_[values, np.full(40, 0.1), np.full(40, np.nan), controls_only]
    tests = univariate_tests(padded, LABELS, np.arange(40))
    expected = stats.ttest_ind(values[20:], values[:20], nan_policy="omit")
    np.testing.assert_allclose(tests.t[:6], expected.statistic)
    np.testing.assert_allclose(tests.p[:6], expected.pvalue)
    np.testing.assert_allclose(tests.q[:6], multipletests(expected.pvalue, method="fdr_bh")[1])
    assert np.isnan(tests.q[6:]).all() and not tests.separates.any() and not tests.pairs


def test_repeated_scans_add_no_evidence():
    once = univariate_tests(table(), LABELS, np.arange(40))
    twice = univariate_tests(np.r_[table(), table()], np.tile(LABELS, 2), np.arange(80) % 40)
    np.testing.assert_allclose(twice.p, once.p)


def test_people_in_both_groups_are_tested_in_pairs():
    values = table()
    tests = univariate_tests(values, LABELS, np.r_[np.arange(20), np.arange(20)[::-1]])
    expected = stats.ttest_rel(values[:19:-1], values[:20], nan_policy="omit")
    assert tests.pairs == 20
    np.testing.assert_allclose(tests.p, expected.pvalue)


def test_one_missing_scan_leaves_the_other_pairs():
    values = table()
    tests = univariate_tests(values[1:], LABELS[1:], np.arange(1, 40) % 20)
    expected = stats.ttest_rel(values[21:], values[1:20], nan_policy="omit")
    assert tests.pairs == 19
    np.testing.assert_allclose(tests.p, expected.pvalue)


def test_a_column_that_holds_the_label_is_called_out():
    values = np.c_[table()[:, 5], LABELS, table()[:, 0] - 20 * LABELS]
    tests = univariate_tests(values, LABELS, np.arange(40))
    assert tests.separates.tolist() == [False, True, True]
    assert tests.p[1] == 0
