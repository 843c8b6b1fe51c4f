import json
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy.io import savemat

from bidsssm.cli.importer import main
from bidsssm.inputs.readers.bids_index import BidsIndex
from bidsssm.inputs.readers.dataset_facts import load_facts
from bidsssm.inputs.tables.table import read_table

AFFINE = np.array([[-2.0, 0, 0, 4], [0, 2, 0, -6], [0, 0, 2, -2], [0, 0, 0, 1]])
VOXELS = np.random.default_rng(0).normal(size=(5, 6, 7)).astype(np.float32)
ONE_SCAN = "sub-01/pet/sub-01_space-X_desc-preproc_pet"


@pytest.fixture
def run(tmp_path):
    for name in "abcd":
        nib.save(nib.Nifti1Image(VOXELS + ord(name), AFFINE), tmp_path / f"{name}.nii")

    def run(table, *options):
        (tmp_path / "scans.csv").write_text(table, encoding="utf-8")
        return main([str(tmp_path / "scans.csv"), str(tmp_path / "out"), "--space", "X", *options])

    return run


def validator_errors(dataset):
    command = [Path(sys.executable).with_name("bids-validator-deno"), dataset, "--format", "json"]
    report = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)
    return [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"]


def write_analyze(path, origin=(3, 4, 2)):
    header = nib.Spm2AnalyzeHeader()
    header.set_data_shape(VOXELS.shape)
    header.set_data_dtype(np.float32)
    header.set_zooms((2, 2, 2))
    header["origin"][:3] = origin
    path.with_suffix(".hdr").write_bytes(header.binaryblock)
    path.write_bytes(VOXELS.tobytes(order="F"))


def test_a_semicolon_table_with_sessions_becomes_a_valid_dataset(run, tmp_path):
    table = (
        "Our cohort;;;;;;;\nSubject;Session;Scan;Group;Age;Sex;Handedness;Note\n"
        "PD_007;M 0;a.nii,1;PD;61,5;w;1;=1+1\nPD_007;M 12;.\\b.nii;pd;62,5;w;1;=1+1\n"
        "sub-bus01;M 0;c.nii;HC;89+;2;rechts;-ve\n"
    )
    assert run(table, "--tracer", "[18F]FDG", "--smoothed-fwhm", "8") == 0
    out = tmp_path / "out"
    assert validator_errors(out) == []
    name = "sub-PD007/ses-M12/pet/sub-PD007_ses-M12_trc-18FFDG_space-X_desc-preproc_pet"
    np.testing.assert_array_equal(nib.load(out / f"{name}.nii.gz").dataobj, VOXELS + ord("b"))
    sidecar = json.loads((out / f"{name}.json").read_text())
    assert (sidecar["TracerName"], sidecar["SmoothingFWHM"]) == ("[18F]FDG", 8)
    facts = load_facts([BidsIndex(out)])
    keys = facts.keys()
    assert keys == [("sub-PD007", "ses-M0"), ("sub-PD007", "ses-M12"), ("sub-bus01", "ses-M0")]
    assert facts.numbers("age", keys).tolist() == [61.5, 62.5, 89]
    assert facts.text("group", keys).tolist() == ["PD", "PD", "HC"]
    assert facts.text("note", keys).tolist() == ["=1+1", "=1+1", "-ve"]
    assert "\t'=1+1" in (out / "participants.tsv").read_text()
    sources = read_table(out / "sourcedata/imported.tsv")
    assert sources.text("source_participant").tolist() == ["PD_007", "PD_007", "sub-bus01"]


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("gm", "anat/sub-01_space-X_label-GM_probseg"),
        ("cbf", "perf/sub-01_space-X_cbf"),
        ("fa", "dwi/sub-01_space-X_model-tensor_param-fa_dwimap"),
        ("r2star", "anat/sub-01_space-X_R2starmap"),
    ],
)
def test_other_kinds_of_map_are_valid_even_with_unusual_facts(run, tmp_path, kind, name):
    table = "id,file,age,sex,handedness\n01,a.nii,95,1,0.8\n02,b.nii,about 60,2,-0.5\n"
    assert run(table, "--kind", kind) == 0
    assert (tmp_path / f"out/sub-01/{name}.nii.gz").is_file()
    assert validator_errors(tmp_path / "out") == []


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti1Pair, nib.Nifti2Image])
def test_scaled_big_endian_integers_keep_their_values(run, tmp_path, kind):
    header = kind.header_class(endianness=">")
    image = kind(np.arange(210).reshape(5, 6, 7, 1), AFFINE, header, dtype=np.int16)
    image.header.set_slope_inter(0.1, 3)
    source = tmp_path / ("s.hdr" if kind is nib.Nifti1Pair else "s.nii.gz")
    image.to_filename(source)
    assert run(f"id,file\n01,{source}\n") == 0
    result = nib.load(tmp_path / f"out/{ONE_SCAN}.nii.gz")
    np.testing.assert_array_equal(result.get_fdata(), nib.load(source).get_fdata()[..., 0])
    assert result.get_fdata()[0, 0, 5] == pytest.approx(3.5)
    np.testing.assert_array_equal(result.affine, AFFINE)


def test_a_nan_background_stays_nan(run, tmp_path):
    voxels = np.where(VOXELS > 0, VOXELS, np.nan)
    nib.save(nib.Nifti1Pair(voxels, AFFINE), tmp_path / "s.img")
    assert run("id,file\n01,s.img\n") == 0
    np.testing.assert_array_equal(nib.load(tmp_path / f"out/{ONE_SCAN}.nii.gz").dataobj, voxels)


# SPM counts voxels from 1: voxel (3, 4, 2) is at the origin, and x grows along a row.
ONE_BASED = np.array([[2.0, 0, 0, -6], [0, 2, 0, -8], [0, 0, 2, -4], [0, 0, 0, 1]])
FLIP = np.diag([-1.0, 1, 1, 1])


@pytest.mark.parametrize("variables", [None, {"M": ONE_BASED}])
@pytest.mark.parametrize(
    ("orientation", "affine"), [("radiological", AFFINE), ("neurological", FLIP @ AFFINE)]
)
def test_analyze_needs_its_orientation(run, tmp_path, capsys, variables, orientation, affine):
    write_analyze(tmp_path / "s.img", origin=(1, 1, 1) if variables else (3, 4, 2))
    if variables:
        savemat(tmp_path / "s.mat", variables)
    assert run("id,file\n01,s.img\n") == 65
    assert "which side is left" in capsys.readouterr().err
    assert run("id,file\n01,s.img\n", "--orientation", orientation) == 0
    result = nib.load(tmp_path / f"out/{ONE_SCAN}.nii.gz")
    np.testing.assert_array_equal(result.affine, affine)
    np.testing.assert_array_equal(result.dataobj, VOXELS)


@pytest.mark.parametrize("options", [(), ("--orientation", "neurological")])
def test_the_mat_variable_records_the_orientation(run, tmp_path, options):
    write_analyze(tmp_path / "s.img", origin=(1, 1, 1))
    savemat(tmp_path / "s.mat", {"M": ONE_BASED, "mat": FLIP @ ONE_BASED})
    assert run("id,file\n01,s.hdr\n", *options) == 0
    np.testing.assert_array_equal(nib.load(tmp_path / f"out/{ONE_SCAN}.nii.gz").affine, AFFINE)


@pytest.mark.parametrize(
    ("table", "code", "message"),
    [
        ("id,file\nA_1,a.nii\nA-1,b.nii\n", 65, "'A-1', 'A_1' would all become"),
        ("id,file\nab,a.nii\nAB,b.nii\n", 65, "would all become"),
        ("id,file\n1,a.nii\nsub-1,b.nii\n", 65, "more than once: sub-1 (lines 2, 3)"),
        ("id,file\n1,a.nii\n2,./a.nii\n", 65, "its own image"),
        ("id,file\n1,a.nii\n,b.nii\n", 65, "no participant"),
        ("id,file\n1,a.nii\n2,\n", 65, "no image on line 3"),
        ("id,session,file\n1,x,a.nii\n2,,b.nii\n", 65, "no session"),
        ("id,file\n1,a.nii\n2,absent.nii\n", 66, "absent.nii"),
        ("id,pet,mri\n1,a.nii,b.nii\n", 64, "--image-column"),
        ("id;file;dose\n1;a.nii;1.234\n", 65, "'1.234' on line 2"),
        ("id,tracer,file,age\n1,FDG,a.nii,60\n1,PIB,b.nii,61\n", 65, "'age' differs"),
        ("id,file\n", 18, "no scans"),
    ],
)
def test_a_faulty_table_is_refused(run, tmp_path, capsys, table, code, message):
    assert run(table) == code
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_all_faulty_headers_are_named_at_once(run, tmp_path, capsys):
    nib.save(nib.Nifti1Image(np.zeros((513, 2, 2), np.uint8), AFFINE), tmp_path / "a.nii")
    nib.save(nib.Nifti1Image(np.zeros((2, 2, 2, 3), np.uint8), AFFINE), tmp_path / "b.nii")
    nib.save(nib.Nifti1Image(VOXELS, None), tmp_path / "c.nii")
    (tmp_path / "d.nii").write_text("not an image")
    assert run("id,file\n1,a.nii\n2,b.nii\n3,c.nii\n4,d.nii\n") == 65
    message = capsys.readouterr().err
    for expected in ("limit of 512", "has 3 frames", "side is left", "d.nii: is truncated"):
        assert expected in message


@pytest.mark.parametrize(("name", "cut"), [("s.nii", 40), ("s.nii.gz", 40), ("s.nii.gz", 4)])
def test_a_truncated_image_leaves_nothing_behind(run, tmp_path, capsys, name, cut):
    nib.save(nib.Nifti1Image(VOXELS, AFFINE), tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-cut])
    assert run(f"id,file\n1,a.nii\n2,{name}\n") == 65
    assert f"{name}: is truncated" in capsys.readouterr().err
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_an_empty_folder_is_filled_and_a_full_one_is_left_alone(run, tmp_path):
    (tmp_path / "out").mkdir()
    source = (tmp_path / "a.nii").read_bytes()
    assert run("id,file\n01,a.nii\n") == 0
    assert run("id,file\n01,b.nii\n") == 73
    result = nib.load(tmp_path / f"out/{ONE_SCAN}.nii.gz")
    np.testing.assert_array_equal(result.dataobj, VOXELS + ord("a"))
    assert (tmp_path / "a.nii").read_bytes() == source
    assert not list((tmp_path / "out").glob(".importing*"))


def test_an_identifier_cannot_leave_the_dataset(run, tmp_path):
    assert run("Code,file\n../../01,a.nii\n", "--participant-column", "code") == 0
    assert (tmp_path / f"out/{ONE_SCAN}.nii.gz").is_file()


@pytest.mark.parametrize(
    "options", [("--space", "../x"), ("--smoothed-fwhm", "-8"), ("--kind", "gm", "--tracer", "FDG")]
)
def test_bad_options_are_usage_errors(run, options):
    with pytest.raises(SystemExit, match="64"):
        run("id,file\n01,a.nii\n", *options)
