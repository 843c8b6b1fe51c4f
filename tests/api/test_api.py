"""The Python API gives what the command gives."""

import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import bidsssm
from tests.helpers import derive, group_file, group_scores, read_tsv, scan_of, statmap, write_tables

SPACE = "MNI152NLin2009aSym"
PD = {"group_column": "diagnosis", "case": "PD", "control": "HC"}


@pytest.fixture(scope="module")
def facts(cohort):
    return read_tsv(cohort / "participants.tsv").sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def paths(cohort, facts):
    return [scan_of(cohort, person) for person in facts["participant_id"]]


@pytest.fixture(scope="module")
def result(paths, facts):
    return bidsssm.derive(paths, facts, derive_on={"cohort": "derivation"}, **PD)


def test_a_derivation_equals_the_commands_in_the_order_given(result, facts, derived):
    expected = group_scores(derived).loc[facts["participant_id"]].reset_index()
    pd.testing.assert_frame_equal(
        result.scores.drop(columns=["session_id", "reason", "reason_codes"]),
        expected.drop(columns=["session_id", "reason", "reason_codes"]),
        check_dtype=False,
        atol=1e-6,
    )
    np.testing.assert_allclose(result.pattern.get_fdata(), statmap(derived, "weight"), atol=1e-6)
    assert result.performance.held_out.auc > 0.9
    assert "The pattern separates PD from HC" in repr(result)
    assert "<iframe" in result._repr_html_() and "held-out" in result.model._repr_html_()


def test_a_saved_model_scores_paths_and_images_as_the_command_does(
    result, cohort, derived, tmp_path
):
    result.model.save(tmp_path / "x_model.zip")
    model, path = bidsssm.load_model(tmp_path / "x_model.zip"), scan_of(cohort, "sub-033")
    image = nib.Nifti1Image(nib.load(path).get_fdata() * 3, nib.load(path).affine)
    before = image.get_fdata().copy()
    image.to_filename(tmp_path / "new.nii.gz")
    scores = model.score([path, image, tmp_path / "new.nii.gz"], space=SPACE, tracer="FDG")
    assert list(scores["status"]) == ["scored"] * 3
    np.testing.assert_allclose(scores["z"], group_scores(derived).at["sub-033", "z"], atol=1e-4)
    np.testing.assert_array_equal(image.get_fdata(), before)
    known = bidsssm.load_model(derived).score([scan_of(cohort, "sub-001")])
    assert known["is_held_out"].item() and known["participant_id"].item() == "sub-001"


@pytest.mark.parametrize("method", ["ssm", "sparse-logistic"])
def test_a_dataframe_gives_the_z_of_the_same_table_on_disk(method, tmp_path):
    rng, case = np.random.default_rng(0), np.arange(40) % 2
    measures = pd.DataFrame(rng.lognormal(np.outer(case, rng.normal(0, 0.2, 8)), 0.1)).add_prefix(
        "m"
    )
    facts = pd.DataFrame({"diagnosis": np.array(["HC", "PD"])[case]})
    keys = {"method": method, "folds": 4, "repeats": 1} | (
        {} if method == "ssm" else {"subsamples": 0}
    )
    features = {"t": {"kind": "table", "file": "phenotype/t.tsv"}}
    derive(
        write_tables(tmp_path / "d", facts, t=measures), tmp_path / "o", features=features, x=keys
    )
    result, expected = (
        bidsssm.derive(measures, facts, **keys, **PD),
        group_scores(tmp_path / "o", "x"),
    )
    np.testing.assert_allclose(result.scores["z"], expected["z"], atol=1e-6)
    assert result.pattern is None and set(result.weights.index) <= set(measures)
    again = bidsssm.load_model(group_file(tmp_path / "o", "model.zip")).score(measures[:3])
    np.testing.assert_allclose(again["score"], expected["score"][:3], atol=1e-9)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"case": "AD"}, "nobody has the label 'AD'"),
        ({"mask_treshold": 0.3}, "Did you mean 'mask_threshold'"),
        ({"space": "IXI549Space"}, "by its name"),
        ({"facts": pd.DataFrame({"diagnosis": ["PD"]})}, "1 rows for 36"),
    ],
)
def test_the_commands_errors(paths, facts, change, words):
    with pytest.raises(bidsssm.InputError, match=words):
        bidsssm.derive(paths, **{"facts": facts} | PD | change)


def test_facts_of_other_people_and_images_with_no_space_are_refused(paths, facts, result):
    with pytest.raises(bidsssm.InputError, match="has rows for others"):
        result.model.score(paths[:2], facts[1:3])
    unnamed = nib.load(paths[0]).slicer[:]
    with pytest.raises(bidsssm.InputError, match="`space`"):
        result.model.score([unnamed])
    with pytest.raises(bidsssm.InputError, match=f"the model needs {SPACE}"):
        result.model.score([unnamed], space="IXI549Space")


def test_it_imports_no_nipype_and_leaves_the_environment_alone(cohort):
    code = f"""
import os, sys, glob
before = dict(os.environ)
import bidsssm
paths = sorted(glob.glob("{cohort}/sub-00*/pet/*.gz"))
bidsssm.derive(paths, bootstraps=0).model.score(paths[:1])
os.environ.pop("GDCM_RESOURCES_PATH")  # GDCM sets it for itself, as soon as nibabel is imported
assert "nipype" not in sys.modules and dict(os.environ) == before
"""
    subprocess.run([sys.executable, "-c", code], check=True, env={"PATH": ""})


def test_every_parameter_of_a_public_function_is_documented():
    for function in (bidsssm.derive, bidsssm.load_model, bidsssm.Model.score, bidsssm.Model.save):
        names = set(function.__annotations__) - {"return"}
        assert [name for name in names if f"{name}: " not in function.__doc__] == []
