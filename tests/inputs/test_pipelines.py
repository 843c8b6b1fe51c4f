"""The manual's starting points for images and curves, on data with known values."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bidsssm.cli import importer
from tests.helpers import derive, group_scores, read_tsv, run, sidecar, statmap, stats
from tests.layouts import (
    GROUPS,
    MNI,
    describe,
    pet_stem,
    prepared,
    put,
    put_image,
    raw_dataset,
)
from tests.manual import follow

pytestmark = pytest.mark.usefixtures("here")


def test_aslprep(brains):
    volumes, affine = brains
    root = describe(raw_dataset("raw") / "derivatives/aslprep", "ASLPrep")
    for person, volume in volumes.items():
        stem = root / person / "perf" / f"{person}_acq-pcasl_{MNI}"
        put_image(f"{stem}_cbf", volume, affine, Units="mL/100 g/min")
        for other in ("desc-timeseries_cbf", "desc-basil_cbf", "desc-brain_mask"):
            Path(f"{stem}_{other}.nii.gz").touch()
    follow("pipelines.md", "ASLPrep")
    assert sidecar(Path("results"))["Performance"]["Apparent"]["AUC"] > 0.9
    put_image(describe("new", "ASLPrep") / f"sub-x/perf/sub-x_{MNI}_desc-basil_cbf", volume, affine)
    assert "has desc basil" in run("new", "b", "participant", "--model", "results", expect=65).text


def test_smriprep(brains):
    volumes, affine = brains
    root = describe(raw_dataset("raw") / "derivatives/anatomy/smriprep", "sMRIPrep")
    for person, volume in volumes.items():
        stem = root / person / "anat" / person
        put_image(f"{stem}_{MNI}_res-2_label-GM_probseg", volume / volume.max(), affine)
        for other in ("label-GM", f"{MNI}_res-2_label-WM"):
            Path(f"{stem}_{other}_probseg.nii.gz").touch()
    follow("pipelines.md", "sMRIPrep and fMRIPrep")
    assert sidecar(Path("results"))["Performance"]["Apparent"]["AUC"] > 0.9


def test_spm_images_and_a_spreadsheet(brains):
    volumes, affine = brains
    Path("scans").mkdir()
    names = ("PD_007.nii", "PD_008.nii", "PD_011.nii", "HC_012.img", "HC_013.img", "HC_020.img")
    for name, person in zip(names, (6, 7, 8, 1, 2, 3), strict=True):
        nib.save(nib.Nifti1Pair(volumes[f"sub-0{person}"], affine), f"scans/sw{name}")
    follow("import.md", "Import")
    scores = group_scores(Path("results"))
    assert scores["group"].to_dict() == {f"sub-{n[:2]}{n[3:6]}": n[:2] for n in names}


def test_real_scans_score_the_same_as_imported_spm_pairs(real_data, here):
    people = read_tsv(real_data / "fdg-ad/participants.tsv")[:8]
    rows = ["Scans of the memory clinic", "", "Subject;File;Diagnosis;Age"]
    for person, diagnosis, age in people[["participant_id", "diagnosis", "age"]].to_numpy():
        image = nib.load(next(real_data.glob(f"fdg-ad/{person}/pet/*.nii.gz"))).slicer[
            ::2, ::2, ::2
        ]
        volume = image.get_fdata(dtype="f4")
        put_image(pet_stem(describe("bids", "SPM"), person), volume, image.affine)
        nib.save(
            nib.Nifti1Pair(np.where(volume > 0, volume, np.nan), image.affine), f"w{person}.img"
        )
        rows.append(f"{person[4:]};w{person}.img;{diagnosis};{age},0")
    put("bids/participants.tsv", people)
    put("scans.csv", "\r\n".join(rows))
    run("scans.csv", "imported", "--space", "IXI549Space", command=importer.main)
    for name in ("bids", "imported"):
        derive(name, here / f"{name}-out", ADRP={"case": "AD", "control": "nAD"})
    a, b = (group_scores(here / f"{name}-out", "ADRP") for name in ("bids", "imported"))
    pd.testing.assert_frame_equal(a[["group", "score", "z"]], b[["group", "score", "z"]])


def write_curves(root, means, ends=(10, 30, 100)):
    """Three frames, whose mean by duration over 90 minutes is `means`."""
    tilt = np.linspace(0, 0.1, means.shape[1])
    for (person, session), row in means.iterrows():
        table = pd.DataFrame([row * (1 + 6 * tilt), row, row * (1 - tilt)])
        table.insert(0, "frame_end", 60 * np.array(ends))
        table.insert(0, "frame_start", [0, 600, 1800])
        stem = f"{person}/ses-{session}/pet/{person}_ses-{session}_desc-preproc_seg-gtm"
        put(root / f"{stem}_tacs.tsv", table)


@pytest.fixture
def uptake(here):
    rng = np.random.default_rng(0)
    regions = [
        *(f"r{n}" for n in range(8)),
        "CSF",
        "choroid",
        "AirCavity",
        "Skull",
        "Head-ExtraCerebral",
    ]
    scans = pd.MultiIndex.from_product([list(GROUPS)[:6], ["baseline", "blocked"]])
    means = pd.DataFrame(rng.normal(np.arange(10, 23), 0.1, (12, 13)), scans, regions)
    means.loc[(slice(None), "blocked"), "r2"] *= 0.8
    write_curves(describe(raw_dataset("raw") / "derivatives/petprep", "PETPrep"), means)
    return means


def test_curves(uptake):
    follow("pipelines.md", "PETPrep curves", "bootstraps = 0\npermutations = 0\n")
    assert sidecar(Path("results"), "Block")["Performance"]["HeldOut"]["AUC"] == 1
    run("raw", "means", "participant", "--study", "curves.toml")
    np.testing.assert_allclose(prepared("means", "uptake"), uptake.iloc[:, :8])


def test_faulty_curves_are_named(uptake, here):
    root, study = Path("raw/derivatives/petprep"), {"kind": "regions", "select": {"suffix": "tacs"}}
    paired = {"group_column": "session_id", "case": "blocked", "control": "baseline"}

    def refusal(**keys):
        return derive(
            "raw", here / "out", features={"u": study | keys}, expect=65, Block=paired
        ).text

    write_curves(root, uptake[:1], ends=(10, 30, 95))
    assert "unequal length: 0 to 95 min (sub-01_ses-baseline_" in refusal()
    uptake["r5"] = 3.0
    uptake.loc[("sub-02", "blocked"), "r1"] = np.nan
    write_curves(root, uptake)
    text = refusal(window=[0, 90])
    assert "Region r5: is constant" in text and "Region r1" not in text
    features = {"u": study | {"window": [0, 90], "exclude": "r5"}}
    derive("raw", here / "out", features=features, Block=paired)
    assert group_scores(here / "out", "Block")["reason"].str.contains("no value for r1").sum() == 1


def test_real_curves_give_a_paired_pattern_and_the_icc(real_data):
    Path("raw").symlink_to(real_data / "pet-tacs")
    follow("pipelines.md", "PETPrep curves", "bootstraps = 0\npermutations = 0\n")
    out = Path("results")
    held_out = sidecar(out, "Block")["Performance"]["HeldOut"]
    assert (held_out["Cases"], held_out["Controls"]) == (10, 10)
    assert held_out["WithinPerson"]["RightWay"] >= 0.9
    assert set(group_scores(out, "Block")["group"]) == {"baseline", "blocked", "test", "retest"}
    scores = group_scores(out, "Block").pivot(columns="session_id", values="score")
    pairs = scores[["ses-test", "ses-retest"]].dropna().to_numpy()
    people, sessions = 2 * pairs.mean(axis=1).var(ddof=1), 17 * pairs.mean(axis=0).var(ddof=1)
    error = np.diff(pairs).var(ddof=1) / 2
    icc = (people - error) / (people + error + 2 * (sessions - error) / 17)
    retest = stats(out, "retest", "Block").set_index("first").loc["ses-test"]
    assert (retest["n"], retest["icc"]) == (17, pytest.approx(icc))


def test_an_own_atlas_keeps_its_names_and_paints_the_pattern(brains, here):
    volumes, affine = brains
    for person, volume in volumes.items():
        put_image(pet_stem(raw_dataset("raw"), person), volume, affine)
    labels = np.zeros(volume.shape)
    for slab, label in enumerate((40, 3, 1007, 12)):
        labels[10:20, 8 + 5 * slab : 13 + 5 * slab, 10:20] = label
    names = {1007: "c", 3: "b", 12: "d", 40: "a", 5: "tiny"}
    # On a grid of half the voxel size, with one region that falls between the scans' voxels.
    fine = np.kron(labels, np.ones((2, 2, 2)))
    fine[31, 31, 31] = 5
    put_image("slabs", fine, affine @ np.diag([0.5, 0.5, 0.5, 1]))
    put("slabs.tsv", pd.DataFrame({"index": names.keys(), "name": names.values()}))
    regions = {"kind": "regions", "atlas": "slabs.nii.gz"}
    assert "Region tiny" in derive("raw", here / "out", features={"r": regions}, expect=65).text
    derive("raw", here / "out", features={"r": regions | {"exclude": ["tiny"]}})
    painted = statmap(here / "out", "weight")
    np.testing.assert_array_equal(painted != 0, labels != 0)
    assert len(np.unique(painted)) == 5
    run("raw", "means", "participant", "--study", "out.toml", "--participant-label", 10)
    expected = {names[label]: volume[labels == label].mean() for label in (40, 3, 1007, 12)}
    assert prepared("means", "r").loc["sub-10"].to_dict() == pytest.approx(expected)
