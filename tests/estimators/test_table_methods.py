"""What the classifiers of tables have in common, and their figures on real data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from bidsssm.estimators.resampling import splits, stratified_folds
from bidsssm.estimators.tabular.estimators import FoldedConcaveLogistic, RankedSVM
from bidsssm.estimators.tabular.pca_logistic import PCALogistic
from bidsssm.estimators.tabular.ranking import RankedSelection
from bidsssm.estimators.tabular.sparse_logistic import SparseLogistic


def pca_comparator(features, participants):
    return PCALogistic(SparseLogistic(features, participants), 3)


each_method = pytest.mark.parametrize("make", [RankedSelection, SparseLogistic, pca_comparator])
each_estimator = pytest.mark.parametrize("make", [RankedSVM, FoldedConcaveLogistic])


def cohort(n=60, p=6):
    rng = np.random.default_rng(0)
    labels = (np.arange(n) % 3 == 0).astype(int)
    values = rng.normal(size=(n, p)) + 5
    values[:, :2] += np.outer(labels, [2, -1.5])
    values[rng.random((n, p)) < 0.05] = np.nan
    return values, labels, np.arange(n)


def validate(method, labels, n_folds, n_repeats):
    """Held-out accuracy and AUC, averaged over repeats."""
    figures, scores = [], np.empty(len(labels))
    for fold in stratified_folds(labels, np.arange(len(labels)), n_folds, n_repeats, 0):
        for train, test in splits(fold):
            scores[test] = method(labels, train, test).test
        figures.append([np.mean((scores > 0) == labels), roc_auc_score(labels, scores)])
    return np.mean(figures, axis=0)


@each_method
def test_a_held_out_scan_teaches_the_model_nothing(make):
    values, labels, rows = cohort()
    before = make(values, rows)(labels, rows[:45], rows[45:])
    assert roc_auc_score(labels[45:], before.test) > 0.75
    values[46:], labels[45:] = values[46:] * 100, 1 - labels[45:]
    after = make(values, rows)(labels, rows[:45], rows[45:])
    np.testing.assert_array_equal(after.train, before.train)
    assert after.test[0] == before.test[0]


@each_method
def test_units_and_unusable_columns_change_nothing(make):
    values, labels, rows = cohort()
    padded = np.c_[np.full(60, np.nan), np.full(60, 0.1), values * np.geomspace(1e-6, 1e6, 6)]
    padded[45:, :2] = 7
    plain, other = (make(table, rows)(labels, rows[:45], rows[45:]) for table in (values, padded))
    np.testing.assert_allclose(np.concatenate(other[:2]), np.concatenate(plain[:2]), atol=1e-3)


@each_method
def test_a_column_that_varies_in_one_row_only_is_survived(make):
    _, labels, rows = cohort()
    scores = make(np.c_[rows == 3].astype(float), rows)(labels, rows[:45], rows[45:])
    assert scores.train[3] == 0 and np.ptp(scores.test) == 0


@each_method
def test_unusable_input_is_refused(make):
    values, labels, rows = cohort()
    with pytest.raises(ValueError, match="constant or empty"):
        make(np.ones((60, 2)), rows)(labels, rows[:45], rows[45:])
    with pytest.raises(ValueError, match="too few participants"):
        make(values, np.where(labels, -1, rows))(labels, rows[:45], rows[45:])
    with pytest.raises(ValueError, match="must be 0 and 1"):
        make(values, rows)(labels + 1, rows[:45], rows[45:])
    values[50] = np.inf
    with pytest.raises(ValueError, match="must be finite"):
        make(values, rows)(labels, rows[:45], rows[45:])


@pytest.mark.parametrize("make", [RankedSelection, SparseLogistic])
def test_inner_folds_keep_participants_whole(make):
    person = np.repeat(np.arange(40), 4)
    noise, labels, rows = np.random.default_rng(0).normal(size=(40, 60)), person % 2, np.arange(160)
    whole, split = (make(noise[person], ids).fit(labels, rows) for ids in (person, rows))
    assert roc_auc_score(labels, whole.inner_scores) < 0.75
    assert roc_auc_score(labels, split.inner_scores) > 0.9


def test_sparse_logistic_gives_chance_on_noise():
    labels, aucs = np.repeat([0, 1], [129, 60]), []
    for seed in range(6):
        noise = np.random.default_rng(seed).normal(size=(189, 190))
        method = SparseLogistic(noise, np.arange(189), n_strengths=10, n_inner_folds=3)
        aucs.append(validate(method, labels, 5, 1)[1])
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.05)


@each_estimator
def test_scikit_learns_checks_pass(make):
    check_estimator(make(n_inner_folds=2), on_skip=None)


@each_estimator
def test_estimators_work_in_a_pipeline_with_names_groups_and_missing_cells(make):
    values, labels, rows = cohort(n=300)
    table, names = pd.DataFrame(values, columns=list("abcdef")), np.array(["HC", "PD"])[labels]
    pipeline = make_pipeline(StandardScaler(), make()).set_output(transform="pandas")
    pipeline.fit(table, names, **{f"{make.__name__.lower()}__groups": rows // 2})
    assert pipeline.transform(table).columns[:2].tolist() == ["a", "b"]
    assert pipeline.score(table, names) > 0.8
    # Under equal priors the groups are equally sure of themselves, whatever their sizes.
    probability = pipeline.predict_proba(table)
    cases, controls = probability[labels == 1, 1].mean(), probability[labels == 0, 0].mean()
    assert cases > 0.7 and cases == pytest.approx(controls, abs=0.03)


def test_coefficients_apply_to_features_in_their_own_units():
    values, labels, _ = cohort()
    model = FoldedConcaveLogistic().fit(values * 30, labels)
    new = np.nan_to_num(values * 30, nan=140)
    assert model.coef_.any()
    np.testing.assert_allclose(
        new @ model.coef_[0] + model.intercept_, model.decision_function(new)
    )


@pytest.mark.parametrize(
    ("make", "setting"),
    [
        (RankedSVM, {"kernel": "poly"}),
        (RankedSVM, {"sigma": 0}),
        (RankedSVM, {"max_features": 0}),
        (FoldedConcaveLogistic, {"penalty": "l2"}),
        (FoldedConcaveLogistic, {"concavity": 2, "penalty": "scad"}),
        (FoldedConcaveLogistic, {"ridge": -1}),
        (FoldedConcaveLogistic, {"n_strengths": 1}),
    ],
)
def test_a_bad_setting_is_named(make, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        make(**setting).fit(*cohort()[:2])


def read(folder, name):
    people = pd.read_csv(folder / "participants.tsv", sep="\t", index_col=0)
    table = pd.read_csv(folder / "phenotype" / f"{name}.tsv", sep="\t", index_col=0)
    return people, table.loc[people.index]


@pytest.fixture(scope="module")
def oasis(real_data):
    people, volumes = read(real_data / "oasis1", "volumes")
    tables = {
        "mmse": people[["mmse"]],
        "volumes": volumes,
        "normalised": volumes.div(volumes["ICV"], axis=0),
        "both": people[["mmse"]].join(volumes),
    }
    return tables, (people["group"] == "AD").to_numpy(dtype=int), people.index.to_numpy()


@pytest.mark.parametrize(
    ("name", "accuracy", "auc"),
    [
        ("mmse", 0.78, 0.88),
        ("volumes", 0.71, 0.77),
        ("normalised", 0.71, 0.77),
        ("both", 0.82, 0.89),
    ],
)
def test_nested_figures_on_oasis(oasis, name, accuracy, auc):
    tables, labels, people = oasis
    figures = validate(RankedSelection(tables[name].to_numpy(), people), labels, 5, 10)
    assert figures == pytest.approx([accuracy, auc], abs=0.03)


def test_top_ranks_on_oasis(oasis):
    tables, labels, _ = oasis
    first, *rest = tables["both"].columns[RankedSVM().fit(tables["both"], labels).ranking_[:5]]
    sides, parts = ("Left", "Right"), ("Hippocampus", "Inf-Lat-Vent")
    assert first == "mmse"
    assert set(rest) == {f"{side}-{part}" for side in sides for part in parts}


def test_sparse_logistic_on_oasis(oasis):
    tables, labels, people = oasis
    assert validate(SparseLogistic(tables["both"].to_numpy(), people), labels, 10, 1)[1] >= 0.86


@pytest.mark.parametrize("make", [RankedSelection, SparseLogistic])
def test_als_tracts_are_classified_with_their_missing_cells(real_data, make):
    people, tracts = read(real_data / "als-dti", "tracts")
    labels = (people["class"] == "ALS").to_numpy(dtype=int)
    assert tracts.isna().to_numpy().sum() == 66
    assert validate(make(tracts.to_numpy(), people.index.to_numpy()), labels, 5, 3)[1] > 0.7
