"""Covariates, clinical measures and repeated sessions."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats as scipy_stats

from bidsssm.model.covariates import fit_adjustment
from tests.helpers import (
    derive,
    edit_table,
    group_scores,
    person_scores,
    read_tsv,
    run,
    sidecar,
    stats,
)

pytestmark = pytest.mark.slow

DERIVING = {"derive_on": {"cohort": "derivation"}}


@pytest.fixture(scope="module")
def adjusted(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("adjusted") / "out"
    derive(cohort, out, PDRP=DERIVING | {"covariates": ["age", "sex"], "clinical": "updrs"})
    return out


def with_facts(out, cohort):
    return group_scores(out).join(read_tsv(cohort / "participants.tsv").set_index("participant_id"))


def test_adjusted_z_is_the_residual_of_the_controls_regression(adjusted, cohort):
    table = with_facts(adjusted, cohort)
    table["fair"] = table["score_held_out"].fillna(table["score"])
    fit = smf.ols("fair ~ age + sex", table[:14]).fit()
    np.testing.assert_allclose(
        table["z_adjusted"], (table["fair"] - fit.predict(table)) / np.sqrt(fit.scale)
    )
    upper = fit.get_prediction(table).conf_int(obs=True, alpha=0.1)[:, 1]
    np.testing.assert_allclose(
        table["z_adjusted_limit"], (upper - fit.predict(table)) / np.sqrt(fit.scale)
    )
    balance = stats(adjusted, "balance").set_index("covariate")["p"]
    assert balance["age"] == pytest.approx(
        scipy_stats.ttest_ind(table["age"][:14], table["age"][14:28]).pvalue
    )
    counts = pd.crosstab(table["sex"][:28], table["diagnosis"][:28])
    assert balance["sex"] == pytest.approx(scipy_stats.fisher_exact(counts).pvalue)


def test_the_model_carries_the_adjustment_and_says_when_it_cannot(adjusted, dataset, tmp_path):
    def alter(table):
        table.loc[[33, 34], "age"] = "n/a", "97"
        return table.assign(sex=table["sex"].str.lower())

    edit_table(dataset / "participants.tsv", alter)
    run(
        dataset,
        tmp_path / "new",
        "participant",
        "--model",
        adjusted,
        "--participant-label",
        "033",
        "034",
        "035",
    )
    scores = person_scores(tmp_path / "new")
    assert scores.at["sub-033", "z_adjusted"] == pytest.approx(
        group_scores(adjusted).at["sub-033", "z_adjusted"]
    )
    assert np.isnan(scores.at["sub-034", "z_adjusted"]) and scores["z"].notna().all()
    assert "it needs this person&#39;s age" in (tmp_path / "new" / "sub-034.html").read_text()
    assert "extrapolation" in (tmp_path / "new" / "sub-035.html").read_text()


@pytest.mark.parametrize(
    ("age", "sex", "reason"),
    [
        (-2, "F", "age is -2 where"),
        (0, "F", "age is 0 where"),
        (780.5, "F", "age is 780.5 where"),
        (65, "2", "sex is '2' where the controls have F, M"),
    ],
)
def test_a_code_or_another_unit_gives_no_adjusted_z(adjusted, dataset, tmp_path, age, sex, reason):
    (dataset / "participants.tsv").write_text(f"participant_id\tage\tsex\nsub-033\t{age}\t{sex}\n")
    flags = ("--model", adjusted, "--participant-label", "033")
    assert reason in run(dataset, tmp_path / "new", "participant", *flags).text
    row = person_scores(tmp_path / "new").iloc[0]
    assert row["status"] == "flagged" and np.isnan(row["z_adjusted"]) and np.isfinite(row["z"])


def test_sex_may_be_spelt_out_and_the_adjusted_z_is_printed(adjusted, dataset, derived, tmp_path):
    spelt = {"F": "female", "M": "Male"}
    edit_table(
        dataset / "participants.tsv",
        lambda t: t.assign(sex=t["sex"][::2].map(spelt).combine_first(t["sex"])),
    )
    derive(dataset, tmp_path / "out", PDRP=DERIVING | {"covariates": ["age", "sex"]})
    expected = group_scores(adjusted)["z_adjusted"]
    np.testing.assert_allclose(group_scores(tmp_path / "out")["z_adjusted"], expected)
    one = (
        dataset,
        tmp_path / "new",
        "participant",
        "--covariates",
        "Age",
        "--participant-label",
        "033",
    )
    assert f"adjusted z = {expected['sub-033']:.2f}" in run(*one, "--model", adjusted).text
    assert "cannot adjust z for Age" in run(*one, "--model", derived, expect=64).text


def test_a_covariate_that_explains_the_groups_has_their_auc_and_adjusts_it_away(
    dataset, derived, tmp_path
):
    z = group_scores(derived)["z"].to_numpy()
    noise = np.random.default_rng(0).normal(0, 0.3, 36)
    edit_table(
        dataset / "participants.tsv",
        lambda t: t.assign(age=(60 + 4 * (z + noise)).round(1), same=1),
    )
    assert (
        "not matched for age"
        in derive(dataset, tmp_path / "out", PDRP=DERIVING | {"covariates": "age"}).text
    )
    auc = stats(tmp_path / "out", "covariates").set_index("set")["auc"]
    assert auc["covariates alone"] > 0.9 and auc["unadjusted z, held-out"] > 0.9
    assert sidecar(tmp_path / "out")["Performance"]["HeldOut"]["AUC"] < 0.8
    assert (
        "the same in all"
        in derive(dataset, tmp_path / "out", expect=65, PDRP={"covariates": "same"}).text
    )


def test_clinical_correlations_are_within_groups(adjusted, cohort):
    patients = with_facts(adjusted, cohort).query("diagnosis == 'PD'")
    (row,) = stats(adjusted, "clinical").itertuples()
    assert (row.group, row.n) == ("PD", 18)
    assert (row.r, row.p) == pytest.approx(
        tuple(scipy_stats.pearsonr(patients["z"], patients["updrs"]))
    )
    assert row.spearman == pytest.approx(
        scipy_stats.spearmanr(patients["z"], patients["updrs"]).statistic
    )


@pytest.fixture(scope="module")
def followed(cohort, simulator, tmp_path_factory):
    """Everyone at `pre`, and at `post` with the disease pattern added at half its usual size."""
    root = shutil.copytree(cohort, tmp_path_factory.mktemp("followed") / "data")
    for path in sorted(root.glob("sub-*/pet/*.nii.gz")):
        image, person = nib.load(path), path.parents[1]
        for session, gain in (("pre", 1), ("post", np.exp(0.5 * simulator.topographies["PD"]))):
            (folder := person / f"ses-{session}" / "pet").mkdir(parents=True)
            name = path.name.replace("_trc", f"_ses-{session}_trc")
            nib.save(
                nib.Nifti1Image((image.get_fdata() * gain).astype("f4"), image.affine),
                folder / name,
            )
        shutil.rmtree(path.parent)
    return root


def test_later_sessions_are_held_out_with_their_owner_and_change_nothing_else(
    followed, derived, tmp_path
):
    out = tmp_path / "out"
    assert "the earliest derives (ses-pre)" in derive(followed, out, PDRP=DERIVING).text
    scores = group_scores(out)
    first, later = (scores[scores["session_id"] == f"ses-{s}"] for s in ("pre", "post"))
    np.testing.assert_allclose(first["z"], group_scores(derived)["z"], atol=1e-5)
    assert later["score_held_out"].notna().sum() == 28 and (later["role"] == "prospective").all()
    assert (
        sidecar(out)["Performance"]["Prospective"] == sidecar(derived)["Performance"]["Prospective"]
    )
    change = stats(out, "change").set_index("participant_id")["change"]
    np.testing.assert_allclose(change, later["z"] - first["z"])
    assert change.min() > 0.7
    row, *groups = stats(out, "retest").itertuples()
    assert [(one.group, one.n) for one in groups] == [("HC", 18), ("PD", 18)]
    # The same shift for everyone: perfect consistency, and agreement lowered by the shift alone.
    assert row.icc == pytest.approx(
        first["z"].var() / (first["z"].var() + change.mean() ** 2 / 2), abs=0.03
    )


def test_the_participant_report_shows_sessions_scored_earlier(followed, derived, tmp_path):
    for session in ("pre", "post"):
        run(
            followed,
            tmp_path,
            "participant",
            "--model",
            derived,
            "--participant-label",
            "033",
            "--session-label",
            session,
        )
    (path,) = tmp_path.glob("sub-033/ses-post/pet/*stat-sessions*.tsv")
    sessions = read_tsv(path)
    assert list(sessions["session_id"]) == ["ses-pre", "ses-post"] and sessions["change"][1] > 0.7
    assert "<b>Session</b> post" in (tmp_path / "sub-033.html").read_text()


def test_a_paired_design_derives_from_both_scans_of_each_person(followed, tmp_path):
    keys = {"group_column": "session_id", "case": "post", "control": "pre", "permutations": 100}
    derive(followed, tmp_path / "out", PDRP=keys)
    held_out = sidecar(tmp_path / "out")["Performance"]["HeldOut"]
    assert (held_out["Cases"], held_out["Controls"], held_out["PermutationP"]) == (36, 36, 1 / 101)


def test_a_follow_up_that_the_model_has_not_held_out_is_flagged_and_gives_no_change(
    followed, derived, tmp_path
):
    run(followed, tmp_path, "participant", "--model", derived, "--participant-label", "020")
    assert list(person_scores(tmp_path).sort_values("session_id")["status"]) == [
        "flagged",
        "scored",
    ]
    (path,) = tmp_path.glob("sub-020/ses-post/pet/*stat-sessions*.tsv")
    assert np.isnan(read_tsv(path)["change"][1])


def test_the_adjusted_auc_is_held_out_even_where_z_is_in_sample(cohort, tmp_path):
    keys = DERIVING | {"covariates": ["age", "sex"], "z_reference": "derivation"}
    shuffle = np.random.default_rng(1).permutation
    dataset = shutil.copytree(cohort, tmp_path / "data")
    edit_table(dataset / "participants.tsv", lambda t: t.assign(diagnosis=shuffle(t["diagnosis"])))
    derive(dataset, tmp_path / "out", PDRP=keys | {"components": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]})
    auc = sidecar(tmp_path / "out")["Performance"]["HeldOut"]["AUC"]
    assert auc < 0.7 < sidecar(tmp_path / "out")["Performance"]["Apparent"]["AUC"]
    assert not group_scores(tmp_path / "out")["is_held_out"].any()


def test_the_adjusted_sd_is_pooled_within_repeats():
    rng = np.random.default_rng(0)
    age = rng.normal(60, 8, 400)
    repeats = 0.5 * age + rng.normal(0, 3, 400) + rng.normal(0, 4, (10, 400))
    assert fit_adjustment(repeats, pd.DataFrame({"age": age})).sd == pytest.approx(5, rel=0.05)


def test_balance_is_reported_for_a_clinical_column_and_for_every_disease(diseases, tmp_path):
    dataset = shutil.copytree(diseases, tmp_path / "data")
    older = {"PD": 20, "PSP": 20}
    edit_table(
        dataset / "participants.tsv",
        lambda t: t.assign(age=t["age"].astype(float) + t["diagnosis"].map(older).fillna(0)),
    )
    which = {"method": "differential", "case": None, "cases": ["MSA", "PSP"], "repeats": 1}
    out = tmp_path / "out"
    derive(dataset, out, PDRP={"clinical": "age"}, which=which | {"classifier": "ssm"})
    for name, group in (("PDRP", "PD"), ("which", "PSP")):
        assert list(stats(out, "balance", name).query("p < 0.001")["group"]) == [group]
