"""From a scanner's file to a z-score, on simulated scans."""

import gzip
import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pydicom
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import bidsssm
from bidsssm.cli import importer, score
from bidsssm.core.spaces import Grid
from bidsssm.demo.scans import Simulator, as_scanned
from bidsssm.demo.simulated_cohort import write_cohort
from bidsssm.images.atlases import icbm152
from bidsssm.images.normalisation import SPACE, frame_motions
from bidsssm.images.registration import moved
from bidsssm.images.resolution import coarse
from bidsssm.model.file import read_model
from tests.dicom import IDENTITY, write_series
from tests.helpers import (
    PD_FLAGS,
    derive,
    group_file,
    mask_of,
    person_scores,
    read_tsv,
    run,
    sidecar,
    statmap,
    validator_errors,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fine():
    return Simulator(voxel_mm=4)


@pytest.fixture(scope="module")
def out(fine, tmp_path_factory):
    root = tmp_path_factory.mktemp("native")
    write_cohort(root / "raw", fine, {("HC", "all"): 10, ("PD", "all"): 10}, native=True)
    derive(root / "raw", root / "out", PDRP={"permutations": 99})
    return root / "out"


@pytest.fixture(scope="module")
def model(out):
    return bidsssm.load_model(out)


@pytest.fixture(scope="module")
def patient(fine):
    return fine.scan(np.random.default_rng(77), {"PD": 1.2})


@pytest.fixture(scope="module")
def native(fine, patient):
    volume, grid = as_scanned(patient, fine.grid, np.random.default_rng(1))
    return volume, grid.matrix


def scored(model, *scans):
    return model.score([nib.Nifti1Image(np.float32(v), a) for v, a in scans], space="native")


def clinic(out, folder, *arguments, expect=0):
    return run(
        *arguments, "--model", out, "--output-dir", folder, command=score.main, expect=expect
    )


def test_a_raw_dataset_gives_the_planted_pattern_and_its_normalised_scans(out, fine):
    mask = mask_of(out)
    grid = read_model(group_file(out, "model.zip")).space.grid
    planted = moved(fine.topographies["PD"], fine.grid, grid)
    assert np.corrcoef(statmap(out, "weight")[mask], planted[mask])[0, 1] > 0.7
    assert sidecar(out)["Found"] and validator_errors(out) == []
    assert len(list(out.glob(f"sub-*/pet/*_space-{SPACE}_desc-preproc_pet.nii.gz"))) == 20
    assert "8 mm" in (out / "code" / "methods.md").read_text()


def test_the_models_mean_image_ends_near_the_brain_and_so_has_no_face(out):
    template = read_model(group_file(out, "model.zip")).recipes[0].template
    brain = moved(*icbm152("t1"), template.grid) > 25
    away = ndimage.distance_transform_edt(~brain, sampling=template.grid.voxel_mm)
    assert template.mean[brain].mean() > 0.3 and not template.mean[away > 13].any()


def test_any_pose_and_voxel_size_gives_one_z(model, fine, patient):
    rng = np.random.default_rng(2)
    poses = [
        as_scanned(patient, fine.grid, rng, voxel_mm=size, pitch=30)
        for size in ((2, 2, 2), (2.5, 2.5, 4), (3, 3, 3), (4, 4, 4))
    ]
    scores = scored(model, *((volume, grid.matrix) for volume, grid in poses))
    assert (scores["status"] != "declined").all() and (scores["verdict"] == "above").all()
    assert scores["z"].std() < 0.08 * scores["z"].mean()


def test_neck_and_shoulders_are_ordinary(model, native):
    volume, affine = native
    body = np.pad(volume, ((30, 30), (0, 0), (60, 0)))
    body[5:-5, 25:60, :35] = body[50:80, 25:60, 35:60] = 0.15 * np.percentile(volume, 95)
    body[60:70, 35:45, 5:15] = 3 * volume.max()  # the heart
    head, whole = scored(model, native, (body, affine))["z"]
    assert whole == pytest.approx(head, abs=0.15)


def test_motion_between_frames_is_corrected(out, native, tmp_path):
    volume, affine = native
    turn = Rotation.from_euler("x", 6, degrees=True).as_matrix()
    centre = np.array(volume.shape) / 2
    later = ndimage.affine_transform(volume, turn, centre - turn @ centre + (0, 2, 2), order=1)
    frames = {"still": [volume] * 3, "moving": [volume, volume, later]}
    for name, own in frames.items():
        nib.save(nib.Nifti1Image(np.stack(own, axis=-1), affine), tmp_path / f"{name}.nii")
        times = {"FrameTimesStart": [1800, 2400, 3000], "FrameDuration": [600] * 3}
        (tmp_path / f"{name}.json").write_text(json.dumps(times))
    clinic(out, tmp_path / "out", *tmp_path.glob("*.nii"), "--window", 30, 60)
    z = person_scores(tmp_path / "out")["z"]
    assert z["sub-moving"] == pytest.approx(z["sub-still"], abs=0.25)
    first, second = (
        nib.load(p).get_fdata() for p in (tmp_path / "out").rglob("*preproc_pet.nii.gz")
    )
    bright = first > 0.4 * np.nanmax(first)
    assert np.corrcoef(first[bright], second[bright])[0, 1] > 0.99


def test_many_frames_are_corrected_in_a_few_periods(native):
    volume, grid = coarse(native[0], Grid.of(native[0].shape, native[1]), 6)
    later = np.roll(volume, 1, axis=1)
    motions = frame_motions(iter([volume] * 150 + [later] * 50), grid, [1 / 200] * 200)
    assert len({motion.tobytes() for motion in motions}) <= 20
    assert (motions[-1] - motions[0])[:3, 3] == pytest.approx(grid.matrix[:3, 1], abs=0.3)


def not_pet(kind, volume, affine):
    head = volume > 0.03 * volume.max()
    if kind == "ct":
        return np.where(head, 30, -1000) + 900 * (
            head & ~ndimage.binary_erosion(head, iterations=2)
        ), affine
    if kind == "mri":
        t1, grid = icbm152("t1")
        return t1[::2, ::2, ::2], grid.matrix @ np.diag([2, 2, 2, 1])
    if kind == "uncorrected":
        depth = ndimage.distance_transform_edt(head, sampling=3)
        return volume * np.exp(-0.0096 * 2 * depth), affine
    if kind == "cylinder":
        x, y, z = np.indices(volume.shape) - np.reshape(volume.shape, (3, 1, 1, 1)) / 2
        return 1.0 * (np.hypot(x, y) < 28) * (abs(z) < 25), affine
    return np.random.default_rng(0).random(volume.shape), affine


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("ct", "values of a CT"),
        ("mri", "no MRI"),
        ("uncorrected", "attenuation"),
        ("cylinder", "could not be aligned"),
        ("noise", "could not be aligned|no brain"),
    ],
)
def test_what_is_no_brain_pet_is_declined_with_its_reason(model, native, kind, reason):
    scores = scored(model, not_pet(kind, *native))
    assert scores["status"].item() == "declined" and scores["z"].isna().all()
    assert scores["reason"].str.contains(reason).item()


def test_dicom_gives_the_z_of_its_nifti_and_no_identity_reaches_the_output(
    out, model, native, tmp_path
):
    folder = write_series(tmp_path / "Quixote_Dulcinea", *native)
    text = clinic(out, tmp_path / "out", folder).text
    (row,) = read_tsv(tmp_path / "out" / "scores.tsv").to_dict("records")
    assert row["z"] == pytest.approx(scored(model, native)["z"].item(), abs=0.01)
    assert (row["age"], row["sex"], row["scan_date"]) == (70, "F", "2024-03-05")
    assert validator_errors(tmp_path / "out") == []
    assert_anonymous(tmp_path / "out")
    assert "Quixote" not in text


def assert_anonymous(folder):
    secrets = ["Quixote", "Dulcinea", IDENTITY["PatientID"], "19530412", "1953-04-12"]
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = path.read_bytes()
        content = (gzip.decompress(content) if path.suffix == ".gz" else content) + bytes(
            path.relative_to(folder)
        )
        assert [word for word in secrets if word.encode() in content] == [], path


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"Modality": "CT"}, "holds no PET scan, only: CT series 3"),
        ({"SeriesDescription": "Brain NAC"}, "not corrected for attenuation"),
        ({"CorrectedImage": ["DECY"]}, "not corrected for attenuation"),
        ({"SeriesNumber": 4}, "several series"),
        ({"InstanceNumber": None}, "missing"),
    ],
)
def test_a_wrong_dicom_folder_is_refused(out, native, tmp_path, tags, words):
    folder = write_series(tmp_path / "scan", *native, **{k: v for k, v in tags.items() if v})
    if "SeriesNumber" in tags:
        study = pydicom.dcmread(next(folder.iterdir())).StudyInstanceUID
        write_series(folder, *native, StudyInstanceUID=study)
    if "InstanceNumber" in tags:
        next(folder.glob("*-30.dcm")).unlink()
    assert words in clinic(out, tmp_path / "out", folder, expect=65).text
    assert not (tmp_path / "out").exists()


def test_a_scan_never_replaces_another_persons_result(out, native, tmp_path):
    for name, gain in (("a", 1), ("b", 2)):
        (tmp_path / name).mkdir()
        nib.save(nib.Nifti1Image(gain * native[0], native[1]), tmp_path / name / "pet.nii")
    clinic(out, tmp_path / "out", tmp_path / "a/pet.nii")
    assert "would replace" in clinic(out, tmp_path / "out", tmp_path / "b/pet.nii", expect=64).text


def test_next_years_visit_is_appended_whole_or_not_at_all(out, native, tmp_path):
    def add(rows, *flags, expect=0):
        (tmp_path / "scans.csv").write_text(rows)
        arguments = (tmp_path / "scans.csv", tmp_path / "data", "--space", "native", *flags)
        return run(*arguments, command=importer.main, expect=expect).text

    def files():
        return {p: p.read_bytes() for p in (tmp_path / "data").rglob("*") if p.is_file()}

    write_series(tmp_path / "Quixote", *native)
    write_series(tmp_path / "Dulcinea", *native, AcquisitionDate="20250310", PatientAge="071Y")
    add("subject,image\nP1,Quixote\n")
    before = files()
    assert "--append" in add("subject,image\nP2,Dulcinea\n", expect=73)
    assert "already holds" in add("subject,image\nP2,Dulcinea\nP1,Quixote\n", "--append", expect=65)
    add("subject,session,image\nP1,y1,Dulcinea\nP2,y1,absent\n", "--append", expect=66)
    assert files() == before
    add("subject,session,image\nP1,y1,Dulcinea\n", "--append")
    sessions = read_tsv(tmp_path / "data/sub-P1/sub-P1_sessions.tsv").set_index("session_id")
    assert sessions["age"].to_dict() == {"ses-baseline": 70, "ses-y1": 71}
    assert_anonymous(tmp_path / "data")
    run(tmp_path / "data", tmp_path / "out", "participant", "--model", out)
    assert "a year" in (tmp_path / "out" / "sub-P1.html").read_text()


def test_another_tracer_needs_a_template(out, fine, tmp_path):
    raw = shutil.copytree(out.parent / "raw", tmp_path / "raw")
    for path in list(raw.glob("sub-*/pet/*")):
        path.rename(path.with_name(path.name.replace("18FFDG", "UCBJ")))
    for path in raw.glob("sub-*/pet/*.json"):
        path.write_text(json.dumps({"TracerName": "UCB-J"}))
    assert "--template" in run(raw, tmp_path / "out", "group", *PD_FLAGS, expect=64).text
    template = tmp_path / f"tpl-{SPACE}_pet.nii"
    nib.save(nib.Nifti1Image(np.float32(fine.anatomy), fine.grid.matrix), template)
    few = ("--participant-label", *(f"{number:03}" for number in range(5, 17)))
    derive(raw, tmp_path / "out", *few, features={"x": {"kind": "regions", "template": template}})
    assert sidecar(tmp_path / "out")["Performance"]["HeldOut"]["AUC"] > 0.8


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"PatientSex": "M"}, "differ in sex"),
        ({"PatientAge": "055Y"}, "year of birth"),
        ({"PatientName": "Panza^Teresa", "PatientID": "Z1"}, "name and hospital number differ"),
    ],
)
def test_another_persons_scan_is_no_visit(out, native, tmp_path, tags, words):
    first = write_series(tmp_path / "a", *native)
    other = write_series(
        tmp_path / "b", 2 * native[0], native[1], AcquisitionDate="20250305", **tags
    )
    assert words in clinic(out, tmp_path / "out", first, other, "--visits", expect=65).text
    clinic(out, tmp_path / "out", first, "--id", "P")
    assert words in clinic(out, tmp_path / "out", other, "--id", "P", expect=65).text


def test_what_is_assumed_or_doubtful_about_a_loose_scan_is_said(out, model, native, tmp_path):
    sidecars = {
        "early": {
            "TracerName": "FDG",
            "InjectionStart": 0,
            "FrameTimesStart": [0],
            "FrameDuration": [120],
        },
        "silent": {},
        "amyloid": {"TracerName": "florbetapir"},
    }
    for gain, (name, own) in enumerate(sidecars.items(), start=1):
        nib.save(nib.Nifti1Image(gain * native[0], native[1]), tmp_path / f"{name}.nii")
        (tmp_path / f"{name}.json").write_text(json.dumps(own))
    early, silent, amyloid = (tmp_path / f"{name}.nii" for name in sidecars)
    clinic(out, tmp_path / "out", early, silent, "--visits")
    page = (tmp_path / "out" / "sub-early.html").read_text()
    assert "taken to be 18FFDG" in page and "is an early phase: minutes 0 to 2" in page
    assert (
        "could be either"
        in clinic(out, tmp_path / "b", silent, "--fact", "scan_date=03/04/2019", expect=64).text
    )
    with pytest.raises(bidsssm.InputError, match=r"(?i)florbetapir"):
        model.score(amyloid, space="native")


def torso(head):
    """With a full bladder and a heart, each a brighter mass than the brain."""
    x, y, z = 3 * np.indices((*head.shape[:2], 200))
    middle_x, middle_y, _ = 1.5 * np.array(head.shape)
    across = np.hypot(x - middle_x, y - middle_y)
    bladder = np.hypot(across, z - 70) < 50
    heart = np.hypot(across, z - 450) < 42
    return np.percentile(head, 95) * (0.15 * (across < 105) + 8 * bladder + 4 * heart)


def test_a_brain_is_found_in_a_whole_body_and_none_in_a_body_alone(model, native):
    head, affine = native
    body = ndimage.gaussian_filter(torso(head), 1)
    scores = scored(model, native, (np.concatenate([body, head], axis=2), affine), (body, affine))
    assert scores.at[1, "z"] == pytest.approx(scores.at[0, "z"], abs=0.05)
    assert scores.at[2, "reason_codes"] == "not_aligned"


def test_a_turned_scan_is_set_aside_from_a_derivation(fine):
    rng = np.random.default_rng(4)
    brains = [fine.scan(rng, {"PD": ill}) for ill in (0, 1) * 10]
    scans = [as_scanned(brain, fine.grid, rng, voxel_mm=(4, 4, 4)) for brain in brains]
    volume, grid = scans[0]
    scans[0] = volume[::-1, ::-1], grid
    scores = bidsssm.derive(
        [nib.Nifti1Image(volume, grid.matrix) for volume, grid in scans],
        pd.DataFrame({"group": ["HC", "PD"] * 10}),
        space="native",
        tracer="FDG",
        group_column="group",
        case="PD",
        control="HC",
        bootstraps=0,
        permutations=0,
    ).scores
    assert list(scores["reason_codes"][scores["status"] == "declined"]) == ["back_to_front"]
