"""Orientation and resolution, in real scans and a scanner's own image of a phantom."""

import nibabel as nib
import numpy as np
import pytest

import bidsssm
from bidsssm.core.spaces import Grid
from bidsssm.demo.scans import as_scanned
from bidsssm.images.atlases import aal95
from bidsssm.images.nifti import read_volume
from bidsssm.images.normalisation import blurred
from bidsssm.inputs.dicom.studies import people_in
from tests.helpers import AD_FLAGS, DERIVATION, run, scan_of

pytestmark = pytest.mark.slow
# Two controls, two patients, one whose outline is unusual, and the most severe patient.
PEOPLE = ("sub-069", "sub-077", "sub-066", "sub-096", "sub-080", "sub-091")


@pytest.fixture(scope="module")
def model(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("real") / "out"
    run(real_data / "fdg-ad", out, "group", *AD_FLAGS, *DERIVATION)
    return bidsssm.load_model(out)


@pytest.fixture(scope="module")
def normalised(real_data):
    scans = [read_volume(scan_of(real_data / "fdg-ad", person)) for person in PEOPLE]
    return [(np.nan_to_num(volume), grid) for volume, grid in scans]


@pytest.fixture(scope="module")
def phantom(real_data):
    ((study,),) = people_in(real_data / "hoffman-dicom")
    image = nib.as_closest_canonical(study.series[0].image())
    volume = image.get_fdata(dtype="f4").mean(axis=3)
    return volume, Grid.of(volume.shape, image.affine)


def scored(model, scans, space="native"):
    images = [nib.Nifti1Image(np.float32(volume), grid.matrix) for volume, grid in scans]
    return model.score(images, space=space)


def test_real_brains_are_declined_only_if_they_face_the_wrong_way(model, normalised, phantom):
    rng = np.random.default_rng(0)
    scans = [phantom, *(as_scanned(*scan, rng) for scan in normalised)]
    assert (scored(model, scans)["status"] != "declined").all()
    for axes, code in {(0,): "mirrored", (0, 1): "back_to_front", (0, 2): "upside_down"}.items():
        scores = scored(model, [(np.flip(volume, axes), grid) for volume, grid in scans])
        assert set(scores["reason_codes"]) == {code}


def test_a_filter_moves_the_z_of_a_scanners_own_image_by_little(model, phantom):
    volume, grid = phantom
    z = scored(model, [(blurred(volume, grid, fwhm), grid) for fwhm in range(9)])["z"]
    assert np.ptp(z) < 0.2


def test_noise_is_not_smoothed_away_as_if_it_were_sharpness(model, normalised):
    rng = np.random.default_rng(0)
    noisy = []
    for volume, grid in normalised:
        noise = blurred(rng.normal(size=grid.shape), grid, 8)
        noisy.append((volume * (1 + 0.1 * noise / noise.std()), grid))
    before, after = (scored(model, scans, "IXI549Space")["z"] for scans in (normalised, noisy))
    assert abs((after - before).mean()) < 0.15


def test_a_wide_frontal_loss_is_not_made_up_for_by_stretching_a_native_scan(model, real_data):
    volume, grid = read_volume(scan_of(real_data / "fdg-ad", "sub-073"))
    forward_mm = grid.millimetres(np.argwhere(np.ones(grid.shape)))[:, 1].reshape(grid.shape)
    volume = np.nan_to_num(volume) * (1 - 0.3 * blurred((forward_mm > 10) * 1.0, grid, 8))

    def leading_finding(volume, grid, **keys):
        image = nib.Nifti1Image(np.float32(volume), grid.matrix)
        return model.read(image, tracer="FDG", **keys).findings.iloc[0]

    planted = leading_finding(volume, grid, space="IXI549Space")
    head = as_scanned(volume, grid, np.random.default_rng(3))
    native = leading_finding(*head, space="native", smoothed_fwhm=8)
    assert native["ml"] == pytest.approx(planted["ml"], rel=0.1)
    assert native["change_percent"] == pytest.approx(planted["change_percent"], abs=3)


def test_the_pattern_does_not_explain_an_increase_that_shows_as_an_asymmetry(model, real_data):
    volume, grid = read_volume(scan_of(real_data / "fdg-ad", "sub-082"))
    atlas = aal95()
    names = [f"Temporal_{part}_R" for part in ("Sup", "Mid", "Inf")]
    raised = np.isin(
        atlas.labels_on(grid.shape, grid.matrix), [1 + atlas.regions.index(name) for name in names]
    )
    volume = np.nan_to_num(volume) * (1 + 0.22 * blurred(raised * 1.0, grid, 8))
    reading = model.read(
        nib.Nifti1Image(np.float32(volume), grid.matrix), space="IXI549Space", tracer="FDG"
    )
    assert reading.findings["side_in_doubt"].all() and reading.scores["explained"] < 0.33


def test_a_cerebellar_loss_beside_the_disease_stays_its_own_finding(model, real_data):
    volume, grid = read_volume(scan_of(real_data / "fdg-ad", "sub-083"))
    atlas = aal95()
    labels = atlas.labels_on(grid.shape, grid.matrix)
    lost = labels == 1 + atlas.regions.index("Cerebellum_R")
    volume = np.nan_to_num(volume) * (1 - 0.38 * blurred(lost * 1.0, grid, 8))
    image = nib.Nifti1Image(np.float32(volume), grid.matrix)
    reading = model.read(image, space="IXI549Space", tracer="FDG")
    assert reading.findings["side"].tolist() == ["right", "both"]
    assert reading.findings["region"][0] == "cerebellar hemisphere"
    assert reading.findings["p"][1] > 0.01 and not reading.scores["unexplained"]
