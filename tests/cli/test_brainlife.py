import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bidsssm.cli import brainlife
from bidsssm.cli.brainlife_config import level_and_options
from bidsssm.cli.main import parse_request
from bidsssm.images.normalisation import SPACE
from bidsssm.report.log_lines import LogLine
from tests.helpers import edit_scan, group_file, group_scores, person_scores, run, scan_of

pytestmark = pytest.mark.slow


def staged(cohort, folder, numbers):
    """Files as Brainlife stages them: all of one name, with their owners only in config.json."""
    config = {"space": SPACE, "images": [], "_inputs": [{"id": "other", "keys": ["tables"]}]}
    for number in numbers:
        subject, subdir = f"{number:03d}", f"object{number * 7 % 37}"
        image = folder / "staging" / subdir / "pet.nii.gz"
        image.parent.mkdir(parents=True)
        image.write_bytes(scan_of(cohort, f"sub-{subject}").read_bytes())
        meta = {"subject": subject, "TracerName": "18FFDG"}
        config["images"].append(f"../staging/{subdir}/pet.nii.gz")
        config["_inputs"].append({"keys": ["images"], "subdir": subdir, "meta": meta})
    return config


def run_task(folder, config, expect=0):
    task = folder / "task"
    task.mkdir()
    (task / "config.json").write_text(json.dumps(config))
    with contextlib.chdir(task):
        run(command=lambda _: brainlife.main(), expect=expect)
    assert {path.name for path in task.iterdir()} - {"output"} == {"config.json", "product.json"}
    messages = json.loads((task / "product.json").read_text())["brainlife"]
    return task / "output", [(message["type"], message["msg"]) for message in messages]


def test_a_group_task_gives_the_scores_of_the_command(cohort, derived, tmp_path):
    config = staged(cohort, tmp_path, range(36, 0, -1)) | {
        "tables": str(cohort / "participants.tsv"),
        "group_column": "diagnosis",
        "case": "PD",
        "control": "HC",
        "derive_on": "cohort=derivation",
        "site": "St. Anne/PET",
        "name": "",
        "model": None,
    }
    out, messages = run_task(tmp_path, config)
    columns = ["group", "role", "score", "score_held_out", "z"]
    pd.testing.assert_frame_equal(group_scores(out)[columns], group_scores(derived)[columns])
    assert any(kind == "info" and "cross-validated AUC" in text for kind, text in messages)
    assert messages[-1][0] == "success"


def test_a_participant_task_scores_and_shows_a_declined_scan(cohort, derived, tmp_path):
    config = staged(cohort, tmp_path, [35, 30]) | {"model": str(group_file(derived, "model.zip"))}
    broken = tmp_path / "staging" / Path(config["images"][1]).parent.name / "pet.nii.gz"
    edit_scan(broken, lambda v: np.where(np.arange(v.shape[2]) < v.shape[2] // 2, 0, v))
    out, messages = run_task(tmp_path, config)
    expected = group_scores(derived).z["sub-035"]
    assert person_scores(out).z["sub-035"] == pytest.approx(expected, abs=1e-9)
    assert (out / "sub-035.html").exists()
    assert any(kind == "info" and f"z = {expected:.2f}" in text for kind, text in messages)
    assert any(kind == "warning" and "sub-030" in text for kind, text in messages)


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (lambda c: c["images"].reverse(), 64, "as its entry in `_inputs` says"),
        (lambda c: c["images"].pop(), 64, "has 1 `images`, and `_inputs` describes 2"),
        (lambda c: c.update(smoth_fwhm=8), 64, "Did you mean 'smooth_fwhm'?"),
        (lambda c: c.pop("space"), 64, "--space"),
        (lambda c: c.update(case="PD"), 64, "go together"),
        (lambda c: c["_inputs"][1]["meta"].pop("subject"), 65, "has no participant"),
        (lambda c: c["_inputs"][1]["meta"].update(subject="002"), 65, "more than once"),
    ],
)
def test_a_fault_is_shown_in_the_product(cohort, tmp_path, change, code, words):
    config = staged(cohort, tmp_path, [1, 2])
    change(config)
    _, [(kind, text)] = run_task(tmp_path, config, expect=code)
    assert kind == "error"
    assert words in text


def test_form_fields_become_options():
    config = {"group_column": "dx", "case": "PD, PD dementia", "control": 0, "random_seed": 0}
    request = parse_request(["in", "out", *level_and_options(config | {"kind": "gm"})])
    assert request.study.analysis["case"] == ["PD", "PD dementia"]
    assert (request.study.analysis["control"], request.study.seed) == (["0"], 0)
    assert request.data.select == {"suffix": "probseg"}


def test_a_long_log_is_cut_but_keeps_its_warning(tmp_path):
    lines = [LogLine(f"sub-{n}, PDRP: z = 0.50 (normal limit 1.83)") for n in range(1000)]
    (tmp_path / "output" / "logs").mkdir(parents=True)
    (tmp_path / "output/logs/run.log").touch()
    with contextlib.chdir(tmp_path):
        messages = brainlife._findings([*lines, LogLine("sub-x, PDRP: declined", is_warning=True)])
    assert len(json.dumps(messages)) < 5000
    assert messages[-2] == ("warning", "sub-x, PDRP: declined")
    assert f"{1002 - len(messages)} more lines" in messages[-1][1]
