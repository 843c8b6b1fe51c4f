import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import bidsssm
from bidsssm.demo.demo_folder import SECOND_SCANNER
from bidsssm.demo.simulated_cohort import write_cohort
from bidsssm.images.normalisation import SPACE
from tests.follow_up import locked_pattern, uptake
from tests.helpers import (
    derive,
    edit_scan,
    group_file,
    group_scores,
    person_scores,
    run,
    sidecar,
    statmap,
)

pytestmark = pytest.mark.slow

LOCAL = {"method": "calibrate", "derive_on": {"cohort": "local"}}
FEW = [f"{number:03d}" for number in range(1, 11)]


@pytest.fixture(scope="module")
def site(simulator, tmp_path_factory):
    """Controls 001-030 and patients 031-040 to calibrate on, and new controls 041-080."""
    root = tmp_path_factory.mktemp("site") / "data"
    sizes = {("HC", "local"): 30, ("PD", "local"): 10, ("HC", "new"): 40}
    write_cohort(root, simulator, sizes, name="Second site", seed=5, scanner=SECOND_SCANNER)
    return root


@pytest.fixture(scope="module")
def out(site, derived, tmp_path_factory):
    out = tmp_path_factory.mktemp("calibrated") / "out"
    maps = {key: group_file(derived, f"stat-{key}_*.nii.gz") for key in ("weight", "mean", "z")}
    legacy = {"mean_profile": maps["mean"], "mask": group_file(derived, "mask.nii.gz")}
    derive(
        site,
        out,
        local=LOCAL | {"model": derived},
        controls=LOCAL | {"model": derived, "case": None},
        full=LOCAL | {"weights": maps["weight"], **legacy},
        bare=LOCAL | {"weights": maps["z"]},
    )
    return out


def test_a_second_sites_z_is_biased_before_calibration_and_not_after(site, derived, out, tmp_path):
    derive(site, tmp_path / "own", PDRP={"derive_on": {"cohort": "local"}})
    first_site = group_scores(derived).query("group == 'HC' and role == 'derivation'")
    controls = first_site["score_published"]
    after = group_scores(out, "local")[40:]
    before = (after["score_published"] - controls.mean()) / controls.std()
    # This scanner is so unlike the first that the model sees it in the scan itself.
    run(site, tmp_path / "new", "participant", "--model", derived, "--participant-label", "041")
    assert person_scores(tmp_path / "new")["reason_codes"].item() == "acquisition_too_large"
    assert abs(before.mean()) > 1
    assert abs(after["z"].mean()) < 0.4 and after["z"].std() == pytest.approx(1, abs=0.3)


def test_calibration_controls_are_referred_to_the_others(out):
    scores = group_scores(out, "local")
    controls = scores["score"].to_numpy()[:30]
    alone = [
        (s - np.delete(controls, n).mean()) / np.delete(controls, n).std(ddof=1)
        for n, s in enumerate(controls)
    ]
    rest = (scores["score"][30:] - controls.mean()) / controls.std(ddof=1)
    np.testing.assert_allclose(scores["z"], [*alone, *rest])


def test_an_external_validation_has_the_auc_of_the_fixed_patterns_scores(site, unaligned, tmp_path):
    derived = unaligned  # which is not robust, and so scores every scan
    run(site, tmp_path / "plain", "participant", "--model", derived, "--participant-label", *FEW)
    scores = person_scores(tmp_path / "plain")["score"]
    # Each patient scores just above one control, whom leaving out would carry past them.
    ranked = scores.sort_values().index
    labels = tmp_path / "labels.csv"
    labels.write_text("id,pair\n" + "".join(f"{p},{n % 2}\n" for n, p in enumerate(ranked)))
    keys = {"model": derived, "group_column": "pair", "case": "1", "control": "0"}
    flags = ("--tables", labels, "--participant-label", *FEW)
    derive(site, tmp_path / "out", *flags, x={"method": "calibrate"} | keys)
    expected = roc_auc_score(np.arange(len(FEW)) % 2, scores[ranked])
    assert sidecar(tmp_path / "out", "x")["Performance"]["HeldOut"]["AUC"] == pytest.approx(
        expected
    )
    found = group_scores(tmp_path / "out", "x")
    np.testing.assert_allclose(found["score_held_out"], scores, atol=1e-4)


def test_patients_the_profile_and_the_patterns_scale_change_no_z(out):
    z = {name: group_scores(out, name)["z"] for name in ("local", "controls", "full", "bare")}
    np.testing.assert_allclose(z["controls"], z["local"], atol=1e-4)
    np.testing.assert_allclose(z["bare"], z["full"], atol=1e-4)
    # A pattern image has no mean image, so its scans are aligned to the local one.
    published = [group_scores(out, name)["z_published"] for name in ("bare", "local")]
    np.testing.assert_allclose(*published, atol=0.1)


def test_the_new_model_records_its_origin_and_its_site(site, out, derived, tmp_path):
    model = sidecar(out, "local")
    assert model["Origin"]["Checksum"] == sidecar(derived)["Checksum"]
    assert model["Performance"]["HeldOut"]["AUC"] > 0.85
    assert sidecar(out, "controls")["Performance"] == {}
    np.testing.assert_array_equal(statmap(out, "weight", "local"), statmap(derived, "weight"))
    run(site, tmp_path, "participant", "--model", out, "--participant-label", "041")
    assert "30 controls (HC) of “Second site”" in (tmp_path / "sub-041.html").read_text()


def test_calibration_carries_a_pattern_to_another_mni_variant(site, derived, out, tmp_path):
    dataset = shutil.copytree(site, tmp_path / "data")
    for path in dataset.glob("sub-*/pet/*"):
        path.rename(path.with_name(path.name.replace("NLin2009aSym", "NLin6Asym")))
    run(dataset, tmp_path / "refused", "participant", "--model", derived, expect=65)
    derive(dataset, tmp_path / "out", moved=LOCAL | {"model": derived})
    run(
        dataset,
        tmp_path / "new",
        "participant",
        "--model",
        tmp_path / "out",
        "--participant-label",
        "041",
    )
    assert person_scores(tmp_path / "new", "moved")["z"].item() == pytest.approx(
        group_scores(out, "local").at["sub-041", "z"]
    )


def test_a_discriminant_keeps_its_probability_as_a_function_of_z(cohort, site, tmp_path):
    keys = {"method": "discriminant", "classifier": "svm", "repeats": 1, "bootstraps": 0}
    derive(cohort, tmp_path / "first", svm=keys | {"derive_on": {"cohort": "derivation"}})
    derive(site, tmp_path / "second", local=LOCAL | {"model": tmp_path / "first"})
    lines = [
        np.polyfit(scores["z"], np.log(scores["probability"] / (1 - scores["probability"])), 1)
        for scores in (
            group_scores(tmp_path / "first", "svm")[28:],
            group_scores(tmp_path / "second", "local"),
        )
    ]
    np.testing.assert_allclose(*lines)


def test_a_site_whose_scans_are_all_turned_round_is_refused(cohort, dataset, derived, tmp_path):
    for path in dataset.glob("sub-*/pet/*.nii.gz"):
        edit_scan(path, lambda volume: volume[:, ::-1] + 1)
    text = derive(
        dataset, tmp_path / "out", expect=65, x={"method": "calibrate", "model": derived}
    ).text
    assert "back to front" in text
    derive(cohort, tmp_path / "plain", "--no-realign")
    keys = {"method": "calibrate", "model": tmp_path / "plain"}
    assert (
        "do not look like the scans of PDRP"
        in derive(dataset, tmp_path / "out", expect=65, x=keys).text
    )


def test_a_pattern_outside_the_scans_is_refused(cohort, derived, tmp_path):
    image = nib.load(group_file(derived, "stat-z_*.nii.gz"))
    nib.save(
        nib.Nifti1Image(np.roll(image.get_fdata(), 8, axis=0), image.affine), tmp_path / "off.nii"
    )
    assert (
        "of the squared weight"
        in derive(
            cohort, tmp_path / "a", expect=65, x={"method": "calibrate", "weights": "off.nii"}
        ).text
    )


def test_scans_that_derived_the_pattern_keep_their_held_out_scores(cohort, derived, tmp_path):
    keys = {"method": "calibrate", "model": derived}
    analyses = {
        f"on{name}": keys | {"derive_on": {"cohort": name}} for name in ("derivation", "validation")
    }
    assert "not an external validation" in derive(cohort, tmp_path / "out", **analyses).text
    original = group_scores(derived)
    again = group_scores(tmp_path / "out", "onderivation")
    np.testing.assert_allclose(again["z"][14:], original["z"][14:], atol=1e-6)
    other = group_scores(tmp_path / "out", "onvalidation")
    assert np.corrcoef(other["z"][:28], original["z"][:28])[0, 1] == pytest.approx(1)
    assert "Prospective" not in sidecar(tmp_path / "out", "onvalidation")["Performance"]


def test_severe_disease_is_scored_by_a_model_that_was_calibrated_on_controls(out, simulator):
    scan = simulator.scan(np.random.default_rng(0), {"PD": 4}, SECOND_SCANNER)
    model = bidsssm.load_model(group_file(out, "desc-controls_model.zip"))
    image = nib.Nifti1Image(scan, simulator.grid.matrix)
    (row,) = model.score(image, space=SPACE, tracer="FDG").to_dict("records")
    assert (row["status"], row["verdict"]) == ("scored", "above") and row["z"] > 8


@pytest.mark.parametrize(("severity", "is_found"), [(-1, False), (0, True)])
def test_a_few_patients_refute_a_pattern_only_if_it_runs_backwards(severity, is_found, tmp_path):
    locked = locked_pattern(tmp_path / "out")
    measures = uptake(np.random.default_rng(1), np.repeat([0, severity], 8), noise=0.03)
    facts = pd.DataFrame({"diagnosis": np.repeat(["HC", "PD"], 8)})
    keys = {"group_column": "diagnosis", "case": "PD", "control": "HC", "permutations": 99}
    derived = bidsssm.derive(measures, facts, method="calibrate", model=locked, **keys)
    assert derived.model.found is is_found
    assert ("sign looks reversed" in repr(derived)) is not is_found
