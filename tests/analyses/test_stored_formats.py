"""Files that a release wrote, from simulated people. They are never regenerated."""

from pathlib import Path

import pandas as pd
import pytest

from bidsssm.core.model import FORMAT_VERSION
from tests.helpers import person_scores, read_tsv, run

STORED = Path(__file__).parents[1] / "stored"
FORMATS = [STORED / f"format{version}" for version in range(1, FORMAT_VERSION + 1)]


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
    text = run(diseases, tmp_path, "group", "--study", folder / "study.toml", "--dry-run").text
    for model in folder.glob("models/*_model.zip"):
        assert f"Derive and validate {model.name.removesuffix('_model.zip')}" in text
