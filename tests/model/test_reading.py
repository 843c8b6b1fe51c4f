"""Whether a scan is abnormal, where, and whether the pattern explains it."""

import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import ndimage

import bidsssm
from bidsssm.demo.scans import Scanner
from bidsssm.images.atlases import aal95
from bidsssm.images.normalisation import SPACE

PD = {"group_column": "group", "case": "PD", "control": "HC", "permutations": 0, "bootstraps": 0}
STATED = {"space": SPACE, "tracer": "FDG"}
FRONTAL = ("Frontal", "Supp_Motor", "Rectus", "Olfactory")
PARIETAL = ("Parietal", "Angular", "SupraMarginal")


def image_of(simulator, values):
    return nib.Nifti1Image(np.float32(values), simulator.grid.matrix)


def parcels(simulator, starts, sides=("_L", "_R")):
    atlas = aal95()
    numbers = [
        number
        for number, name in enumerate(atlas.regions, start=1)
        if name.startswith(starts) and name.endswith(sides)
    ]
    return np.isin(atlas.labels_on(simulator.grid.shape, simulator.grid.matrix), numbers)


def person(simulator, seed, disease=None, loss=None, factor=0.7, scanner=None):
    scan = simulator.scan(np.random.default_rng([9, seed]), disease or {}, scanner)
    return image_of(simulator, scan if loss is None else np.where(loss, factor * scan, scan))


def cohort_of(simulator, groups, count):
    labels = np.resize(groups, count)
    images = [
        person(simulator, 1000 + number, {} if label == "HC" else {label: 2.5})
        for number, label in enumerate(labels)
    ]
    ages = np.random.default_rng(0).uniform(55, 80, count)
    return images, pd.DataFrame({"group": labels, "age": ages})


@pytest.fixture(scope="module")
def controls(simulator):
    return cohort_of(simulator, ["HC"], 30)


@pytest.fixture(scope="module")
def norms(controls):
    return bidsssm.derive(*controls, method="norms", **STATED)


@pytest.fixture(scope="module")
def pattern(simulator):
    return bidsssm.derive(*cohort_of(simulator, ["HC", "PD"], 50), **PD, **STATED)


@pytest.mark.parametrize(
    ("starts", "sides", "side", "region"),
    [
        (FRONTAL, ("_L", "_R"), "both", "frontal lobe"),
        (PARIETAL, "_L", "left", "parietal lobe"),
        (PARIETAL, "_R", "right", "parietal lobe"),
        ("Temporal_Pole", "_R", "right", "temporal pole"),
        ("Thalamus", "_L", "left", "thalamus"),
    ],
)
@pytest.mark.parametrize("kind", ["voxels", "regions"])
def test_a_planted_loss_leads_with_its_side_place_and_size(
    simulator, controls, kind, starts, sides, side, region
):
    model = bidsssm.derive(*controls, method="norms", kind=kind, **STATED).model
    loss = parcels(simulator, starts, sides)
    reading = model.read(person(simulator, 1, loss=loss), **STATED)
    first = reading.findings.iloc[0]
    assert reading.abnormal and reading.scores["abnormal"]
    assert (first["side"], first["region"].split(", ")[0]) == (side, region)
    # The person's own uptake there is not exactly the controls'.
    before = model.read(person(simulator, 1), **STATED).regions.set_index("region")
    name = {"frontal lobe": "lateral frontal cortex", "parietal lobe": "inferior parietal cortex"}
    usual = before.at[name.get(region, region), f"{side.replace('both', 'left')}_percent"]
    assert first["change_percent"] == pytest.approx(0.7 * (100 + usual) - 100, abs=7)
    assert 0.4 < first["ml"] / (loss.sum() * simulator.grid.voxel_mm.prod() / 1000) < 1.4
    assert first["p"] == reading.scores["abnormal_p"] < 0.01
    assert reading.impression.startswith("Abnormal scan. Uptake")


def test_a_hot_lesion_is_an_increase(simulator, norms):
    reading = norms.model.read(
        person(simulator, 1, loss=parcels(simulator, "Insula", "_L"), factor=1.6), **STATED
    )
    assert reading.findings["change_percent"][0] > 30
    assert "increased in the left insula" in reading.impression


def test_few_new_controls_are_abnormal_and_none_is_called_normal(simulator, norms):
    scores = norms.model.score([person(simulator, seed) for seed in range(80)], **STATED)
    assert 0 < scores["abnormal_p"].lt(0.25).mean() < 0.5 and scores["abnormal"].mean() < 0.15
    assert (scores["abnormal"] == (scores["abnormal_p"] < 0.05)).all()
    reading = norms.model.read(person(simulator, int(scores["abnormal_p"].argmax())), **STATED)
    assert reading.findings.empty and len(reading.largest_deviations) > 0
    assert (
        "The most unusual deviation is" in reading.impression
        and "normal " not in reading.impression
    )


def test_a_regions_t_is_that_of_a_regression_on_its_mean(simulator, controls):
    """With the pons as the reference, which an independent script can follow exactly."""
    images, facts = controls
    keys = {"covariates": "age", "reading_reference": "pons", "realign": False, "mask_threshold": 0}
    model = bidsssm.derive(images, facts, method="norms", **keys, **STATED).model
    scan = person(simulator, 3)
    reading = model.read(scan, pd.DataFrame({"age": [70]}), **STATED)
    examined = reading.map.get_fdata() != 0
    pons, thalamus = parcels(simulator, "Pons"), parcels(simulator, "Thalamus", "_R")
    volumes = [image.get_fdata() for image in (*images, scan)]
    ratios = [each[thalamus & examined].mean() / each[pons & examined].mean() for each in volumes]
    table = pd.DataFrame({"y": ratios, "age": [*facts["age"], 70], "new": [0] * 30 + [1]})
    fit = smf.ols("y ~ age + new", table).fit()
    row = reading.regions.set_index("region").loc["thalamus"]
    expected = ratios[-1] - fit.params["new"]
    assert row["right_percent"] == pytest.approx(100 * fit.params["new"] / expected, abs=0.01)
    assert row["right_t"] == pytest.approx(fit.tvalues["new"], rel=0.08)  # whose SD is robust


def test_the_reference_region_decides_what_has_changed(simulator, controls):
    scan = person(simulator, 1, loss=parcels(simulator, ("Cerebellum", "Vermis"), ""))
    changes = {}
    for reference in ("robust", "cerebellum"):
        keys = {"method": "norms", "reading_reference": reference}
        regions = bidsssm.derive(*controls, **keys, **STATED).model.read(scan, **STATED).regions
        changes[reference] = regions.set_index("region")["left_percent"]
    assert changes["robust"]["cerebellar hemisphere"] == pytest.approx(-30, abs=7)
    assert changes["cerebellum"]["cerebellar hemisphere"] == pytest.approx(0, abs=4)
    assert changes["cerebellum"]["precuneus"] > 25


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reading_reference": "ponz"}, "no region is named 'ponz'"),
        ({"reading_reference": "pons", "submask": ["Frontal*"]}, "lies outside what is analysed"),
    ],
)
def test_a_reference_region_must_be_in_the_model(controls, keys, message):
    with pytest.raises(bidsssm.InputError, match=message):
        bidsssm.derive(*controls, method="norms", **keys, **STATED)


def test_units_storage_order_and_the_file_do_not_matter(simulator, norms, tmp_path):
    scan = person(simulator, 1, loss=parcels(simulator, PARIETAL, "_L"))
    flipped = scan.as_reoriented([[0, -1], [1, 1], [2, 1]])
    other = nib.Nifti1Image(np.float32(400 * flipped.get_fdata()), flipped.affine)
    norms.model.save(tmp_path / "model.zip")
    again = bidsssm.load_model(tmp_path / "model.zip").read(other, **STATED)
    first = norms.model.read(scan, **STATED)
    pd.testing.assert_frame_equal(again.findings, first.findings, rtol=0.02)


def test_a_control_is_read_against_the_others(simulator, controls):
    images, facts = controls
    spoilt = person(simulator, 1, loss=parcels(simulator, PARIETAL, "_L"), factor=0.75)
    result = bidsssm.derive([spoilt, *images[1:]], facts, method="norms", **STATED)
    outstanding = result.tables["outstanding"].iloc[0]
    assert outstanding["control"] == result.scores["participant_id"][0]
    assert (outstanding["side"], outstanding["region"]) == ("left", "parietal lobe")
    assert outstanding["change_percent"] == pytest.approx(-25, abs=6)
    # That control must not blind the reading to the same loss, nor be named on another's page.
    reading = result.model.read(
        person(simulator, 2, loss=parcels(simulator, PARIETAL, "_L")), **STATED
    )
    assert reading.abnormal


def test_a_scanner_does_not_become_a_finding(simulator, norms):
    scanner = Scanner(blur=5, gradient=0.08)
    scans = [person(simulator, seed, scanner=scanner) for seed in range(20)]
    elsewhere = pd.DataFrame({"scanner": ["Vision"] * 20})
    scores = norms.model.score(scans, elsewhere, **STATED)
    assert scores["reading_widened"].all() and scores["provisional"].all()
    assert scores["abnormal"].sum() <= 2
    ill = person(simulator, 1, loss=parcels(simulator, FRONTAL), scanner=scanner)
    with pytest.warns(UserWarning, match="provisional"):
        assert norms.model.read(ill, elsewhere[:1], **STATED).abnormal


def test_a_normal_database_allows_for_sites_and_covariates(simulator):
    sites = np.resize(["A", "B"], 36)
    ages = np.linspace(40, 85, 36)
    frontal = parcels(simulator, FRONTAL)

    def aged(seed, age, site):
        scanner = Scanner(gradient=0.2) if site == "B" else None
        return person(simulator, seed, loss=frontal, factor=1 - (age - 40) / 150, scanner=scanner)

    images = list(map(aged, range(100, 136), ages, sites))
    facts = pd.DataFrame({"age": ages, "site": sites})
    model = bidsssm.derive(images, facts, method="norms", covariates="age", **STATED).model
    claimed = pd.DataFrame({"age": [82, 45, 82], "site": ["B", "B", "A"]})
    scores = model.score([aged(2, 82, "B")], claimed[:1], **STATED)
    assert not scores["abnormal"].item()
    assert model.score([aged(2, 82, "B")], claimed[1:2], **STATED)["abnormal"].item()
    at_b, at_a = (
        model.read(aged(2, 82, "B"), claimed[row : row + 1], **STATED).regions for row in (0, 2)
    )
    assert at_a["left_percent"].std() > 1.5 * at_b["left_percent"].std()
    assert model.score([aged(2, 82, "B")], claimed[:1][["site"]], **STATED)["abnormal"].isna().all()


def test_patients_do_not_slip_into_a_normal_database(simulator):
    images, facts = cohort_of(simulator, ["HC", "PD"], 24)
    with pytest.raises(bidsssm.InputError, match="has HC, PD, and a normal database takes"):
        bidsssm.derive(images, facts, method="norms", **STATED)
    result = bidsssm.derive(images, facts, method="norms", derive_on={"group": "HC"}, **STATED)
    assert "12 controls" in repr(result) and result.pattern is None


@pytest.mark.parametrize("age", [8, 25])
def test_a_person_far_outside_the_controls_ages_has_no_reading(simulator, norms, age):
    with pytest.warns(UserWarning, match="flagged"):
        reading = norms.model.read(person(simulator, 1), pd.DataFrame({"age": [age]}), **STATED)
    assert reading.abnormal is None and "far outside the controls' ages" in reading.impression


def test_the_three_answers_are_kept_apart(simulator, pattern):
    frontal = pattern.model.read(
        person(simulator, 1, loss=parcels(simulator, ("Frontal", "Temporal"))), **STATED
    )
    assert frontal.scores[["abnormal", "unexplained"]].all()
    assert frontal.impression.startswith("Abnormal scan.")
    assert "The findings are not explained by the pattern" in frontal.impression
    typical = pattern.model.read(person(simulator, 1, {"PD": 3}), **STATED)
    assert typical.scores[["band", "abnormal", "unexplained"]].tolist() == ["high", True, False]
    assert "accounts for most of the findings" in typical.impression


def test_the_band_follows_the_interval_and_leads_the_wording(simulator, pattern):
    scans = [person(simulator, 4, {"PD": each}) for each in np.linspace(-0.5, 2.5, 25)]
    scores = pattern.model.score(scans, **STATED)
    assert list(dict.fromkeys(scores["band"])) == ["low", "borderline", "high"]
    spans_the_limit = scores["normal_limit"].between(scores["z_lower"], scores["z_upper"])
    assert (spans_the_limit == (scores["band"] == "borderline")).all()
    for band, words in {
        "low": "is not raised",
        "borderline": "borderline",
        "high": "is raised",
    }.items():
        at = scores.index[scores["band"] == band][0]
        text = pattern.model.read(scans[at], **STATED).impression
        assert words in text and ("borderline" in text) == (band == "borderline")
        assert band == "low" or not text.startswith("No part")


def test_a_differential_says_when_a_person_is_like_none_of_its_classes(simulator):
    keys = {"method": "differential", "group_column": "group", "control": "HC", "permutations": 0}
    keys |= {"cases": ["PD", "MSA", "PSP"], "folds": 4, "repeats": 1, "inner_folds": 3}
    model = bidsssm.derive(
        *cohort_of(simulator, ["HC", "PD", "MSA", "PSP"], 64), **keys, **STATED
    ).model
    frontal = [person(simulator, seed, loss=parcels(simulator, FRONTAL)) for seed in range(8)]
    assert model.score(frontal, **STATED)["unexplained"].all()
    reading = model.read(frontal[0], **STATED)
    assert "like none of the classes" in reading.impression and "such decisions" not in reading.page
    typical = [person(simulator, seed, {"PSP": 2 + seed / 4}) for seed in range(8)]
    scores = model.score(typical, **STATED)
    assert (scores["decision"] == "PSP").all() and not scores["unexplained"].any()


def test_a_model_of_a_table_says_that_it_gives_no_reading_and_gives_the_rest():
    values = pd.DataFrame(np.random.default_rng(0).lognormal(0, 0.1, (41, 8))).add_prefix("m")
    values.loc[40, "m3"] /= 2
    facts = pd.DataFrame({"group": ["HC", "PD"] * 20})
    reading = bidsssm.derive(values[:40], facts, **PD).model.read(values[40:])
    assert (
        reading.abnormal is None and reading.findings is None and np.isfinite(reading.scores["z"])
    )
    assert "There is no reading" in reading.impression and "lower in m3" in reading.impression


def test_a_model_of_too_few_controls_says_so(simulator):
    model = bidsssm.derive(*cohort_of(simulator, ["HC", "PD"], 12), **PD, **STATED).model
    reading = model.read(person(simulator, 1), **STATED)
    assert reading.abnormal is None and reading.map is None
    assert "at least seven controls" in reading.impression


def test_noise_does_not_split_one_loss_into_many_findings(simulator, norms):
    loss = ndimage.binary_dilation(parcels(simulator, PARIETAL, "_R"))
    assert len(norms.model.read(person(simulator, 5, loss=loss), **STATED).findings) <= 2


@pytest.mark.parametrize("centre", [(0, -50, 30), (0, 30, 35)])
def test_a_loss_across_the_midline_is_on_both_sides(simulator, norms, centre):
    voxels = np.moveaxis(np.indices(simulator.grid.shape), 0, -1)
    points = nib.affines.apply_affine(simulator.grid.matrix, voxels)
    loss = np.linalg.norm(points - centre, axis=-1) < 22
    for seed in range(3):
        reading = norms.model.read(person(simulator, seed, loss=loss, factor=0.55), **STATED)
        assert reading.findings.at[0, "side"] == "both"
        assert "on both sides" in reading.impression.splitlines()[0]


@pytest.mark.parametrize("kind", ["voxels", "regions"])
def test_a_finding_gives_the_change_on_the_other_side(simulator, controls, kind):
    model = bidsssm.derive(*controls, method="norms", kind=kind, **STATED).model
    scan = person(simulator, 1, loss=parcels(simulator, "Insula", "_L"), factor=0.6)
    assert "on the other side" not in model.read(scan, **STATED).impression
    values = np.where(parcels(simulator, "Insula", "_R"), 0.65, 1) * scan.get_fdata()
    first = model.read(image_of(simulator, values), **STATED).impression.splitlines()[0]
    assert "on the other side" in first or "on both sides" in first


@pytest.mark.parametrize(
    ("reference", "starts", "sides", "side"),
    [
        ("robust", "", "_L", "left"),
        ("cerebellum", "Cerebellum", "_R", "right"),
        ("cerebellum", ("Cerebellum", "Vermis"), "", "both"),
        ("pons", ("Cerebellum", "Vermis", "Pons"), "", "both"),
    ],
)
def test_a_loss_in_what_a_scan_is_scaled_by_is_no_increase_elsewhere(
    simulator, controls, reference, starts, sides, side
):
    model = bidsssm.derive(*controls, method="norms", reading_reference=reference, **STATED).model
    for seed in range(3):
        reading = model.read(
            person(simulator, seed, loss=parcels(simulator, starts, sides)), **STATED
        )
        assert reading.findings.at[0, "side"] == side
        assert (reading.findings["change_percent"] < 0).all()
        assert ("look too small" in reading.impression) == (reference != "robust")


def test_a_change_in_what_a_scan_is_scaled_by_is_offered_as_the_cause(simulator, controls, norms):
    spared = parcels(simulator, ("Cerebellum", "Vermis", "Putamen", "Thalamus"), "")
    diffuse = norms.model.read(person(simulator, 1, loss=~spared), **STATED)
    assert "a widespread increase there would look the same" in diffuse.impression
    model = bidsssm.derive(*controls, method="norms", reading_reference="pons", **STATED).model
    hot = person(simulator, 1, loss=parcels(simulator, "Pons", ""), factor=1.5)
    assert "against the pons, so an increase there" in model.read(hot, **STATED).impression


@pytest.mark.parametrize("factor", [0.8, 0.85, 0.9])
def test_no_finding_is_far_larger_than_the_regions_that_name_it(simulator, norms, factor):
    ml = simulator.grid.voxel_mm.prod() / 1000
    small = {"insula": "Insula", "thalamus": "Thalamus", "caudate": "Caudate"}
    small["medial temporal cortex"] = ("Hippocampus", "ParaHippocampal", "Amygdala")
    scan = person(simulator, 2, loss=parcels(simulator, "", "_L"), factor=factor)
    findings = norms.model.read(scan, **STATED).findings
    assert len(findings)
    for finding in findings[findings["region"].isin(small)].itertuples():
        assert finding.ml < 3 * ml * parcels(simulator, small[finding.region], "_L").sum()


def test_an_increase_that_sets_the_scale_is_offered_as_the_cause(simulator, controls, norms):
    one_side = person(simulator, 1, loss=parcels(simulator, "", "_R"), factor=1.3)
    assert "whole other side would look the same" in norms.model.read(one_side, **STATED).impression
    in_front = parcels(simulator, (*FRONTAL, "Temporal", "Insula", "Cingulum", "Precentral"))
    raised = norms.model.read(person(simulator, 1, loss=in_front, factor=1.4), **STATED)
    assert "would look the same" in raised.impression
    keys = {"method": "norms", "reading_reference": "cerebellum"}
    model = bidsssm.derive(*controls, **keys, **STATED).model
    hot = person(simulator, 1, loss=parcels(simulator, "Cerebellum", "_L"), factor=1.4)
    assert "all figures are too low" in model.read(hot, **STATED).impression


def test_a_normal_database_says_when_it_extrapolates(simulator, controls):
    model = bidsssm.derive(*controls, method="norms", covariates=["age"], **STATED).model
    for age, is_said in ((70, False), (83, True)):
        impression = model.read(person(simulator, 1), {"age": age}, **STATED).impression
        assert ("an extrapolation" in impression) == is_said


def test_a_mild_increase_is_not_plainly_blamed_on_the_other_side(simulator, norms):
    blamed = []
    left, right = (parcels(simulator, "Cerebellum", side) for side in ("_L", "_R"))
    for seed in range(3, 11):
        values = person(simulator, seed).get_fdata() * (1 + 0.1 * left - 0.06 * right)
        reading = norms.model.read(image_of(simulator, values), **STATED)
        first = reading.largest_deviations.iloc[0]
        regions = reading.regions.set_index("region").loc["cerebellar hemisphere"]
        is_further = regions["left_percent"] > -regions["right_percent"]
        if is_further and (first["side"], first["found_as"]) == ("right", "asymmetry"):
            blamed.append(reading.impression.splitlines()[0])
    assert blamed and all("either side may be the abnormal one" in each for each in blamed)


@pytest.mark.parametrize("starts", [("Putamen", "Pallidum"), "Thalamus", "Caudate"])
def test_the_table_never_names_the_untouched_side_without_doubt(simulator, norms, starts):
    raised = parcels(simulator, starts, "_R")
    for seed in range(6):
        scan = person(simulator, seed, loss=raised, factor=1.09)
        deviations = norms.model.read(scan, **STATED).largest_deviations
        of_the_left = deviations.query("side == 'left' and found_as == 'asymmetry' and p < 0.05")
        assert of_the_left["side_in_doubt"].all()


@pytest.mark.parametrize("number", [73, 79])
def test_a_deep_lesion_in_a_large_region_has_its_own_size_and_depth(real_data, number):
    root = real_data / "fdg-ad"
    controls = {"diagnosis": "nAD", "cohort": "derivation"}
    model = bidsssm.derive(root, method="norms", derive_on=controls).model
    scan = nib.load(next(root.glob(f"sub-{number:03}/pet/*.nii.gz")))
    places = nib.affines.apply_affine(scan.affine, np.moveaxis(np.indices(scan.shape), 0, -1))
    ball = np.linalg.norm(places - (30, -65, -35), axis=-1) <= 16  # 17 ml
    values = scan.get_fdata() * (1 - 0.4 * ndimage.gaussian_filter(ball * 1.0, 1.7))
    image = nib.Nifti1Image(np.float32(values), scan.affine)
    deviations = model.read(image, space="IXI549Space", tracer="FDG").largest_deviations
    lesion = deviations[deviations["region"].str.contains("cerebell")].iloc[0]
    assert lesion["side"] == "right" and lesion["ml"] < 26 and lesion["change_percent"] < -24


def test_a_loss_on_both_sides_says_which_is_worse(simulator, norms):
    left, right = (parcels(simulator, FRONTAL, side) for side in ("_L", "_R"))
    values = person(simulator, 1).get_fdata()
    uneven = image_of(simulator, values * (1 - 0.45 * left - 0.25 * right))
    even = image_of(simulator, values * (1 - 0.3 * (left | right)))
    impression = norms.model.read(uneven, **STATED).impression
    worse, better = re.search(r"−(\d+)% in \d+ ml on the left and −(\d+)%", impression).groups()
    assert (int(worse), int(better)) == pytest.approx((45, 25), abs=6)
    assert "ml on the left" not in norms.model.read(even, **STATED).impression


def test_a_hot_lesion_within_a_loss_on_both_sides_is_its_own_finding(real_data):
    root = real_data / "fdg-ad"
    controls = {"diagnosis": "nAD", "cohort": "derivation"}
    model = bidsssm.derive(root, method="norms", derive_on=controls).model
    scan = nib.load(next(root.glob("sub-066/pet/*.nii.gz")))
    places = nib.affines.apply_affine(scan.affine, np.moveaxis(np.indices(scan.shape), 0, -1))
    ball = np.linalg.norm(places - (-45, -55, 40), axis=-1) <= 14
    values = scan.get_fdata() * (1 + ndimage.gaussian_filter(ball * 1.0, 1.7))
    image = nib.Nifti1Image(np.float32(values), scan.affine)
    (finding,) = model.read(image, space="IXI549Space", tracer="FDG").findings.to_dict("records")
    assert finding["side"] == "left" and finding["change_percent"] > 30 and finding["ml"] < 12


@pytest.mark.parametrize("kind", ["voxels", "regions"])
def test_a_loss_of_the_whole_cortex_is_no_increase_of_what_it_spares(simulator, controls, kind):
    model = bidsssm.derive(*controls, method="norms", kind=kind, **STATED).model
    spared = parcels(simulator, ("Cerebel", "Vermis", "Pons", "Thal", "Put", "Pall", "Caud"), "")
    reading = model.read(person(simulator, 1, loss=~spared, factor=0.65), **STATED)
    first = reading.findings.iloc[0]
    # The margin on the subcortical level hides about a fifth of the 35%, as the manual says.
    assert first["side"] == "both" and first["change_percent"] == pytest.approx(-28, abs=3)
    assert (reading.findings["change_percent"] < 0).all()
    assert reading.findings["ml"].sum() > 600


def test_a_raised_cerebellum_is_no_loss_of_the_cortex(simulator, norms):
    raised = parcels(simulator, ("Cerebel", "Vermis"), "")
    findings = norms.model.read(person(simulator, 1, loss=raised, factor=1.4), **STATED).findings
    assert (findings["change_percent"] > 0).all() and "cerebell" in findings["region"][0]


def test_a_whole_side_that_is_raised_leaves_the_side_in_doubt(simulator, norms):
    on_the_left = simulator.grid.millimetres(np.argwhere(np.ones(simulator.grid.shape)))[:, 0] < 0
    scan = person(simulator, 1, loss=on_the_left.reshape(simulator.grid.shape), factor=1.4)
    assert norms.model.read(scan, **STATED).findings["side_in_doubt"][0]


@pytest.mark.parametrize("seed", range(4))
def test_no_clearly_low_region_is_left_out_of_an_abnormal_impression(simulator, norms, seed):
    loss = 0.4 * parcels(simulator, FRONTAL, "_L") + 0.16 * parcels(simulator, "Insula", "_R")
    scan = image_of(simulator, person(simulator, seed).get_fdata() * (1 - loss))
    reading = norms.model.read(scan, **STATED)
    insula = reading.regions.set_index("region").loc["insula"]
    is_clearly_low = insula["right_t"] < -2.8 and insula["right_percent"] < -10
    assert ("right insula" in reading.impression) == is_clearly_low


@pytest.fixture(scope="module")
def real_pattern(real_data):
    keys = {"group_column": "diagnosis", "case": "AD", "control": "nAD", "covariates": "age"}
    keys |= {"derive_on": {"cohort": "derivation"}, "permutations": 0, "bootstraps": 0}
    return bidsssm.derive(real_data / "fdg-ad", **keys).model


def real_scan(real_data, number):
    (path,) = (real_data / "fdg-ad" / f"sub-{number:03}").rglob("*_pet.nii*")
    return nib.load(path)


REAL = {"space": "IXI549Space", "tracer": "FDG", "facts": {"age": 75}}


@pytest.mark.slow
def test_a_hot_focus_is_named_beside_a_loss_on_the_other_side(real_data, real_pattern):
    scan = real_scan(real_data, 71)
    places = nib.affines.apply_affine(scan.affine, np.moveaxis(np.indices(scan.shape[:3]), 0, -1))
    sphere = np.linalg.norm(places - (42, 30, 20), axis=-1) < 12
    hot = ndimage.gaussian_filter(sphere * 0.7, 3.4 / np.array(scan.header.get_zooms()[:3]))
    image = nib.Nifti1Image(np.float32(scan.get_fdata().squeeze() * (1 + hot)), scan.affine)
    assert "increased in the right" in real_pattern.read(image, **REAL).impression


@pytest.mark.slow
def test_a_regions_asymmetry_is_the_same_in_the_sentence_and_the_table(real_data, real_pattern):
    reading = real_pattern.read(real_scan(real_data, 89), **REAL)
    percent = re.search(r"medial occipital \w+ is (\d+)% higher", reading.impression)[1]
    regions = reading.regions[reading.regions["region"].str.startswith("medial occipital")]
    assert int(percent) == pytest.approx(abs(regions["asymmetry_percent"].item()), abs=1.3)
