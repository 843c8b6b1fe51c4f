"""Small versions of the long runs in benchmarks/."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bidsssm
from benchmarks import error_rates, outcomes, sites
from benchmarks.simulation import GROUPS, METHODS, World, analyse
from bidsssm.estimators.tabular.ranking import RankedSelection, rank_features
from bidsssm.estimators.types import NotConvergedError

pytestmark = pytest.mark.slow
WORLD, CASE = World.of_factors(), error_rates.CASE
FEW = {"permutations": 19}
each_method = pytest.mark.parametrize("name", METHODS)


def null_results(name, count=25):
    return [
        analyse(
            WORLD.logs(np.random.default_rng(seed), 0 * CASE),
            {"group": CASE},
            resamples=0,
            seed=seed,
            **GROUPS | METHODS[name] | FEW | {"folds": 5},
        )
        for seed in range(count)
    ]


def is_at_chance(results):
    return abs(np.mean([one.model.performance.held_out.auc for one in results]) - 0.5) < 0.07


@each_method
def test_null_cohorts_are_at_chance_and_seldom_found(name):
    results = null_results(name)
    assert is_at_chance(results) and sum(one.model.found for one in results) <= 4


def test_that_check_fails_a_method_that_ranks_its_features_on_everyone(monkeypatch):
    honest = RankedSelection.__call__

    def leaky(self, labels, train, test):
        best = rank_features(self.features, labels).columns[:3]
        return honest(replace(self, features=self.features[:, best]), labels, train, test)

    monkeypatch.setattr(RankedSelection, "__call__", leaky)
    assert not is_at_chance(null_results("Ranked SVM"))


@pytest.mark.parametrize("design", [error_rates.paired, error_rates.age_gap])
@pytest.mark.parametrize("name", ["SSM", "Ranked SVM"])
def test_pairs_and_an_age_gap_are_seldom_found(design, name):
    assert sum(design(WORLD, METHODS[name] | FEW, seed) for seed in range(25)) <= 4


def test_an_age_gap_is_found_unless_age_is_a_covariate():
    age = np.random.default_rng(0).normal(62 + 15 * CASE, 6)
    logs = WORLD.logs(np.random.default_rng(1), (age - 66) / 10)
    plain, adjusted = (
        analyse(logs, {"group": CASE, "age": age}, **GROUPS | METHODS["SSM"] | keys).model
        for keys in ({}, {"covariates": "age", "permutations": 99})
    )
    assert plain.found and adjusted.found is False


def test_intervals_cover_and_probabilities_are_calibrated():
    runs = pd.DataFrame(
        error_rates.two_groups(WORLD, METHODS["SVM"] | {"permutations": 0}, 0.3, seed)
        for seed in range(30)
    )
    assert (
        0.65 < runs["auc"].mean() < 0.95
        and runs["covers"].sum() >= 26
        and runs["z_covers"].sum() >= 26
    )
    assert 1.2 < runs["width"].mean() / runs["fixed_width"].mean() < 2.3
    assert 0.02 < runs["above"].mean() < 0.09
    assert 0.7 < error_rates.slope(runs) < 1.4


@pytest.mark.parametrize("way", sites.WAYS)
def test_a_scanner_is_seldom_found_and_a_disease_is_recovered_across_three(way):
    found, areas = zip(
        *(
            sites.confounded_null(WORLD, METHODS["SSM"] | {"harmonise": way}, seed)
            for seed in range(25)
        ),
        strict=True,
    )
    assert sum(found) <= 4 and abs(np.mean(areas) - 0.5) < 0.08
    r, *above = np.mean([sites.three_scanners(WORLD, way, seed) for seed in range(15)], axis=0)
    assert r > 0.9 and 0.02 < min(above) <= max(above) < 0.09


def test_outcomes_and_trends():
    found, inside, _, empty = np.mean(
        [outcomes.outcome(WORLD, 0, seed) for seed in range(15)], axis=0
    )
    assert found <= 0.2 and 0.9 < inside < 0.98 and empty >= 0.8
    assert sum(outcomes.trend(WORLD, 0, seed)[0] for seed in range(15)) <= 3
    found, r, _ = outcomes.trend(WORLD, 0.3, 0)
    assert found and r > 0.85


def test_real_scanners_are_harmonised(real_data):
    recognised, q2 = sites.thickness_sites("mean")
    assert sites.travelling_heads("mean") <= 0.085 and recognised < 0.35 and q2 > 0.56


@pytest.mark.parametrize("name", ["Network", "SVM"])
def test_p_is_never_that_of_a_better_figure_than_the_one_beside_it(name):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        facts = {"group": CASE, "age": rng.uniform(50, 80, len(CASE))}
        settings = GROUPS | METHODS[name] | FEW | {"covariates": "age"}
        result = analyse(WORLD.logs(rng, 0.3 * CASE), facts, resamples=0, seed=seed, **settings)
        shown, test = result.model.performance.held_out, result.fit.validation.test
        assert shown.permutation_statistic <= shown.auc + 1e-4
        assert test.p >= (test.null >= shown.auc).sum() / (1 + len(test.null))


def test_a_quick_fit_of_the_true_labels_that_fails_is_an_error(monkeypatch):
    def fails(*_):
        raise NotConvergedError("stopped")

    monkeypatch.setattr("bidsssm.validation.permutation._quick_metric", fails)
    values = pd.DataFrame(np.exp(WORLD.logs(np.random.default_rng(0), CASE)))
    with pytest.raises(bidsssm.InputError):
        bidsssm.derive(values, pd.DataFrame({"group": CASE}), **GROUPS | METHODS["Ranked SVM"])
