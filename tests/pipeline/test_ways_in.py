"""One cohort gives the same results by every way in, and in any order."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import bidsssm
from bidsssm.cli import importer, score
from bidsssm.demo.scans import Simulator
from tests.dicom import write_series
from tests.helpers import derive, group_scores, person_scores, run

pytestmark = pytest.mark.slow

PEOPLE = [f"p{number:02}" for number in range(16)]
SETTINGS = {
    "group_column": "diagnosis",
    "case": "PD",
    "control": "HC",
    "covariates": "age",
    "derive_on": {"cohort": "derivation"},
    "permutations": 39,
    "bootstraps": 0,
}
NEW = PEOPLE[12:]
COMPARED = ["status", "verdict", "reason", "reason_codes"]


def shuffled(items, seed):
    return [items[at] for at in np.random.default_rng(seed).permutation(len(items))]


@pytest.fixture(scope="module")
def facts():
    """Of the four new people, one is far older than the controls."""
    frame = pd.DataFrame(
        {
            "participant_id": PEOPLE,
            "diagnosis": ["HC", "PD"] * 8,
            "age": [*(55 + np.arange(13) * 7 % 20), 104, 60, 61],
            "sex": "F",
            "cohort": ["derivation"] * 12 + ["new"] * 4,
        }
    )
    return frame.set_index("participant_id", drop=False).rename_axis(None)


@pytest.fixture(scope="module")
def root(tmp_path_factory, facts):
    """Each scan as DICOM, as a loose file and in a BIDS dataset. The last but one is cut short."""
    root = tmp_path_factory.mktemp("ways")
    simulator = Simulator(voxel_mm=4)
    rng = np.random.default_rng(1)
    (root / "loose").mkdir()
    for person, diagnosis in zip(PEOPLE, facts["diagnosis"], strict=True):
        volume = simulator.scan(rng, {"PD": 1.5} if diagnosis == "PD" else {}).clip(0)
        # Whole numbers under a scale of one, which DICOM holds exactly.
        volume = (volume * 30000 / volume.max()).round()
        volume[0, 0, :] = 32000
        if person == PEOPLE[-2]:
            volume = volume[:, :, : volume.shape[2] * 6 // 10]
        affine = simulator.grid.matrix
        write_series(
            root / "dicom" / person, volume, affine, AcquisitionDate="", StudyDate="", PatientAge=""
        )
        for stem in (
            root / "loose" / person,
            root / f"bids/sub-{person}/pet/sub-{person}_trc-FDG_pet",
        ):
            stem.parent.mkdir(parents=True, exist_ok=True)
            nib.Nifti1Image(volume.astype("f4"), affine).to_filename(f"{stem}.nii.gz")
    (root / "bids/dataset_description.json").write_text(json.dumps({"Name": "Ways"}))
    listed = facts.loc[shuffled(PEOPLE, 0)]
    listed = listed.assign(participant_id="sub-" + listed["participant_id"])
    listed.to_csv(root / "bids/participants.tsv", sep="\t", index=False)
    return root


@pytest.fixture(scope="module")
def expected(root):
    derive(root / "bids", root / "out", PDRP=SETTINGS)
    scores = group_scores(root / "out")
    assert set(scores["status"]) >= {"scored", "flagged"} and scores["verdict"].notna().any()
    assert scores["reason_codes"].nunique() > 1
    return scores


def assert_same(scores, expected):
    if "participant_id" in scores:
        scores = scores.set_index("participant_id")
    expected = expected.loc[scores.index]
    np.testing.assert_allclose(scores["z"], expected["z"], atol=1e-4)
    for column in COMPARED:
        assert list(scores[column].fillna("")) == list(expected[column].fillna("")), column


def given(way, root, people):
    if way == "dicom":
        return [root / "dicom" / person for person in people]
    paths = [root / "loose" / f"{person}.nii.gz" for person in people]
    if way == "files":
        return paths
    images = map(nib.load, paths)
    return [nib.Nifti1Image(image.get_fdata(), image.affine) for image in images]


def test_an_import_of_loose_files_derives_the_same(root, facts, expected, tmp_path):
    people = shuffled(PEOPLE, 1)
    table = facts.loc[people].assign(image=given("files", root, people))
    table.to_csv(tmp_path / "scans.csv", index=False)
    options = ("--space", "native", "--tracer", "FDG")
    run(tmp_path / "scans.csv", tmp_path / "data", *options, command=importer.main)
    derive(tmp_path / "data", tmp_path / "out", PDRP=SETTINGS)
    assert_same(group_scores(tmp_path / "out"), expected)


@pytest.mark.parametrize("way", ["dicom", "memory"])
def test_the_api_derives_the_same(root, facts, expected, way):
    people = shuffled(PEOPLE, 2)
    scans = dict(zip(people, given(way, root, people), strict=True))
    in_another_order = facts.loc[shuffled(PEOPLE, 3)]
    result = bidsssm.derive(scans, in_another_order, space="native", tracer="FDG", **SETTINGS)
    assert list(result.scores["participant_id"]) == [f"sub-{person}" for person in people]
    assert_same(result.scores, expected)


def test_the_api_derives_the_same_from_the_dataset_and_saves_the_same_folder(
    root, expected, tmp_path
):
    result = bidsssm.derive(root / "bids", name="PDRP", **SETTINGS)
    assert_same(result.scores, expected)
    result.save(tmp_path)
    assert_same(group_scores(tmp_path), expected)

    def files(folder):
        paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        return {p for p in paths if not str(p).startswith(("logs", "figures", "manuscript/figure"))}

    assert files(tmp_path) == files(root / "out")


@pytest.mark.parametrize("way", ["files", "dicom", "memory"])
def test_the_api_scores_the_same(root, facts, expected, way):
    people = shuffled(NEW, 4)
    model = bidsssm.load_model(root / "out")
    scores = model.score(given(way, root, people), facts.loc[people], space="native", tracer="FDG")
    assert_same(scores, expected)


@pytest.mark.parametrize("way", ["files", "dicom"])
def test_the_clinics_command_scores_the_same(root, facts, expected, way, tmp_path):
    people = shuffled(NEW, 5)
    ages = [f"age={age}" for age in facts.loc[people, "age"]]
    options = ["--model", root / "out", "--output-dir", tmp_path, "--tracer", "FDG"]
    run(*given(way, root, people), *options, "--id", *people, "--fact", *ages, command=score.main)
    assert_same(person_scores(tmp_path), expected)


def test_a_dataset_is_scored_the_same(root, expected, tmp_path):
    options = ["--model", root / "out", "--participant-label", *shuffled(NEW, 6)]
    run(root / "bids", tmp_path, "participant", *options)
    assert_same(person_scores(tmp_path), expected)
    assert_same(bidsssm.load_model(root / "out").score(root / "bids", participants=NEW), expected)


def test_a_tracer_that_is_assumed_is_flagged_by_every_way(root, expected, tmp_path):
    (path,) = given("files", root, NEW[:1])
    options = ["--model", root / "out", "--output-dir", tmp_path, "--fact", "age=60"]
    run(path, *options, command=score.main)
    through_api = bidsssm.load_model(root / "out").score(path, {"age": 60}, space="native")
    for scores in (person_scores(tmp_path), through_api):
        assert scores["status"].item() == "flagged"
        assert "tracer_assumed" in scores["reason_codes"].item()
