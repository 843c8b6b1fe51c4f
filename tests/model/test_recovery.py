"""Nobody can be worked out from a saved model, whatever the design.

The attacker knows the anatomy and every effect, and has only the file. They fit each person's own
deviations by least squares on all the arrays in it. With many more features than people, the
share that they explain is that person's share of the squared weight.
"""

import json
import zipfile
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import bidsssm

pytestmark = pytest.mark.slow

GROUPS = {"group_column": "group", "case": "PD", "control": "HC"}
FOLDS = {"folds": 4, "repeats": 1, "inner_folds": 2}
DISCRIMINANT = {"method": "discriminant", "bootstraps": 0, **GROUPS, **FOLDS}
SURVIVAL = {"method": "survival", "time": "months", "event": "event"}
METHODS = {
    "ssm": {"method": "ssm", "bootstraps": 0, **GROUPS},
    "ssm of cases": {"method": "ssm", "pca_on": "case", "bootstraps": 0, **GROUPS},
    "network": {"method": "network", "bootstraps": 0, "partitions": 0, **GROUPS},
    "pca-lr": {"classifier": "pca-lr", **DISCRIMINANT},
    "svm": {"classifier": "svm", **DISCRIMINANT},
    "differential": {
        "method": "differential",
        "group_column": "group",
        "control": "HC",
        "cases": ["PD", "MSA"],
        **FOLDS,
    },
    "ranked-svm": {"method": "ranked-svm", **GROUPS, **FOLDS},
    "sparse-logistic": {"method": "sparse-logistic", "subsamples": 0, **GROUPS, **FOLDS},
    "outcome": {"method": "outcome", "outcome": "severity", "bootstraps": 0},
    "trend": {"method": "trend", "time": "years", "bootstraps": 0},
    "calibrate": {"method": "calibrate", **GROUPS},
    "survival": {"bootstraps": 0, "log": True, "folds": 4, "repeats": 1, **SURVIVAL},
    "survival of a locked pattern": SURVIVAL,
}
OF_A_SOURCE = ("calibrate", "survival of a locked pattern")


@dataclass
class Study:
    facts: pd.DataFrame
    values: pd.DataFrame
    own: np.ndarray  # each scan's deviations from all that the attacker knows
    known: np.ndarray
    keys: dict


def drawn(seed, method):
    rng = np.random.default_rng([seed, *method.encode()])
    features = 200 if method == "network" else 600
    labels = ["HC", "PD", "MSA"] if method == "differential" else ["HC", "PD"]
    group = np.repeat(labels, rng.integers(12, 19, len(labels)))
    count = len(group)
    facts = pd.DataFrame({"id": np.arange(count), "group": group, "age": rng.normal(65, 8, count)})
    facts["hand"] = rng.permutation(np.resize(["left", "right"], count))
    controls, patients = np.flatnonzero(group == "HC"), np.flatnonzero(group != "HC")
    facts.loc[rng.choice(controls, rng.integers(3), replace=False), "hand"] = "both"
    small_site = [*controls[: rng.integers(4, 7)], *patients[: rng.integers(1, 4)]]
    facts["site"] = np.where(np.isin(facts.index, small_site) & (seed % 3 > 0), "small", "large")
    facts["severity"] = 3 * (group != "HC") + rng.normal(size=count)
    if method.startswith("survival"):
        facts["months"] = rng.exponential(40 / np.exp(facts["severity"] / 3))
        facts["event"] = (np.arange(count) % 6 > 0).astype(int)
    if method == "trend":
        facts = pd.concat([facts.assign(session=n, years=n) for n in (0, 1)], ignore_index=True)
        facts["severity"] = facts["years"] * 3.0

    causes = pd.get_dummies(facts[["group", "site", "hand"]], dtype=float).assign(
        age=(facts["age"] - 65) / 16, severity=facts["severity"] / 3
    )
    effects = rng.normal(0, 0.02, (causes.shape[1], features))
    anatomy = rng.normal(5, 0.3, features)
    own = rng.normal(0, 0.03, (len(facts), features))
    values = pd.DataFrame(np.exp(anatomy + causes.to_numpy() @ effects + own)).add_prefix("r")
    for row in rng.choice(len(facts), rng.integers(3), replace=False):
        values.iloc[row, rng.integers(features)] = np.nan
    facts.loc[rng.choice(controls, rng.integers(3), replace=False), "age"] = np.nan

    keys = {"harmonise": ("mean", "combat", "none")[(seed // 3 + seed) % 3]}
    if method != "trend" and (covariates := [["age"], ["hand"], ["age", "hand"], []][seed % 4]):
        keys["covariates"] = covariates
        if method not in OF_A_SOURCE:
            keys["remove_covariates"] = bool(rng.integers(2))
    if method in OF_A_SOURCE:
        del keys["harmonise"]
    return Study(facts, values, own, np.vstack([np.ones(features), anatomy, effects]), keys)


def stored_arrays(path, features):
    """Every list of numbers in the file that has one for each feature, and its logarithm."""

    def lists_in(value):
        if isinstance(value, list) and value and all(isinstance(x, int | float) for x in value):
            yield np.array(value, dtype=float)
        elif isinstance(value, list | dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from lists_in(item)

    with zipfile.ZipFile(path) as archive:
        arrays = list(lists_in(json.loads(archive.read("manifest.json"))))
        for name in archive.namelist():
            if name.endswith(".tsv"):
                table = np.loadtxt(archive.open(name), ndmin=2)
                arrays += [*table, *table.T]
    arrays = [array for array in arrays if len(array) == features and np.isfinite(array).all()]
    return arrays + [np.log(array) for array in arrays if (array > 0).all()]


def largest_share(study, path):
    """Beyond what as many arrays of noise would explain."""
    with zipfile.ZipFile(path) as archive:
        names = json.loads(archive.read("manifest.json"))["Space"]["Names"]
    kept = study.values.columns.get_indexer(names)
    arrays = stored_arrays(path, features := len(kept))
    assert arrays
    if features < len(study.known) + len(arrays) + len(study.own):
        return closest_row(study.values.to_numpy()[:, kept], arrays)
    study = replace(study, own=study.own[:, kept], known=study.known[:, kept])
    regressors = np.vstack([study.known, *arrays])
    regressors /= np.linalg.norm(regressors, axis=1, keepdims=True).clip(1e-300)
    _, strengths, basis = np.linalg.svd(regressors, full_matrices=False)
    basis = basis[strengths > 1e-9]
    explained = ((study.own @ basis.T) ** 2).sum(axis=1) / (study.own**2).sum(axis=1)
    by_chance = len(basis) / features
    return (explained.max() - by_chance) / (1 - by_chance)


def closest_row(values, arrays):
    """A classifier keeps a few measures, on which anything can be fitted. No row of its arrays
    may be a person's, in their own units or standardised."""
    standard = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)
    is_persons = [
        np.isclose(array, rows, rtol=1e-5).mean(axis=1).max()
        for array in arrays
        for rows in (values, standard)
    ]
    return max(is_persons)


def saved(study, method, path, **keys):
    keys |= METHODS[method] | study.keys
    if method in OF_A_SOURCE:
        source = drawn(0, "ssm")
        source.keys = {}
        keys["model"] = saved(source, "ssm", path.with_name("source_model.zip"))
        study.values *= np.exp(source.known[1] - study.known[1])
        study.known[1] = source.known[1]
    else:
        keys["permutations"] = 0
    bidsssm.derive(study.values, study.facts, **keys).model.save(path)
    return path


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", METHODS)
def test_nobody_comes_back_from_a_drawn_design(method, seed, tmp_path):
    study = drawn(seed, method)
    assert largest_share(study, saved(study, method, tmp_path / "x_model.zip")) < 0.5


@pytest.mark.parametrize("fault", ["missing age", "rare category", "one patient at a site"])
def test_one_unusual_person_does_not_come_back(fault, tmp_path):
    study = drawn(3, "ssm")
    count = len(study.facts)
    study.facts = study.facts.assign(age=np.linspace(50, 80, count)[::-1], site="large")
    study.facts["hand"] = np.resize(["left", "right"], count)
    study.keys = {"covariates": ["age", "hand"]}
    if fault == "missing age":
        study.facts.loc[2, "age"] = np.nan
    elif fault == "rare category":
        study.facts.loc[2, "hand"] = "both"
    else:
        study.facts.loc[[0, 1, 2, 3, 4, 5, count - 1], "site"] = "small"
        study.keys = {}
    assert largest_share(study, saved(study, "ssm", tmp_path / "x_model.zip")) < 0.5


def test_a_file_that_is_calibrated_on_its_own_people_neither_shows_one_nor_is_confirmed(tmp_path):
    study = drawn(0, "ssm")
    study.keys, whole = {}, study.values.fillna(study.values.mean())
    keys = GROUPS | {"permutations": 0, "bootstraps": 0, "components": "difference"}
    path = tmp_path / "source_model.zip"
    bidsssm.derive(whole[1:], study.facts[1:], **keys).model.save(path)
    with pytest.raises(bidsssm.InputError, match="these very people"):
        bidsssm.derive(whole, study.facts, method="calibrate", model=path, **GROUPS)
    controls = {"group_column": "group", "control": "HC"}
    result = bidsssm.derive(whole, study.facts, method="calibrate", model=path, **controls)
    assert any("cannot recognise" in warning for warning in result.warnings)
    result.model.save(tmp_path / "x_model.zip")
    assert largest_share(study, tmp_path / "x_model.zip") < 0.5
