"""Relatives share a fold, a resample and a permutation block."""

import numpy as np
import pandas as pd
import pytest

import bidsssm
from benchmarks.families import DESIGNS, is_found, twins
from benchmarks.simulation import GROUPS, METHODS, World, analyse
from bidsssm.methods.ssm import analysis as ssm

WORLD = World.of_factors()
FEW = {"permutations": 19}


def result_of(design, **settings):
    logs, facts = twins(WORLD, design, 1, seed=0)
    return analyse(logs, facts, resamples=0, **GROUPS | {"permutations": 0} | settings)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_family_shares_a_fold_and_everyone_derives(method):
    result = result_of("mixed", **METHODS[method])
    folds = pd.DataFrame(result.fit.validation.folds.T)
    assert (folds.groupby(result.fit.target.families).nunique() == 1).all(axis=None)
    assert len(set(result.fit.target.families)) == 36 and result.cohort.deriving.all()


@pytest.mark.parametrize("design", DESIGNS)
def test_labels_move_within_mixed_families_and_otherwise_with_whole_ones(design):
    target = result_of(design, **METHODS["SSM"]).fit.target
    labels = pd.DataFrame(target.values[target.orders(200, 0)].T)
    cases = labels.groupby(target.families).sum()
    family = pd.Series(target.values).groupby(target.families)
    is_mixed = family.nunique() > 1
    assert (cases[is_mixed] == 1).all(axis=None)
    assert cases[~is_mixed].mod(family.size()[~is_mixed], axis=0).eq(0).all(axis=None)
    assert labels.mean(axis=1).between(0.35, 0.65).all()


def test_a_resample_takes_whole_families(monkeypatch):
    drawn = []

    def bootstrap(refit, *arguments):
        return honest(lambda rows: drawn.append(rows) or refit(rows), *arguments)

    honest = ssm.bootstrap
    monkeypatch.setattr(ssm, "bootstrap", bootstrap)
    families = result_of("mixed", method="ssm", bootstraps=30).fit.target.families
    times = pd.DataFrame([np.bincount(rows, minlength=60) for rows in drawn]).T
    assert len(drawn) == 30 and times.max(axis=None) > 1
    assert (times.groupby(families).nunique() == 1).all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("method", ["SSM", "SVM"])
def test_null_twins_are_seldom_found_and_a_disease_is(method, design):
    settings = METHODS[method] | FEW
    assert sum(is_found(WORLD, settings, design, 0, seed) for seed in range(20)) <= 3
    assert is_found(WORLD, settings, design, 1.5, 0)


@pytest.mark.slow
def test_without_their_families_null_twins_are_often_found():
    settings = METHODS["SVM"] | FEW | {"family_column": False}
    assert sum(is_found(WORLD, settings, "concordant", 0, seed) for seed in range(10)) >= 5


def test_a_family_history_is_not_taken_for_families():
    logs, facts = twins(WORLD, "mixed", 1, seed=0)
    facts = pd.DataFrame({"group": facts["group"], "family": ["yes", "no", "no"] * 20})
    with pytest.raises(bidsssm.InputError, match="family_column"):
        bidsssm.derive(pd.DataFrame(np.exp(logs)), facts, **GROUPS)


@pytest.mark.parametrize("way", ["proband", "co-twin", "twin_id", "numbered as people are"])
def test_every_usual_way_to_name_a_family_gives_the_same_families(way):
    logs, facts = twins(WORLD, "concordant", 1, seed=0)
    people = np.arange(60) + 1
    columns = {
        "proband": {"family_id": np.where(people % 2, np.nan, people - 1)},
        "co-twin": {"twin_pair": np.where(people % 2, people + 1, people - 1)},
        "twin_id": {"twin_id": facts["family_id"] + 500},
        "numbered as people are": {"family_id": facts["family_id"], "twin_id": people % 2},
    }
    facts = {"id": people, "group": facts["group"]} | columns[way]
    scans = analyse(
        logs, facts, resamples=0, permutations=0, **GROUPS | METHODS["SSM"]
    ).cohort.scans
    number = scans["participant_id"].str.removeprefix("sub-").astype(int)
    assert scans["family"].nunique() == 30
    assert (scans["family"].groupby((number + 1) // 2).nunique() == 1).all()


def test_a_family_column_that_joins_nobody_is_named():
    logs, facts = twins(WORLD, "concordant", 1, seed=0)
    labels = [f"{family}{'AB'[row % 2]}" for row, family in enumerate(facts["family_id"])]
    facts = {"group": facts["group"], "twin_id": labels}
    result = analyse(logs, facts, resamples=0, permutations=0, **GROUPS | METHODS["SSM"])
    assert any("No two people share a family in twin_id" in note for note in result.cohort.notes)
