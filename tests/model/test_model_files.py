"""What a model file holds, and what happens to one that is not as it was written."""

import gzip
import hashlib
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

from bidsssm.model import file as model_file
from tests.helpers import derive, edit_table, group_file, group_scores, run


@pytest.fixture
def members(derived):
    with zipfile.ZipFile(group_file(derived, "_model.zip")) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def score(cohort, here):
    def score(members, expect=65):
        if members:
            with zipfile.ZipFile("my_model.zip", "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in members.items():
                    archive.writestr(name, content)
        flags = ("--model", "my_model.zip", "--participant-label", "030")
        text = run(cohort, "deep/out", "participant", *flags, expect=expect).text
        assert not expect or "my_model.zip: " in text
        return text

    return score


def edited(members, **entries):
    return members | {
        "manifest.json": json.dumps(json.loads(members["manifest.json"]) | entries).encode()
    }


def with_checksums(members):
    names = sorted(members.keys() - {"SHA256SUMS"})
    lines = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in names)
    return members | {"SHA256SUMS": "".join(lines).encode()}


def test_it_holds_no_pickle_path_or_identifier(members, cohort):
    for name, content in members.items():
        assert re.fullmatch(r"manifest\.json|SHA256SUMS|[\w-]+\.(tsv|nii\.gz)", name)
        text = gzip.decompress(content)[:352] if name.endswith(".gz") else content
        assert b"sub-" not in text and cohort.parent.name.encode() not in text


def test_an_edit_or_a_lost_member_is_noticed(members, score):
    assert "checksum of manifest.json" in score(edited(members, Name="other"))
    name = next(name for name in members if "weights" in name)
    assert name in score({other: members[other] for other in members if other != name})
    assert "run.py" in score(members | {"run.py": b""})


@pytest.mark.parametrize("keep", [0, 0.5, 0.999])
def test_a_truncated_file_is_refused(derived, score, keep):
    content = group_file(derived, "_model.zip").read_bytes()
    Path("my_model.zip").write_bytes(content[: int(keep * len(content))])
    assert "damaged" in score(None)


def test_a_newer_format_is_refused(members, score):
    assert "newer format 99" in score(with_checksums(edited(members, FormatVersion=99, New=1)))


def test_the_size_limit(members, score, monkeypatch):
    monkeypatch.setattr(model_file, "MOST_BYTES", 2**20)
    assert "limit of 1 MB" in score(with_checksums(members | {"big.tsv": bytes(2**20)}))


def test_an_unfetched_model(score):
    Path("my_model.zip").symlink_to("absent")
    assert "datalad get my_model.zip" in score(None, expect=66)


def test_arrays_must_fit_the_model(members, score):
    decision = json.loads(members["manifest.json"])["Decision"]
    decision["Weights"] = {"File": "short.tsv", "Shape": [2], "Type": "float64"}
    assert "damaged" in score(
        with_checksums(edited(members, Decision=decision) | {"short.tsv": b"1\n2\n"})
    )


def test_names_in_a_model_cannot_lead_outside_the_output(members, score, here):
    score(with_checksums(edited(members, Name="../../x")))
    (recipe,) = json.loads(members["manifest.json"])["Recipes"]
    odd = edited(members, Recipes=[recipe | {"Datatype": "../../.."}])
    score(with_checksums(odd | {"../stray.tsv": b"1"}), expect=0)
    assert {path.name for path in [*here.iterdir(), *here.glob("deep/*")]} == {
        "my_model.zip",
        "deep",
        "out",
    }


def test_labels_stay_text(dataset, here):
    case, control = "=<b>PD</b>", "../HC"
    edit_table(dataset / "participants.tsv", lambda t: t.replace({"PD": case, "HC": control}))
    derive(dataset, here / "out", PDRP={"case": case, "control": control})
    assert set(group_scores(here / "out")["group"]) == {f"'{case}", control}
    page = (here / "out/group.html").read_text("utf-8")
    assert "&lt;b&gt;PD" in page and "<b>PD" not in page
    names = [path.name for path in (here / "out").rglob("*")]
    assert all(re.fullmatch(r"[\w.+-]+", name) for name in names)


def test_the_file_keeps_every_digit_of_the_model_that_scored_the_cohort(derived, tmp_path):
    model = model_file.read_model(group_file(derived, "_model.zip"))
    awkward = model.decision.weights / 3 * np.logspace(-300, 0, model.space.size)
    model = model.changed(decision=model.decision.changed(weights=awkward))
    (tmp_path / "a_model.zip").write_bytes(model_file.model_bytes(model))
    np.testing.assert_equal(
        model_file.read_model(tmp_path / "a_model.zip").model_dump(),
        model_file.reloaded(model).model_dump(),
    )


def test_a_file_that_names_one_table_many_times_is_refused_before_it_is_read(
    members, score, monkeypatch
):
    monkeypatch.setattr(np, "loadtxt", lambda *_, **__: pytest.fail("a table was read"))
    entry = {"File": "many.tsv", "Shape": [1000], "Type": "float64"}
    bomb = edited(members, Cautions=[entry] * 400) | {"many.tsv": b"0\n" * 1000}
    assert "several times" in score(with_checksums(bomb))
