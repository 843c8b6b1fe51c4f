"""Values that cannot be measurements are caught, and those that can are not."""

import shutil

import numpy as np
import pandas as pd
import pytest

from bidsssm.core.errors import InputError
from bidsssm.demo.clinical_measures import aseg_stats
from bidsssm.inputs.tables.numerals import suspect_codes
from bidsssm.inputs.tables.table import is_numeric, read_table
from bidsssm.model.file import read_model
from tests.helpers import (
    derive,
    group_file,
    group_scores,
    person_scores,
    run,
    sidecar,
    write_tables,
)
from tests.layouts import put

CASE = np.arange(60) % 2 == 1
FACTS = {"diagnosis": np.where(CASE, "PD", "HC")}
TABLE = {"t": {"kind": "table", "file": "phenotype/t.tsv"}}
REGIONS = {"t": {"kind": "regions", "file": "phenotype/t.tsv"}}
SVM = {"method": "ranked-svm", "repeats": 1, "inner_folds": 3}


@pytest.fixture(scope="module")
def volumes():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {side: rng.lognormal(6.3 + CASE, 0.6).round(1) for side in ("left", "right")}
    )
    frame["hippocampus"] = rng.normal(3600 - 400 * CASE, 400).round(1)
    return frame.assign(mmse=np.minimum(30, rng.normal(29 - 5 * CASE, 1 + 2 * CASE).round()))


@pytest.fixture(scope="module")
def model(volumes, tmp_path_factory):
    root = tmp_path_factory.mktemp("values")
    derive(write_tables(root / "d", FACTS, t=volumes), root / "out", features=TABLE, x=SVM)
    assert {"left", "mmse"} <= set(read_model(group_file(root / "out", "model.zip")).space.names)
    return root / "out"


def score(model, row, folder):
    run(
        write_tables(folder / "d", {"n": [1] * len(row)}, t=row),
        folder / "out",
        "participant",
        "--model",
        model,
    )
    return person_scores(folder / "out", "x")


@pytest.mark.parametrize(
    ("column", "value"),
    [("left", 0), ("left", 1.4), ("left", -3), ("mmse", 36)],
)
def test_a_value_that_cannot_be_is_declined_by_name(model, volumes, tmp_path, column, value):
    row = score(model, volumes[1:2].assign(**{column: value}), tmp_path).iloc[0]
    assert row["status"] == "declined" and row["reason"].startswith(f"{column} is {value}")


def test_an_rbf_score_does_not_fall_as_a_measure_goes_on_worsening(model, volumes, tmp_path):
    rows = volumes.iloc[[1] * 5].assign(mmse=[15, 12, 8, 4, 0])
    z = score(model, rows, tmp_path)["z"].to_numpy()
    assert (np.diff(z) > -1e-9).all() and z[0] > 2


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
@pytest.mark.parametrize(
    ("rows", "factor"), [(slice(1, 20, 2), 1e-3), (slice(7, 8), 1e3), (slice(1, 20, 2), 0.1)]
)
def test_a_row_in_another_unit_is_set_aside_and_many_stop_the_run(
    volumes, tmp_path, rows, factor, flags
):
    mixed = volumes.copy()
    mixed.iloc[rows, :3] *= factor
    data = write_tables(tmp_path / "d", FACTS, t=mixed)
    put(data / "phenotype/t.json", {name: {"Minimum": 0} for name in mixed})
    code = 0 if len(mixed[rows]) == 1 else 65
    text = derive(data, tmp_path / "out", *flags, features=TABLE, x=SVM, expect=code).text
    named = " ".join(line for line in text.splitlines() if "one unit" in line)
    assert "sub-07" in named and "sub-08" not in named


def test_a_pattern_ignores_a_rows_unit_but_not_a_cells(volumes, tmp_path):
    scaled = volumes.copy()
    scaled.iloc[3] /= 1000
    derive(write_tables(tmp_path / "d", FACTS, t=scaled), tmp_path / "out", features=REGIONS, x={})
    row = score(tmp_path / "out", volumes[1:2].assign(left=1.4), tmp_path / "new").iloc[0]
    assert row["status"] == "declined"
    scaled.loc[5, "hippocampus"] /= 1000
    data = write_tables(tmp_path / "d", FACTS, t=scaled)
    assert "sub-05 is set aside" in derive(data, tmp_path / "out", features=REGIONS, x={}).text


def test_an_impossible_score_stops_the_derivation_and_a_stray_zero_is_missing(volumes, tmp_path):
    faulty = volumes.copy()
    faulty.loc[4, "hippocampus"] = 0
    data = write_tables(tmp_path / "d", FACTS, t=faulty)
    assert (
        "missing: hippocampus of sub-04" in derive(data, tmp_path / "o", features=TABLE, x=SVM).text
    )
    faulty.loc[9, "mmse"] = 36
    write_tables(data, FACTS, t=faulty)
    assert (
        "sub-09: has the mmse 36"
        in derive(data, tmp_path / "o", features=TABLE, x=SVM, expect=65).text
    )


@pytest.mark.parametrize(
    ("others", "value", "repeats", "is_code"),
    [
        (np.linspace(55, 86, 40).round(), 99, 4, True),
        (np.linspace(55, 86, 40).round(), 88, 2, False),
        (np.linspace(55, 96, 40).round(), 99, 1, False),
        (np.linspace(0, 98, 40).round(), 99, 6, False),
        (np.linspace(0, 40, 40).round(), 99, 1, True),
        (np.linspace(0, 40, 40).round(), -9, 1, True),
        (np.linspace(-3, 9, 40).round(), -4, 1, False),
        (np.linspace(-30, 30, 40).round(), -999, 1, True),
        (np.geomspace(200, 5000, 40), 999, 1, False),
        (np.geomspace(3000, 5000, 40), 99, 1, True),
        ([], 999, 1, False),
        ([40], 88, 1, False),
    ],
)
def test_a_code_is_judged_by_the_evidence(others, value, repeats, is_code):
    found = suspect_codes([*others, *[float(value)] * repeats], may_be_signed=False)
    assert found == ({value} if is_code else set())


def test_a_wide_table_of_signed_whole_numbers_is_read(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(2, 3, (12, 300)).round()).add_prefix("m")
    table = read_table(put(tmp_path / "t.tsv", frame))
    assert [table.numbers(name) for name in frame] == frame.T.values.tolist()


def test_no_real_measurement_is_a_code_in_its_table_or_on_its_own(real_data, tmp_path):
    paths = [p for p in real_data.glob("*/**/*.tsv") if "participants-tables" not in p.parts]
    for path in [p for p in paths if "sub-" not in p.name or p.name.startswith("sub-01_")]:
        table = read_table(path)
        for name in (name for name in table.columns if table.plain(name)):
            table.numbers(name)
            assert not any(suspect_codes([v], may_be_signed=False) for v in table.plain(name)[:200])
    coded = read_table(next(real_data.glob("participants-tables/ds000030/**/demographics.tsv")))
    with pytest.raises(InputError, match="-9999"):
        [coded.numbers(name) for name in coded.columns if "-9999" in "".join(coded.cells(name))]


@pytest.mark.parametrize("column", ["ward", "site"])
def test_a_coded_covariate_is_categories(volumes, tmp_path, column):
    data = write_tables(tmp_path / "d", FACTS | {column: np.arange(60) // 2 % 3 + 1}, t=volumes)
    if column != "site":  # a usual name needs no sidecar
        put(
            data / "participants.json",
            {column: {"Levels": {"1": "A", "2": "B", "3": "C", "9": "n/a"}}},
        )
    derive(data, tmp_path / "out", features=REGIONS, x={"covariates": column})
    model = read_model(group_file(tmp_path / "out", "model.zip"))
    levels = model.sites.names if column == "site" else model.adjustment.levels[column]
    assert tuple(levels) == ("1", "2", "3")


def test_a_scale_with_units_stays_a_number(tmp_path):
    put(tmp_path / "t.json", {"dose": {"Levels": {"1": "low", "2": "high"}, "Units": "mg"}})
    assert is_numeric([read_table(put(tmp_path / "t.tsv", "dose\n1\n2\n"))], "dose")


def test_signed_values_make_a_pattern_without_logs(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=20)
    values = pd.DataFrame(rng.normal(0, 0.01, (60, 20)) + 0.01 * np.outer(CASE, truth)).add_prefix(
        "r"
    )
    data = write_tables(tmp_path / "d", FACTS, t=values - values.mean())
    assert "`log` = false" in derive(data, tmp_path / "out", features=REGIONS, x={}, expect=65).text
    derive(data, tmp_path / "out", features=REGIONS, x={"log": False})
    weights = read_model(group_file(tmp_path / "out", "model.zip")).decision.weights
    assert np.corrcoef(weights, truth)[0, 1] > 0.9
    assert (group_scores(tmp_path / "out", "x")["status"] == "scored").all()


def test_regions_that_a_brain_can_lack_are_dropped_from_a_pattern(tmp_path):
    for number in range(12):
        text = aseg_stats(np.random.default_rng(number), number % 2)
        text += f"21 21 0 0.0 5th-Ventricle\n22 22 0 {number * 7}.0 Left-vessel\n"
        put(tmp_path / f"d/sub-{number:02}/stats/aseg.stats", text)
    data = write_tables(tmp_path / "d", {"diagnosis": ["HC", "PD"] * 6})
    text = derive(data, tmp_path / "out", features={"v": {"kind": "freesurfer"}}, x={}).text
    assert "lack them: 5th-Ventricle, Left-vessel" in text


def test_a_model_asks_only_for_what_it_uses_and_blocks_no_other(volumes, tmp_path):
    noise = pd.DataFrame(np.random.default_rng(1).normal(50, 5, (60, 3)), columns=list("abc"))
    data = write_tables(tmp_path / "d", FACTS, t=volumes, noise=noise)
    features = TABLE | {"noise": {"kind": "table", "file": "phenotype/noise.tsv"}}
    one = SVM | {"features": ["t", "noise"], "max_features": 1}
    derive(data, tmp_path / "out", features=features, x=one, y=SVM | {"features": "noise"})
    shutil.rmtree(data)
    write_tables(data, {"n": [1]}, t=volumes[1:2][["mmse", "left"]].assign(right="broken"))
    text = run(data, tmp_path / "new", "participant", "--model", tmp_path / "out").text
    assert person_scores(tmp_path / "new", "x")["status"].item() == "scored"
    assert "y scored nobody" in text


def test_labels_may_stand_in_the_features_file_under_a_header_that_r_left_empty(volumes, tmp_path):
    table = volumes.assign(**FACTS).set_axis([f"P{n}" for n in range(60)])
    table.to_csv(tmp_path / "t.csv")
    put(tmp_path / "d/dataset_description.json", {"Name": "Empty"})
    features = {"t": {"kind": "table", "file": tmp_path / "t.csv"}}
    derive(tmp_path / "d", tmp_path / "out", features=features, x=SVM)
    assert sidecar(tmp_path / "out", "x")["Performance"]["HeldOut"]["Cases"] == 30
    table.reset_index(drop=True).to_csv(tmp_path / "t.csv")
    assert (
        "only numbers the rows"
        in derive(tmp_path / "d", tmp_path / "o", features=features, x=SVM, expect=65).text
    )


def test_the_column_that_matches_the_scans_identifies_them(cohort, dataset, tmp_path):
    table = pd.read_csv(dataset / "participants.tsv", sep="\t")[["participant_id", "diagnosis"]]
    table = table.rename(columns={"participant_id": "id"}).assign(subject=np.arange(36) + 700)
    put(dataset / "participants.tsv", table)
    assert "18 HC, 18 PD" in derive(dataset, tmp_path / "out", "--dry-run").text
    put(dataset / "participants.tsv", table.drop(columns="id"))
    text = derive(dataset, tmp_path / "out", "--dry-run", expect=65).text
    assert "none of its identifiers (sub-700" in text


def test_numbered_classes_are_scored_into_their_own_folder(volumes, tmp_path):
    data = write_tables(
        tmp_path / "d", {"diagnosis": np.arange(60) % 2 + (np.arange(60) % 4 == 3)}, t=volumes
    )
    keys = {"method": "differential", "control": 0, "case": None, "cases": [1, 2], "threshold": 0}
    derive(
        data,
        tmp_path / "out",
        features=REGIONS,
        x=keys | {"repeats": 1, "folds": 4, "classifier": "ssm"},
    )
    flags = ("--model", tmp_path / "out", "--participant-label", "00")
    assert "sub-00, x: " in run(data, tmp_path / "out", "participant", *flags).text
