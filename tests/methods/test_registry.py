"""A method from outside the package gets all that the package's own methods get."""

import dataclasses
import subprocess

import numpy as np
import pandas as pd
import pytest

import bidsssm
from bidsssm.methods import registry
from tests.helpers import BIN, derive, group_file, group_scores, person_scores, sidecar
from tests.methods import toy_method

TOY = {"method": "mean-difference", "permutations": 99, "derive_on": {"cohort": "derivation"}}


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    bidsssm.register_method(toy_method.METHOD)


@pytest.mark.slow
def test_it_is_validated_saved_reported_and_scores_without_its_code(registered, cohort, tmp_path):
    out = tmp_path / "out"
    text = derive(cohort, out, "--nprocs", "2", draws=True, Toy=TOY).text
    assert "Resample Toy, block 2 of 2" in text
    model = sidecar(out, "Toy")
    assert model["Method"] == "mean-difference" and model["Found"]
    assert model["Performance"]["HeldOut"]["AUC"] > 0.8
    assert "difference between two means" in (out / "group.html").read_text()

    # A new process has never heard of the method.
    scored = tmp_path / "scored"
    options = ["--model", group_file(out, "_model.zip"), "--participant-label", "036"]
    subprocess.run([BIN / "bidsssm", cohort, scored, "participant", *options], check=True)
    expected = group_scores(out, "Toy").at["sub-036", "z"]
    assert person_scores(scored, "Toy").at["sub-036", "z"] == pytest.approx(expected)
    assert (scored / "sub-036.html").exists()


def test_its_numbers_are_its_own_and_noise_is_not_found(registered):
    logs = np.random.default_rng(0).normal(0, 0.05, (40, 30))
    case = np.arange(40) % 2
    keys = {"group_column": "g", "case": "1", "control": "0", "method": "mean-difference"}
    result = bidsssm.derive(pd.DataFrame(np.exp(logs)), {"g": case}, gain=2, **keys)
    profiles = logs - logs.mean(axis=1, keepdims=True)
    expected = 2 * (profiles[case == 1].mean(axis=0) - profiles[case == 0].mean(axis=0))
    np.testing.assert_allclose(result.weights, expected, atol=1e-6)
    assert result.performance.apparent.auc > 0.8 and result.model.found is False


def test_a_package_adds_one_by_an_entry_point(cohort, tmp_path, monkeypatch):
    installed = tmp_path / "toy-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: toy\nVersion: 1\n")
    entry = "[bidsssm.methods]\nmean-difference = tests.methods.toy_method:METHOD\n"
    (installed / "entry_points.txt").write_text(entry)
    assert "which is unknown" in derive(cohort, tmp_path / "o", "--dry-run", expect=64, T=TOY).text
    monkeypatch.syspath_prepend(tmp_path)
    assert "Derive and validate T" in derive(cohort, tmp_path / "o", "--dry-run", T=TOY).text


def test_none_takes_the_place_of_a_method_of_the_package():
    with pytest.raises(ValueError, match="already"):
        bidsssm.register_method(dataclasses.replace(toy_method.METHOD, name="ssm"))
