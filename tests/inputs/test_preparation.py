"""Windows, smoothing and grids: a new scan is prepared as the model's were, or the user is told."""

import contextlib
import shutil

import nibabel as nib
import numpy as np
import pytest

from bidsssm.core.spaces import Grid
from bidsssm.images.preparation import blur, smooth
from bidsssm.model.file import read_model
from tests.helpers import PD_FLAGS, derive, group_file, group_scores, person_scores, run, statmap
from tests.layouts import (
    MNI,
    TIMES,
    describe,
    dynamic,
    pet_stem,
    put,
    put_image,
    raw_dataset,
)
from tests.manual import follow

pytestmark = pytest.mark.slow


def blurred(volume, affine, fwhm):
    measured = np.where(volume == 0, np.nan, volume)
    return np.nan_to_num(smooth(measured, Grid.of(volume.shape, affine), fwhm))


@pytest.fixture(scope="module")
def petprep(tmp_path_factory, brains):
    """The manual's PETPrep example: 30 to 60 minutes, smoothed to 10 mm."""
    volumes, affine = brains
    home = tmp_path_factory.mktemp("petprep")
    root = describe(raw_dataset(home / "raw") / "derivatives/petprep", "PETPrep")
    for person, volume in volumes.items():
        put(home / f"raw/{person}/pet/{person}_pet.json", {"TracerName": "[18F]FDG"})
        sidecar = TIMES | {"Sources": [f"bids:raw:{person}/pet/{person}_pet.nii.gz"]}
        stem = pet_stem(root, person)
        put_image(stem, dynamic(volume), affine, **sidecar)
        for decoy in (
            f"{MNI}_petref",
            "space-T1w_desc-preproc_pet",
            "space-MNI305_desc-preproc_pet",
        ):
            stem.with_name(f"{person}_{decoy}.nii.gz").touch()
    clinic = describe(home / "clinic", "PETPrep")
    put_image(pet_stem(clinic, "sub-new"), dynamic(volumes["sub-07"]), affine, **TIMES)
    with contextlib.chdir(home):
        follow("pipelines.md", "PETPrep images")
    return home


def test_the_model_prepares_a_new_dynamic_scan(petprep):
    (recipe,) = read_model(group_file(petprep / "results", "_model.zip")).recipes
    assert (recipe.window, recipe.total_fwhm, recipe.tracer) == ((30, 60), 10, "18FFDG")
    expected = group_scores(petprep / "results").loc["sub-07", "score"]
    assert person_scores(petprep / "scored").loc["sub-new", "score"] == pytest.approx(expected)
    assert "tracer is not recorded" in (petprep / "scored/sub-new.html").read_text("utf-8")


def test_no_scan_is_smoothed_twice(petprep, brains, here):
    volume, affine = brains[0]["sub-07"], brains[1]
    scans = {
        "none": (volume, {"SmoothingFWHM": 0}),
        "whole": (blurred(volume, affine, 10), {"SmoothingFWHM": 10}),
        "part": (volume, {"SmoothingFWHM": 6}),
        "rest": (blurred(volume, affine, 8), {"SmoothingFWHM": 10}),
        "more": (volume, {"SmoothingFWHM": 12}),
        "vague": (volume, {"Description": "Smoothed in SPM"}),
        "silent": (volume, {}),
    }
    for label, (scan, sidecar) in scans.items():
        put_image(pet_stem(describe("new", "SPM"), f"sub-{label}"), scan, affine, **sidecar)
    run("new", "out", "participant", "--model", petprep / "results")
    scores = person_scores(here / "out")
    expected = group_scores(petprep / "results").loc["sub-07", "score"]
    same = scores.loc[["sub-none", "sub-whole", "sub-silent"], "score"]
    np.testing.assert_allclose(same, expected, atol=1e-4)
    assert scores.loc["sub-part", "score"] == pytest.approx(scores.loc["sub-rest", "score"], 1e-4)
    assert abs(scores.loc["sub-part", "score"] - expected) > 1e-3
    assert scores.loc[["sub-more", "sub-vague"], "score"].isna().all()
    assert "smoothed to 12 mm" in scores.loc["sub-more", "reason"]
    assert "smoothed twice" in scores.loc["sub-vague", "reason"]
    assert scores.loc["sub-silent", "status"] == "flagged"
    assert "no SmoothingFWHM is recorded" in (here / "out/sub-silent.html").read_text("utf-8")


def test_a_model_of_smoothed_scans_brings_others_to_their_width(brains, here):
    volumes, affine = brains
    grid = Grid.of(volumes["sub-07"].shape, affine)
    for person, volume in volumes.items():
        put_image(pet_stem("raw", person), blur(volume, grid, 9), affine)
    put("raw/pet.json", {"SmoothingFWHM": [9, 9, 9]})
    put("raw/desc-another_pet.json", {"SmoothingFWHM": 0})
    derive(raw_dataset("raw"), here / "out", features={"fdg": {"kind": "voxels", "smooth_fwhm": 9}})
    new = describe("new", "SPM")
    put_image(pet_stem(new, "sub-sharp"), volumes["sub-07"], affine, SmoothingFWHM=0)
    put_image(pet_stem(new, "sub-silent"), blur(volumes["sub-07"], grid, 9), affine)
    run(new, "scored", "participant", "--model", "out")
    expected = group_scores(here / "out").loc["sub-07", "score"]
    np.testing.assert_allclose(person_scores(here / "scored")["score"], expected, atol=1e-4)


def test_calibration_admits_smoother_scans(petprep, brains, here):
    volumes, affine = brains
    for person, volume in volumes.items():
        put_image(pet_stem("raw", person), blurred(volume, affine, 12), affine, SmoothingFWHM=12)
    model = group_file(petprep / "results", "_model.zip")
    assert (
        "calibrate" in run(raw_dataset("raw"), "a", "participant", "--model", model, expect=65).text
    )
    derive("raw", here / "out", Local={"method": "calibrate", "model": model})
    assert "Smoother than the pattern" in (here / "out/group.html").read_text("utf-8")
    put_image(pet_stem(describe("new", "SPM"), "sub-x"), blurred(volume, affine, 12), affine)
    run("new", "scored", "participant", "--model", "out")
    expected = group_scores(here / "out", "Local").loc["sub-10", "score"]
    assert person_scores(here / "scored", "Local")["score"].item() == pytest.approx(expected)


def test_calibration_needs_the_models_window(petprep, here):
    local = {"method": "calibrate", "model": petprep / "results"}
    flags = ("--select", "space=MNI152NLin2009cAsym")
    text = derive(petprep / "raw", here / "out", *flags, expect=64, Local=local).text
    assert "`window` = [30, 60]" in text


@pytest.mark.parametrize(
    ("entities", "sidecar", "warning"),
    [
        ("", {"SmoothingFWHM": 0}, "may differ from the pattern"),
        ("rec-psf_", {}, "the reconstruction is psf"),
        ("", TIMES | {"PVCMethod": "GTM"}, "its PVCMethod is gtm"),
    ],
)
def test_what_may_differ_from_the_model_is_said(derived, brains, here, entities, sidecar, warning):
    volume, timed = brains[0]["sub-07"], "FrameDuration" in sidecar
    stem = pet_stem(describe("new", "SPM"), "sub-x", f"{entities}space-MNI152NLin2009aSym")
    put_image(stem, dynamic(volume) if timed else volume, brains[1], **sidecar)
    command = ("new", "out", "participant", "--model", derived)
    if timed:
        assert "--window" in run(*command, expect=64).text
    run(*command, *("--window", 30, 60) * timed)
    assert warning in (here / "out/sub-x.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("entities", "reason"),
    [
        ("trc-11CPIB_space-MNI152NLin2009aSym", "has tracer 11CPIB, and the model needs 18FFDG"),
        ("space-IXI549Space", "has space IXI549Space"),
        ("space-MNI152NLin2009aSym_pvc-GTM", "has pvc GTM"),
    ],
)
def test_a_scan_of_another_kind_is_refused(derived, brains, here, entities, reason):
    put_image(pet_stem(describe("new", "SPM"), "sub-x", entities), brains[0]["sub-07"], brains[1])
    assert reason in run("new", "out", "participant", "--model", derived, expect=65).text


def test_a_native_scan_is_smoothed_only_as_far_as_a_model_of_unrecorded_smoothing_is(
    derived, unaligned, brains, here
):
    put_image(
        pet_stem(describe("new", "SPM"), "sub-x", "desc-preproc"), brains[0]["sub-07"], brains[1]
    )
    assert (
        "has space native" in run("new", "a", "participant", "--model", unaligned, expect=65).text
    )
    assert "smoother" not in run("new", "out", "participant", "--model", derived).text
    assert person_scores(here / "out")["score"].item() == pytest.approx(
        group_scores(derived).at["sub-016", "score"], rel=0.1
    )


def test_grids_and_orientations_may_differ(unaligned, brains, here):
    volume, affine = brains[0]["sub-07"], brains[1]
    image = nib.Nifti1Image(volume, affine)
    finer = affine @ nib.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3)
    images = {
        "same": image,
        "turned": image.as_reoriented([[1, -1], [2, 1], [0, -1]]),
        "nan": nib.Nifti1Image(np.where(volume > 0, volume, np.nan)[..., np.newaxis], affine),
        "fine": nib.Nifti1Image(np.kron(volume, np.ones((2, 2, 2))), finer),
    }
    for label, one in images.items():
        stem = pet_stem(describe("new", "SPM"), f"sub-{label}", "space-MNI152NLin2009aSym")
        put_image(stem, one.get_fdata(), one.affine)
    run("new", "out", "participant", "--model", unaligned)
    expected = group_scores(unaligned).loc["sub-016", "score"]
    np.testing.assert_allclose(person_scores(here / "out")["score"], [expected] * 4, rtol=1e-5)


def test_frame_times_are_needed_and_must_cover_the_window(petprep, here):
    root = shutil.copytree(petprep / "raw", here / "raw") / "derivatives/petprep"
    command = ("raw", "out", "group", *PD_FLAGS, "--select", "space=MNI152NLin2009cAsym")
    assert "cover 50% of the window" in run(*command, "--window", 60, 80, expect=65).text
    put(f"{pet_stem(root, 'sub-02')}.json", TIMES | {"FrameDuration": [1800, 600, 1200, 60]})
    assert "0 to 61 min (sub-02_" in run(*command, expect=65).text
    put(f"{pet_stem(root, 'sub-02')}.json", {})
    assert "does not give as many frame times" in run(*command, expect=65).text


def test_a_real_petprep_tree_of_dynamic_scans_gives_the_static_pattern(real_data, here):
    layout, labels = real_data / "petprep-layout", real_data / "fdg-ad/participants.tsv"
    root = shutil.copytree(layout, here / "petprep", ignore=shutil.ignore_patterns("sub-*"))
    rng = np.random.default_rng(0)
    for person in (f"sub-{number:03}" for number in range(1, 11)):
        for path in [*layout.glob("sub-01/anat/*"), *layout.glob("sub-01/ses-baseline/pet/*")]:
            copy = root / path.relative_to(layout).as_posix().replace("sub-01", person)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        image = nib.load(next(real_data.glob(f"fdg-ad/{person}/pet/*.nii.gz"))).slicer[
            ::3, ::3, ::3
        ]
        volume = image.get_fdata()
        put_image(pet_stem(describe("static", "SPM"), person), volume, image.affine)
        # Minutes 8 to 15 are frames 10 and 11, of two and five minutes.
        frames = volume[..., np.newaxis] * rng.uniform(0.5, 1.5, (*volume.shape, 33))
        frames[..., 11] = (7 * volume - 2 * frames[..., 10]) / 5
        put_image(pet_stem(root, person, session="baseline"), frames, image.affine)
    study = {"ADRP": {"case": "AD", "control": "nAD"}}
    timed = {"kind": "voxels", "window": [8, 15], "select": {"space": "MNI152NLin2009cAsym"}}
    derive(root, here / "a", "--tables", labels, features={"pet": timed}, **study)
    derive("static", here / "b", "--tables", labels, **study)
    a, b = (statmap(here / out, "weight", "ADRP") for out in "ab")
    assert np.count_nonzero(b) > 3000
    np.testing.assert_allclose(a, b, atol=1e-5)
