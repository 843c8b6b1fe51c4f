"""Each paper by `as_published`, against a plain script of its equations."""

from itertools import combinations

import networkx as nx
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from sklearn.covariance import graphical_lasso
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import bidsssm
from bidsssm.estimators.ssm.subsets import best_subsets
from bidsssm.images.atlases import aal95
from tests import helpers
from tests.helpers import DERIVATION, PD_FLAGS, group_scores, mask_of, run, statmap

PD = {"group_column": "group", "case": "PD", "control": "HC"}
QUICK = {"as_published": True, "permutations": 0}


def published(derived):
    table = derived.tables["published"]
    return table[table["set"] == "as published"].set_index("measure")


def table_of(seed, groups=("HC", "PD"), size=24, regions=16, effect=0.05):
    """Positive regional values. Each disease has a pattern, which its patients express unevenly."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(range(len(groups)), size)
    patterns = np.vstack([np.zeros(regions), rng.normal(size=(len(groups) - 1, regions))])
    severity = rng.uniform(0.2, 2, (len(labels), 1))
    logs = rng.normal(0, 0.05, (len(labels), regions)) + effect * severity * patterns[labels]
    values = np.exp(logs + rng.normal(0, 0.3, regions))
    frame = pd.DataFrame(values, columns=[f"r{number}" for number in range(regions)])
    return frame, pd.DataFrame({"group": np.array(groups)[labels]}), labels


@pytest.fixture(scope="module")
def ssm(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("published") / "out"
    run(cohort, out, "group", *PD_FLAGS, *DERIVATION, "--as-published")
    images = [nib.load(path) for path in sorted(cohort.glob("sub-*/pet/*_pet.nii.gz"))]
    scans = np.array([image.get_fdata() for image in images])
    mask = np.all([scan > 0.35 * scan.max() for scan in scans[:28]], axis=0)
    return out, scans[:, mask], mask, images[0].affine


def plain_ssm(rows):
    """Equations 2 to 6, and the rule of section 3.2. The first 28 rows derive."""
    residuals = rows - rows[:28].mean(axis=0)
    _, singular, components = np.linalg.svd(residuals[:28], full_matrices=False)
    scores = residuals[:28] @ components.T
    is_case = np.arange(28) >= 14
    p = stats.ttest_ind(scores[is_case], scores[~is_case]).pvalue
    is_within_half = np.cumsum(singular**2) / np.sum(singular**2) <= 0.5
    kept = np.flatnonzero(is_within_half & (p < 0.05))
    weights = np.ones(1)
    if len(kept) > 1:
        weights = sm.Logit(is_case, sm.add_constant(scores[:, kept])).fit(disp=0).params[1:]
    pattern = weights @ components[kept] / np.linalg.norm(weights)
    pattern *= np.sign(residuals[14:28].mean(axis=0) @ pattern)
    return pattern, residuals @ pattern, components


def test_ssm_is_that_of_the_papers_equations(ssm):
    out, values, mask, _ = ssm
    logs = np.log(values)
    pattern, scores, _ = plain_ssm(logs - logs.mean(axis=1, keepdims=True))
    assert np.array_equal(mask_of(out), mask)
    assert statmap(out, "weight")[mask] == pytest.approx(pattern, abs=1e-5)
    ours = group_scores(out)
    assert ours["score"].to_numpy() == pytest.approx(scores, abs=1e-4)
    z = (scores - scores[:14].mean()) / scores[:14].std(ddof=1)
    assert ours["z"].to_numpy() == pytest.approx(z, abs=1e-3)
    merits = helpers.stats(out, "published").set_index("measure")["value"]
    tests = {"the derivation": (scores[:14], scores[14:28])}
    tests["the validation cohort"] = (scores[28:32], scores[32:])
    for name, groups in tests.items():
        p = stats.ttest_ind(*groups).pvalue
        assert merits[f"p of the t-test in {name}"] == pytest.approx(p, rel=1e-3)


def test_with_no_row_centring_the_mapped_pattern_is_the_diseases_component(ssm):
    out, values, mask, _ = ssm
    logs = np.log(values)
    reported = statmap(out, "weight")[mask]
    _, _, components = np.linalg.svd(logs[:28] - logs[:28].mean(axis=0), full_matrices=False)
    disease = np.abs(components @ reported).argmax()
    assert disease > 0
    mapped = statmap(out, "variantLogNoRowCentring")[mask]
    assert np.corrcoef(mapped, reported)[0, 1] > 0.95
    variants = helpers.stats(out, "sensitivity").set_index("variant")
    assert str(disease + 1) in variants.loc["log, no row centring", "components"]
    assert variants.loc[["log, no row centring", "no log, unscaled"], "auc_held_out"].min() > 0.75
    factor = helpers.stats(out, "globalfactor")
    assert factor["mean_log"].to_numpy() == pytest.approx(logs[:28].mean(axis=1), abs=1e-5)
    assert factor["mean_log"].corr(factor["PC1"]) ** 2 > 0.999


def test_cerebellar_centring_takes_the_brightest_tenth_of_each_side(ssm):
    out, values, mask, affine = ssm
    atlas = aal95()
    names = np.array(["", *atlas.regions])[atlas.labels_on(mask.shape, affine)[mask]]
    is_left = nib.affines.apply_affine(affine, np.argwhere(mask))[:, 0] < 0
    logs = np.log(values[:28])
    means = []
    for side in (is_left, ~is_left):
        region = np.sort(logs[:, side & np.char.startswith(names, "Cerebellum")], axis=1)
        means.append(region[:, -int(np.ceil(region.shape[1] / 10)) :].mean(axis=1))
    rows = logs - np.mean(means, axis=0)[:, np.newaxis]
    variances = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False) ** 2
    ours = helpers.stats(out, "variantcomponents").query("variant.str.contains('region centring')")
    expected = 100 * variances[:10] / variances.sum()
    assert ours["variance_percent"].to_numpy() == pytest.approx(expected, rel=1e-3)


def test_the_aic_over_all_subsets_is_that_of_trying_each():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(60, 5))
    scores[:, 1] = scores[:, 0] + 0.2 * scores[:, 1]  # a pair that helps only together
    signal = 5 * (scores[:, 1] - scores[:, 0]) + rng.logistic(size=(12, 60))
    for labels, selected in zip(signal > 0, best_subsets(scores, signal > 0, 2), strict=True):
        subsets = [list(kept) for size in range(6) for kept in combinations(range(5), size)]
        designs = [np.column_stack([np.ones(60), scores[:, kept]]) for kept in subsets]
        aic = [sm.Logit(labels, design).fit(disp=0).aic for design in designs]
        assert list(np.flatnonzero(selected)) == subsets[np.argmin(aic)]


def test_a_key_that_the_user_sets_wins_and_is_named():
    values, facts, _ = table_of(0)
    keys = PD | QUICK | {"bootstraps": 0, "sensitivity": False}
    derived = bidsssm.derive(values, facts, components="shrinkage", **keys)
    assert derived.tables["components"]["selected"].all()
    assert any(
        "departs from the paper by" in text and "shrinkage" in text for text in derived.warnings
    )


def test_the_positive_half_is_that_of_the_reported_pattern_when_scans_keep_their_gain():
    values, facts, _ = table_of(0)
    values = values.mul(np.random.default_rng(0).lognormal(0, 0.3, len(values)), axis=0)
    keys = PD | QUICK | {"bootstraps": 0, "log": False, "centring": "none", "folds": 4}
    derived = bidsssm.derive(values, facts, **keys)
    variants = derived.tables["sensitivity"].set_index("variant")
    assert variants.at["re-derived in the positive half", "regions"] == (derived.weights > 0).sum()


def test_the_key_in_an_analysis_is_sent_to_the_top(cohort, tmp_path):
    result = helpers.derive(cohort, tmp_path / "out", expect=64, PDRP={"as_published": True})
    assert "first line of the file" in result.text


def test_a_saved_study_repeats_the_published_run(ssm, cohort, tmp_path):
    study = ssm[0] / "code" / "study.toml"
    assert "as_published = true" in study.read_text()
    assert "departs" not in run(cohort, tmp_path, "group", "--study", study, "--dry-run").text


@pytest.mark.filterwarnings("ignore")
def test_the_network_is_that_of_the_papers_equations():
    values, facts, labels = table_of(1)
    derived = bidsssm.derive(values, facts, method="network", bootstraps=0, **PD, **QUICK)
    rows = np.log(values.to_numpy())
    rows -= rows.mean(axis=1, keepdims=True)
    cases = rows[labels == 1] - rows[labels == 1].mean(axis=0)
    components = np.linalg.svd(cases)[2][:5]
    t = stats.ttest_ind(
        rows[labels == 1] @ components.T, rows[labels == 0] @ components.T
    ).statistic
    disease = np.sign(t[np.abs(t).argmax()]) * components[np.abs(t).argmax()]
    covariance = np.cov(np.outer(cases @ disease, disease).T)  # of the partition, by equation 2
    covariance /= np.abs(np.triu(covariance, 1)).max()
    # Equation 4 penalises the diagonal too.
    _, precision = graphical_lasso(
        covariance + 0.15 * np.eye(16), 0.15, tol=1e-8, enet_tol=1e-10, max_iter=2000
    )
    adjacency = (np.abs(precision) > 1e-6) & ~np.eye(16, dtype=bool)
    graph = nx.from_numpy_array(adjacency)
    graph.remove_nodes_from(list(nx.isolates(graph)))
    centrality = pd.Series(nx.eigenvector_centrality_numpy(graph)).reindex(range(16), fill_value=0)
    pattern = np.copysign(centrality.to_numpy(), disease)
    assert derived.weights.to_numpy() == pytest.approx(pattern, abs=1e-6)
    scores = rows @ pattern
    p = stats.ttest_ind(scores[labels == 1], scores[labels == 0]).pvalue
    merits = published(derived)["value"]
    assert merits["p of the t-test in the derivation"] == pytest.approx(p, rel=1e-4)
    assert merits["AUC in the derivation"] == pytest.approx(roc_auc_score(labels, scores))


def unit_rows(values):
    rows = values.to_numpy() - values.to_numpy().mean(axis=1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_the_svm_pattern_is_that_of_unweighted_classes():
    values, facts, labels = (each[10:] for each in table_of(2, effect=0.02))
    keys = {"method": "discriminant", "classifier": "svm", "bootstraps": 0, "repeats": 2}
    derived = bidsssm.derive(values, facts, **keys, **PD, **QUICK)
    rows = unit_rows(values)
    rows -= rows.mean(axis=0)
    likeness = {}
    for weight in (None, "balanced"):
        fits = [
            SVC(kernel="linear", C=cost, class_weight=weight, tol=1e-9).fit(
                rows / np.linalg.norm(rows), labels
            )
            for cost in (1, 4, 16, 64, 256)
        ]
        patterns = [fit.coef_[0] / np.linalg.norm(fit.coef_) for fit in fits]
        likeness[weight] = max(pattern @ derived.weights for pattern in patterns)
    assert likeness[None] == pytest.approx(1, abs=1e-6) and likeness["balanced"] < 0.9999
    assert published(derived).loc["AUC", "value"] == pytest.approx(derived.performance.held_out.auc)


def test_the_second_stage_between_two_diseases_is_a_linear_svm():
    values, facts, labels = table_of(3, ("HC", "ALS", "PP"), effect=0.025)
    keys = {"method": "differential", "group_column": "group", "control": "HC", "classifier": "svm"}
    derived = bidsssm.derive(
        values, facts, cases=["ALS", "PP"], repeats=1, folds=4, **keys, **QUICK
    )
    scores = derived.scores[["score_ALS", "score_PP"]]
    scaler = StandardScaler().fit(scores)
    svm = SVC(kernel="linear", tol=1e-8).fit(
        scaler.transform(scores[labels > 0]), labels[labels > 0]
    )
    new = derived.model.score(values * np.random.default_rng(0).uniform(0.98, 1.02, values.shape))
    decisions = svm.decision_function(scaler.transform(new[["score_ALS", "score_PP"]]))
    odds = np.log(new["probability_PP"] / new["probability_ALS"])
    assert (odds / decisions).to_numpy() == pytest.approx((odds / decisions).median(), rel=1e-2)
    merit = published(derived).loc["AUC of PP against ALS", "value"]
    assert merit == pytest.approx(
        roc_auc_score(
            labels > 1, svm.decision_function(scaler.transform(scores)), sample_weight=labels > 0
        ),
        abs=0.06,
    )


def test_the_ranked_svm_follows_the_published_protocol():
    values, facts, labels = (each[8:] for each in table_of(4, regions=6, effect=0.02))
    derived = bidsssm.derive(values, facts, method="ranked-svm", repeats=3, **PD, **QUICK)
    rows = values.to_numpy()
    order = np.argsort(stats.ttest_ind(rows[labels == 1], rows[labels == 0]).pvalue)
    folds = derived.tables["folds"].filter(like="repeat").to_numpy().T
    called = np.empty((6, *folds.shape), dtype=int)
    for count in range(6):
        top = rows[:, order[: count + 1]]
        for repeat, fold in enumerate(folds):
            for test in (fold == number for number in set(fold)):
                scaler = StandardScaler().fit(top[~test])
                svm = SVC(gamma=1 / 18, class_weight="balanced", tol=1e-6)
                svm.fit(scaler.transform(top[~test]), labels[~test])
                called[count, repeat, test] = svm.predict(scaler.transform(top[test]))
    best = (called == labels).mean(axis=(1, 2)).argmax()
    is_right = called[best] == labels
    expected = {
        "accuracy": is_right.mean(axis=1),
        "sensitivity": is_right[:, labels == 1].mean(axis=1),
        "specificity": is_right[:, labels == 0].mean(axis=1),
        "precision": (is_right * called[best]).sum(axis=1) / called[best].sum(axis=1),
    }
    for name, repeats in expected.items():
        ours = published(derived).loc[name, ["value", "lower", "upper"]].to_list()
        assert ours == pytest.approx([repeats.mean(), repeats.min(), repeats.max()])
    assert derived.tables["ranking"]["in_the_model"].sum() == best + 1
    assert derived.tables["publishedsets"]["accuracy"].item() == pytest.approx(is_right.mean())


def local_linear_approximation(rows, labels, strength):
    """Figure 1 of Liu et al. (2016), with a = 3 and our ridge."""

    def objective(parts, weights):
        slopes = parts[1:7] - parts[7:]
        logits = parts[0] + rows @ slopes
        loss = np.mean(np.logaddexp(0, logits) - labels * logits) + 1e-3 / 2 * slopes @ slopes
        return loss + np.tile(weights, 2) @ parts[1:]

    slopes = np.zeros(6)
    for _ in range(30):
        weights = np.maximum(strength - np.abs(slopes) / 3, 0)
        bounds = [(None, None)] + 12 * [(0, None)]
        fit = optimize.minimize(objective, np.zeros(13), (weights,), bounds=bounds, tol=1e-13)
        slopes = fit.x[1:7] - fit.x[7:]
    return slopes


def test_the_folded_concave_model_and_its_random_splits():
    values, facts, labels = table_of(5, regions=6, effect=0.07)
    keys = {"method": "sparse-logistic", "repeats": 1, "subsamples": 8} | PD | QUICK
    derived = bidsssm.derive(values, facts, **keys)
    (strength,) = derived.tables["coefficients"]["lambda"].unique()
    slopes = local_linear_approximation(StandardScaler().fit_transform(values), labels, strength)
    ours = derived.tables["coefficients"].set_index("feature")["coefficient_per_sd"]
    assert ours.reindex(values.columns, fill_value=0).to_numpy() == pytest.approx(slopes, abs=5e-3)

    splits = [split for _, split in derived.tables["splits"].groupby("split")]
    assert [len(split) for split in splits] == 8 * [48 - 2 * round(24 * 36 / 65)]
    areas = [roc_auc_score(split["case"], split["mcp"]) for split in splits]
    merit = published(derived).loc["AUC of MCP"]
    assert [merit["value"], merit["sd"]] == pytest.approx([np.mean(areas), np.std(areas, ddof=1)])
    hits = [np.mean(split.loc[split["case"] == 1, "mcp"] > 0.5) for split in splits]
    row = derived.tables["splitthresholds"].query("model == 'MCP' and threshold == 0.5").iloc[0]
    interval = stats.t.interval(0.95, 7, np.mean(hits), stats.sem(hits))
    assert (row["sensitivity_lower"], row["sensitivity_upper"]) == pytest.approx(interval)

    standard = StandardScaler().fit_transform(values)
    scores = standard @ np.linalg.svd(standard)[2][: len(ours)].T
    is_test = derived.scores["participant_id"].isin(splits[0]["participant_id"]).to_numpy()
    fit = LogisticRegression(C=np.inf).fit(scores[~is_test], labels[~is_test])
    expected = fit.predict_proba(scores[is_test])[:, 1]
    assert splits[0]["pca"].to_numpy() == pytest.approx(expected, abs=0.03)


def test_a_differential_names_the_classes_that_it_cannot_separate():
    values, facts, _ = table_of(0, size=40, effect=0.1)
    facts.loc[:19, "group"] = "ET"  # who are no different from the controls
    keys = {"group_column": "group", "cases": ["PD", "ET"], "control": "HC", "folds": 4}
    derived = bidsssm.derive(
        values, facts, method="differential", classifier="ssm", repeats=1, permutations=19, **keys
    )
    (sentence,) = [line for line in repr(derived).splitlines() if "not been shown" in line]
    assert derived.model.found and "ET from HC" in sentence and "PD" not in sentence


def test_figures_of_features_without_their_covariates_are_not_called_unadjusted():
    values, facts, _ = table_of(0, size=30)
    facts["age"] = np.random.default_rng(0).normal(65, 7, len(facts)).round()
    keys = PD | QUICK | {"bootstraps": 0, "sensitivity": False, "covariates": ["age"], "folds": 4}
    summary = repr(bidsssm.derive(values, facts, remove_covariates=True, **keys))
    assert "covariates' effects were removed" in summary
    assert "not adjusted" not in summary and "Unadjusted" not in summary


def test_the_results_say_how_many_validation_scans_are_from_another_site():
    values, facts, _ = table_of(0, size=30)
    facts["site"] = np.resize(["A", "B", "A", "B", "C"], len(facts))
    keys = PD | QUICK | {"bootstraps": 0, "sensitivity": False, "derive_on": {"site": ["A", "B"]}}
    summary = repr(bidsssm.derive(values, facts, **keys))
    assert "Of the 12 validation scans, 12 are not known to be from one of the model's" in summary


def test_the_auc_without_a_covariate_still_allows_for_the_sites():
    values, facts, _ = table_of(0, size=30)
    rng = np.random.default_rng(0)
    facts = facts.assign(site=np.resize(["A", "B"], len(facts)), age=rng.normal(65, 7, len(facts)))
    keys = PD | QUICK | {"bootstraps": 0, "sensitivity": False, "components": "difference"}
    weights = bidsssm.derive(values, facts, **keys).weights
    values[facts["site"] == "B"] *= np.exp(0.5 * weights.to_numpy())
    plain = bidsssm.derive(values, facts, **keys).performance.held_out.auc
    table = bidsssm.derive(values, facts, covariates=["age"], **keys).tables["covariates"]
    unadjusted = table.set_index("set").at["unadjusted z, held-out", "auc"]
    assert plain > 0.9 and unadjusted == pytest.approx(plain, abs=0.02)
