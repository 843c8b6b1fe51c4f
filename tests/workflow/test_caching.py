"""What a change makes a rerun compute: the steps whose names are new, and whose scans are read."""

import os
import re
import shutil

import nibabel as nib
import numpy as np
import pytest

from bidsssm.images.preparation import Smooth
from bidsssm.model.file import model_bytes, read_model
from bidsssm.pipeline import steps
from bidsssm.workflow import group, scoring_run
from tests.helpers import derive, edit_table, group_file, run, scan_of

pytestmark = pytest.mark.slow

READING = {f"sub-{number:03}" for number in range(1, 37)}
COMPARING = {"Compare the analyses", "Draw the comparison"}
MEAN = {"Learn the mean image of sub-001 and 35 more"}
OF_A, OF_B = (
    {f"Derive and validate {name}", f"Write the results of {name}", f"Draw {name}"} | COMPARING
    for name in "AB"
)


@pytest.fixture
def new_steps(dataset, tmp_path, monkeypatch):
    """Plans a run, and gives the steps that no earlier plan had."""
    seen, planned = set(), []

    def describe(wanted, *_):
        planned[:] = steps.in_order(wanted)

    def plan(*flags, model=None, **keys):
        if model:
            run(dataset, tmp_path / "out", "participant", "--model", model, "--dry-run", *flags)
        else:
            derive(dataset, tmp_path / "out", "--dry-run", *flags, **({"A": {}, "B": {}} | keys))
        new = {step.label for step in planned if step.name not in seen}
        new |= {job.participant for step in planned for job in step.scans if job.digest not in seen}
        seen.update(step.name for step in planned)
        seen.update(job.digest for step in planned for job in step.scans)
        return new

    for level in (group, scoring_run):
        monkeypatch.setattr(level, "describe_steps", describe)
    return plan


def test_settings_and_tables_reach_only_their_analyses(new_steps, dataset):
    assert new_steps() == READING | MEAN | OF_A | OF_B
    assert new_steps("--nprocs", "2", "--mem", "4G") == set()
    assert new_steps(B={"mask_threshold": 0.3}) == OF_B
    assert new_steps(top="figures = {threshold = 1, z = [0, 20]}") == {
        "Draw A",
        "Draw B",
        "Draw the comparison",
    }
    assert new_steps("--random-seed", "1") == OF_A | OF_B
    edit_table(
        dataset / "participants.tsv", lambda t: t.assign(diagnosis=np.roll(t["diagnosis"], 1))
    )
    assert new_steps() == OF_A | OF_B


def test_a_scan_that_keeps_its_size_and_time_is_read_again(new_steps, dataset):
    new_steps()
    scan = scan_of(dataset, "sub-030")
    status, content = scan.stat(), bytearray(scan.read_bytes())
    content[-100] ^= 1
    scan.write_bytes(content)
    os.utime(scan, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert new_steps() == {"sub-030"} | MEAN | OF_A | OF_B


def test_a_sidecar_counts_for_what_it_says_of_the_image(new_steps, dataset):
    study = {name: {"derive_on": {"cohort": "derivation"}} for name in "AB"}
    study["features"] = {"fdg": {"kind": "voxels", "smooth_fwhm": 12}}
    new_steps(**study)
    (sidecar,) = dataset.glob("sub-030/pet/*.json")
    sidecar.write_text(sidecar.read_text().replace("Simulated", "Reworded"))
    assert new_steps(**study) == set()
    sidecar.write_text(sidecar.read_text().replace("{", '{"SmoothingFWHM": 8,', 1))
    assert new_steps(**study) == {"sub-030"} | OF_A | OF_B


def test_a_mask_counts_by_its_content(new_steps, dataset, tmp_path):
    scan, mask = nib.load(scan_of(dataset, "sub-001")), tmp_path / "mask.nii"
    for share in (0.4, 0.5):
        inside = scan.get_fdata() > share * scan.get_fdata().max()
        nib.save(nib.Nifti1Image(inside.astype("u1"), scan.affine), mask)
        new = new_steps(A={"mask": mask})
    assert new == OF_A


def test_another_version_computes_everything_and_another_step_reads_again(new_steps, monkeypatch):
    everything = new_steps()
    monkeypatch.setitem(steps.versions(), "bidsssm", "99")
    assert new_steps() == everything - READING
    monkeypatch.setattr(Smooth, "version", 99)
    assert new_steps() == everything


def test_another_model_scores_again_without_reading(new_steps, derived, tmp_path):
    path = shutil.copyfile(group_file(derived, "_model.zip"), tmp_path / "one_model.zip")
    flags = ("--participant-label", "030")
    assert len(new_steps(*flags, model=path)) == 3
    model = read_model(path)
    decision = model.decision.changed(weights=model.decision.weights * 2)
    path.write_bytes(model_bytes(model.changed(decision=decision)))
    assert new_steps(*flags, model=path) == {
        "Score sub-030 with PDRP",
        "Write the report of sub-030",
    }


def test_excluding_or_adding_one_scan_reads_no_other(cohort, tmp_path):
    def reads(*flags):
        text = derive(cohort, tmp_path / "out", "--work-dir", tmp_path / "work", *flags).text
        return re.findall(r"\] Read (.*) \(", text)

    assert reads("--exclude", "002") == ["sub-001 and 16 more", "sub-019 and 17 more"]
    assert reads("--exclude", "001", "002") == []
    assert reads() == ["sub-002"]
