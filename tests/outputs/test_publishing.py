import errno
import itertools
import json
import zipfile
from pathlib import Path

import pytest

from bidsssm.core.errors import InputError
from bidsssm.outputs.publishing import check_finished, publish_group, publish_people
from bidsssm.outputs.writer import write_bytes, write_dataset_files

pytestmark = pytest.mark.slow

MODEL, MAP = "tpl-T/pet/T_desc-A_model.zip", "tpl-T/pet/T_desc-A_statmap.nii.gz"
ONE, TWO = (f"sub-{n}/pet/sub-{n}_desc-A_scores.tsv" for n in (1, 2))
TABLE = "sub-1/pet/sub-1_stat-regions_desc-A_stats.tsv"
FIRST = ("group.html", MODEL, MAP, ONE, TWO)


@pytest.fixture
def out(tmp_path):
    out = tmp_path / "out"
    group(out, "old", FIRST)
    people(out, "old", ["sub-1.html", ONE, TABLE])
    return out


def stage(out, text, names):
    staged = next(p for n in itertools.count() if not (p := out.with_name(f"staged{n}")).exists())
    for name in (*names, "logs/run.log"):
        write_bytes(text.encode(), staged / name)
    return staged


def group(out, text, names, inputs=(), name="A"):
    return publish_group(stage(out, text, names), out, {name: text}, inputs)


def people(out, text, names, name="A"):
    return publish_people(stage(out, text, names), out, {name: text})


def contents(out):
    files = {path.relative_to(out).as_posix(): path for path in out.rglob("*") if path.is_file()}
    return {
        name: path.read_text()
        for name, path in files.items()
        if not name.startswith(("logs/", "scores.", "sourcedata/private/superseded_"))
    }


def archived(out):
    found = {}
    for path in out.glob("sourcedata/private/superseded_*.zip"):
        with zipfile.ZipFile(path) as archive:
            found |= {name: archive.read(name).decode() for name in archive.namelist()}
    return found


def test_nothing_of_a_replaced_model_stays_and_the_model_is_kept(out):
    group(out, "new", FIRST[:-1])
    assert contents(out) == dict.fromkeys(FIRST[:-1], "new")
    assert set(archived(out)) == {MODEL, TWO, TABLE, "sub-1.html", "group.html"}
    assert not (out / "sub-2").exists()


def test_the_same_results_again_leave_individual_reports(out):
    before = contents(out)
    assert group(out, "old", FIRST) == []
    assert contents(out) == before


def test_a_report_goes_when_its_score_changes_under_the_same_model(out):
    staged = stage(out, "old", FIRST)
    (staged / ONE).write_text("another scan")
    publish_group(staged, out, {"A": "old"}, ())
    assert set(contents(out)) == set(FIRST)


def test_notes_stay_and_edits_are_kept_and_named(out):
    (out / "sub-2/pet/notes.txt").write_text("mine")
    (out / MAP).write_text("edited")
    assert MAP in group(out, "new", FIRST[:-1])[-1]
    assert contents(out)["sub-2/pet/notes.txt"] == "mine"
    assert archived(out)[MAP] == "edited"


def test_a_file_of_the_user_is_not_replaced(out):
    write_bytes(b"mine", out / "code/study.toml")
    before = contents(out)
    with pytest.raises(InputError, match="did not write it"):
        group(out, "new", [*FIRST, "code/study.toml"])
    assert contents(out) == before


def test_a_model_that_the_run_read_is_neither_replaced_nor_retired(out):
    with pytest.raises(InputError, match="is an input"):
        group(out, "new", FIRST, [MODEL])
    group(out, "new", ["group.html"], [MODEL], name="B")
    assert contents(out) == {"group.html": "new", MODEL: "old"}


def test_people_never_replace_the_groups_scores(out):
    publish_people(stage(out, "in-sample", ["sub-1.html", ONE]), out, {"A": "old"})
    assert contents(out) == dict.fromkeys(FIRST, "old") | {"sub-1.html": "in-sample"}


def test_sessions_add_up_until_the_model_changes(tmp_path):
    out = tmp_path / "out"
    first, second = (f"sub-1/ses-{n}/pet/sub-1_ses-{n}_desc-A_scores.tsv" for n in (1, 2))
    people(out, "old", [first])
    people(out, "old", [second])
    assert set(contents(out)) == {first, second}
    people(out, "new", [second])
    assert contents(out) == {second: "new"}


def test_a_disk_that_fills_while_archiving_leaves_everything(out, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(out)
    monkeypatch.setattr(zipfile.ZipFile, "write", full)
    with pytest.raises(OSError, match="No space"):
        group(out, "new", FIRST[:-1])
    assert contents(out) == before


class Killed(BaseException):
    pass


def killed_at(moment, patch):
    changes = itertools.count()

    def fatal(real):
        def change(*arguments):
            if next(changes) == moment:
                raise Killed
            return real(*arguments)

        return change

    for name in ("replace", "unlink"):
        patch.setattr(Path, name, fatal(getattr(Path, name)))


@pytest.mark.parametrize("moment", range(17))
def test_a_kill_while_publishing_leaves_no_mixture_and_resumes(out, moment):
    before, wanted = contents(out), dict.fromkeys(FIRST[:-1], "new")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        killed_at(moment, patch)
        group(out, "new", wanted)
    left = contents(out)
    if left.pop("UNFINISHED.txt", None):
        with pytest.raises(InputError, match="only part"):
            check_finished(out)
    else:
        assert left == before
    assert len(set(left.values())) <= 1
    assert "group.html" not in left or set(left) >= set(wanted)
    assert "edited" not in "".join(group(out, "new", wanted))
    assert contents(out) == wanted
    assert archived(out)[MODEL] == "old"


def test_the_users_words_in_the_dataset_files_stay(tmp_path):
    out, staged = tmp_path / "out", tmp_path / "staged"
    write_bytes(b"mine", out / "README.md")
    write_bytes(b"# a\n\n# b\n\n", out / ".bidsignore")
    earlier = {
        "Name": "Mine",
        "GeneratedBy": [{"Name": "bidsssm"}, {"Name": "Manual"}],
        "SourceDatasets": [{"DOI": "mine"}],
    }
    write_dataset_files(staged, out, {"data": tmp_path / "data"}, [], earlier)
    now = json.loads((staged / "dataset_description.json").read_text())
    assert (now["Name"], now["GeneratedBy"][1]) == ("Mine", {"Name": "Manual"})
    assert now["SourceDatasets"] == [{"DOI": "mine"}, {"URL": "../data"}]
    assert (staged / ".bidsignore").read_text().startswith("# a\n\n# b\n\n*")
    assert not (staged / "README").exists()
