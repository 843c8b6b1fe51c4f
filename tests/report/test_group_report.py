"""The group report says where a model is weak, in the words of the user's own tables."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import bidsssm
from bidsssm.report.look import PALETTE
from tests.helpers import DERIVATION, derive, person_scores, read_tsv, run, validator_errors

GROUPS = {"group_column": "group", "case": "2", "control": "1", "bootstraps": 0, "permutations": 99}


def cohort_with(effects, seed=0):
    """A table of regions, in which each person has that much of one pattern."""
    rng = np.random.default_rng(seed)
    logs = np.outer(effects, rng.normal(0, 0.05, 30)) + rng.normal(0, 0.04, (len(effects), 30))
    return pd.DataFrame(np.exp(logs)).add_prefix("region")


def test_a_subgroup_in_which_the_model_fails_is_named_in_the_summary_and_on_each_page():
    facts = pd.DataFrame({"group": ["1", "2"] * 60, "age": np.repeat(np.linspace(50, 82, 60), 2)})
    is_ill = facts["group"] == "2"
    values = cohort_with(is_ill * (facts["age"] < 75))
    result = bidsssm.derive(values, facts, **GROUPS)
    table = result.tables["bysubgroup"].set_index("subgroup")
    oldest = facts["age"] >= 75
    expected = roc_auc_score(is_ill[oldest], result.scores["z"][oldest])
    assert table.at["age 75 and over", "auc"] == pytest.approx(expected)
    assert table.at["age under 65", "auc_lower"] > table.at["age 75 and over", "auc"]
    sentence = f"weaker in people aged 75 and over, where its AUC is {expected:.2f}"
    assert sentence in repr(result)
    assert sentence in result.model.read(cohort_with([1, 0])[:1]).impression


def test_a_milder_validation_cohort_is_not_blamed_on_both_sexes():
    facts = pd.DataFrame({"group": ["1", "2"] * 60, "sex": np.resize(list("FFMM"), 120)})
    facts["cohort"] = np.repeat(["first", "second"], [40, 80])
    severity = (facts["group"] == "2") * np.where(facts["cohort"] == "first", 1, 0.08)
    result = bidsssm.derive(cohort_with(severity), facts, derive_on={"cohort": "first"}, **GROUPS)
    assert (result.tables["bysubgroup"]["auc"] < result.performance.held_out.auc - 0.1).all()
    assert "weaker in people" not in repr(result)


def test_an_even_model_is_called_weak_nowhere():
    facts = pd.DataFrame({"group": ["1", "2"] * 40, "age": np.repeat(np.linspace(50, 82, 40), 2)})
    result = bidsssm.derive(cohort_with(facts["group"] == "2"), facts, **GROUPS)
    assert len(result.tables["bysubgroup"]) == 3 and "weaker" not in repr(result)


def test_an_outcome_that_fails_in_new_people_quotes_no_correlation():
    severity = np.random.default_rng(1).normal(size=80)
    facts = pd.DataFrame({"cohort": ["a"] * 55 + ["b"] * 25})
    facts["score"] = severity + 3 * (facts["cohort"] == "b")
    keys = {"outcome": "score", "derive_on": {"cohort": "a"}, "bootstraps": 0, "permutations": 99}
    result = bidsssm.derive(cohort_with(severity), facts, **keys)
    assert result.performance.prospective.r > 0.8 > 0 > result.performance.prospective.q2
    (of_new_people,) = (line for line in repr(result).splitlines() if "outside cohort" in line)
    assert "no better than guessing the mean" in of_new_people and " r = " not in of_new_people
    assert "failed in 25 new people" in result.model.read(cohort_with([1, 0])[:1]).impression


@pytest.mark.parametrize("has_levels", [True, False])
def test_groups_and_sexes_have_the_names_of_their_sidecar(tmp_path, has_levels):
    facts = pd.DataFrame({"participant_id": range(60), "group": ["1", "2"] * 30})
    facts["sex"] = np.where((facts["group"] == "2") | (facts.index % 6 == 0), 1, 2)
    facts.to_csv(tmp_path / "people.tsv", sep="\t", index=False)
    levels = {"group": {"1": "controls", "2": "autism"}, "sex": {"1": "male", "2": "female"}}
    described = {name: {"Levels": each} for name, each in levels.items()} if has_levels else {}
    (tmp_path / "people.json").write_text(json.dumps(described))
    values = cohort_with(facts["group"] == "2").assign(participant_id=range(60))
    text = repr(bidsssm.derive(values, tmp_path / "people.tsv", **GROUPS))
    if has_levels:
        assert "separates autism from controls" in text and "30 male in autism" in text
    else:
        assert "separates group 2 from group 1" in text and "30 coded 1 and 0 coded 2" in text
    assert "on average" not in text


def test_patients_alone_keep_the_patients_colour():
    facts = pd.DataFrame({"group": ["1", "2"] * 20})
    facts["updrs"] = np.where(facts["group"] == "2", np.arange(40), np.nan)
    result = bidsssm.derive(cohort_with(facts["group"] == "2"), facts, **GROUPS, clinical="updrs")
    (axes,) = result.figures["score-against-clinical-measures"].axes
    assert {line.get_color() for line in axes.lines} == {PALETTE[1]}


def test_a_pattern_of_reversed_sign_is_called_that(tmp_path):
    facts = pd.DataFrame({"group": ["1", "2"] * 40})
    values = cohort_with(facts["group"] == "2")
    first = values[:40].assign(participant_id=range(40))
    bidsssm.derive(first, facts[:40], **GROUPS).model.save(tmp_path / "model.zip")
    keys = {"method": "calibrate", "model": tmp_path / "model.zip", "case": "1", "control": "2"}
    others = values[40:].reset_index(drop=True)
    text = repr(bidsssm.derive(others, facts[:40], group_column="group", **keys))
    assert "sign looks reversed" in text and "may be noise" not in text


@pytest.mark.slow
def test_the_methods_name_what_ran(cohort, tmp_path):
    features = {
        "regions": {"kind": "regions"},
        "nuclei": {"kind": "table", "file": "phenotype/nuclei.tsv"},
    }
    folds = {"folds": 4, "repeats": 1, "inner_folds": 3}
    derive(
        cohort,
        tmp_path / "out",
        features=features,
        Adjusted={"features": "regions", "covariates": "age"},
        Few={"method": "ranked-svm", "features": "nuclei", "max_features": 1, **folds},
        Plain={"features": "regions"},
    )
    methods = (tmp_path / "out/code/methods.md").read_text()
    first_columns = read_tsv(cohort / "phenotype/nuclei.tsv").columns[1:5]
    assert all(name in methods for name in first_columns)
    adjusted = methods.partition("## Adjusted")[2].partition("##")[0]
    assert "prediction limit, for each person's age" in adjusted and "z = 1" not in adjusted
    assert "compared on identical cross-validation folds" in methods


@pytest.mark.slow
def test_a_normal_database_from_the_command_reads_people_beside_a_pattern(
    cohort, derived, tmp_path
):
    norms = tmp_path / "norms"
    refused = run(cohort, norms, "group", "--norms", expect=64)
    assert "--derive-on diagnosis=LABEL" in refused.text
    made = run(cohort, norms, "group", "--norms", *DERIVATION, "diagnosis=HC", draws=True)
    assert "normal database of 14 controls" in made.text and "untested" not in made.text
    assert validator_errors(norms) == []
    out = tmp_path / "pages"
    run(cohort, out, "participant", "--model", norms, derived, "--participant-label", "029", "033")
    scores = person_scores(out, "norms")
    assert "z" not in scores and scores["abnormal_p"].notna().all()
    everyone = read_tsv(out / "scores.tsv")
    for person, rows in everyone.groupby("participant_id"):
        page = (out / f"{person}.html").read_text()
        assert ("Abnormal scan." in page) == rows["abnormal"].any()
        assert page.count("no significant finding</td>") == (~rows["abnormal"]).sum()
        findings = read_tsv(next(out.glob(f"{person}/pet/*stat-findings_desc-norms_stats.tsv")))
        assert list(findings.columns[:5]) == ["side", "region", "ml", "change_percent", "p"]
        assert (len(findings) > 0) == scores.at[person, "abnormal"]
