"""What every method promises."""

import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bidsssm.methods.registry import method_names
from bidsssm.model.file import read_model
from tests.helpers import (
    derive,
    group_file,
    group_scores,
    person_scores,
    run,
    sidecar,
    validator_errors,
)

pytestmark = pytest.mark.slow

FEATURES = {
    "fdg": {"kind": "voxels"},
    "regions": {"kind": "regions"},
    "volumes": {"kind": "freesurfer", "normalise_by": "icv"},
    "nuclei": {"kind": "table", "file": "phenotype/nuclei.tsv"},
}
QUICK = {"folds": 4, "repeats": 2, "inner_folds": 3}
ANALYSES = {
    "ssm": {"method": "ssm", "features": "fdg", "bootstraps": 20, "permutations": 20},
    "network": {"method": "network", "features": "regions", "bootstraps": 0, "partitions": 0},
    "discriminant": {"method": "discriminant", "features": "fdg", "bootstraps": 20, **QUICK},
    "differential": {
        "method": "differential",
        "features": "regions",
        "case": None,
        "cases": ["PD", "MSA", "PSP"],
        **QUICK,
    },
    "rankedsvm": {"method": "ranked-svm", "features": ["volumes", "nuclei"], **QUICK},
    "sparselogistic": {
        "method": "sparse-logistic",
        "features": ["volumes", "nuclei"],
        "penalty": "lasso",
        "subsamples": 3,
        **QUICK,
    },
    "calibrate": {"method": "calibrate", "features": "fdg"},
    "outcome": {
        "method": "outcome",
        "features": "fdg",
        "outcome": "mmse",
        "bootstraps": 20,
        "group_column": None,
        "case": None,
        "control": None,
    },
    "survival": {
        "method": "survival",
        "features": "fdg",
        "time": "mmse",
        "event": "sex",
        "event_label": "F",
        "bootstraps": 20,
        "folds": 4,
        "repeats": 2,
        "group_column": None,
        "case": None,
        "control": None,
    },
}


def derive_all(dataset, out, derived, *flags, names=ANALYSES):
    analyses = {name: ANALYSES[name] | {"derive_on": {"cohort": "derivation"}} for name in names}
    if "calibrate" in analyses:
        analyses["calibrate"]["model"] = group_file(derived, "model.zip")
    derive(dataset, out, *flags, features=FEATURES, **analyses)
    return out


@pytest.fixture(scope="module")
def out(diseases, derived, tmp_path_factory):
    return derive_all(diseases, tmp_path_factory.mktemp("contract") / "out", derived)


@pytest.fixture(scope="module")
def models(out, tmp_path_factory):
    """The model files, with nothing beside them."""
    folder = tmp_path_factory.mktemp("models")
    return {
        name: shutil.copy(group_file(out, f"desc-{name}_model.zip"), folder) for name in ANALYSES
    }


def test_every_method_is_covered_and_its_outputs_are_valid_bids(out):
    assert {settings["method"] for settings in ANALYSES.values()} == set(method_names()) - {
        "trend",
        "norms",
        "trial",
    }
    assert validator_errors(out) == []
    for path in (*out.rglob("*.nii.gz"), *out.rglob("*desc-*.tsv"), *out.rglob("*.zip")):
        assert path.with_name(path.name.partition(".")[0] + ".json").exists()


def test_the_same_seed_gives_the_same_files_in_other_processes(diseases, derived, out, tmp_path):
    again = derive_all(diseases, tmp_path / "again", derived, "--nprocs", 2)
    for path in (*out.rglob("*.tsv"), *out.rglob("*.zip"), *out.rglob("*.nii.gz")):
        assert path.read_bytes() == (again / path.relative_to(out)).read_bytes(), path.name


@pytest.mark.parametrize("people", [["050"], ["002", "013", "050", "053"]])
def test_the_participant_level_gives_the_group_levels_row_alone_or_in_a_batch(
    diseases, out, models, tmp_path, people
):
    """A new person needs only the model file; the derivation's people need the output folder."""
    given = models.values() if len(people) == 1 else [out]
    run(diseases, tmp_path, "participant", "--model", *given, "--participant-label", *people)
    for name in ANALYSES:
        alone = person_scores(tmp_path, name).drop(columns="group")
        expected = group_scores(out, name).loc[alone.index].drop(columns="group")
        assert len(alone) == len(people) and (alone["status"] == "scored").all()
        pd.testing.assert_frame_equal(alone, expected, check_dtype=False, rtol=1e-9, obj=name)


def test_the_file_alone_flags_a_derivation_image_by_its_fingerprint(diseases, models, tmp_path):
    names = ["ssm", "network", "discriminant", "differential"]
    people = ("--participant-label", "002", "050")
    run(diseases, tmp_path, "participant", "--model", *map(models.get, names), *people)
    for name in names:
        scores = person_scores(tmp_path, name)
        assert list(scores["status"]) == ["flagged", "scored"] and not scores["is_held_out"].any()
        assert "in sample" in scores.at["sub-002", "reason"]


def stored_arrays(value):
    if isinstance(value, dict):
        return [array for item in value.values() for array in stored_arrays(item)]
    if isinstance(value, tuple | list) and any(isinstance(item, dict) for item in value):
        return [array for item in value for array in stored_arrays(item)]
    is_array = isinstance(value, np.ndarray | tuple | list | float)
    return [np.atleast_1d(value)] if is_array else []


@pytest.mark.parametrize("name", ANALYSES)
def test_no_array_of_a_model_has_an_entry_for_each_person_or_anyones_result(models, out, name):
    model, scores = read_model(Path(models[name])), group_scores(out, name)
    own = scores[scores["role"] == "derivation"]
    arrays = stored_arrays(model.model_dump(exclude={"fingerprints"}))
    assert model.known_scans is None and len(arrays) > 5
    sizes = {len(own), *own["group"].value_counts()} - {model.space.size}
    if name == "rankedsvm":  # its centres are fixed draws, whose number may be anything
        sizes -= {len(model.decision.centres)} - {len(own)}
    assert not [array.shape for array in arrays if array.ndim < 3 and sizes & set(array.shape)]
    numbers = np.concatenate([a.ravel() for a in arrays if a.dtype == float and a.size < 1000])
    results = own.filter(regex="^(score|z|probability|global_mean|residual_rms)").to_numpy().ravel()
    assert not np.isclose(numbers[:, None], results[results != 0], rtol=1e-9, atol=0).any()


@pytest.mark.parametrize("name", ANALYSES)
def test_a_model_holds_no_participant_path_or_pickle(models, diseases, name):
    with zipfile.ZipFile(models[name]) as archive:
        assert all(
            n.endswith((".json", ".tsv", ".nii.gz", "SHA256SUMS")) for n in archive.namelist()
        )
        manifest = io.TextIOWrapper(archive.open("manifest.json")).read()
    assert "sub-" not in manifest and str(diseases.parent) not in manifest


@pytest.mark.parametrize("name", [name for name in ANALYSES if name not in ("outcome", "survival")])
def test_the_planted_disease_is_found_and_performance_is_given_three_ways(out, name):
    performance = sidecar(out, name)["Performance"]
    assert set(performance) == {"Apparent", "HeldOut", "Prospective"}
    for result in performance.values():
        assert result["AUCInterval"][0] <= result["AUC"] <= result["AUCInterval"][1]
        assert 0 <= result["Sensitivity"] <= 1 and 0 <= result["Specificity"] <= 1
    assert performance["HeldOut"]["AUC"] > 0.7
