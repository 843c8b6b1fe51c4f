"""A series gives its scan's voxels, places and times however it is written, or a true refusal."""

import json
import subprocess
from datetime import datetime
from pathlib import Path

import dcm2niix
import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from scipy.spatial.transform import Rotation

from bidsssm.core.errors import InputError
from bidsssm.inputs.features.sources import scanner_in
from bidsssm.inputs.loose.import_settings import IMAGE_KINDS, Stated
from bidsssm.inputs.loose.series_choice import only_choice
from tests.dicom import as_enhanced, dataset, saved, slices_of, write_series

PET = Stated(entities=IMAGE_KINDS["pet"], space="native")
AFFINE = np.diag([3.0, 2, 4, 1])
SYNTAXES = [
    *(uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless),
    *(uid.JPEG2000Lossless, uid.JPEGLosslessSV1),
]
THREE = ((0, 300), (300, 600), (900, 300))


def noise(frames=1, shape=(36, 34, 6)):
    rng = np.random.default_rng(0)
    levels = rng.uniform(1, 9000, (shape[2], frames))
    return (rng.uniform(0.5, 0.6, (*shape, frames)) * levels).squeeze()


def series_in(path):
    return only_choice(path, PET).series


def assert_same_scan(image, volume, affine):
    """Each voxel has the value that the scan has at its place in the patient."""
    indices = np.indices(image.shape[:3]).reshape(3, -1).T
    there = nib.affines.apply_affine(np.linalg.inv(affine) @ image.affine, indices)
    np.testing.assert_allclose(there, there.round(), atol=2e-3)
    assert image.shape == volume.shape and there.min() > -0.5
    expected = volume[tuple(there.round().astype(int).T)]
    np.testing.assert_allclose(image.get_fdata()[tuple(indices.T)], expected, rtol=2e-4)


def converted(folder, into):
    options = ("-g", "i", "-f", "scan", "-o", into)
    subprocess.run([dcm2niix.bin, *options, folder], check=True, capture_output=True)
    return nib.load(into / "scan.nii"), json.loads((into / "scan.json").read_text())


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    axes=st.permutations([0, 1, 2]),
    signs=st.tuples(*[st.sampled_from([-1, 1])] * 3),
    degrees=st.tuples(*[st.sampled_from([0, -12, 25])] * 3),
    tilt=st.sampled_from([0, 0.3]),
    frames=st.sampled_from([THREE[:1], THREE]),
    syntax=st.sampled_from(SYNTAXES),
    form=st.sampled_from(["classic", "enhanced", "real world values"]),
    order=st.randoms(use_true_random=False),
)
def test_a_scan_is_the_same_however_it_is_written(
    tmp_path_factory, axes, signs, degrees, tilt, frames, syntax, form, order
):
    affine = nib.affines.from_matvec(np.eye(3)[axes] * signs * (3, 2, 4), (-40, 17, -300))
    affine[:3, 2] += tilt * affine[:3, 1]
    affine[:3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ affine[:3]
    volume = noise(len(frames))
    slices = slices_of(volume, affine, frames, injected=1800)
    order.shuffle(slices)
    if form != "classic":
        slices = as_enhanced(slices, in_real_world_values=form == "real world values")
        syntax = uid.RLELossless if syntax == uid.JPEGLosslessSV1 else syntax
    series = series_in(saved(tmp_path_factory.mktemp("series"), slices, syntax))
    assert_same_scan(series.image(), volume, affine)
    times = zip(series.sidecar["FrameTimesStart"], series.sidecar["FrameDuration"], strict=True)
    assert tuple(times) == frames and series.sidecar["InjectionStart"] == -1800


def test_a_real_scanners_export_is_read_as_dcm2niix_reads_it(real_data, tmp_path):
    series = series_in(real_data / "hoffman-dicom")
    theirs, sidecar = converted(real_data / "hoffman-dicom", tmp_path)
    image = series.image()
    np.testing.assert_allclose(image.affine, theirs.affine, atol=1e-4)
    np.testing.assert_allclose(image.get_fdata(), theirs.get_fdata(), rtol=1e-6)
    assert series.sidecar["FrameDuration"] == [300, 300]
    assert series.sidecar["FrameTimesStart"] == [0, 300]
    assert round(series.sidecar["InjectionStart"] / 60) == -115
    for key in ("ReconMethodName", "ManufacturersModelName", "Units"):
        assert series.sidecar[key] == sidecar[key]


@pytest.mark.parametrize(
    ("gone", "words"),
    [
        (lambda tags: tags.ImageIndex % 47 in (20, 21, 22, 23), "missing slices: 4 between"),
        (lambda tags: tags.ImageIndex == 60, "missing or repeated slices: 1 more"),
        (lambda tags: tags.ImageIndex % 47 == 1, "missing slices: 46 of its 47"),
        (lambda tags: tags.ImageIndex > 47, "missing frames: 1 of its 2"),
    ],
)
def test_a_real_export_with_files_missing_is_refused(real_data, tmp_path, gone, words):
    for path in (real_data / "hoffman-dicom").iterdir():
        if not gone(pydicom.dcmread(path, force=True)):
            (tmp_path / path.name).symlink_to(path)
    with pytest.raises(InputError, match=f"PET series 7 .*{words}"):
        series_in(tmp_path)


@pytest.mark.parametrize(
    "method",
    [
        "PSF+TOF 3i21s",
        "PSF+TOF3i21s",
        "OSEM3D 4i8s",
        "VPFXS",
        "VPFX-S",
        "VPHD-S",
        "BLOB-OS-TF",
        "OSEM:i3s15",
        "QCFX",
    ],
)
def test_a_reconstruction_has_the_name_that_dcm2niix_gives_it(tmp_path, method):
    tags = {"ReconstructionMethod": method, "ConvolutionKernel": "XYZ Gauss4.00"}
    folder = write_series(tmp_path / "scan", noise(), AFFINE, **tags)
    _, sidecar = converted(folder, tmp_path)
    assert scanner_in(series_in(folder).sidecar) == {"ReconMethodName": method} | scanner_in(
        sidecar
    )


@pytest.mark.parametrize("share", [0, 0.49, 0.5, 1])
@pytest.mark.parametrize("frames", [THREE, ((0, 300), (900, 600))])
def test_frames_that_share_one_acquisition_time_are_told_by_their_reference(
    tmp_path, share, frames
):
    slices = slices_of(noise(len(frames)), AFFINE, frames, injected=60, AcquisitionTime="101500")
    for each in slices:
        start, length = frames[(each.ImageIndex - 1) // 6]
        each.FrameReferenceTime = round(1000 * (start + share * length))
    starts = series_in(saved(tmp_path, slices)).sidecar["FrameTimesStart"]
    assert starts == pytest.approx([start for start, _ in frames], abs=3)


@pytest.mark.parametrize(
    ("drug", "tags", "injection"),
    [
        ({}, {"begun": datetime(2024, 3, 5, 23, 55)}, -1800),
        ({}, {"begun": datetime(2024, 3, 5, 0, 10)}, -1800),
        ({"RadiopharmaceuticalStartTime": "090000"}, {}, -1800),
        ({"RadiopharmaceuticalStartDateTime": "19990101094500.00"}, {}, -1800),
        (
            {"RadiopharmaceuticalStartDateTime": "20240305084500+0000"},
            {"TimezoneOffsetFromUTC": "+0100"},
            -1800,
        ),
        (
            {"RadiopharmaceuticalStartDateTime": None, "RadiopharmaceuticalStartTime": "0915"},
            {},
            -3600,
        ),
        ({"RadiopharmaceuticalStartDateTime": "20240305000000"}, {}, None),
        ({"RadiopharmaceuticalStartDateTime": "20240305"}, {}, None),
        ({"RadiopharmaceuticalStartDateTime": "20240305084500+0000"}, {}, None),
    ],
)
def test_the_injection_is_found_by_the_clock(tmp_path, drug, tags, injection):
    folder = write_series(
        tmp_path, noise(3), AFFINE, frames=THREE, injected=1800, drug=drug, **tags
    )
    series = series_in(folder)
    assert series.sidecar.get("InjectionStart") == injection
    assert series.sidecar["FrameTimesStart"] == [0, 300, 900]
    assert series.facts["scan_date"] == "2024-03-05"


def test_a_dose_that_was_measured_after_it_was_given_leaves_the_frames_in_doubt(tmp_path):
    slip = {"injected": 1800, "drug": {"RadiopharmaceuticalStartTime": "100500"}}
    with pytest.raises(InputError, match="two times of injection that are 20 minutes apart"):
        _ = series_in(write_series(tmp_path / "a", noise(3), AFFINE, frames=THREE, **slip)).sidecar
    static = series_in(write_series(tmp_path / "b", noise(1), AFFINE, **slip))
    assert static.sidecar["InjectionStart"] == -1800


def coded(meaning):
    return [dataset(CodeValue="1", CodingSchemeDesignator="99X", CodeMeaning=meaning)]


@pytest.mark.parametrize(
    ("drug", "tracer"),
    [
        ({"Radiopharmaceutical": "2-[18F]FDG"}, "FDG"),
        ({"Radiopharmaceutical": "FDG -- fluorodeoxyglucose"}, "FDG"),
        ({"Radiopharmaceutical": "FDG for Quixote"}, "FDG"),
        ({"Radiopharmaceutical": "Fluorodésoxyglucose"}, "FDG"),
        ({"Radiopharmaceutical": "Fluorodesossiglucosio (18F)"}, "FDG"),
        ({"Radiopharmaceutical": "Solution"}, None),
        ({"Radiopharmaceutical": "SynVesT-1"}, "SynVesT-1"),
        ({"RadiopharmaceuticalCodeSequence": coded("Florbetapir F^18^")}, "FLORBETAPIR"),
        ({"Radiopharmaceutical": "", "RadionuclideHalfLife": 122.2}, "oxygen-15"),
        (
            {"RadionuclideHalfLife": None, "RadionuclideCodeSequence": coded("^11^Carbon")},
            "carbon-11",
        ),
        ({"Radiopharmaceutical": "PiB", "RadionuclideHalfLife": 1223}, "PIB"),
    ],
)
def test_the_tracer_is_read_from_its_name_code_or_isotope(tmp_path, drug, tracer):
    folder = write_series(tmp_path, noise(), AFFINE, drug=drug)
    assert series_in(folder).sidecar.get("TracerName") == tracer


@pytest.mark.parametrize("tags", [{"DecayCorrection": "NONE"}, {"CorrectedImage": ["ATTN"]}])
def test_frames_without_decay_correction_are_brought_to_one_moment(tmp_path, tags):
    volume = noise()
    frames = ((0, 600), (600, 600))
    decayed = volume[..., None] * 2 ** (-np.array([300, 900]) / 6586.2)
    folder = write_series(tmp_path, decayed, AFFINE, frames=frames, **tags)
    assert_same_scan(series_in(folder).image(), np.stack([volume, volume], -1), AFFINE)


@pytest.mark.parametrize("later", [("AcquisitionTime", "102500"), ("FrameReferenceTime", 900_000)])
def test_so_are_bed_positions(tmp_path, later):
    decayed = noise() * 2 ** (-np.repeat([300, 900], 3) / 6586.2)
    slices = slices_of(decayed, AFFINE, DecayCorrection="NONE", drug={"RadionuclideHalfLife": None})
    for each in slices[3:]:
        setattr(each, *later)
    assert_same_scan(series_in(saved(tmp_path, slices)).image(), noise(), AFFINE)


def test_a_tracer_in_the_description_prevails_over_the_default(tmp_path):
    folder = write_series(tmp_path, noise(), AFFINE, SeriesDescription="BrainFlorbetaben")
    assert series_in(folder).sidecar["TracerName"] == "FLORBETABEN"


@pytest.mark.parametrize("rise", [3, -3])
def test_a_whole_body_keeps_its_head_and_the_heads_time(tmp_path, rise):
    affine = np.diag([4.0, 4, rise, 1])
    slices = slices_of(noise(shape=(4, 4, 645)), affine, injected=3600)
    top = max(each.ImagePositionPatient[2] for each in slices)
    for each in slices:
        if each.ImagePositionPatient[2] > top - 250:
            each.AcquisitionTime = "103500"
    series = series_in(saved(tmp_path, slices))
    heights = series.image().affine[2] @ [[0, 0], [0, 0], [0, series.image().shape[2] - 1], [1, 1]]
    assert heights.max() == top and np.ptp(heights) > 350
    assert series.sidecar["InjectionStart"] == -4800


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"ImageOrientationPatient": None}, "does not record its orientation"),
        ({"ImageOrientationPatient": [0] * 6}, "a valid orientation"),
        ({"ImagePositionPatient": None}, "where its slices lie"),
        ({"PixelSpacing": None}, "the size of its pixels"),
        ({"RescaleSlope": None}, "without their scale"),
        ({"PixelData": bytes(100)}, "cut short"),
        ({"LossyImageCompression": "01"}, "compressed with loss"),
        ({"SeriesType": ["WHOLE BODY", "REPROJECTION"]}, "a projection"),
        ({"InConcatenationTotalNumber": 7}, "6 of its 7 files"),
        ({"Units": "MLMINML"}, "a parametric map"),
        ({"CorrectedImage": ["DECY"]}, "not corrected for attenuation"),
    ],
)
def test_a_series_that_cannot_be_trusted_is_refused_by_name(tmp_path, tags, words):
    folder = write_series(tmp_path, noise(), AFFINE, **tags)
    with pytest.raises(InputError, match=f"PET series 3 “Brain AC”.*{words}"):
        series_in(folder).image()


def test_a_copy_of_each_file_changes_nothing(tmp_path):
    slices = slices_of(noise(), AFFINE)
    saved(tmp_path / "first", slices)
    saved(tmp_path / "again", slices, uid.ImplicitVRLittleEndian)
    assert_same_scan(series_in(tmp_path).image(), noise(), AFFINE)


def test_pydicoms_own_test_files_are_truly_refused():
    """None of them is PET, and many are malformed on purpose."""
    folder = Path(pydicom.__file__).parent / "data"
    paths = [*folder.glob("*_files/*.dcm"), *folder.rglob("DICOMDIR"), folder]
    assert len(paths) > 50
    for path in paths:
        with pytest.raises(InputError, match=r"holds no (PET scan|DICOM image)"):
            series_in(path)


def test_a_decay_factor_shows_that_the_scanner_has_corrected_the_beds(tmp_path):
    tags = {"DecayCorrection": None, "CorrectedImage": ["ATTN"], "DecayFactor": 1.03}
    slices = slices_of(noise(), AFFINE, **tags)
    for each in slices[3:]:
        each.AcquisitionTime = "103500"
    assert_same_scan(series_in(saved(tmp_path, slices)).image(), noise(), AFFINE)


@pytest.mark.parametrize(
    ("description", "tracer"),
    [("Brain 18F-DOPA", "FDOPA"), ("Brain off L-DOPA", "FDG"), ("TEP amyloide", "amyloide")],
)
def test_a_description_tells_a_tracer_from_a_drug(tmp_path, description, tracer):
    folder = write_series(tmp_path, noise(), AFFINE, SeriesDescription=description)
    assert series_in(folder).sidecar["TracerName"] == tracer
