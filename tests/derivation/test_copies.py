"""One person is one person."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import bidsssm
from bidsssm.demo.clinical_measures import aseg_stats
from bidsssm.estimators.copies import find_copies
from bidsssm.inputs.identifiers import scan_key
from tests.helpers import (
    derive,
    edit_table,
    group_scores,
    new_dataset,
    person_scores,
    read_tsv,
    run,
    scan_of,
    sidecar,
    write_tables,
)
from tests.layouts import put

pytestmark = pytest.mark.slow

SVM = {"method": "ranked-svm", "repeats": 2, "folds": 5, "inner_folds": 3}


def again(cohort, person, shift):
    image = nib.load(scan_of(cohort, person))
    return nib.Nifti1Image(ndimage.shift(image.get_fdata(), (shift, 0, 0), order=1), image.affine)


@pytest.mark.parametrize("shift", [0, 0.01])
@pytest.mark.parametrize("cohort_of_copies", ["derivation", "validation"])
def test_copies_of_scans_count_once_and_are_never_prospective(
    dataset, derived, tmp_path, shift, cohort_of_copies
):
    people = [f"sub-{n:03}" for n in range(1, 29)]
    images = {f"{p[4:]}b": again(dataset, p, shift) for p in people}
    copies = new_dataset(tmp_path / "copies", images, scan_of(dataset, "sub-001"))
    for folder in copies.glob("sub-*"):
        folder.rename(dataset / folder.name)
    edit_table(
        dataset / "participants.tsv",
        lambda t: pd.concat(
            [t, t[:28].assign(participant_id=t["participant_id"] + "b", cohort=cohort_of_copies)]
        ),
    )
    keys = {"derive_on": {"cohort": "derivation"}}
    assert "sub-001 = sub-001b" in derive(dataset, tmp_path / "out", PDRP=keys).text
    found, clean = (sidecar(out)["Performance"] for out in (tmp_path / "out", derived))
    for kind in ("HeldOut", "Prospective"):
        assert [found[kind][k] for k in ("AUC", "Cases")] == [
            clean[kind][k] for k in ("AUC", "Cases")
        ]
    scores = group_scores(tmp_path / "out")
    own = scores.loc[[f"{p}b" for p in people]]
    assert (own["role"] == "copy").all() and own["is_held_out"].all()
    np.testing.assert_allclose(own["z"], scores.loc[people, "z"], atol=0.3)


def test_the_participant_level_knows_a_near_copy_from_a_stranger(cohort, derived, tmp_path):
    images = {"near": again(cohort, "sub-016", 0.01), "other": again(cohort, "sub-033", 0.01)}
    new = new_dataset(tmp_path / "new", images, scan_of(cohort, "sub-001"))
    run(new, tmp_path / "out", "participant", "--model", derived)
    scores = person_scores(tmp_path / "out")
    assert scores[["role", "status"]].values.tolist() == [
        ["copy", "flagged"],
        ["prospective", "scored"],
    ]


def test_rows_entered_again_with_noise_find_nothing(tmp_path):
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(100, 10, (40, 30)), 3, axis=0) * rng.normal(1, 0.01, (120, 30))
    labels = np.repeat(rng.permutation(["PD", "HC"] * 20), 3)
    data = write_tables(tmp_path / "d", {"diagnosis": labels}, t=pd.DataFrame(rows).add_prefix("m"))
    derive(
        data, tmp_path / "out", features={"t": {"kind": "table", "file": "phenotype/t.tsv"}}, x=SVM
    )
    held_out = sidecar(tmp_path / "out", "x")["Performance"]["HeldOut"]
    assert held_out["Cases"] == held_out["Controls"] == 20 and held_out["AUC"] < 0.7


@pytest.mark.parametrize(("people", "width"), [(12, 3), (40, 2), (40, 45), (150, 5)])
def test_strangers_are_hardly_ever_taken_for_copies(people, width):
    rng = np.random.default_rng(0)
    cohorts = rng.lognormal(0, 0.5, (100, people, width)) + np.arange(people)[:, None] % 2
    assert sum(bool(find_copies(rows, np.arange(people)).pairs) for rows in cohorts) <= 3


def test_real_strangers_and_real_follow_ups_are_not_copies(real_data):
    for name in (
        "oasis1/phenotype/volumes",
        "als-dti/phenotype/tracts",
        "travelling-heads/phenotype/volumes",
    ):
        table = read_tsv(real_data / f"{name}.tsv")
        values = table.select_dtypes("number").dropna(axis=1, how="all")
        values = ((values - values.mean()) / values.std()).dropna(axis=1, how="all").to_numpy()
        people = table["participant_id"].factorize()[0]
        assert all(people[a] == people[b] for a, b, _ in find_copies(values, people).pairs)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("P01_MR1.long.P01", ("sub-P01", "ses-MR1")),
        ("OAS2_0001_MR2.long.OAS2_0001_base", ("sub-OAS20001", "ses-MR2")),
        ("scan17.long.smith", ("sub-smith", "ses-scan17")),
        ("sub-01_ses-M006.long.sub-01_long-M000M006", ("sub-01", "ses-M006")),
        ("P01_MR1", ("sub-P01MR1", "")),
    ],
)
def test_longitudinal_names(name, key):
    assert scan_key(name) == key


@pytest.mark.parametrize("listed", ["P{0:02}_MR{1}", "P{0:02}_MR{1}.long.P{0:02}", "P{0:02}"])
def test_freesurfer_visits_are_visits_however_the_table_names_them(tmp_path, listed):
    rows = {}
    for number in range(16):
        for visit in (1, 2, 3):
            text = aseg_stats(np.random.default_rng([number, visit]), number % 2)
            put(tmp_path / f"d/P{number:02}_MR{visit}.long.P{number:02}/stats/aseg.stats", text)
            rows[listed.format(number, visit)] = ("HC", "PD")[number % 2]
    write_tables(tmp_path / "d", {"participant_id": list(rows), "diagnosis": list(rows.values())})
    text = derive(
        tmp_path / "d", tmp_path / "out", features={"v": {"kind": "freesurfer"}}, x=SVM
    ).text
    scores = group_scores(tmp_path / "out", "x")
    assert "from 8 HC, 8 PD; 32 more" in text and "Left out" not in text
    assert set(scores.query("role == 'derivation'")["session_id"]) == {"ses-MR1"}
    assert scores.index.nunique() == 16 and scores["is_held_out"].all()


@pytest.mark.parametrize(("people", "times", "width"), [(12, 11, 60), (40, 3, 4)])
def test_many_copies_and_copies_of_a_few_measures_are_found(people, times, width):
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(size=(people, width)), times, axis=0)
    pairs = find_copies(rows + rng.normal(0, 0.05, rows.shape), np.arange(len(rows))).pairs
    true = sum(a // times == b // times for a, b, _ in pairs)
    assert true > 0.95 * max(len(pairs), people * times * (times - 1) / 2)


@pytest.mark.parametrize(
    "change",
    [lambda v: np.roll(v, 1, axis=1), lambda v: ndimage.gaussian_filter(v, 1.7)],
    ids=["moved", "smoothed"],
)
def test_real_scans_that_were_processed_again_are_found(real_data, change):
    scans = [nib.load(path) for path in sorted(real_data.glob("fdg-ad/sub-*/pet/*.nii.gz"))[:24]]
    small = np.diag([3, 3, 3, 1])
    images = [
        nib.Nifti1Image(f(np.nan_to_num(s.get_fdata()))[::3, ::3, ::3], s.affine @ small)
        for f in (np.copy, change)
        for s in scans
    ]
    result = bidsssm.derive(images, space="IXI549Space", bootstraps=0)
    assert (result.scores["role"][:24] == "derivation").all()
    assert (result.scores["role"][24:] == "copy").sum() >= 22
