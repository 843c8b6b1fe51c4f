"""Nothing is decided from a part of a name, or from where a column stands."""

import json

import numpy as np
import pandas as pd
import pytest

from bidsssm.core.errors import InputError
from bidsssm.core.sites import Site, Sites, scanner_key
from bidsssm.inputs.features.common_kind import shared_description
from bidsssm.inputs.features.compatibility import attenuation_fault
from bidsssm.inputs.features.smoothness import Smoothness
from bidsssm.inputs.freesurfer.subject_measures import volume_name
from bidsssm.inputs.freesurfer.subjects import final_runs
from bidsssm.inputs.readers.dataset import Dataset, read_dataset
from bidsssm.inputs.readers.needs import Needs
from bidsssm.inputs.scan_table import Chosen
from bidsssm.inputs.tables.keyed import KeyedTable
from bidsssm.workflow.plugin_choice import choose_plugin
from bidsssm.workflow.request import Resources
from tests.helpers import derive, group_scores, write_tables
from tests.layouts import describe, put


def scans(root, *sidecars, entities=""):
    for number, sidecar in enumerate(sidecars):
        stem = describe(root) / f"sub-{number}/pet/sub-{number}{entities}_pet"
        put(f"{stem}.nii.gz", "")
        put(f"{stem}.json", sidecar)
    return read_dataset(Dataset(root, {"raw": root}), Needs(files=True), Chosen()).files


def test_a_citation_does_not_define_a_scan_and_a_reference_region_does(tmp_path):
    cited = ({"AttenuationCorrectionMethodReference": f"Author {year}"} for year in (2002, 2003))
    assert shared_description("x", scans(tmp_path / "a", *cited)) == {}
    scaled = ({"ReferenceRegion": region} for region in ("pons", "cerebellum"))
    with pytest.raises(InputError, match="differ in ReferenceRegion"):
        shared_description("x", scans(tmp_path / "b", *scaled))


@pytest.mark.parametrize(
    ("stated", "label", "is_refused"),
    [
        ("none", "", True),
        ("Not corrected", "", True),
        ("CT", "_rec-nacdyn", True),
        ("CT", "_rec-osemNAC", True),
        ("no-rod transmission scan", "", False),
        ("CT", "_rec-nacc", False),
    ],
)
def test_an_uncorrected_scan_is_known_by_whole_words(tmp_path, stated, label, is_refused):
    (file,) = scans(tmp_path, {"AttenuationCorrection": stated}, entities=label)
    assert bool(attenuation_fault(file)) == is_refused


@pytest.mark.parametrize(
    ("description", "is_smoothed"),
    [
        ("Smoothed with a Gaussian", True),
        ("unsmoothed", False),
        ("without any smoothing", False),
        ("non-smoothed", False),
        ("From the SMOOTHIE study", False),
    ],
)
def test_smoothing_is_known_by_whole_words(tmp_path, description, is_smoothed):
    (file,) = scans(tmp_path, {"Description": description})
    assert Smoothness.of(file).described_as_smoothed == is_smoothed


def test_a_width_in_a_name_keeps_its_decimals(tmp_path):
    (file,) = scans(tmp_path, {}, entities="_fwhm-7p5")
    assert Smoothness.of(file).fwhm == 7.5


def test_freesurfers_summaries_and_averages_are_known_by_their_whole_names():
    assert volume_name("BrainSegVolNotVent") is None and volume_name("MaskVol-to-eTIV") is None
    assert volume_name("Left-Volume-Of-Interest") == "Left-Volume-Of-Interest"
    assert final_runs(["fsaverage", "fsaverage5", "fsaverage_jones"]) == {"fsaverage_jones"}


@pytest.mark.parametrize("combined", [False, True])
def test_joined_runs_keep_the_first_runs_clock(tmp_path, combined):
    for run, start in ((10, -7200), (2, -3600), (1, -1800)):
        put(describe(tmp_path) / f"sub-1/pet/sub-1_run-{run}_pet.json", {"InjectionStart": start})
    made = describe(tmp_path / "derivatives/petprep", "PETPrep")
    put(made / f"sub-1/pet/sub-1{'' if combined else '_run-2'}_tacs.tsv", "frame_start\n0\n")
    table = read_dataset(Dataset(tmp_path, {"petprep": made}), Needs(files=True), Chosen())
    assert table.files[0].sidecar["InjectionStart"] == (-1800 if combined else -3600)


@pytest.mark.parametrize(
    ("source", "one", "other", "is_same"),
    [
        ("ManufacturersModelName", "Biograph 64_mCT", "Biograph_64_mCT", True),
        ("ManufacturersModelName", "Biograph 64", "Biograph 6", False),
        ("Manufacturer", "GE MEDICAL SYSTEMS", "GE", True),
        ("site", "1", "1.0", True),
        ("site", "Zürich U.S.Z.", "Zurich USZ", True),
        ("site", "1.1", "11", False),
        ("site", "1-11", "11-1", False),
    ],
)
def test_two_spellings_are_one_scanner(source, one, other, is_same):
    assert (scanner_key(source, one) == scanner_key(source, other)) == is_same
    sites = Sites(known=(Site(name="known", signatures=({source: one},)),))
    assert (sites.match({source: other}).site == "known") == is_same


def test_a_jobs_memory_may_be_given_for_each_cpu(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "512")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert choose_plugin(Resources()).memory_gb <= 1.5


def test_an_identical_row_counts_once_and_all_that_differ_are_named(tmp_path):
    rows = [f"{n},{60 + n},F\n" for n in range(1, 31)]
    twice = put(tmp_path / "a.csv", "".join(["id,age,sex\n", *rows, *rows[:23], "24,84.0,f\n"]))
    table = KeyedTable(twice)
    table.check()
    assert table.rows_for([("sub-5", ""), ("sub-24", "")]) == [[4], [23]]
    torn = [f"{n},20,F\n" for n in range(24, 31)]
    with pytest.raises(InputError) as refused:
        KeyedTable(put(tmp_path / "b.csv", "".join(["id,age,sex\n", *rows * 2, *torn]))).check()
    message = str(refused.value)
    assert message.count("(lines") == 7 and "with age 90 or 90 or 20" in message


@pytest.mark.parametrize(
    "others",
    [{}, {"SUB_ID": range(5001, 5043), "subject": range(5001, 5043)}],
    ids=["alone", "ids"],
)
def test_the_identifier_column_is_the_one_that_matches_the_scans(tmp_path, others):
    rng, names = np.random.default_rng(0), [f"Pitt_00{5001 + n}" for n in range(40)]
    values = pd.DataFrame(rng.lognormal(1, 0.1, (40, 12))).add_prefix("r")
    groups = ["HC", "PD"] * 20
    features = {"t": {"kind": "regions", "file": "phenotype/t.tsv"}}
    for name in ("plain", "odd"):
        facts = {"participant_id": names, "diagnosis": groups}
        write_tables(tmp_path / name, facts, t=values.assign(participant_id=names))
    odd = {**others, "diagnosis": [*groups, "HC", "PD"], "FILE_ID": names + ["no_filename"] * 2}
    put(tmp_path / "odd/participants.tsv", pd.DataFrame(odd)[::-1])
    for name in ("plain", "odd"):
        derive(tmp_path / name, tmp_path / f"{name}-out", features=features)
    pd.testing.assert_frame_equal(*(group_scores(tmp_path / f"{n}-out") for n in ("plain", "odd")))


def test_a_column_that_names_someone_else_is_never_the_identifier(tmp_path):
    path = put(tmp_path / "t.csv", "id,twin_id,age\nx1,a1,60\nx2,a2,70\n")
    assert KeyedTable(path, known={"sub-a1", "sub-a2"}).participants == ["sub-x1", "sub-x2"]
    path = put(tmp_path / "u.csv", "first,second,age\na1,a2,60\na2,a1,70\n")
    with pytest.raises(InputError, match="several columns"):
        KeyedTable(path, known={"sub-a1", "sub-a2"})


def test_a_second_header_in_another_order_is_refused(tmp_path):
    path = put(tmp_path / "t.csv", "id,age,mmse\n1,70,28\nid,mmse,age\n2,29,71\n")
    with pytest.raises(InputError, match="line 3: is a second header"):
        KeyedTable(path)


def test_scans_that_name_no_scanner_are_a_site_and_another_setting_is_named(dataset, tmp_path):
    for number, path in enumerate(sorted(dataset.glob("sub-*/pet/*_pet.json"))):
        stated = {"ScatterCorrectionMethod": "model" if number % 3 else "none"}
        stated |= {"Manufacturer": "Siemens"} if number % 2 else {}
        put(path, json.loads(path.read_text()) | stated)
    text = derive(dataset, tmp_path / "out", "--dry-run").text
    assert "2 sites are told apart" in text and "differ in ScatterCorrectionMethod" in text


@pytest.mark.parametrize(
    "key, values, is_told",
    [
        ("ReconFilterSize", (2, 6), True),
        ("ReconFilterSize", (4, 4.0), False),
        ("ReconMethodParameterValues", ([4, 21], [42, 1]), True),
    ],
)
def test_another_reconstruction_is_another_site(dataset, tmp_path, key, values, is_told):
    for number, path in enumerate(sorted(dataset.glob("sub-*/pet/*_pet.json"))):
        put(path, json.loads(path.read_text()) | {key: values[number % 2]})
    text = derive(dataset, tmp_path / "out", "--dry-run").text
    assert (f"2 sites are told apart by {key}" in text) == is_told


SCANNED = [f"sub-{number:03}" for number in range(1, 21)]
SHUFFLED = [*range(20, 10, -1), *range(1, 11)]


def keyed(tmp_path, **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    return KeyedTable(put(tmp_path / "t.csv", text), known=SCANNED)


@pytest.mark.parametrize("header", ["RID", "PATNO", "subject"])
def test_a_running_number_beside_the_peoples_own_numbers_is_a_question(tmp_path, header):
    with pytest.raises(InputError, match="several columns that could name"):
        keyed(tmp_path, ID=range(1, 21), **{header: SHUFFLED})


def test_whole_identifiers_count_before_a_running_number(tmp_path):
    written = [f"sub-{number:03}" for number in SHUFFLED]
    assert keyed(tmp_path, ID=range(1, 21), bids_id=written).participants == written


def test_numbers_under_any_header_will_do_if_they_are_the_scans(tmp_path):
    table = keyed(tmp_path, row=range(1, 21), PATNO=SHUFFLED, age=[20, 19] * 10)
    assert table.participants == [f"sub-{number}" for number in SHUFFLED]
