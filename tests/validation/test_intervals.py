"""Intervals hold a known truth about as often as they claim."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from bidsssm.validation.classes import class_intervals
from bidsssm.validation.performance import Outcomes, auc_difference, discrimination


@pytest.mark.parametrize("people", [3, 12])
def test_a_paired_auc_of_a_very_reliable_measure(people):
    rng, shift, noise = np.random.default_rng(0), 0.4, 0.1
    truth, covered = norm.cdf(shift / np.sqrt(2 * (1 + noise**2))), 0
    case, participants = np.arange(2 * people) >= people, np.arange(2 * people) % people
    for _ in range(100):
        scores = rng.normal(size=people)[participants] + shift * case
        scores = (scores + rng.normal(0, noise, 2 * people))[np.newaxis]
        found = discrimination(Outcomes(scores, scores > 0, case, participants), seed=0)
        lower, upper = found.auc_interval
        assert lower <= found.auc <= upper
        covered += lower <= truth <= upper
    assert covered >= 88


@pytest.mark.parametrize(("hit", "false"), [(0.15, 0.02), (0.9, 0.03), (0.05, 0.2)])
@pytest.mark.parametrize("priors", [(1 / 3, 1 / 3, 1 / 3), (0.05, 0.9, 0.05)])
def test_a_predictive_value_that_rests_on_few_calls(hit, false, priors):
    rng, sizes, priors = np.random.default_rng(0), np.array([10, 20, 8]), np.array(priors)
    truth, covered = priors[0] * hit / (priors[0] * hit + (1 - priors[0]) * false), []
    for calls in rng.binomial(sizes, [hit, false, false], (200, 3)):
        if calls.any():
            rates = rng.binomial(sizes, calls / sizes, (500, 3)) / sizes
            named = rates @ priors
            resampled = {
                "sensitivity": rates[:, 0],
                "specificity": 1 - rates[:, 1:] @ priors[1:] / priors[1:].sum(),
                "predictive_value": priors[0] * rates[:, 0] / np.where(named > 0, named, np.nan),
                "indeterminate": 1 - rates[:, 0],
            }
            lower, upper = class_intervals(resampled, 0, sizes, priors)["predictive_value"]
            covered.append(lower <= truth <= upper)
    assert np.mean(covered) >= 0.92


def test_a_flawless_class_has_the_exact_binomial_bounds_and_an_informative_predictive_value():
    ones = np.ones(10)
    resampled = dict.fromkeys(("sensitivity", "specificity", "predictive_value"), ones)
    found = class_intervals(resampled | {"indeterminate": 0 * ones}, 0, np.full(4, 30), None)
    assert found["sensitivity"] == pytest.approx((0.8843, 1), abs=1e-4)
    assert found["specificity"] == pytest.approx((0.9598, 1), abs=1e-4)
    assert found["predictive_value"] == pytest.approx((0.88, 1), abs=0.01)


def test_two_perfect_results_in_a_few_people_are_not_known_to_be_equal():
    case = np.arange(16) % 2
    perfect = Outcomes(case[np.newaxis] * 1.0, case[np.newaxis], case, np.arange(16))
    perfect = replace(perfect, resampled=(perfect,) * 40)
    difference = auc_difference(perfect, perfect)
    assert difference.value == 0 and difference.p == 1
    assert difference.upper == pytest.approx(1 - discrimination(perfect, 0).auc_interval[0])
    assert difference.lower < -0.2
