import json
import shutil
from importlib.resources import files

import pytest

from tests.helpers import run, validator_errors, write_study

pytestmark = pytest.mark.slow

NEWER_SCHEMA = files("bidsschematools") / "data" / "schema.json"
REFUSED_BY_OPENNEURO = ("NO_AUTHORS", "SUBJECT_FOLDERS", "EMPTY_DATASET_NAME")


@pytest.fixture(scope="module")
def openneuro(tmp_path_factory):
    config = tmp_path_factory.mktemp("validator") / "config.json"
    config.write_text(json.dumps({"error": [{"code": code} for code in REFUSED_BY_OPENNEURO]}))
    return "--config", config, "--datasetTypes", "raw,derivative"


@pytest.fixture(scope="module")
def outputs(cohort, derived, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    both = shutil.copytree(derived, folder / "both")
    run(cohort, both, "participant", "--model", derived, "--participant-label", "030")
    study = write_study(folder / "study.toml", {"aal": {"kind": "regions"}})
    run(cohort, folder / "alone", "participant", "--study", study, "--participant-label", "030")
    return folder


@pytest.mark.parametrize("schema", [(), ("--schema", NEWER_SCHEMA.as_uri())], ids=["own", "newer"])
@pytest.mark.parametrize("levels", ["both", "alone"])
def test_outputs_pass_the_stricter_settings_of_openneuro(outputs, openneuro, levels, schema):
    assert validator_errors(outputs / levels, *openneuro, *schema) == []


def test_those_settings_take_effect(derived, openneuro, tmp_path):
    bare = shutil.copytree(derived, tmp_path / "bare", ignore=shutil.ignore_patterns("sub-*"))
    assert "SUBJECT_FOLDERS" in {error["code"] for error in validator_errors(bare, *openneuro)}
