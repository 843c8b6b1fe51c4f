"""Discriminant patterns, the comparison of analyses, and differential diagnosis."""

import nibabel as nib
import numpy as np
import pytest
from scipy.special import logit

from bidsssm.estimators import SVMPattern
from bidsssm.estimators.statistics import perfect_auc_bound
from tests.helpers import derive, group_scores, mask_of, run, sidecar, statmap, stats

pytestmark = pytest.mark.slow

DERIVING = {"derive_on": {"cohort": "derivation"}}
SVM = DERIVING | {"method": "discriminant", "classifier": "svm", "bootstraps": 0}
CLASSES = ["HC", "PD", "MSA", "PSP"]
WHICH = DERIVING | {
    "method": "differential",
    "case": None,
    "cases": CLASSES[1:],
    "classifier": "ssm",
    "repeats": 2,
}


@pytest.fixture(scope="module")
def out(diseases, tmp_path_factory):
    out = tmp_path_factory.mktemp("discriminant") / "out"
    derive(
        diseases,
        out,
        "--no-realign",
        ssm=DERIVING,
        svm=SVM | {"bootstraps": 30},
        rare=SVM | {"prevalence": 0.1},
        pooled=SVM
        | {
            "case": ["MSA", "PSP"],
            "control": "PD",
            "repeats": 1,
            "folds": 3,
            "permutations": 20,
            "bootstraps": 20,
        },
        which=WHICH,
        weighted=WHICH | {"prevalence": {"HC": 1, "PD": 6, "MSA": 2, "PSP": 1}, "threshold": 0},
        two=WHICH
        | {"cases": ["PD", ["MSA", "PSP"]], "classifier": "svm", "repeats": 1, "folds": 4},
    )
    return out


def test_the_model_is_the_public_estimator_on_the_masked_voxels(out, diseases):
    mask = mask_of(out, "svm")
    scans = np.array(
        [nib.load(p).get_fdata()[mask] for p in sorted(diseases.glob("sub-*/pet/*.nii.gz"))]
    )
    fitted, scores = SVMPattern().fit(scans[:24], np.arange(24) >= 12), group_scores(out, "svm")
    np.testing.assert_allclose(scores["score"], fitted.transform(scans)[:, 0], atol=1e-5)
    np.testing.assert_allclose(
        scores["probability"][24:], fitted.predict_proba(scans[24:])[:, 1], atol=1e-4
    )
    assert np.abs(statmap(out, "icv", "svm")).max() > 2


def test_prevalence_shifts_the_odds_and_is_stated(out):
    shift = logit(group_scores(out, "rare")["probability"]) - logit(
        group_scores(out, "svm")["probability"]
    )
    np.testing.assert_allclose(shift[24:], np.log(1 / 9))
    assert "Probabilities assume a prevalence of 10%" in (out / "group.html").read_text()


def test_pooled_labels_are_one_group_and_permutations_license_peaks(out):
    held_out = sidecar(out, "pooled")["Performance"]["HeldOut"]
    assert (held_out["Cases"], held_out["Controls"], held_out["PermutationP"]) == (24, 12, 1 / 21)
    assert len(stats(out, "peaks", "pooled")) and not list(out.rglob("*peaks_desc-svm*"))


def test_analyses_of_the_same_people_are_compared_on_identical_folds(out):
    table = stats(out, "performance", "comparison").set_index("analysis")
    assert [name for name in table.index if "two-stage" not in name] == ["ssm", "svm", "rare"]
    assert table.at["svm", "auc"] == sidecar(out, "svm")["Performance"]["HeldOut"]["AUC"]
    differences = stats(out, "differences", "comparison").set_index(["first", "second"])
    margin = 1 - perfect_auc_bound(12, 12)
    assert list(differences.loc[("svm", "rare")]) == pytest.approx([0, -margin, margin, 1])
    assert differences.at[("ssm", "svm"), "auc_difference"] == pytest.approx(
        table.at["ssm", "auc"] - table.at["svm", "auc"]
    )
    similarity = stats(out, "similarity", "comparison").set_index(["first", "second"])
    assert similarity.at[("which", "weighted"), "rv_scores"] == pytest.approx(1)
    assert 0.3 < similarity.at[("which", "two"), "rv_scores"] < 0.999


def test_a_decision_needs_the_threshold_and_controls_are_a_class(out):
    scores = group_scores(out, "which")
    chances = scores[[f"probability_{name}" for name in CLASSES]].to_numpy()
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    expected = np.where(
        chances.max(axis=1) >= 0.75, np.array(CLASSES)[chances.argmax(axis=1)], "indeterminate"
    )
    assert list(scores["decision"]) == list(expected) and {"HC", "indeterminate"} <= set(expected)
    assert "indeterminate" not in set(group_scores(out, "weighted")["decision"])
    odds = (
        group_scores(out, "weighted")[[f"probability_{name}" for name in CLASSES]][48:]
        / chances[48:]
    )
    np.testing.assert_allclose(odds.div(odds.iloc[:, 0], axis=0), [[1, 6, 2, 1]] * 12)
    assert {"score_MSA+PSP", "probability_MSA+PSP"} <= set(group_scores(out, "two").columns)


def test_performance_by_class_follows_from_the_confusion_matrix(out):
    counts = stats(out, "confusion", "which").query("set == 'held-out'").iloc[:, 2:].to_numpy()
    table = stats(out, "performance", "which").query("set == 'held-out'")
    assert list(counts.sum(axis=1)) == [12] * 4
    np.testing.assert_allclose(table["sensitivity"], counts.diagonal() / 12)
    np.testing.assert_allclose(
        table["predictive_value"], counts.diagonal() / counts.sum(axis=0)[:4]
    )
    np.testing.assert_allclose(
        table["specificity"], 1 - (counts.sum(axis=0)[:4] - counts.diagonal()) / 36
    )
    np.testing.assert_allclose(table["indeterminate"], counts[:, 4] / 12)
    assert (
        sidecar(out, "which")["Performance"]["HeldOut"]["PerClass"]["PD"]["Sensitivity"]
        == table["sensitivity"].iloc[1]
    )


def test_a_differentials_family_wise_p_allows_for_every_disease(out):
    for name, diseases in (("ssm", 1), ("which", 3)):
        maps = [nib.load(path).get_fdata() for path in out.rglob(f"*pfwe*desc-{name}_*.nii.gz")]
        assert len(maps) == diseases and np.min(maps) == pytest.approx(diseases / 500)
        assert all(one[0, 0, 0] == 1 for one in maps)


def test_the_first_stage_is_each_diseases_own_pattern(out, diseases, tmp_path):
    new = group_scores(out, "which")[48:]
    assert np.corrcoef(new["score_PD"], group_scores(out, "ssm")["score"][48:])[0, 1] > 0.999
    model = next(out.rglob("*desc-which_model.zip"))
    run(diseases, tmp_path, "participant", "--model", model, "--participant-label", "056")
    page = (tmp_path / "sub-056.html").read_text()
    assert "assuming equal priors" in page and "Score against score" in page


def test_a_small_class_gets_fewer_folds_and_a_note_or_a_refusal(diseases, tmp_path):
    few = [f"{n:03}" for n in range(30, 37)]
    text = derive(
        diseases,
        tmp_path / "a",
        x=WHICH | {"exclude": few},
        y=SVM | {"case": "MSA", "exclude": few, "repeats": 1},
    ).text
    assert text.count("too small for 10 folds, so validation used 5") == 2
    text = derive(diseases, tmp_path / "b", expect=65, x=WHICH | {"exclude": [*few, "029"]}).text
    assert "MSA has 4 to derive from, and differential needs 5" in text
