"""FreeSurfer, tables and own segmentations: joined, derived from, and found again for scoring."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bidsssm.inputs.features.assembly import assemble
from bidsssm.inputs.readers.dataset import Dataset, read_dataset
from bidsssm.inputs.readers.needs import Needs
from bidsssm.inputs.scan_table import Chosen
from bidsssm.pipeline.cohorts import find_cohorts
from bidsssm.pipeline.study_file import parse_study, read_toml
from tests.helpers import derive, group_scores, person_scores, run, write_study
from tests.layouts import MNI, describe, prepared, put, put_image, raw_dataset
from tests.manual import follow

pytestmark = pytest.mark.usefixtures("here")

PEOPLE = {f"sub-{n:02}": "HC" if n <= 10 else "PD" for n in range(1, 21)}
ILL = np.array([group == "PD" for group in PEOPLE.values()])
QUICK = "repeats = 1\nfolds = 3\n"


def noise(seed):
    return np.random.default_rng(seed).normal(size=len(PEOPLE))


def write_aseg(folder, thalamus, putamen, version):
    name = "Left-Thalamus" + "-Proper" * (version < 7)
    icv = "IntraCranialVol, ICV" if version < 6 else "EstimatedTotalIntraCranialVol, eTIV"
    header = f"# Measure {icv}, Head, 1600000, mm^3\n# ColHeaders Volume_mm3 StructName\n"
    put(folder / "stats/aseg.stats", f"{header}{thalamus} {name}\n{putamen} Left-Putamen\n")


def test_a_freesurfer_model_scores_another_version():
    mmse, thalamus, putamen = 27 + noise(0), 7000 - 900 * ILL + 300 * noise(1), 5000 + noise(2)
    subjects = raw_dataset("raw", PEOPLE, mmse=mmse) / "derivatives/fmriprep/sourcedata/freesurfer"
    for person, *volumes in zip(PEOPLE, thalamus, putamen, strict=True):
        write_aseg(subjects / person, *volumes, version=7)
    clinic = raw_dataset("clinic", {"sub-a": "", "sub-b": ""}, mmse=[mmse[12]] * 2)
    write_aseg(clinic / "derivatives/freesurfer/sub-a", thalamus[12], putamen[12], version=5)
    write_aseg(clinic / "derivatives/freesurfer/sub-b", 0, putamen[12], version=6)
    follow("pipelines.md", "FreeSurfer", QUICK)
    expected = group_scores(Path("results"), "Morphometry").loc["sub-13", "score"]
    scores = person_scores(Path("scored"), "Morphometry")
    assert scores.loc["sub-a", "score"] == pytest.approx(expected)
    assert scores.loc["sub-b", "status"] == "declined"
    assert "Left-Thalamus" in scores.loc["sub-b", "reason"]


def test_derivatives_choose_between_freesurfer_runs():
    for name, thalamus in (("freesurfer6", 6000), ("freesurfer7", 7000)):
        write_aseg(describe("raw") / "derivatives" / name / "sub-01", thalamus, 5000, version=7)
    study = write_study(Path("s.toml"), {"v": {"kind": "freesurfer", "normalise_by": "icv"}})
    command = ("raw", "out", "participant", "--study", study)
    assert "2 FreeSurfer folders" in run(*command, expect=65).text
    run(*command, "--derivatives", "raw/derivatives/freesurfer7")
    assert prepared("out", "v").loc["sub-01", "Left-Thalamus"] == 7000 / 1600000


def test_a_mixture_of_freesurfers_two_streams_is_told(here):
    subjects = raw_dataset("raw", PEOPLE) / "derivatives/freesurfer"
    for number, person in enumerate(PEOPLE):
        write_aseg(subjects / (person + ".long.base" * (number < 5)), 7000 + number, 5000, 7)
    keys = {"features": {"v": {"kind": "freesurfer"}}, "x": {"method": "ranked-svm"}}
    assert "Only 5 of 20 scans" in derive("raw", here / "out", "--dry-run", **keys).text
    rows = (f"{p}{'.long.base' * (n < 3)}\t{7000 + n}\n" for n, p in enumerate(PEOPLE))
    keys["features"]["v"]["files"] = put(
        "aseg.txt", "Measure:volume\tLeft-Thalamus\n" + "".join(rows)
    )
    assert "Only 3 of 20 scans" in derive("raw", here / "out", "--dry-run", **keys).text


def test_a_table_of_another_parcellation_is_refused():
    table = put("lh.txt", "lh.aparc.DKTatlas.thickness\tlh_insula_thickness\nsub-01\t2.5\n")
    features = {"kind": "freesurfer", "measure": "thickness", "files": table}
    command = (describe("raw"), "out", "participant", "--study", Path("s.toml"))
    write_study(command[-1], {"t": features})
    assert "parcellation aparc.DKTatlas, not aparc" in run(*command, expect=65).text
    write_study(command[-1], {"t": features | {"parcellation": "aparc.DKTatlas"}})
    run(*command)
    assert prepared("out", "t").loc["sub-01", "lh_insula"] == 2.5


def test_real_freesurfer_output_of_one_version_scores_another(real_data, here):
    data = real_data / "freesurfer"
    thickness = {"t": {"kind": "freesurfer", "measure": "thickness"}}
    sexes = {"method": "ranked-svm", "group_column": "sex", "case": "F", "control": "M"}
    sexes |= {"repeats": 1, "folds": 3, "max_features": 3}
    derive(data / "v7-dataset", here / "out", features=thickness, Sex=sexes)
    assert len(group_scores(here / "out", "Sex")["score"].dropna()) == 50
    shutil.copytree(data / "v6-subject", describe("new") / "derivatives/freesurfer/sub-six")
    run("new", "scored", "participant", "--model", "out")
    assert person_scores(here / "scored", "Sex").loc["sub-six", "status"] != "declined"


def test_tables_are_found_again_and_what_is_lacking_is_named():
    sex = np.where(ILL ^ (np.arange(20) % 10 == 0), "M", "F")
    tracts = pd.DataFrame(
        {"participant_id": list(PEOPLE), "fa": 5 - ILL + noise(1) / 2, "by": "JS"}
    )
    put(raw_dataset("raw", PEOPLE, mmse=27 + noise(0), sex=sex) / "phenotype/tracts.tsv", tracts)
    new = {"sub-same": "m", "sub-nofa": "M", "sub-nosex": "n/a", "sub-other": "X"}
    raw_dataset("clinic", dict.fromkeys(new, ""), MMSE=27 + noise(0)[12], Sex=list(new.values()))
    rows = "".join(f"{person[4:]};{tracts['fa'][12]}\n" for person in new if person != "sub-nofa")
    put("clinic/tracts.csv", "ID;FA\n" + rows.replace(".", ","))
    follow("pipelines.md", "Plain tables", QUICK)
    scores = person_scores(Path("scored"), "Tracts")
    expected = group_scores(Path("results"), "Tracts").loc["sub-13", "score"]
    assert scores["score"].dropna().to_dict() == {"sub-same": pytest.approx(expected)}
    for person, column in (("sub-nofa", "fa"), ("sub-nosex", "sex"), ("sub-other", "sex")):
        assert f"needs: {column}" in scores.loc[person, "reason"]
    command = (
        "clinic",
        "again",
        "participant",
        "--model",
        "results",
        "--participant-label",
        "same",
    )
    Path("clinic/tracts.csv").rename("export.csv")
    assert "needs a table named tracts, with fa" in run(*command, expect=66).text
    run(*command, "--tables", "export.csv")
    assert person_scores(Path("again"), "Tracts")["score"].item() == pytest.approx(expected)
    put("export.csv", "ID;FA\nsame;0,4 (left)\n")
    assert "'0,4 (left)' on line 2" in run(*command, "--tables", "export.csv", expect=65).text


def test_an_extra_table_is_never_ignored_nor_taken_for_another_measure(here):
    raw_dataset("raw", PEOPLE, mmse=27 + noise(3))
    values = {"fa": (5 - 2 * ILL + noise(1) / 2).round(4), "md": (8 + ILL + noise(2) / 2).round(4)}
    for name, column in values.items():
        put(f"{name}.tsv", pd.DataFrame({"participant_id": list(PEOPLE), "tract": column}))
    rows = (f"{p}\t{v:.1f}\n" for p, v in zip(PEOPLE, 7000 + 300 * noise(4), strict=True))
    put("aseg.txt", "Measure:volume\tLeft-Thalamus\n" + "".join(rows))
    features = {name: {"kind": "table", "file": f"{name}.tsv"} for name in values}
    features["v"] = {"kind": "freesurfer", "files": "aseg.txt"}
    keys = {"method": "ranked-svm", "features": list(features), "repeats": 1, "folds": 3}
    derive("raw", here / "out", features=features, x=keys)
    expected = group_scores(here / "out", "x").at["sub-13", "score"]

    put("fix.csv", "id,Tract\n13,5.5\n")
    told = f"'{values['fa'][12]}' in "
    assert (
        told
        in derive(
            "raw", here / "o", "--tables", "fix.csv", features=features, x=keys, expect=65
        ).text
    )
    flags = (
        "--model",
        "out",
        "--participant-label",
        13,
        "--tables",
        "fa.tsv",
        "md.tsv",
        "aseg.txt",
    )
    assert told in run("raw", "new", "participant", *flags, "fix.csv", expect=65).text
    run("raw", "new", "participant", *flags)
    assert person_scores(here / "new", "x")["score"].item() == pytest.approx(expected)


def test_features_are_joined_by_participant_and_session(here):
    visits = pd.MultiIndex.from_product(
        [PEOPLE, ["1", "2"]], names=["participant_id", "session_id"]
    )
    thalamus = 7000 + 300 * np.concatenate([noise(1), noise(2)]) - 900 * ILL.repeat(2)
    raw_dataset("raw", PEOPLE, age=60 + noise(0))
    for (person, session), volume in zip(visits, thalamus, strict=True):
        write_aseg(Path(f"raw/derivatives/freesurfer/{person}_ses-{session}"), volume, 5e3, 7)
    # A copy of the volume, in reverse order and with identifiers as a spreadsheet leaves them.
    copy = visits.to_frame(index=False).assign(copy=thalamus)[:0:-1]
    put("raw/copy.tsv", copy.assign(participant_id=copy["participant_id"].str[4:].astype(int)))
    features = {
        "v": {"kind": "freesurfer", "include": ["Left-Thalamus"]},
        "c": {"kind": "table", "file": "copy.tsv"},
        "a": {"kind": "table", "columns": ["age"]},
    }
    both = {"method": "sparse-logistic", "features": list(features)}
    text = derive("raw", here / "out", "--dry-run", features=features, Both=both).text
    assert "(has no c): sub-01 ses-1" in text and "HC: sub-01 ses-2, sub-02 ses-1," in text
    study = parse_study(read_toml(here / "out.toml"), "", [here / "raw"])
    table = read_dataset(
        Dataset(here / "raw", {}), Needs.of_features(study.used_features), Chosen()
    )
    (inputs,) = find_cohorts(table, study)
    cohort, sets = inputs.cohort, inputs.sets
    expected = np.column_stack([thalamus, thalamus, 60 + noise(0).repeat(2)])[1:]
    np.testing.assert_allclose(assemble(sets, [[]] * 3).values, expected)
    assert list(cohort.participants) == [person for person, _ in visits[1:]]


def test_qsirecon_qmri_and_own_segmentations():
    root = raw_dataset("raw", PEOPLE, icv=1e6 + 1e3 * np.arange(20)) / "derivatives"
    nested = describe(describe(root / "qsirecon", "QSIRecon") / "derivatives/qsirecon-DSIStudio")
    template = np.array([[6.0, 0, 0, -42], [0, 6, 0, -42], [0, 0, 6, -24], [0, 0, 0, 1]])
    fa, iron = 0.4 + noise(0) / 50, 30 + 5 * ILL + noise(1)
    for at, person in enumerate(PEOPLE):
        stem = nested / person / "dwi" / f"{person}_{MNI}"
        put_image(f"{stem}_model-tensor_param-fa_dwimap", np.full((15, 15, 10), fa[at]), template)
        for other in ("model-tensor_param-md", "model-dki_param-fa"):
            Path(f"{stem}_{other}_dwimap.nii.gz").touch()
        # Each person's own numbers for the regions, and a map on a coarser grid.
        labels, stem = np.zeros((8, 8, 30)), root / "hmri" / person / "anat" / person
        labels[:4, :, : at + 2], labels[4:, :, :2] = at + 2, 1
        put_image(f"{stem}_desc-nuclei_dseg", labels, np.diag([1, 1, 1.5, 1]))
        put(f"{stem}_desc-nuclei_dseg.tsv", f"index\tname\n1\tred\n{at + 2}\tnigra\n")
        r2star = np.full((4, 4, 30), 20.0)
        r2star[:2] = iron[at]
        put_image(f"{stem}_R2starmap", r2star, np.diag([2, 2, 1.5, 1]))
    follow("pipelines.md", "QSIRecon and qMRI", QUICK)
    run("raw", "values", "participant", "--study", "nuclei.toml", "--participant-label", 13)
    np.testing.assert_allclose(prepared("values", "fa").loc["sub-13"], [fa[12]] * 6, rtol=1e-6)
    means, sizes = (prepared("values", name).loc["sub-13"].to_dict() for name in ("iron", "size"))
    assert means == pytest.approx({"nigra": iron[12], "red": 20})
    assert sizes == pytest.approx({"nigra": 32 * 14 * 1.5 / 1.012e6, "red": 96 / 1.012e6})
    run("raw", "scored", "participant", "--model", "results", "--participant-label", 13)
    expected = group_scores(Path("results"), "Nuclei").loc["sub-13", "score"]
    assert person_scores(Path("scored"), "Nuclei")["score"].item() == pytest.approx(expected)


def test_a_table_of_regions_gives_a_pattern_up_to_the_limit(here):
    values = np.random.default_rng(0).normal(np.arange(10, 2011), 0.1, (20, 2001))
    values[ILL, 0] *= 0.8
    table = pd.DataFrame(values, pd.Index(PEOPLE, name="id")).add_prefix("r").reset_index()
    put(raw_dataset("raw", PEOPLE) / "uptake.tsv", table)
    regions = {"kind": "regions", "file": "uptake.tsv"}
    assert "limit of 2000" in derive("raw", here / "out", features={"r": regions}, expect=65).text
    derive("raw", here / "out", features={"r": regions | {"include": ["r?"]}})
    scores = group_scores(here / "out")["score"].to_numpy()
    assert np.corrcoef(scores, np.log(values[:, 0]))[0, 1] < -0.99
