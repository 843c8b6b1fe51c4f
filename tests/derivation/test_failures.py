"""A few failed scans are set aside, blind to the labels. Severe disease and look-alikes are not."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import bidsssm
from benchmarks.simulation import GROUPS
from tests.helpers import derive, group_file, read_tsv, stats, write_tables

QUICK = GROUPS | {"permutations": 0, "bootstraps": 0}
CASE = np.arange(200) % 2
SPOILS = {
    "thin": lambda row, rng: row * 0.45 * rng.lognormal(0, 0.05, len(row)),
    "blank": lambda row, rng: 0 * row,
    "flat": lambda row, rng: 0 * row + 2.5,
    "half empty": lambda row, rng: np.where(np.arange(len(row)) < len(row) / 2, 0, row),
    "shuffled": lambda row, rng: rng.permutation(row),
    "slipped": lambda row, rng: row * np.where(np.arange(len(row)) == 7, 100, 1),
    "negative": lambda row, rng: row * np.where(np.arange(len(row)) == 3, -1, 1),
}


def thickness():
    rng = np.random.default_rng(0)
    logs = rng.normal(0.9, 0.17, 60) + rng.normal(0, 0.05, (200, 60))
    logs += rng.normal(0, 0.04, (200, 1)) - np.outer(CASE, np.arange(60) < 15) * 0.06
    return pd.DataFrame(np.exp(logs)).add_prefix("r")


def spoiled(values, rows, ways=SPOILS):
    values, rng, ways = values.copy(), np.random.default_rng(1), list(ways)
    for number, row in enumerate(rows):
        spoil = SPOILS[ways[number % len(ways)]]
        values.iloc[row] = spoil(values.iloc[row].to_numpy(), rng)
    return values


def derived(values, case=CASE, **keys):
    return bidsssm.derive(
        values, pd.DataFrame({"id": range(len(case)), "group": case}), **QUICK | keys
    )


def set_aside(text):
    return set(re.findall(r"(sub-\w+) is set aside", text))


def test_failed_rows_are_named_whatever_the_labels_and_the_rest_derive_as_without_them():
    rows = [3, 20, 41, 66, 99, 130, 171]
    values = spoiled(thickness(), rows)
    result = derived(values)
    relabelled = derived(values, np.random.default_rng(0).permutation(CASE))
    for one in (result, relabelled):
        assert set_aside(" ".join(one.warnings)) == {f"sub-{row}" for row in rows}
    without = derived(thickness(), exclude=[str(row) for row in rows])
    pd.testing.assert_series_equal(result.weights, without.weights)


def test_the_log_the_report_and_the_methods_list_them(tmp_path):
    facts = {"diagnosis": np.array(["HC", "PD"])[CASE]}
    data = write_tables(tmp_path / "d", facts, t=spoiled(thickness(), [11, 12]))
    features = {"t": {"kind": "regions", "file": "phenotype/t.tsv"}}
    derive(data, tmp_path / "out", features=features)
    (log,) = (tmp_path / "out/logs").glob("*.log")
    assert set_aside(log.read_text()) == {"sub-11", "sub-12"}
    assert list(stats(tmp_path / "out", "setaside")["scan"]) == ["sub-11", "sub-12"]
    page = (tmp_path / "out/group.html").read_text()
    assert "set aside 2 scans as technical failures" in page and "sub-11" in page
    assert "alignment and orientation" not in page


@pytest.mark.parametrize(
    ("rows", "words"), [(range(11), "at most 5%"), (range(1, 20, 2), "more often in one group")]
)
def test_many_failures_or_those_of_one_group_stop_the_run(rows, words):
    with pytest.raises(bidsssm.InputError, match=words):
        derived(spoiled(thickness(), rows))


def test_severe_atrophy_is_no_failure():
    values = thickness()
    values.iloc[1] *= np.where(np.arange(60) < 25, 0.55, 0.85)
    assert not set_aside(" ".join(derived(values).warnings))


def test_an_empty_region_is_a_missing_value():
    values = thickness()
    values.iloc[5, 40] = 0
    zero, blank = derived(values), derived(values.replace(0, np.nan))
    assert zero.scores["z"].notna().all() and (zero.scores["role"] == "derivation").all()
    np.testing.assert_allclose(zero.scores["z"], blank.scores["z"])
    np.testing.assert_allclose(zero.scores["z"], derived(thickness()).scores["z"], atol=0.2)


def test_runs_that_fail_alike_are_no_copies():
    values = spoiled(thickness(), [0, 1, 2], ways=["thin"])
    result = derived(values)
    assert set_aside(" ".join(result.warnings)) == {"sub-0", "sub-1", "sub-2"}
    assert "copy" not in set(result.scores["role"])


@pytest.mark.parametrize(
    "keys",
    [
        {"log": False, "centring": "none"},
        {"method": "ranked-svm", "repeats": 1, "folds": 4, "inner_folds": 2, "bootstraps": None},
    ],
)
def test_people_who_all_have_no_abnormal_voxel_are_no_copies(keys):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.4, 20 + 40 * CASE[:, np.newaxis], (200, 20))) * 1.0
    counts[:94:2] = 0
    counts[94:114:2] = np.eye(20)[[0, 0, 0, 1, 1, 2, 3, 3, 4, 5]]
    keys = {key: value for key, value in (QUICK | keys).items() if value is not None}
    result = bidsssm.derive(pd.DataFrame(counts), pd.DataFrame({"group": CASE}), **keys)
    assert (result.scores["role"] == "derivation").all()
    assert result.performance.held_out.controls == 100


def test_a_real_cohort_with_a_fiftieth_of_its_rows_spoiled_runs_in_one_go(real_data, tmp_path):
    data = shutil.copytree(real_data / "thickness-sites", tmp_path / "data")
    path = data / "phenotype/thickness.tsv"
    table = read_tsv(path).set_index("participant_id")
    rows = np.random.default_rng(0).choice(len(table), 21, replace=False)
    path.chmod(0o644)
    spoiled(table, rows).to_csv(path, sep="\t")
    features = {"t": {"kind": "regions", "file": "phenotype/thickness.tsv"}}
    age = dict.fromkeys(("group_column", "case", "control")) | {"bootstraps": 0}
    age |= {"method": "outcome", "outcome": "age"}
    text = derive(data, tmp_path / "out", features=features, age=age).text
    assert set_aside(text) == set(table.index[rows])
    scores = read_tsv(group_file(tmp_path / "out", "scores.tsv")).set_index("participant_id")
    assert scores.loc[["sub-0792", "sub-0878"], "reason"].str.contains("imputed for it").all()
    assert "sub-0590 = sub-0614" in text


def test_a_row_on_another_scale_is_a_copy():
    values = thickness()[:40]
    result = derived(pd.concat([values, values[:6] * 1.05], ignore_index=True), CASE[:46])
    assert (result.scores["role"] == "copy").sum() == 6


def test_a_skewed_laboratory_value_a_tiny_vessel_and_a_ratio_just_below_zero_are_no_failures():
    rng, values = np.random.default_rng(0), thickness().iloc[:, :12]
    values["crp"] = rng.lognormal(0, 0.8, 200)
    values["Left-vessel"] = rng.lognormal(4.5, 0.4, 200)
    values["putamen"] = rng.uniform(0.3, 3, 200)
    values.loc[1, ["crp", "Left-vessel"]] = 85, 1
    assert not set_aside(" ".join(derived(values.drop(columns=["crp", "putamen"])).warnings))
    values.loc[3, "putamen"] = -0.03
    keys = {"method": "ranked-svm", "repeats": 1, "folds": 4, "inner_folds": 2, "permutations": 0}
    result = bidsssm.derive(values, pd.DataFrame({"group": CASE}), **GROUPS | keys)
    assert not set_aside(" ".join(result.warnings))


def test_a_visit_that_was_entered_twice_is_named():
    values = thickness()[:24]
    values.iloc[5] = values.iloc[4]
    facts = pd.DataFrame({"id": np.arange(24) // 2, "session": CASE[:24]})
    keys = {"method": "trend", "order": ["0", "1"], "permutations": 0, "bootstraps": 0}
    result = bidsssm.derive(values, facts, **keys)
    assert any("sub-2 ses-0 = sub-2 ses-1" in warning for warning in result.warnings)
    assert (result.scores["status"] == "flagged").sum() == 1


def test_a_tenth_of_the_usual_value_is_flagged_and_stays_in():
    values = thickness()
    values.iloc[7, 3] /= 10
    keys = {"method": "ranked-svm", "repeats": 1, "folds": 4, "inner_folds": 2, "permutations": 0}
    row = bidsssm.derive(values, pd.DataFrame({"group": CASE}), **GROUPS | keys).scores.iloc[7]
    assert row["role"] == "derivation" and "about a tenth" in row["reason"]
