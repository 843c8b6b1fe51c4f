"""A model file gives nobody away."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import bidsssm
from bidsssm.core.errors import InputError
from bidsssm.estimators import RankedSVM
from bidsssm.images.registration import all_points
from bidsssm.images.template import learn_template, working_copy
from bidsssm.model.covariates import fit_adjustment
from bidsssm.model.exposure import Sources, person_shares
from bidsssm.model.file import model_bytes, read_model
from bidsssm.model.privacy import limits_of, smooth_quantiles
from bidsssm.model.rewriting import rewritten
from bidsssm.model.schema import Privacy
from tests.helpers import derive, group_file, group_scores, read_tsv, write_tables

CASE = np.arange(80) % 2 == 1
TABLE = {"t": {"kind": "table", "file": "phenotype/t.tsv"}}
QUICK = {"repeats": 1, "folds": 4, "inner_folds": 3}


@pytest.fixture(scope="module")
def values():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(80, 4)) + CASE[:, None], columns=list("abcd")) * 317 + 3011


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "ranked-svm"},
        {"method": "ranked-svm", "kernel": "linear"},
        {"method": "sparse-logistic", "subsamples": 0},
    ],
    ids=["rbf", "linear", "sparse"],
)
def test_no_measurement_can_be_solved_for_from_the_files_numbers(values, keys, tmp_path):
    data = write_tables(tmp_path / "d", {"diagnosis": np.where(CASE, "PD", "HC")}, t=values)
    derive(data, tmp_path / "out", features=TABLE, x=keys | QUICK)
    path = group_file(tmp_path / "out", "model.zip")
    model = read_model(path)
    used = values[list(model.space.names)].to_numpy()
    standard = (used - used.mean(axis=0)) / used.std(axis=0)
    with zipfile.ZipFile(path) as archive:
        tables = [np.loadtxt(archive.open(n), ndmin=2) for n in archive.namelist() if ".tsv" in n]
    for table in tables:
        assert 80 not in table.shape
        assert not np.isclose(table.ravel()[:, None], used.ravel(), rtol=1e-7).any()
        if table.shape[1] == used.shape[1] > 1:
            assert cdist(table, standard).min() > 0.01
    # The private file is what the signatures of 0.1.0 were: enough to solve for every row.
    assert model.known_scans.signatures.shape[0] == 80


def test_the_stand_in_scores_oasis_as_the_svm_does(real_data, tmp_path):
    data = real_data / "oasis1"
    features = {
        "m": {"kind": "table", "columns": "mmse"},
        "v": {"kind": "table", "file": "phenotype/volumes.tsv"},
    }
    keys = {"method": "ranked-svm", "group_column": "group", "case": "AD", "control": "CN"}
    table = read_tsv(data / "participants.tsv")[["participant_id", "group", "mmse"]].merge(
        read_tsv(data / "phenotype/volumes.tsv")
    )
    for name, sets in (("both", ["m", "v"]), ("volumes", ["v"])):
        derive(data, tmp_path / name, features=features, x=keys | {"features": sets, "repeats": 1})
        case, columns = table["group"] == "AD", table.iloc[:, 4 - len(sets) :]
        exact = RankedSVM().fit(columns, case).decision_function(columns)
        found = group_scores(tmp_path / name, "x").loc[table["participant_id"], "score"].to_numpy()
        assert np.sqrt(np.mean((found - exact) ** 2)) / exact[~case].std() < 0.1
        assert roc_auc_score(case, found) == pytest.approx(roc_auc_score(case, exact), abs=0.01)


def test_limits_and_quantiles_are_nobodys_value():
    rng = np.random.default_rng(1)
    for values in (rng.lognormal(6, 1, 21), rng.normal(0, 1e-4, 21), np.arange(60.0, 81)):
        low, high = limits_of(values)
        assert values.min() - values.std() < low < values.min() and (low > 0) == (values.min() > 0)
        assert values.max() < high < values.max() + values.std()
    assert limits_of(np.arange(20.0) % 2) == (0, 1)
    z = rng.normal(size=2001)
    assert smooth_quantiles(z) == pytest.approx(
        np.quantile(z, [0.05, 0.25, 0.5, 0.75, 0.95]), abs=0.07
    )


def test_nothing_stored_rests_on_fewer_than_five_people(cohort, derived, tmp_path):
    few = ["--participant-label", *(f"{n:03}" for n in (1, 2, 3, 15, 16, 17, 18, 19, 20))]
    derive(cohort, tmp_path / "out", *few, x={}, y={"method": "calibrate", "model": derived})
    for name in "xy":
        model = read_model(group_file(tmp_path / "out", f"{name}_model.zip"))
        assert model.reference.mean_values is None and list(model.reference.quantiles) == ["PD"]
    original = read_model(group_file(derived, "model.zip"))
    np.testing.assert_array_equal(model.preparation.typical, original.preparation.typical)
    for keys in ({"case": None}, {"pca_on": "control"}):
        assert "needs 5" in derive(cohort, tmp_path / "o", *few, x=keys, expect=65).text


def test_a_covariate_that_one_control_alone_has_is_not_stored(values, tmp_path):
    facts = {"diagnosis": np.where(CASE, "PD", "HC"), "diabetes": 1 * (np.arange(80) == 4)}
    facts["hand"] = ["left"] + ["right", "right", "both", "both"] * 19 + ["right"] * 3
    data, regions = (
        write_tables(tmp_path / "d", facts, t=values),
        {"t": TABLE["t"] | {"kind": "regions"}},
    )
    assert (
        "but one or two"
        in derive(
            data, tmp_path / "o", features=regions, x={"covariates": "diabetes"}, expect=65
        ).text
    )
    derive(data, tmp_path / "o", features=regions, x={"covariates": "hand"})
    model = read_model(group_file(tmp_path / "o", "model.zip"))
    assert model.adjustment.levels == {"hand": ("both", "right")}
    design = np.column_stack([np.ones(9), np.arange(9) == 0])
    old = model.adjustment.changed(inverse_gram=np.linalg.inv(design.T @ design))
    for adjustment, is_kept in ((model.adjustment, True), (old, False)):
        stored = model.changed(
            format_version=1, reference=model.controls.changed(adjustment=adjustment)
        )
        assert (rewritten(stored).model.adjustment is not None) == is_kept


def test_a_share_is_the_most_weight_that_any_combination_puts_on_one_person():
    people = np.array(list("abcdef"))

    def shares(**weights):
        sources = Sources(people, {name.replace("_", "."): w for name, w in weights.items()})
        return person_shares([], sources, planned=sources.of_features)

    everyone, but_one = np.ones((1, 6)), np.array([[0.0, 1, 1, 1, 1, 1]])
    assert shares(A_mean=but_one).tolist() == pytest.approx([0, 0.2, 0.2, 0.2, 0.2, 0.2])
    assert shares(A_mean=everyone, B_mean=but_one)["a"] == pytest.approx(1)


def test_an_array_of_unknown_origin_or_an_exposed_person_keeps_a_model_from_being_written(derived):
    model = read_model(group_file(derived, "model.zip"))
    with pytest.raises(NotImplementedError, match=r"LinearDecision\.weights"):
        person_shares([model], Sources(np.array(["a"])))
    with pytest.raises(InputError, match="no file"):
        model_bytes(model.changed(privacy=Privacy.of(0.5)))


def test_an_outlying_age_is_adjusted_for_without_bias_and_without_its_own_score():
    facts = pd.DataFrame({"age": [*np.linspace(60, 75, 11), 25.0]})
    weights = np.array([fit_adjustment(one[np.newaxis], facts).coefficients for one in np.eye(12)])
    assert (scipy.linalg.orth(weights) ** 2).sum(axis=1).max() < 0.5
    scores = 3 - 0.2 * facts["age"].to_numpy()
    assert fit_adjustment(scores[np.newaxis], facts).coefficients == pytest.approx((3, -0.2))


def test_a_pattern_that_would_show_one_person_becomes_the_difference_of_the_means():
    rng, case = np.random.default_rng(0), np.arange(6) % 2
    logs = rng.normal(0, 0.05, (6, 300))
    logs[1] *= 1.5
    keys = {"group_column": "g", "case": "1", "control": "0", "permutations": 0, "bootstraps": 0}
    result = bidsssm.derive(pd.DataFrame(np.exp(logs)), pd.DataFrame({"g": case}), **keys)
    difference = logs[case == 1].mean(axis=0) - logs[case == 0].mean(axis=0)
    assert np.corrcoef(result.weights, difference)[0, 1] == pytest.approx(1)
    assert any("difference between the groups' means" in warning for warning in result.warnings)


def test_all_that_is_private_or_superseded_lies_in_one_folder(values, tmp_path):
    data = write_tables(tmp_path / "d", {"diagnosis": np.where(CASE, "PD", "HC")}, t=values)
    features = {"t": TABLE["t"] | {"kind": "regions"}}
    for analysis in ({"first": {}}, {"second": {"exclude": "07"}}):
        derive(data, tmp_path / "out", features=features, **analysis)
    assert any((tmp_path / "out/sourcedata/private").glob("superseded_*.zip"))
    outside = [path for path in (tmp_path / "out").rglob("*.zip") if "private" not in path.parts]
    assert [path.name for path in outside] == ["group_desc-second_model.zip"]


def test_a_count_or_a_category_that_one_person_alone_has_is_not_stored(values, tmp_path):
    rare = values.assign(bleeds=np.where(CASE, np.arange(80), 0), lesions=0)
    rare.loc[0, ["bleeds", "lesions"]] = 7
    rare["gene"] = ["SNCA", *np.resize(["none found", "GBA", "GBA"], 79)]
    keys = {"method": "ranked-svm", "kernel": "linear", "permutations": 0, **QUICK}
    groups = {"group_column": "g", "case": "True", "control": "False"}
    result = bidsssm.derive(rare, pd.DataFrame({"g": CASE}), **keys, **groups)
    result.model.save(path := tmp_path / "x_model.zip")
    model = read_model(path)
    at = model.space.names.index("bleeds")
    assert model.reference.mean_values[at] == model.norms.sd[at] == 0
    assert model.norms.coefficients[0][at] == 0 and "lesions" not in model.space.names
    assert b"SNCA" not in zipfile.ZipFile(path).read("manifest.json")


def test_the_mean_image_is_blank_where_only_one_scan_reaches(simulator):
    rng = np.random.default_rng(0)
    scans = np.array([simulator.scan(rng, {}) for _ in range(14)])
    heights = simulator.grid.matrix[2, 3] + simulator.grid.matrix[2, 2] * np.arange(scans.shape[3])
    scans[1:, :, :, heights < -30] = 0
    volumes, grids = zip(
        *(working_copy(s, simulator.grid, simulator.grid) for s in scans), strict=True
    )
    people = np.arange(14)
    facts = {"names": list(map(str, people)), "people": people, "sites": 0 * people}
    template = learn_template(volumes, grids[0], simulator.grid, in_mni=True, **facts)
    depth = all_points(template.grid)[:, 2].reshape(template.grid.shape)
    assert scans[0][:, :, heights < -45].any() and not template.mean[depth < -45].any()
