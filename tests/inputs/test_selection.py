"""Which files and people a command picks, and how it reports bad input."""

import gzip
import shutil
import tomllib
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from tests.helpers import PD_FLAGS, derive, group_file, group_scores, read_tsv, run
from tests.layouts import (
    GROUPS,
    MNI,
    describe,
    pet_stem,
    put,
    put_image,
    raw_dataset,
)
from tests.manual import follow

ROOT = Path("raw/derivatives/spm")
ONES = np.ones((4, 4, 4))
GROUP = ("raw", "out", "group", *PD_FLAGS)


def add(entities=MNI, value=1, session=None, people=GROUPS, root=ROOT, **sidecar):
    stems = [pet_stem(root, person, entities, session) for person in people]
    return [put_image(stem, value * ONES, np.eye(4), **sidecar) for stem in stems]


def value_read(*flags, out="out"):
    run("raw", out, "participant", "--participant_label", "sub-01", *flags)
    (path,) = Path(out).glob("sub-*/**/*stat-image*.tsv")
    mean = read_tsv(path)["mean"].item()
    shutil.rmtree(out)
    return mean


@pytest.fixture(autouse=True)
def raw(here):
    describe(ROOT, "SPM")
    return raw_dataset("raw")


def test_the_manuals_dry_run_lists_people_and_writes_nothing():
    raw_dataset("raw", GROUPS | {"sub-01": "n/a", "sub-06": "PDD", "sub-11": "PD"})
    add()
    (dry,) = follow("inputs.md", "Datasets")
    assert "derivation, HC: sub-02, sub-03, sub-04, sub-05\n" in dry.text
    assert "(no scan): sub-11" in dry.text
    assert "(no group label; scored all the same): sub-01" in dry.text
    assert "('PDD' is no group of this analysis): sub-06" in dry.text
    assert not Path("results").exists()


def test_the_manuals_filter_file():
    add(f"trc-18FFDG_{MNI}", 2), add(f"trc-18FFDG_rec-psf_{MNI}", 3), add(f"trc-11CPIB_{MNI}", 4)
    (done,) = follow("inputs.md", "Selection")
    assert "--model" in done.text
    tables = sorted(Path("results").glob("sub-*/pet/*stat-image*.tsv"))
    assert [read_tsv(path)["mean"].item() for path in tables] == [2, 2]


def test_ambiguous_files_are_listed_and_can_be_told_apart():
    first, second = add(f"run-01_{MNI}", 2), add(f"run-02_{MNI}", 3)
    text = run(*GROUP, expect=65).text
    assert first[0].name in text and second[0].name in text and "run (01, 02)" in text
    assert value_read("--select", "run=2") == 3
    put("f.json", {"pet": {"run": 1, "extension": [".nii", ".nii.gz"]}, "t1w": {"run": 2}})
    assert value_read("--bids_filter_file", "f.json") == 2
    assert value_read("--bids-filter-file", "f.json", "--select", "run=02") == 3


def test_a_filter_file_follows_the_selected_suffix():
    for run_label in (2, 3):
        put_image(
            ROOT / f"sub-01/perf/sub-01_run-{run_label}_{MNI}_cbf", run_label * ONES, np.eye(4)
        )
    put("f.json", {"pet": {"run": 2}, "cbf": {"run": 3}})
    assert value_read("--bids-filter-file", "f.json", "--select", "suffix=cbf") == 3


def test_named_derivatives_replace_those_of_the_dataset():
    add(value=2), add(value=3, root=describe("elsewhere", "SPM"))
    assert value_read("--derivatives", "other=elsewhere") == 3
    assert value_read(out="raw/derivatives/bidsssm") == 2
    assert "dataset (other, spm)" in run(*GROUP, "-d", "other=elsewhere", ROOT, expect=65).text


def test_each_image_gets_its_own_sidecar():
    times = {"FrameTimesStart": [0, 60], "FrameDuration": [60, 60]}
    for entities, lengths in (
        (f"{MNI}_desc-preproc", [60, 60]),
        (f"{MNI}_pvc-GTM_desc-preproc", [30, 90]),
    ):
        times = {"FrameTimesStart": [0, lengths[0]], "FrameDuration": lengths}
        put_image(
            pet_stem(ROOT, "sub-01", entities), np.stack([ONES, 5 * ONES], -1), np.eye(4), **times
        )
    assert (value_read("--select", "pvc="), value_read("--select", "pvc=GTM")) == (3, 4)


def test_one_session_a_person_derives():
    add(session="10"), add(session="2"), add(session="1", people=["sub-01"])
    put(
        "raw/sub-02/sub-02_sessions.tsv",
        "session_id\tacq_time\nses-2\t2021-01-01\nses-10\t2020-01-01\n",
    )
    earliest = run(*GROUP, "--dry-run").text
    assert "derivation, HC: sub-01 ses-1, sub-02 ses-10, sub-03 ses-2," in earliest
    (chosen,) = follow("inputs.md", "Sessions")
    assert "derivation, HC: sub-01 ses-2, sub-02 ses-2," in chosen.text
    only = run(*GROUP, "--dry_run", "--session_label", "ses-10", "--exclude", "sub-01_ses-10").text
    assert "derived from 4 HC, 5 PD; 0 more" in only
    assert "ses-3: has nothing" in run(*GROUP, "--session-label", 2, 3, expect=18).text


def test_the_manuals_table_of_labels():
    Path("raw/participants.tsv").unlink()
    add(people=[f"sub-{group}{number}" for group in ("hc", "pd") for number in (1, 2, 3)])
    (dry,) = follow("tables.md", "Which tables are read")
    assert "derivation, PD: sub-pd1, sub-pd2, sub-pd3\n" in dry.text


def test_all_faults_are_listed_at_once():
    paths = add()
    paths[0].write_bytes(paths[0].read_bytes()[:-12])
    paths[1].write_bytes(b"")
    paths[2].unlink()
    paths[2].symlink_to("../../.git/annex/objects/absent")
    huge = nib.Nifti1Image(ONES, np.eye(4)).header
    huge.set_data_shape((30000, 30000, 30000))
    paths[3].write_bytes(gzip.compress(huge.binaryblock + bytes(4)))
    add(f"run-2_{MNI}", people=["sub-09"])
    text = run(*GROUP, "--covariates", "agee", "--derive-on", "diagnosis=Pd.D", expect=64).text
    for expected in (
        f"{paths[0].name}: is truncated",
        f"{paths[1].name}: is truncated",
        f"datalad get {paths[2].absolute()}",
        f"{paths[3].name}: has 30000 × 30000 × 30000 voxels, above the limit",
        "sub-09: more than one file",
        "column 'agee'",
        "These exist: HC, PD",
    ):
        assert expected in text
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("entities", "message"),
    [
        ("space-T1w", "native space"),
        ("space-IXI549Space", "differ in space"),
        (f"trc-11CPIB_{MNI}", "differ in tracer"),
    ],
)
def test_a_cohort_of_mixed_kinds_is_refused(entities, message):
    add(TracerName="FDG")
    raw_dataset("raw", GROUPS | {"sub-11": "PD"})
    (odd,) = add(entities, people=["sub-11"])
    text = run(*GROUP, expect=65).text
    assert message in text and odd.name in text


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        (("raw", "out", "session"), 17, "participant"),
        ((*GROUP, "--select", "tracer=PIB"), 18, "they have FDG"),
        (("raw", "out", "participant", "--participant-label", "02", "1"), 18, "These exist: 01."),
        ((*GROUP, "--session-label", "1"), 18, "no sessions"),
        ((*GROUP, "--select", "suffix=petref"), 64, "registration target"),
        ((*GROUP, "--group-column", "diagnosys"), 64, "mean 'diagnosis'"),
        ((*GROUP, "--exclude", "77"), 64, "'77' is nobody"),
        ((*GROUP, "--name", "PD-RP"), 64, "letters and digits"),
        ((*GROUP, "--exclude", "01", "02", "03"), 65, "too few scans: HC has 2"),
        (("absent", *GROUP[1:]), 66, "no such folder"),
        (("raw", "out", "group", "--study", "absent.toml"), 66, "no such file"),
        (("raw", "raw/out", *GROUP[2:]), 73, "never written to"),
    ],
)
def test_exit_codes(command, code, message):
    add(TracerName="FDG")
    assert message in run(*command, expect=code).text


def test_the_saved_study_runs_again(cohort, here):
    table = put("labels.csv", "id,diagnosis\n1,PD\n")
    flags = ("--tables", table, "--exclude", "002", "--select", "trc=FDG", "--random-seed", 7)
    derive(cohort, here / "a", *flags, PDRP={"folds": 3})
    run(cohort, "b", "group", "--study", "a/code/study.toml")
    saved = [tomllib.loads(Path(out, "code/study.toml").read_text()) for out in "ab"]
    assert saved[0] == saved[1] and saved[0]["analyses"]["PDRP"]["mask_threshold"] == 0.35
    scores = group_scores(here / "b")
    assert scores.loc["sub-001", "group"] == "PD" and "sub-002" not in scores.index
    a, b = (group_file(here / out, "_model.zip").read_bytes() for out in "ab")
    assert a == b
