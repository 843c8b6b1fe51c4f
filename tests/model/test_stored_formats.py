"""Files that a release wrote, from simulated people. They are never regenerated."""

import re
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import bidsssm
from bidsssm.api import Model
from bidsssm.cli import rewrite
from bidsssm.model.file import read_model
from tests.helpers import person_scores, read_tsv, run

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored"
FORMATS = sorted(STORED.glob("format*"))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_stored_models_give_the_scores_that_they_gave(folder, tmp_path):
    models = sorted(folder.glob("models/*_model.zip"))
    run(folder / "people", tmp_path, "participant", "--model", *models)
    for name in (model.name.removesuffix("_model.zip") for model in models):
        expected = read_tsv(folder / "scores" / f"{name}.tsv").set_index("participant_id")
        found = person_scores(tmp_path, name)[expected.columns]
        pd.testing.assert_frame_equal(found, expected, atol=1e-4, obj=name)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_study_still_plans_its_analyses(folder, diseases, tmp_path):
    (centres := tmp_path / "centres.csv").write_text(
        "id,centre\n" + "".join(f"{n + 1:03},{n % 2}\n" for n in range(60))
    )
    flags = ("--study", folder / "study.toml", "--tables", centres, "--dry-run")
    text = run(diseases, tmp_path / "out", "group", *flags).text
    for model in folder.glob("models/*_model.zip"):
        assert f"Derive and validate {model.name.removesuffix('_model.zip')}" in text


def test_a_study_of_format_1_runs_and_is_told_of_the_new_defaults(diseases, tmp_path):
    text = run(diseases, tmp_path / "a", "group", "--study", STORED / "format1/study.toml").text
    assert "saved by 0.1.0" in text and "aal95 lies" in text
    again = run(
        diseases, tmp_path / "b", "group", "--study", tmp_path / "a/code/study.toml", "--dry-run"
    )
    assert "0.1.0" not in again.text


@pytest.mark.parametrize("name", ["pattern", "rbf", "which"])
def test_a_rewritten_model_holds_nobody_and_scores_a_new_person_as_before(name, tmp_path):
    folder, new = STORED / "format1", tmp_path / "new_model.zip"
    old = folder / "models" / f"{name}_model.zip"
    run(old, new, command=rewrite.main)
    assert "exists" in run(old, new, command=rewrite.main, expect=73).text
    before, after = (zipfile.ZipFile(path).namelist() for path in (old, new))
    personal = re.compile("knownscans|support|scorecloud")
    assert any(map(personal.search, before)) and not any(map(personal.search, after))
    if name == "rbf":
        assert (
            cdist(read_model(old).decision.centres, read_model(new).decision.centres).min() > 0.05
        )
        assert not np.isin(
            read_model(new).preparation.highest, read_model(old).preparation.highest
        ).any()
    text = run(folder / "people", tmp_path / "out", "participant", "--model", new).text
    assert "bidsssm-rewrite" not in text
    expected = (
        read_tsv(folder / "scores" / f"{name}.tsv").set_index("participant_id").loc["sub-050"]
    )
    column = "probability_PD" if name == "which" else "z"
    found = person_scores(tmp_path / "out", name).at["sub-050", column]
    assert found == pytest.approx(expected[column], abs=0.1 if name == "rbf" else 1e-4)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_old_model_says_what_it_may_reveal_in_the_api_and_the_command(folder, tmp_path):
    path, is_old = folder / "models/which_model.zip", folder.name != "format3"
    with warnings.catch_warnings(record=True, action="always") as said:
        bidsssm.load_model(path)
    assert any("bidsssm-rewrite" in str(warning.message) for warning in said) == is_old
    text = run(folder / "people", tmp_path, "participant", "--model", path).text
    assert ("bidsssm-rewrite" in text) == is_old


def test_the_api_says_what_a_saved_copy_of_an_old_model_has_lost(tmp_path):
    with pytest.warns(UserWarning):
        model = bidsssm.load_model(STORED / "format2/models/which_model.zip")
    with pytest.warns(UserWarning, match="no deviation maps"):
        Model(model._fitted.changed(norms=model._fitted.norms.changed(levels={"age": ()}))).save(
            tmp_path / "x_model.zip"
        )
    assert read_model(tmp_path / "x_model.zip").norms is None


@pytest.mark.parametrize("name", ["rbf", "severity", "which"])
def test_a_model_of_format_2_is_mended_and_scores_as_before(name, tmp_path):
    folder, new = STORED / "format2", tmp_path / "new_model.zip"
    run(folder / "models" / f"{name}_model.zip", new, command=rewrite.main)
    assert read_model(new).format_version == 3
    run(folder / "people", tmp_path / "out", "participant", "--model", new)
    expected = read_tsv(folder / "scores" / f"{name}.tsv").set_index("participant_id")
    found = person_scores(tmp_path / "out", name)[expected.columns]
    pd.testing.assert_series_equal(found.loc["sub-050"], expected.loc["sub-050"], atol=1e-4)


@pytest.mark.parametrize("name", ["pattern", "sites"])
def test_a_model_that_cannot_be_mended_must_be_derived_again(name, tmp_path):
    old, new = STORED / f"format2/models/{name}_model.zip", tmp_path / "new_model.zip"
    assert "must be derived again" in run(old, new, command=rewrite.main, expect=65).text
    assert not new.exists()
