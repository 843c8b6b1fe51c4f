import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from neuroCombat import neuroCombat

from bidsssm.estimators.family_wise import family_wise_test
from bidsssm.estimators.harmonisation import fit_effects
from bidsssm.estimators.resampling import permuted_rows
from bidsssm.estimators.ssm.fitting import Ssm
from bidsssm.validation.folds import one_repeat
from bidsssm.validation.targets import TwoGroups
from bidsssm.validation.task import HarmoniserSettings, Task


def three_sites(seed=0, size=60, width=30):
    rng = np.random.default_rng(seed)
    sites, age = np.arange(size) % 3, rng.normal(size=size)
    case = (rng.random(size) < 0.3 + 0.2 * sites) * 1.0
    rows = (
        rng.normal(size=(size, width)) * rng.lognormal(0, 0.3, (3, width))[sites]
        + rng.normal(size=(3, width))[sites]
    )
    protected = np.column_stack([case, age])
    return rows + protected @ rng.normal(size=(2, width)), sites, protected - protected.mean(axis=0)


def test_combat_fitted_on_everyone_is_neurocombat():
    rows, sites, protected = three_sites()
    facts = pd.DataFrame({"site": sites, "case": protected[:, 0], "age": protected[:, 1]})
    theirs = neuroCombat(rows.T, facts, "site", continuous_cols=["case", "age"])["data"].T
    effects = fit_effects(rows, sites, protected, site_count=3, combat=True)
    ours = [
        effects.without_site(row, site, own @ effects.slopes)
        for row, site, own in zip(rows, sites, protected, strict=True)
    ]
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_site_means_are_those_of_a_regression_and_one_site_has_no_effect():
    rows, sites, protected = three_sites()
    fit = sm.OLS(rows[:, 0], np.column_stack([np.eye(3)[sites], protected])).fit().params
    effects = fit_effects(rows, sites, protected, site_count=3)
    np.testing.assert_allclose(effects.offsets[:, 0], fit[:3] - fit[:3].mean())
    np.testing.assert_allclose(
        fit_effects(rows, 0 * sites, protected, site_count=1).offsets, 0, atol=1e-12
    )


def test_a_protected_effect_of_pure_noise_is_not_left_between_the_sites():
    rng, sites = np.random.default_rng(0), np.repeat([0, 1, 0, 1], [16, 4, 4, 16])
    rows, case = rng.normal(size=(40, 2000)), np.repeat([-0.5, 0.5], 20)[:, None]
    gaps = []
    for doubted in (0, 1):
        left = rows - fit_effects(rows, sites, case, site_count=2, doubted=doubted).offsets[sites]
        gaps.append(np.linalg.norm(left[sites == 0].mean(axis=0) - left[sites == 1].mean(axis=0)))
    assert gaps[1] < 0.1 * gaps[0]


@pytest.mark.parametrize("way", ["mean", "combat"])
def test_a_held_out_label_cannot_change_its_own_score(way):
    rows, sites, protected = three_sites()
    people, labels, fold = np.arange(60), (protected[:, 0] > 0).astype(int), np.arange(60) // 12

    def scores(labels):
        target = TwoGroups(
            rows=people,
            values=labels,
            participants=people,
            families=people,
            fitted=people >= 0,
            sites=sites,
            covariates=protected[:, 1:],
        )
        return one_repeat(
            Task(lambda task: Ssm(task.rows), rows, target, HarmoniserSettings(way, True)), fold
        )["score"][0]

    before, after = scores(labels), scores(np.where(fold == 0, 1 - labels, labels))
    assert (before == after)[fold == 0].all() and not np.allclose(before[fold > 0], after[fold > 0])


def test_the_family_wise_t_is_a_regressions_and_finds_only_what_was_planted():
    rows, sites, protected = three_sites(width=200)
    rows = np.random.default_rng(1).normal(size=rows.shape) + sites[:, None] + protected[:, 1:]
    rows[:, 0] += 2.5 * protected[:, 0]
    found = family_wise_test(
        rows,
        protected[:, 0],
        blocks=sites,
        covariates=protected[:, 1:],
        orders=permuted_rows(sites, 199, 0),
    )
    design = np.column_stack([protected, np.eye(3)[sites]])
    np.testing.assert_allclose(
        found.t[:5], [sm.OLS(column, design).fit().tvalues[0] for column in rows.T[:5]]
    )
    assert np.flatnonzero(found.p <= 0.05).tolist() == [0]
