import shutil

import nibabel as nib
import numpy as np
import pytest
from scipy import stats as scipy_stats
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from bidsssm.demo.scans import Simulator
from bidsssm.demo.simulated_cohort import write_cohort
from bidsssm.estimators import SSMPattern
from bidsssm.estimators.types import NotConvergedError
from bidsssm.images.atlases import aal95
from tests.helpers import (
    derive,
    edit_scan,
    edit_table,
    group_scores,
    mask_of,
    person_scores,
    run,
    scan_of,
    sidecar,
    statmap,
    stats,
)

pytestmark = pytest.mark.slow

DERIVING = {"derive_on": {"cohort": "derivation"}}
CASE = np.arange(28) >= 14


@pytest.fixture(scope="module")
def volumes(cohort):
    return np.array(
        [nib.load(path).get_fdata() for path in sorted(cohort.glob("sub-*/pet/*.nii.gz"))]
    )


def test_held_out_scores_and_z_are_those_of_refitting_without_each_person(unaligned, volumes):
    scans, scores = volumes[:, mask_of(unaligned)], group_scores(unaligned)
    held_out = [
        SSMPattern()
        .fit(np.delete(scans[:28], n, 0), np.delete(CASE, n))
        .transform(scans[[n]])[0, 0]
        for n in range(28)
    ]
    np.testing.assert_allclose(scores["score_held_out"][:28], held_out, atol=1e-5)
    whole = SSMPattern().fit(scans[:28], CASE).transform(scans)[:, 0]
    np.testing.assert_allclose(scores["score"], whole, atol=1e-5)
    z = (np.r_[held_out, whole[28:]] - np.mean(held_out[:14])) / np.std(held_out[:14], ddof=1)
    np.testing.assert_allclose(scores["z"], z, atol=1e-5)
    performance = sidecar(unaligned)["Performance"]
    assert performance["HeldOut"]["AUC"] == pytest.approx(roc_auc_score(CASE, held_out))
    assert performance["HeldOut"]["PermutationP"] == pytest.approx(1 / 1001)


def test_the_written_maps_reproduce_the_scores(unaligned, volumes):
    mask = mask_of(unaligned)
    logs = np.log(volumes[:, mask])
    residuals = logs - logs.mean(axis=1, keepdims=True) - statmap(unaligned, "mean")[mask]
    weights = statmap(unaligned, "weight")[mask]
    np.testing.assert_allclose(residuals @ weights, group_scores(unaligned)["score"], atol=1e-4)
    np.testing.assert_allclose(
        statmap(unaligned, "z")[mask], scipy_stats.zscore(weights), atol=1e-4
    )


def test_peaks_are_stable_named_and_where_the_disease_was_planted(derived, simulator):
    peaks, icv = stats(derived, "peaks"), statmap(derived, "icv")
    voxels = nib.affines.apply_affine(
        np.linalg.inv(simulator.grid.matrix), peaks[["x_mm", "y_mm", "z_mm"]]
    )
    at = tuple(voxels.round().astype(int).T)
    np.testing.assert_allclose(icv[at], peaks["icv"], rtol=1e-5)
    assert (peaks["lower"] * peaks["upper"] > 0).all()
    assert (np.sign(simulator.topographies["PD"][at][:16]) == np.sign(peaks["icv"][:16])).all()
    named = peaks[peaks["region"].str.endswith(("_L", "_R")) & (peaks["x_mm"].abs() > 6)]
    assert len(named) > 10 and (named["region"].str.endswith("_L") == (named["x_mm"] < 0)).all()


def test_without_a_significant_pattern_there_are_no_peaks_and_reports_say_so(dataset, tmp_path):
    edit_table(
        dataset / "participants.tsv", lambda table: table.assign(diagnosis=["HC", "PD"] * 18)
    )
    out = tmp_path / "out"
    assert (
        "No pattern was found"
        in derive(dataset, out, PDRP={"permutations": 200, "bootstraps": 50}).text
    )
    assert sidecar(out)["Performance"]["HeldOut"]["PermutationP"] > 0.05
    assert not list(out.rglob("*stat-peaks*"))
    run(dataset, out, "participant", "--model", out, "--participant-label", "001")
    assert "gives no verdict" in (out / "sub-001.html").read_text()


def test_each_variant_is_a_pca_of_the_matrix_that_the_paper_describes(
    cohort, volumes, simulator, tmp_path
):
    variants = {
        "plain": {"log": False},
        "global": {"log": False, "scaling": "global"},
        "scaled": {"log": False, "scaling": "reference"},
        "uncentred": {"centring": "none"},
        "centred": {"centring": "reference", "reference_region": "Pons_*"},
        "cases": {"pca_on": "case"},
    }
    out = tmp_path / "out"
    derive(
        cohort,
        out,
        "--no-realign",
        **{name: keys | DERIVING | {"components": 2} for name, keys in variants.items()},
    )
    mask = mask_of(out, "plain")
    scans, labels = volumes[:, mask], aal95().labels_on(mask.shape, simulator.grid.matrix)[mask]

    def less_mean(rows, columns=slice(None)):
        return rows - rows[:, columns].mean(axis=1, keepdims=True)

    expected = {
        "plain": less_mean(scans),
        "global": less_mean(scans / scans.mean(axis=1, keepdims=True)),
        "scaled": less_mean(
            scans / scans[:, np.isin(labels, (91, 92))].mean(axis=1, keepdims=True)
        ),
        "uncentred": np.log(scans),
        "centred": less_mean(np.log(scans), labels > 93),
        "cases": less_mean(np.log(scans)),
    }
    for name, rows in expected.items():
        scores = (
            PCA(2, svd_solver="full").fit(rows[14 * (name == "cases") : 28]).transform(rows)[:, 1]
        )
        scores *= np.sign(scores[14:28].mean() - scores[:14].mean())
        np.testing.assert_allclose(
            group_scores(out, name)["score"], scores, atol=1e-4 * scores.std()
        )
    similarity = stats(out, "similarity", "comparison").set_index(["first", "second"])
    weights = [statmap(out, "weight", name)[mask] for name in ("global", "scaled")]
    assert similarity.at[("global", "scaled"), "r2_pattern"] == pytest.approx(
        np.corrcoef(weights)[0, 1] ** 2
    )


def test_masks_follow_their_rules(cohort, volumes, simulator, tmp_path):
    box = np.zeros(simulator.grid.shape, dtype=np.uint8)
    box[3:15, 8:30, 5:25] = 1
    nib.save(nib.Nifti1Image(box, simulator.grid.matrix), tmp_path / "box.nii.gz")
    rules = {
        "paper": {"mask_coverage": 1.0, "mask_threshold": 0.5},
        "given": {"mask": "box.nii.gz"},
        "sub": {"submask": "box.nii.gz"},
        "named": {"submask": ["Putamen_*", "Thalamus_L"]},
    }
    out = tmp_path / "out"
    derive(cohort, out, "--no-realign", **{name: keys | DERIVING for name, keys in rules.items()})
    share = volumes[:28] / volumes[:28].max(axis=(1, 2, 3), keepdims=True)
    default = (share > 0.35).mean(axis=0) >= 0.9
    assert (mask_of(out, "paper") == (share > 0.5).all(axis=0)).all()
    assert (mask_of(out, "given") == (box > 0) & (share > 0).all(axis=0)).all()
    assert (mask_of(out, "sub") == (box > 0) & default).all()
    regions = np.isin(aal95().labels_on(box.shape, simulator.grid.matrix), (73, 74, 77))
    assert (mask_of(out, "named") == regions & default).all()


def test_one_hot_voxel_is_harmless_by_default_and_named_under_the_papers_rule(
    dataset, derived, tmp_path
):
    def heat(volume):
        volume[15, 18, 15] = 50 * volume.max()
        return volume

    edit_scan(scan_of(dataset, "sub-004"), heat)
    derive(dataset, tmp_path / "out", PDRP=DERIVING)
    assert mask_of(tmp_path / "out").sum() == pytest.approx(mask_of(derived).sum(), rel=0.02)
    assert stats(tmp_path / "out", "masklosses")["scan"][0] == "sub-004"
    assert (
        "sub-004"
        in derive(dataset, tmp_path / "paper", expect=65, PDRP={"mask_coverage": 1.0}).text
    )


@pytest.mark.parametrize(
    "groups", [{"control": None}, {"control": None, "case": None, "group_column": None}]
)
def test_one_group_alone_gives_its_component_and_claims_no_performance(
    cohort, volumes, tmp_path, groups
):
    out = tmp_path / "out"
    derive(
        cohort, out, "--no-realign", PDRP=groups | DERIVING | {"components": 1, "bootstraps": 20}
    )
    logs = np.log(volumes[0 if "case" in groups else 14 : 28, mask_of(out)])
    first = PCA(1, svd_solver="full").fit(logs - logs.mean(axis=1, keepdims=True)).components_[0]
    assert abs(statmap(out, "weight")[mask_of(out)] @ first) == pytest.approx(1)
    assert sidecar(out)["Performance"] == {}
    scores = group_scores(out).dropna(subset="score_held_out")
    assert np.corrcoef(scores["score"], scores["score_held_out"])[0, 1] > 0.8
    run(cohort, out, "participant", "--model", out, "--participant-label", "033")
    assert "sign is arbitrary" in (out / "sub-033.html").read_text()


def test_the_published_z_convention_uses_in_sample_scores_at_both_levels(cohort, tmp_path):
    derive(cohort, tmp_path / "out", PDRP=DERIVING | {"z_reference": "derivation"})
    scores = group_scores(tmp_path / "out")
    expected = scipy_stats.zmap(scores["score"], scores["score"][:14], ddof=1)
    np.testing.assert_allclose(scores["z"], expected, atol=1e-5)
    run(
        cohort,
        tmp_path / "new",
        "participant",
        "--model",
        tmp_path / "out",
        "--participant-label",
        "001",
    )
    assert person_scores(tmp_path / "new")["z"].item() == pytest.approx(scores["z"].iloc[0])


def test_a_row_of_the_sensitivity_table_is_what_that_setting_gives(cohort, tmp_path):
    out = tmp_path / "out"
    derive(
        cohort, out, PDRP={"sensitivity": True}, high={"mask_threshold": 0.55}, raw={"log": False}
    )
    table = stats(out, "sensitivity").set_index("variant")
    assert len(table) == 21 and table.loc["as reported", "r2_pattern"] == pytest.approx(1)
    for name, row in (("high", "mask threshold 55%"), ("raw", "no log, unscaled")):
        both = mask_of(out, name) & mask_of(out)
        r = np.corrcoef(statmap(out, "weight", name)[both], statmap(out, "weight")[both])[0, 1]
        assert table.at[row, "r2_pattern"] == pytest.approx(r**2, abs=1e-5)
        assert table.at[row, "auc_held_out"] == sidecar(out, name)["Performance"]["HeldOut"]["AUC"]
        assert table.at[row, "voxels"] == mask_of(out, name).sum()
    assert (
        table.at["re-derived in the positive half", "voxels"] == (statmap(out, "weight") > 0).sum()
    )


def test_above_100_people_validation_is_tenfold(tmp_path):
    write_cohort(tmp_path / "data", Simulator(9), {("HC", "all"): 51, ("PD", "all"): 50})
    derive(tmp_path / "data", tmp_path / "out", PDRP={"permutations": 300})
    assert "10-fold stratified" in (tmp_path / "out" / "group.html").read_text()
    assert stats(tmp_path / "out", "null")["auc"].mean() == pytest.approx(0.5, abs=0.02)


def test_a_component_that_a_fold_lacks_and_copied_scans_are_named(dataset, tmp_path):
    assert "PC35" in derive(dataset, tmp_path / "out", expect=65, PDRP={"components": [35]}).text
    shutil.copyfile(scan_of(dataset, "sub-015"), scan_of(dataset, "sub-016"))
    assert "sub-015 = sub-016" in derive(dataset, tmp_path / "out").text


def test_too_few_permutations_or_people_neither_find_nor_deny_a_pattern(cohort, tmp_path):
    text = derive(cohort, tmp_path / "few", PDRP={"permutations": 5}).text
    assert "PDRP: The model is untested" in text and "too few permutations" in text
    one = ("--model", tmp_path / "few", "--participant-label", "036")
    assert "; the model is untested" in run(cohort, tmp_path / "one", "participant", *one).text
    six = ("--participant-label", "001", "002", "003", "015", "016", "017")
    text = derive(cohort, tmp_path / "small", *six, PDRP={"bootstraps": 200}).text
    assert "is untested" in text and "found" not in text


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [(NotConvergedError, 65, "extreme"), (ZeroDivisionError, 1, "fault in bidsssm")],
)
def test_only_a_lack_of_scans_is_blamed_on_the_scans(
    cohort, tmp_path, monkeypatch, error, code, words
):
    def fail(*_):
        raise error("stopped")

    monkeypatch.setattr("bidsssm.estimators.ssm.fitting.Ssm.fit", fail)
    text = derive(cohort, tmp_path / "out", expect=code).text
    assert words in text and "Add some" not in text
