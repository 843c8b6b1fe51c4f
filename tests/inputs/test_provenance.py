"""How an image was made is part of the model, and ordinary layouts are read as they are."""

import os
import subprocess
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bidsssm.cli import importer
from bidsssm.cli.main import parse_request
from bidsssm.core.spaces import Grid
from bidsssm.demo.clinical_measures import aseg_stats
from bidsssm.images.atlases import aal95, icbm152
from bidsssm.images.frames import average_frames
from bidsssm.images.nifti import read_volume
from bidsssm.images.preparation import blur, resample
from bidsssm.inputs.features.tracers import tracer_key
from bidsssm.inputs.freesurfer.stats import read_subject
from bidsssm.inputs.freesurfer.subjects import find_subjects
from bidsssm.inputs.timeline import Timeline
from tests.helpers import derive, group_scores, person_scores, run, sidecar
from tests.layouts import (
    GROUPS,
    MNI,
    describe,
    pet_stem,
    prepared,
    put,
    put_image,
    raw_dataset,
)
from tests.manual import follow

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]
LATE = {"FrameTimesStart": list(range(1800, 3600, 300)), "FrameDuration": [300] * 6}


def model_of(brains, change=lambda volume: volume, entities=MNI, features=None, **keys):
    root = raw_dataset("raw")
    for person, volume in brains[0].items():
        put_image(pet_stem(root, person, entities), change(volume), brains[1], **keys)
    derive(root, Path("model"), features={"f": {"kind": "voxels"} | (features or {})})
    return group_scores(Path("model"))


def scores_of(brains, **scans):
    """Each scan is (volume, entities, sidecar)."""
    for label, (volume, entities, keys) in scans.items():
        put_image(pet_stem(describe("new"), f"sub-{label}", entities), volume, brains[1], **keys)
    run("new", "out", "participant", "--model", "model")
    return person_scores(Path("out")).rename(lambda person: person[4:])


@pytest.fixture(scope="module")
def patient(simulator):
    return simulator.scan(np.random.default_rng(9), {"PD": 1}).astype(float)


def frames(volume):
    return volume[..., None] * np.linspace(0.8, 1.2, 6)


def test_slices_that_some_frames_lack_do_not_darken_the_scan(brains, patient):
    model_of(brains, frames, features={"window": [30, 60]}, **LATE)
    cut, gone = frames(patient), frames(patient)
    cut[:, :, :9, 3:], gone[:, :, :9, 1:] = 1e-6, np.nan
    scores = scores_of(
        brains, same=(frames(patient), MNI, LATE), cut=(cut, MNI, LATE), gone=(gone, MNI, LATE)
    )
    assert list(scores["status"]) == ["flagged", "declined", "scored"]
    assert scores.at["cut", "z"] == pytest.approx(scores.at["same", "z"], abs=1e-3)


def test_an_empty_first_frame_counts_as_no_activity():
    mean, made_up = average_frames([(0.5, np.zeros(2)), (0.5, np.array([2.0, 4]))])
    assert list(mean) == [1, 2] and made_up == 0


def test_time_counts_from_the_injection(brains, patient):
    model_of(brains, frames, features={"window": [30, 60]}, **LATE)
    own_clock = LATE | {"FrameTimesStart": list(range(0, 1800, 300)), "InjectionStart": -1800}
    scores = scores_of(
        brains,
        same=(frames(patient), MNI, LATE),
        shifted=(frames(patient), MNI, own_clock),
        static=(patient, MNI, LATE),
        early=(patient, MNI, {"FrameTimesStart": [0], "FrameDuration": [300]}),
    )
    assert list(scores["status"]) == ["declined", "scored", "scored", "scored"]
    np.testing.assert_allclose(scores["z"][1:], scores.at["same", "z"], atol=1e-4)


def test_static_scans_state_their_minutes_too(brains, patient):
    model_of(brains, FrameTimesStart=[1800], FrameDuration=[1800])
    starts = {"early": 0, "usual": 2700}
    scans = {
        k: (patient, MNI, {"FrameTimesStart": [s], "FrameDuration": [300]})
        for k, s in starts.items()
    }
    assert list(scores_of(brains, **scans)["status"]) == ["declined", "scored"]


def test_early_frames_are_declined_by_a_model_whose_scans_gave_no_times(brains, patient):
    model_of(brains, TracerName="FDG")
    timed = {"TracerName": "FDG", "FrameDuration": [600], "InjectionStart": 0}
    scores = scores_of(
        brains,
        early=(patient, MNI, timed | {"FrameTimesStart": [0]}),
        late=(patient, MNI, timed | {"FrameTimesStart": [1800]}),
        ownclock=(
            patient,
            MNI,
            {"TracerName": "FDG", "FrameTimesStart": [0], "FrameDuration": [600]},
        ),
    )
    assert list(scores["status"]) == ["declined", "scored", "scored"]
    assert scores.at["early", "reason_codes"] == "early_phase"


@pytest.mark.parametrize("times", [{}, {"FrameTimesStart": [1800], "FrameDuration": [1800]}])
def test_an_early_window_is_refused_by_a_model_of_late_static_scans(brains, patient, times):
    model_of(brains, TracerName="FDG", **times)
    hour = {"FrameTimesStart": list(range(0, 3600, 600)), "FrameDuration": [600] * 6}
    stem = pet_stem(describe("new"), "sub-a", MNI)
    put_image(stem, frames(patient), brains[1], **hour, InjectionStart=0)
    command = ("new", "out", "participant", "--model", "model", "--window")
    assert "is an early phase" in run(*command, 0, 10, expect=65).text
    run(*command, 30, 60)


def test_a_model_of_early_frames_scores_early_frames(brains, patient):
    hour = {"FrameTimesStart": list(range(0, 3600, 600)), "FrameDuration": [600] * 6}
    hour |= {"InjectionStart": 0}
    model_of(brains, frames, features={"window": [0, 10]}, **hour)
    assert list(scores_of(brains, early=(frames(patient), MNI, hour))["status"]) == ["scored"]


def test_a_window_on_the_frames_own_clock_still_runs_and_says_so(brains):
    keys = LATE | {"FrameTimesStart": list(range(0, 1800, 300)), "InjectionStart": -1800}
    model_of(brains, frames, features={"window": [0, 30]}, **keys)
    assert sidecar(Path("model"))["Recipes"][0]["Window"] == [30, 60]
    assert "30 to 60 min after injection" in Path("model/group.html").read_text()


@pytest.mark.parametrize(
    ("own", "other"),
    [("_suvr-pons", "_suvr-cerebellumPons2"), ("_cohort-1", "_cohort-6"), ("", "_mask-brain")],
)
def test_an_unknown_entity_is_part_of_the_model(brains, patient, own, other):
    model_of(brains, entities=MNI + own)
    scores = scores_of(brains, a=(patient, f"run-2_{MNI}{own}", {}), b=(patient, MNI + other, {}))
    assert list(scores["status"]) == ["scored", "declined"]


def test_so_is_a_sidecars_account_of_the_values(brains, patient):
    made = {"ReferenceRegion": "pons", "ImageDecayCorrected": True, "StationName": "A"}
    model_of(brains, **made)
    changes = {
        "a": {"StationName": "B", "ReferenceRegionMean": 1.2},
        "b": {"ImageDecayCorrected": False},
        "c": {"ReferenceRegion": "vermis"},
    }
    scores = scores_of(
        brains, **{k: (patient, MNI, made | change) for k, change in changes.items()}
    )
    assert list(scores["status"]) == ["scored", "flagged", "declined"]


@pytest.mark.parametrize("smoothed_by", ["SPM", "the app"])
def test_a_new_scan_has_the_models_kind_of_edge_or_no_score(
    brains, patient, simulator, smoothed_by
):
    inside = simulator.anatomy > 0.4 * simulator.anatomy.max()

    def as_spm(volume):
        return blur(volume * inside, Grid.of(volume.shape, brains[1]), 10)

    if smoothed_by == "SPM":
        model_of(brains, as_spm, SmoothingFWHM=10)
    else:
        model_of(brains, lambda v: v * inside, features={"smooth_fwhm": 10}, SmoothingFWHM=0)
    scores = scores_of(
        brains,
        raw=(patient * inside, MNI, {"SmoothingFWHM": 0}),
        spm=(as_spm(patient), MNI, {"SmoothingFWHM": 10}),
    )
    if smoothed_by == "SPM":
        assert scores.at["raw", "z"] == pytest.approx(scores.at["spm", "z"], abs=0.02)
    else:
        assert list(scores["status"]) == ["scored", "declined"]


def test_zero_is_a_value_in_a_tissue_map_and_missing_in_pet():
    affine, volume = np.diag([2.0, 2, 2, 1]), np.full((8, 8, 8), 0.8)
    volume[:4] = 0
    put_image("atlas", np.ones((8, 8, 8)), affine)
    put("atlas.tsv", "index\tname\n1\tall\n")
    put_image(describe("d") / f"sub-1/anat/sub-1_{MNI}_label-GM_probseg", volume, affine)
    put_image(pet_stem("d", "sub-1"), volume, affine)
    features = "".join(
        f'[features.{s}]\nkind = "regions"\natlas = "atlas.nii.gz"\nselect = {{suffix = "{s}"}}\n'
        for s in ("probseg", "pet")
    )
    run("d", "out", "participant", "--study", put("s.toml", features))
    assert [prepared("out", s).iloc[0, 0] for s in ("probseg", "pet")] == pytest.approx([0.4, 0.8])
    moved = Grid.of((7, 8, 8), affine @ nib.affines.from_matvec(np.eye(3), [0.5, 0, 0]))
    assert resample(volume, Grid.of(volume.shape, affine), moved)[3, 4, 4] == pytest.approx(0.4)


@pytest.mark.parametrize("image", ["perf/sub-1_cbf", "dwi/sub-1_param-fa_dwimap"])
def test_an_image_in_its_own_scanners_space_is_not_read_under_a_t1w_segmentation(image):
    put_image(describe("d") / "sub-1/anat/sub-1_dseg", np.ones((4, 4, 4)), np.eye(4))
    put("d/dseg.tsv", "index\tname\n1\tall\n")
    path = put_image(Path("d/sub-1", image), np.full((4, 4, 4), 60), np.eye(4))
    select = f'select = {{suffix = "{image.rpartition("_")[2]}"}}'
    study = put("s.toml", f'[features.f]\nkind = "regions"\nsegmentation = {{}}\n{select}\n')
    assert "not in the space" in run("d", "out", "participant", "--study", study, expect=65).text
    path.rename(path.with_name(path.name.replace("sub-1_", "sub-1_space-T1w_")))
    run("d", "out", "participant", "--study", study)
    assert prepared("out", "f").iloc[0, 0] == 60


@pytest.mark.parametrize(
    ("key", "values", "words"),
    [
        ("TracerName", ("FDG", "PiB"), "differ in tracer"),
        ("InjectionStart", (0, -1800), "unequal length"),
    ],
)
def test_curves_take_their_tracer_and_clock_from_the_raw_scan(key, values, words):
    root = raw_dataset("raw")
    for number, person in enumerate(GROUPS):
        put(root / person / "pet" / f"{person}_pet.json", {key: values[number > 4]})
        curves = pd.DataFrame(
            {
                "frame_start": [0, 900],
                "frame_end": [900, 1800],
                "a": 1.0,
                "b": 2.0,
                "c": number + 1.0,
            }
        )
        put(
            describe(root / "derivatives/petprep", "PETPrep")
            / person
            / "pet"
            / f"{person}_seg-gtm_tacs.tsv",
            curves,
        )
    features = {"f": {"kind": "regions", "select": {"suffix": "tacs"}}}
    assert words in derive(root, Path("out"), "--dry-run", features=features, expect=65).text


@pytest.mark.parametrize("place", ["pet.json", "sub-x/sub-x_pet.json", "sub-x/pet/sub-x_pet.json"])
def test_sidecars_are_inherited_and_a_neighbours_is_not(brains, patient, place):
    model_of(brains, SmoothingFWHM=8)
    put(Path("new", place), "\ufeff" + '{"SmoothingFWHM": 12}')
    put("new/suvr-pons_pet.json", {"SmoothingFWHM": 14})
    scores = scores_of(brains, x=(patient, MNI, {}), y=(patient, MNI, {"SmoothingFWHM": 8}))
    assert (
        list(scores["status"]) == ["declined", "scored"] and "to 12 mm" in scores.at["x", "reason"]
    )


def sessions_dataset(brains, labels):
    root = raw_dataset("raw")
    for person, volume in brains[0].items():
        for number, label in enumerate(labels):
            noise = np.random.default_rng(number).normal(1, 0.01, volume.shape)
            put_image(pet_stem(root, person, session=label), volume * noise, brains[1])
    return root


def deriving_session(root, *flags):
    text = derive(root, Path("out"), "--dry-run", *flags).text
    return text.partition("derivation, HC: sub-01 ses-")[2].partition(",")[0]


def test_the_raw_datasets_top_level_sidecars_count(brains):
    root = sessions_dataset(brains, ["1"])
    put(root / "sessions.json", {"age": {"Levels": {"0": "missing"}}})
    for number, person in enumerate(GROUPS):
        put(
            root / person / f"{person}_sessions.tsv",
            f"session_id\tage\nses-1\t{number and 60 + number}\n",
        )
        describe(root / "derivatives/spm", "SPM")
        (root / "derivatives/spm" / person).mkdir()
        (root / person / "ses-1").rename(root / "derivatives/spm" / person / "ses-1")
        put(root / person / "ses-1/pet" / f"{person}_ses-1_pet.nii.gz", "")
    put(root / "pet.json", {"TracerName": "FDG"})
    derive(root, Path("out"), PDRP={"clinical": "age"})
    assert sidecar(Path("out"))["Recipes"][0]["Tracer"] == "FDG"
    assert "sub-01" not in next(Path("out").rglob("*clinicalvalues*.tsv")).read_text()


@pytest.mark.parametrize(
    "labels",
    [
        "baseline m6 m12 2y 4y",
        "initial followup",
        "15JAN2019 03JAN2021",
        "20191231 20200101",
        "prior baseline",
        "bl fu1 fu2 fu10",
        "M000 M006 M120",
        "pre d3 2wk 1y6m final",
        "screening baseline 1 2 10",
    ],
)
def test_labels_give_the_order_of_sessions(labels):
    keys = [("sub-1", f"ses-{label}") for label in labels.split()]
    assert Timeline().in_order(keys[::-1]) == keys and Timeline().knows(keys)


@pytest.mark.parametrize("source", ["scan_date", "day first", "scans.tsv", "flag"])
def test_dates_decide_the_order_and_an_unknown_one_is_asked_for(brains, source):
    root = sessions_dataset(brains, ["on", "off"])
    assert "--session-order" in derive(root, Path("out"), "--dry-run", expect=64).text
    dates = ("28/02/2020", "01/03/2020") if source == "day first" else ("2019-12-31", "2020-01-02")
    for person in GROUPS:
        for label, date in zip(("on", "off"), dates, strict=True):
            if source == "scans.tsv":
                put(
                    root / person / f"ses-{label}/{person}_ses-{label}_scans.tsv",
                    f"filename\tacq_time\npet/{person}_pet.nii.gz\t{date}T10:00:00\n",
                )
        if source in ("scan_date", "day first"):
            put(
                root / person / f"{person}_sessions.tsv",
                "session_id\tscan_date\non\t{}\noff\t{}\n".format(*dates),
            )
    assert deriving_session(root, *["--session-order", "on", "off"] * (source == "flag")) == "on"


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [([-1, 1, 1, 1], 1, "left and right"), (None, 4, "6 mm away"), (None, 1, "")],
)
def test_a_header_that_contradicts_itself_is_flagged(brains, patient, change, code, words):
    model_of(brains)
    image, qform = nib.Nifti1Image(patient, brains[1]), brains[1].copy()
    qform[1, 3] += 6
    image.header.set_qform(np.diag(change) @ brains[1] if change else qform, code)
    image.to_filename("scan.nii")
    run(put("t.csv", "id,image\nx,scan.nii\n"), "new", "--space", MNI[6:], command=importer.main)
    Path("new/sub-x/pet").joinpath(f"sub-x_{MNI}_desc-preproc_pet.nii.gz").rename(
        f"{pet_stem('new', 'sub-x', MNI)}.nii.gz"
    )
    run("new", "out", "participant", "--model", "model")
    row = person_scores(Path("out")).iloc[0]
    assert (
        (row["status"] == "flagged" and words in row["reason"])
        if words
        else row["status"] == "scored"
    )


def patched(path, offset, value):
    content = bytearray(Path(path).read_bytes())
    content[offset : offset + value.nbytes] = value.tobytes()
    Path(path).write_bytes(content)


def imported(name, *flags, expect=0):
    table = put("t.csv", f"id,image\nx,{name}\n")
    text = run(
        table,
        "new",
        "--space",
        "X",
        "--orientation",
        "radiological",
        *flags,
        command=importer.main,
        expect=expect,
    ).text
    return text if expect else nib.load(next(Path("new").rglob("*.nii.gz"))).get_fdata()


VOXELS = np.arange(60, dtype=np.uint16).reshape(3, 4, 5) * 1000


def test_a_nifti_with_no_offset_is_read_after_its_header():
    nib.Nifti1Image(VOXELS, np.eye(4)).to_filename("a.nii")
    patched("a.nii", 108, np.float32(0))
    np.testing.assert_array_equal(read_volume(Path("a.nii"))[0], VOXELS)
    np.testing.assert_array_equal(imported("a.nii"), VOXELS)


def test_spms_unsigned_analyze_is_read_and_a_reversed_one_refused():
    nib.AnalyzeImage(VOXELS.view(np.int16), np.eye(4)).to_filename("a.img")
    patched("a.hdr", 70, np.int16(132))
    patched("a.hdr", 84, np.float32(-1))
    assert "negative voxel size" in imported("a.img", expect=65)
    patched("a.hdr", 84, np.float32(1))
    np.testing.assert_array_equal(imported("a.img"), VOXELS)


def test_aal95_lies_on_the_grey_matter():
    grey, grid = icbm152("gm")

    def fit(shift):
        return grey[aal95(shift).labels_on(grid.shape, grid.matrix) > 0].mean()

    assert np.array_equal(aal95().affine, aal95((0.0, -2.0, -2.0)).affine)
    assert fit((0, -2, -2)) > max(fit((0, 0, 0)), fit((0, -4, -4))) + 2


def test_a_freesurfer_colour_table_names_regions():
    put_image(describe("d") / "sub-1/anat/sub-1_dseg", np.full((4, 4, 4), 17), np.eye(4))
    put(
        "lut.txt",
        "#No. Label Name: R G B A\n\n0 Unknown 0 0 0 0\n17  Left-Hippocampus 220 216 20 0\n53 "
        "Right-Hippocampus 220 216 20 0 # x\n",
    )
    keys = 'kind = "regions"\nsegmentation = {}\nmeasure = "volume"\nnames = "lut.txt"'
    run("d", "out", "participant", "--study", put("s.toml", f"[features.f]\n{keys}\n"))
    assert prepared("out", "f").iloc[0].to_dict() == {"Left-Hippocampus": 64}


def test_spellings_of_a_tracer():
    fdg = (
        "FDG -- fluorodeoxyglucose",
        "[18F]FDG",
        "18F-Fludeoxyglucose (FDG)",
        "2-deoxy-2-[18F]fluoro-D-glucose",
    )
    assert set(map(tracer_key, fdg)) == {"fdg"}
    assert len(set(map(tracer_key, ("18FAV45", "FBP", "florbetapir")))) == 1
    assert len(set(map(tracer_key, ("AV45", "AV1451", "FBB", "FDG", "FDOPA")))) == 5


def test_clinicas_caps_folder_as_the_manual_gives_it_and_through_the_importer(brains):
    raw_dataset("raw")
    rows = []
    for person, volume in brains[0].items():
        folder = describe("caps") / "subjects" / person / "ses-M000/pet/preprocessing/group-All"
        for region in ("pons", "cerebellumPons"):
            name = f"{person}_ses-M000_trc-18FFDG_pet_space-Ixi549Space"
            name += f"_suvr-{region}_mask-brain_fwhm-8mm_pet"
            path = put_image(folder / name, volume, brains[1])
        rows.append({"participant_id": person, "image": path})
    follow("pipelines.md", "Clinica")
    run(
        put("t.tsv", pd.DataFrame(rows[:1])), "new", "--space", "IXI549Space", command=importer.main
    )
    text = run("new", "out", "participant", "--model", "results", expect=65).text
    assert "has suvr cerebellumPons, and the model needs pons" in text
    (written,) = Path("new").rglob("*trc-18FFDG*.json")
    assert '"SmoothingFWHM": 8' in written.read_text()


def test_clinicas_longitudinal_run_and_fastsurfers_whole_table_are_preferred():
    t1 = Path("caps/subjects/sub-1/ses-M000/t1")
    longitudinal = (
        t1 / "long-M000M012/freesurfer_longitudinal/sub-1_ses-M000.long.sub-1_long-M000M012"
    )
    text = aseg_stats(np.random.default_rng(0), 0)
    put(t1 / "freesurfer_cross_sectional/sub-1_ses-M000/stats/aseg.stats", text)
    put(longitudinal / "stats/aseg+DKT.stats", text)
    put(
        longitudinal / "stats/aseg.VINN.stats",
        "# Measure lhCortex, lhCortexVol, Left cortex, 250000.5, mm^3\n" + text,
    )
    assert find_subjects([Path("caps")]) == {("sub-1", "ses-M000"): longitudinal}
    assert read_subject(longitudinal, "volume").regions["Left-Cerebral-Cortex"] == 250000.5


def test_the_options_of_the_execution_specification_and_of_nipreps():
    flags = [
        "--subject-label",
        str(put("labels.txt", "sub-01\n02\n")),
        "03",
        "--mem_gb",
        "4",
        "--omp-nthreads",
        "8",
    ]
    request = parse_request(["in", "out", "subject", *flags])
    assert (request.level, request.people.participants, request.resources.memory_gb) == (
        "participant",
        ("sub-01", "02", "03"),
        4,
    )


def test_brainlifes_main_binds_the_mounts_that_its_inputs_link_to(here):
    put("other mount/abc/pet.nii.gz", "")
    Path("work").mkdir()
    Path("work/staged").symlink_to(here / "other mount/abc")
    put("work/task/config.json", {"images": "../staged/pet.nii.gz"})
    put("bin/singularity", '#!/bin/sh\nprintf "%s\\n" "$@"\n').chmod(0o755)
    environment = {"PATH": f"{here / 'bin'}:{os.environ['PATH']}", "BIDSSSM_IMAGE": "x.sif"}
    main = Path(__file__).parents[2] / "main"
    words = subprocess.check_output(
        [main], cwd="work/task", env=environment, text=True
    ).splitlines()
    assert str(here / "other mount") in words and str(here / "work") in words


@pytest.mark.parametrize(
    ("column", "dates", "first"),
    [
        ("scan_date", ("03/04/2021", "03/04/2018"), "2"),
        ("MRI_date", ("4/3/2021", "4/23/2018"), "2"),
        ("scan_date", ("2021-04-03", "4/23/2018"), None),
        ("acq_time", ("44289", "43193"), "2"),
        ("scan_date", ("03/04/2021", "04/03/2021"), None),
        ("scan_date", ("spring", "2018-01-01"), None),
    ],
)
def test_a_date_is_used_or_asked_about_and_never_passed_over(brains, column, dates, first):
    root = sessions_dataset(brains, ["1", "2"])
    for person in GROUPS:
        put(
            root / person / f"{person}_sessions.tsv",
            f"session_id\t{column}\n1\t{dates[0]}\n2\t{dates[1]}\n",
        )
    if first:
        assert deriving_session(root) == first
    else:
        assert "--session-order" in derive(root, Path("out"), "--dry-run", expect=64).text


@pytest.mark.parametrize("labels", ["251119 030621", "20032018 19052021", "pre12m pre6m", "on off"])
def test_labels_that_do_not_show_an_order(labels):
    assert not Timeline().knows([("sub-1", f"ses-{label}") for label in labels.split()])


def test_a_name_and_a_sidecar_of_different_tracers_are_refused(brains, patient):
    model_of(brains)
    put_image(
        pet_stem(describe("new"), "sub-x", f"trc-FDG_{MNI}"), patient, brains[1], TracerName="AV45"
    )
    assert (
        "florbetapir by its sidecar"
        in run("new", "out", "participant", "--model", "model", expect=65).text
    )
