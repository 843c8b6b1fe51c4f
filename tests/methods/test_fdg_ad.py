"""The reference values of the real scans, and the findings of the papers on them."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import bidsssm
from bidsssm.images.atlases import aal95
from tests.helpers import (
    AD_FLAGS,
    DERIVATION,
    derive,
    group_file,
    group_scores,
    mask_of,
    new_dataset,
    person_scores,
    read_tsv,
    run,
    scan_of,
    sidecar,
    statmap,
    stats,
    validator_errors,
)

pytestmark = pytest.mark.slow

AD = {"case": "AD", "control": "nAD", "derive_on": {"cohort": "derivation"}, "features": "fdg"}
PAPER = AD | {"mask_coverage": 1.0}
CLASSIFIERS = {"lr": "pca-lr", "pcasvm": "pca-svm", "svm": "svm"}


@pytest.fixture(scope="module")
def data(real_data):
    return real_data / "fdg-ad"


@pytest.fixture(scope="module")
def default(data, tmp_path_factory):
    """The reference values are of the scans as they lie."""
    out = tmp_path_factory.mktemp("default") / "out"
    run(data, out, "group", *AD_FLAGS, *DERIVATION, "--no-realign")
    return out


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("study") / "out"
    # The reference figures have the regions where AAL.nii puts them.
    unshifted, atlas = aal95((0, 0, 0)), out.with_name("atlas.nii")
    nib.Nifti1Image(unshifted.labels, unshifted.affine).to_filename(atlas)
    rows = (f"{number}\t{name}\n" for number, name in enumerate(unshifted.regions, start=1))
    atlas.with_suffix(".tsv").write_text("index\tname\n" + "".join(rows))
    derive(
        data,
        out,
        "--no-realign",
        features={"fdg": {"kind": "voxels"}, "regions": {"kind": "regions", "atlas": atlas}},
        paper=PAPER,
        third=PAPER | {"components": 3},
        papershrunk=PAPER | {"components": "shrinkage"},
        shrunk=AD | {"components": "shrinkage", "covariates": ["age", "sex"]},
        uncentred=AD | {"centring": "none", "components": "best"},
        globalmean=AD | {"centring": "none", "components": 1},
        regional=AD | {"features": "regions"},
        network=AD
        | {"method": "network", "features": "regions", "bootstraps": 0, "pattern": "partition"},
        **{
            name: AD | {"method": "discriminant", "classifier": c, "bootstraps": 0, "repeats": 2}
            for name, c in CLASSIFIERS.items()
        },
    )
    return out


def aucs(out, name):
    return {kind: result["AUC"] for kind, result in sidecar(out, name)["Performance"].items()}


@pytest.mark.parametrize(
    ("which", "name", "voxels", "variance", "p", "apparent", "validation"),
    [
        ("study", "paper", 99_192, [24.70, 8.86, 7.56, 5.36, 4.44], 9.81e-13, 0.943, 0.851),
        ("default", "ADRP", 155_664, [21.88, 10.64, 7.07, 5.66, 5.02], 4.85e-13, 0.955, 0.887),
    ],
)
def test_reference_values(request, which, name, voxels, variance, p, apparent, validation):
    out = request.getfixturevalue(which)
    components = stats(out, "components", name)
    assert mask_of(out, name).sum() == voxels
    assert list(components["variance_percent"][:5].round(2)) == variance
    assert components["p"][0] == pytest.approx(p, rel=2e-3, abs=0)
    assert list(components["component"][components["selected"]]) == [1]
    found = aucs(out, name)
    assert (found["Apparent"], found["Prospective"]) == pytest.approx(
        (apparent, validation), abs=5e-4
    )


def test_scores_match_the_reference_and_shrinkage_its_aucs(study, real_data):
    reference = read_tsv(real_data / "fdg-ad_component-scores.tsv").set_index("participant_id")
    for name, column in (("paper", "PC1"), ("third", "PC3")):
        pd.testing.assert_series_equal(
            group_scores(study, name)["score"],
            reference[column],
            check_names=False,
            atol=1e-4,
            rtol=0,
        )
    unadjusted = stats(study, "covariates", "shrunk").set_index("set")["auc"]
    found = [aucs(study, "papershrunk")["Prospective"], unadjusted["unadjusted z, prospective"]]
    assert found == pytest.approx([0.900, 0.910], abs=5e-4)


def test_every_real_scan_is_scored_and_the_outputs_are_valid(default, study):
    scores = group_scores(default, "ADRP")
    assert scores["z"].notna().all() and scores["verdict"][scores["group"] == "AD"].notna().all()
    # The published score is easily moved, and these three scans were plainly made in another way.
    others = scores.drop(["sub-039", "sub-053", "sub-084"])
    assert (others["status"] == "scored").mean() >= 0.95
    for name in ("paper", "regional", "svm"):
        assert group_scores(study, name)["z"].notna().sum() == 96
    assert validator_errors(default) == validator_errors(study) == []


def test_without_row_centring_pc1_is_the_global_mean_and_the_pattern_moves_down(default, study):
    scores = group_scores(study, "globalmean")
    assert abs(np.corrcoef(scores["score"], np.log(scores["global_mean"]))[0, 1]) > 0.999
    components = stats(study, "components", "uncentred")
    assert components["variance_percent"][0] > 95 and components["p"][0] > 0.05
    assert list(components["component"][components["selected"]]) == [2]
    mask = mask_of(default, "ADRP")
    weights = statmap(study, "weight", "uncentred")[mask], statmap(default, "weight", "ADRP")[mask]
    assert np.corrcoef(weights)[0, 1] ** 2 > 0.98


def test_the_halves_sum_to_the_whole_and_each_separates_the_groups(default, data):
    scores, mask = group_scores(default, "ADRP"), mask_of(default, "ADRP")
    np.testing.assert_allclose(scores["score_positive"] + scores["score_negative"], scores["score"])
    logs = np.log(nib.load(scan_of(data, "sub-090")).get_fdata()[mask])
    terms = (logs - logs.mean() - statmap(default, "mean", "ADRP")[mask]) * statmap(
        default, "weight", "ADRP"
    )[mask].clip(max=0)
    assert scores.at["sub-090", "score_negative"] == pytest.approx(terms.sum(), abs=1e-4)
    halves = stats(default, "halves", "ADRP")
    halves = halves[halves["measure"].isin(["score_positive", "score_negative"])]
    assert len(halves) == 4 and (halves["p"] < 0.001).all() and (halves["auc"] > 0.8).all()


def test_the_age_gap_is_plain_even_when_nobody_asked(default, study):
    assert "not matched for age: 72.2 ± 8.0 in AD" in (default / "group.html").read_text()
    table = stats(study, "covariates", "shrunk").set_index("set")
    assert 0.75 < table.at["covariates alone", "auc"] < aucs(study, "shrunk")["HeldOut"]


def test_scaling_scans_changes_no_score_of_a_derivation(data, default, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data", copy_function=shutil.copyfile)
    for person, gain in (("sub-039", 400), ("sub-001", 1e-5), ("sub-002", 1e7)):
        image = nib.load(scan_of(data, person))
        nib.save(nib.Nifti1Image(image.get_fdata() * gain, image.affine), scan_of(copy, person))
    derive(copy, tmp_path / "out", "--no-realign", ADRP=AD)
    columns = ["score", "score_held_out", "z"]
    pd.testing.assert_frame_equal(
        group_scores(tmp_path / "out", "ADRP")[columns],
        group_scores(default, "ADRP")[columns],
        atol=1e-4,
    )


@pytest.mark.parametrize("person", ["sub-090", "sub-044", "sub-053"])
def test_a_scan_scores_the_same_however_stored_and_is_declined_when_wrong(
    data, default, study, tmp_path, person
):
    image = nib.load(scan_of(data, person))
    volume = image.get_fdata()
    wrong = {
        f"shift{axis}{step + 10}": ndimage.shift(volume, step * np.eye(3)[axis], order=0)
        for axis in range(3)
        for step in (-10, 10)
    }
    wrong |= {
        "flipped": volume[:, ::-1],
        "zero": 0 * volume,
        "flat": 0 * volume + 5,
        "half": volume * (np.arange(79) < 40),
    }
    same = {"scaled": volume * 1234.5, "nan": np.where(volume > 0, volume, np.nan)}
    images = {
        name: nib.Nifti1Image(values.astype("f4"), image.affine)
        for name, values in (wrong | same).items()
    }
    images["ras"] = nib.as_closest_canonical(nib.Nifti1Image(volume, image.affine))
    dataset = new_dataset(tmp_path / "data", images, scan_of(data, person))
    models = group_file(default, "model.zip"), group_file(study, "desc-regional_model.zip")
    run(dataset, tmp_path / "out", "participant", "--model", *models)
    for name, out in (("ADRP", default), ("regional", study)):
        scores, expected = (
            person_scores(tmp_path / "out", name),
            group_scores(out, name).loc[person],
        )
        good = scores.loc[["sub-scaled", "sub-nan", "sub-ras"]]
        np.testing.assert_allclose(
            good[["score", "z"]], [[expected["score"], expected["z"]]] * 3, atol=1e-5
        )
        bad = scores.drop(good.index)
        assert (bad["status"] == "declined").all(), bad[["status", "reason"]]
        assert bad["reason"].notna().all() and bad[["score", "z", "z_upper"]].isna().all(axis=None)


def test_regions_and_networks(study):
    assert list(stats(study, "components", "regional")["selected"]).index(True) == 0
    assert aucs(study, "regional")["Prospective"] == pytest.approx(0.95, abs=0.015)
    graphs = stats(study, "graphs", "network").set_index(["group", "graph"])
    rows = [("AD", "whole"), ("nAD", "whole"), ("AD", "PC4")]
    assert list(graphs.loc[rows, "edges"]) == pytest.approx([496, 500, 303], rel=0.05)
    assert list(graphs.loc[rows, "nodes"]) == pytest.approx([95, 95, 60], rel=0.05)
    shares = graphs.loc[[("AD", "PC1"), ("AD", "PC2"), ("AD", "PC4")], "variance_percent"]
    assert list(shares) == pytest.approx([19.6, 16.1, 10.0], abs=0.3)
    separation = stats(study, "separation", "network").set_index("pattern")["auc_apparent"]
    assert list(separation[["AD PC4", "AD PC1"]]) == pytest.approx([0.85, 0.63], abs=0.02)
    assert aucs(study, "network")["Prospective"] == pytest.approx(0.97, abs=0.015)


def test_the_three_classifiers_do_well_and_agree(study):
    assert min(aucs(study, name)["HeldOut"] for name in CLASSIFIERS) >= 0.9
    similarity = stats(study, "similarity", "comparison")
    pairs = similarity[
        similarity["first"].isin(CLASSIFIERS) & similarity["second"].isin(CLASSIFIERS)
    ]
    assert len(pairs) == 3 and (pairs["r_pattern"] >= 0.66).all()


def test_by_default_real_scans_stay_scored_and_a_misplaced_or_mirrored_one_does_no_harm(
    data, tmp_path
):
    derive(data, tmp_path / "out", ADRP=AD)
    scores, model = group_scores(tmp_path / "out", "ADRP"), bidsssm.load_model(tmp_path / "out")
    assert (scores["status"] == "scored").mean() >= 0.95 and aucs(tmp_path / "out", "ADRP")[
        "HeldOut"
    ] > 0.95
    image = nib.load(scan_of(data, "sub-090"))
    volume = image.get_fdata()
    changed = [
        nib.Nifti1Image(one, image.affine)
        for one in (ndimage.shift(volume, (0, 1, 2), order=0), volume[::-1])
    ]
    found = model.score(changed, space="IXI549Space")
    assert found.at[0, "z"] == pytest.approx(scores.at["sub-090", "z"], abs=0.15)
    assert found.at[1, "status"] == "declined" and "mirrored" in found.at[1, "reason"]
