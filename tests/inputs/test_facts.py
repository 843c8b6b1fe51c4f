from math import nan

import numpy as np
import pandas as pd
import pytest

from bidsssm.core.errors import ExitCode, InputError
from bidsssm.inputs.readers.bids_index import BidsIndex
from bidsssm.inputs.readers.dataset_facts import load_facts
from bidsssm.inputs.tables.facts import same_label
from bidsssm.inputs.tables.table import label_key


def people(*labels):
    return [(f"sub-{label}", "") for label in labels]


@pytest.fixture
def load(tmp_path):
    def load(files, **options):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text.replace(" ", "\t"))
        return load_facts([BidsIndex(tmp_path)], sorted(tmp_path.glob("*.csv")), **options)

    return load


def test_identifiers_match_as_spreadsheets_leave_them(load):
    facts = load({"participants.tsv": "Subject x\nS60 1\n7 2\nsub-bus01 3\nPD_4 4\n9.0 5\n99 6\n"})
    keys = people("007", "bus01", "s060", "PD4", "09", "us01")
    np.testing.assert_array_equal(facts.numbers("x", keys), [2, 3, 1, 4, 5, nan])
    assert facts.unmatched(keys) == ["sub-99"]


def test_an_exact_match_comes_first_and_is_not_shared(load):
    facts = load({"participants.tsv": "participant_id x\n01 1\n1 2\n02 3\n"})
    np.testing.assert_array_equal(facts.numbers("x", people("1", "01", "02", "2")), [2, 1, 3, nan])
    for keys in (people("001"), people("2", "002")):
        with pytest.raises(InputError, match="ambiguous"):
            facts.numbers("x", keys)


def test_sessions(load):
    facts = load(
        {
            "participants.tsv": "participant_id group SES\nsub-01 PD 3\nsub-02 HC 4\n",
            "sub-01/sub-01_sessions.tsv": "session_id mmse\nses-01 28\nses-02 25\n",
            "phenotype/motor.tsv": "participant_id session updrs\n1 2 31\n",
        }
    )
    keys = facts.keys()
    assert keys == [("sub-01", "ses-01"), ("sub-01", "ses-02"), ("sub-02", "")]
    assert facts.columns == ["group", "SES", "mmse", "updrs"]
    assert facts.source("UPDRS").name == "motor.tsv"
    assert facts.values("group", keys).tolist() == ["PD", "PD", "HC"]
    assert facts.text("session_id", keys).fillna("").tolist() == ["ses-01", "ses-02", ""]
    np.testing.assert_array_equal(facts.values("mmse", keys), [28, 25, nan])
    np.testing.assert_array_equal(facts.values("updrs", keys), [nan, 31, nan])
    with pytest.raises(InputError, match="disagree on 'mmse'"):
        facts.numbers("mmse", people("01"))


def test_only_the_chosen_sessions_tables_are_read(load):
    files = {"sub-01/sub-01_sessions.tsv": "session_id\nses-a\n", "sub-02/sub-02_sessions.tsv": ""}
    assert load(files, participants=["01"]).keys() == [("sub-01", "ses-a")]


@pytest.mark.parametrize("cell", ["99", "refused"])
def test_one_row_sessions_tables_are_judged_together(load, cell):
    cells = {"1": "28", "2": "25", "3": cell}
    facts = load({f"sub-{p}/sub-{p}_sessions.tsv": f"session x\na {c}\n" for p, c in cells.items()})
    with pytest.raises(InputError, match=f"sub-3_sessions.tsv.*'{cell}' on line 2"):
        facts.values("x", facts.keys())


def test_an_extra_table_takes_precedence(load):
    facts = load(
        {
            "participants.tsv": "participant_id age\nsub-hc1 -9999\nsub-pd2 70\nsub-pd3 71\n",
            "labels.csv": "ID;Group;Age\nHC1;control;\npd2;Patient;72,5\n",
        }
    )
    keys = facts.keys()
    assert keys == people("hc1", "pd2", "pd3")
    assert facts.text("group", keys).fillna("").tolist() == ["control", "Patient", ""]
    np.testing.assert_array_equal(facts.numbers("age", keys), [nan, 72.5, 71])


def test_faults_count_only_where_they_are_used(load):
    facts = load(
        {
            "participants.tsv": "participant_id age sex\n1 60 F\n2 61 M\n3 old M\n",
            "phenotype/broken.tsv": "who knows\n",
            "phenotype/twice.tsv": "participant_id x\n1 1\nsub-1 2\n4 3\n",
            "phenotype/other.tsv": "participant_id sex age y\n1 2 60.0 1\n2 1 n/a 2\n  n/a 3\n",
        }
    )
    keys = people("1", "2")
    assert facts.keys(["age"]) == people("1", "2", "3")
    assert facts.numbers("age", keys).tolist() == [60, 61]
    for column, message in {
        "x": r"duplicate identifiers: sub-1 \(lines 2, 3\)",
        "sex": "disagree on 'sex': 'F' in .* but '2' in",
        "y": "no participant on line 4",
        "knows": "broken.tsv: no header",
    }.items():
        with pytest.raises(InputError, match=message):
            facts.values(column, keys)


def test_an_unknown_column_shows_those_that_exist(load):
    facts = load({"participants.tsv": "participant_id diagnosis\n1 PD\n"})
    with pytest.raises(InputError, match="Did you mean 'diagnosis'") as caught:
        facts.text("diagnose", people("1"))
    assert caught.value.problems[0].code == ExitCode.USAGE


def test_a_label_is_spelled_alike_whoever_is_asked_for(load):
    facts = load({"participants.tsv": "participant_id sex\n1 f\n2 F\n"})
    assert facts.values("sex", people("1")).tolist() == ["F"]


def test_same_label():
    assert all(same_label(*pair) for pair in [("pd", "PD "), ("1", "1.0"), ("0,5", "0.5")])
    assert not any(same_label(*pair) for pair in [("AD", "nAD"), ("1", "10"), ("A+", "A-")])


def test_published_tables_agree_with_a_plain_reading(real_data):
    paths, refused = sorted((real_data / "participants-tables").rglob("*.tsv")), set()
    for path in paths:
        # One sidecar declares that a Race of 7 is unknown.
        plain = pd.read_csv(path, sep="\t", na_values={"Race": ["7"]})
        plain = plain.dropna(how="all").sort_values("participant_id")
        facts = load_facts([], [path])
        keys = facts.keys()
        assert [key[0] for key in keys] == plain["participant_id"].tolist()
        assert {*facts.columns, "participant_id", "session_id"} >= set(plain.columns)
        for column in facts.columns:
            try:
                values = facts.values(column, keys)
            except InputError:
                refused.add(column)
                continue
            if values.dtype == float:
                np.testing.assert_allclose(values, plain[column], rtol=1e-12)
            else:
                expected = plain[column].map(lambda cell: label_key(str(cell)), "ignore")
                assert (
                    values.map(label_key, "ignore").astype(object).fillna("").tolist()
                    == expected.astype(object).fillna("").tolist()
                )
    assert len(paths) == 9
    assert refused == {"language2", "sexuality", "learning_deficits"}
