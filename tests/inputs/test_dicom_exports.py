"""An export is sorted into people and studies, and each study's series is chosen by one rule."""

import io
import shutil
import zipfile
from datetime import datetime

import numpy as np
import pydicom
import pytest
from pydicom.fileset import FileSet

from bidsssm.core.errors import InputError
from bidsssm.inputs.dicom import export_files, headers
from bidsssm.inputs.dicom.patient_record import PatientRecord
from bidsssm.inputs.dicom.protocol_tags import protocol_of
from bidsssm.inputs.loose.import_settings import IMAGE_KINDS, Stated
from bidsssm.inputs.loose.series_choice import only_choice, read_export
from tests.dicom import AS_CT, AS_NAC, IDENTITY, saved, slices_of, write_series, write_study

VOLUME = np.random.default_rng(0).uniform(1, 9000, (8, 8, 8))
AFFINE = np.diag([4.0, 4, 4, 1])
LATER = datetime(2025, 4, 6, 9)
ONE_STUDY = {"StudyInstanceUID": "1.2.3"}


def stated(**options):
    return Stated(entities=IMAGE_KINDS["pet"], space="native", **options)


def zipped(folder):
    return folder.parent / shutil.make_archive(folder, "zip", folder)


def as_nested_zip(folder):
    outer = folder.parent / "outer"
    outer.mkdir()
    zipped(folder).rename(outer / "study.ZIP")
    return zipped(outer)


def as_disc(folder):
    files = FileSet()
    for path in sorted(folder.rglob("*.dcm")):
        image = pydicom.dcmread(path)
        image.StudyID = "1"
        files.add(image)
    disc = folder.parent / "disc"
    files.write(disc)
    write_series(disc / "someone else's", VOLUME, AFFINE, PatientID="Z9")
    (disc / "PT000000").rename(disc / "pt000000")
    return disc / "DICOMDIR"


@pytest.mark.parametrize("packed", [lambda folder: folder, zipped, as_nested_zip, as_disc])
def test_a_study_is_the_same_in_any_wrapping(tmp_path, packed):
    folder = write_study(tmp_path / "study", VOLUME, AFFINE)
    (folder / "viewer.exe").write_bytes(b"MZ" + bytes(5000))
    choice = only_choice(packed(folder), stated())
    np.testing.assert_allclose(choice.series.image().get_fdata()[:, ::-1], VOLUME, atol=0.2)
    assert sorted(choice.passed_over) == [
        "CT series 2 “CT head” (not PET)",
        "PET series 4 “Brain NAC” (not corrected for attenuation)",
        "PET series 500 “Fused” (a picture or a document)",
    ]


@pytest.mark.parametrize(
    ("second", "counts"),
    [
        ({}, [2]),
        ({"PatientName": "Toboso^Dulcinea"}, [2]),
        ({"PatientID": "Z1"}, [1, 1]),
        ({"PatientBirthDate": "19530413"}, [1, 1]),
        ({"PatientSex": "M"}, [1, 1]),
        ({"PatientName": "Panza^Teresa"}, [1, 1]),
        ({"PatientName": "Panza^Teresa", "PatientBirthDate": ""}, [1, 1]),
    ],
)
def test_studies_are_one_persons_only_if_nothing_speaks_against_it(tmp_path, second, counts):
    write_series(tmp_path / "a", VOLUME, AFFINE, begun=LATER, **second)
    write_series(tmp_path / "b", VOLUME, AFFINE)
    people = read_export(tmp_path, stated()).people
    assert list(map(len, people)) == counts
    assert people[-1][0].session == "20240305"


@pytest.mark.parametrize("number", ["", "ANON", "Anonymous", "000000", "REDACTED", "123456"])
def test_people_whom_an_anonymiser_named_alike_stay_apart(tmp_path, number):
    for begun in (LATER, LATER.replace(year=2026)):
        write_series(tmp_path, VOLUME, AFFINE, begun=begun, PatientID=number, PatientName="Anon")
    assert list(map(len, read_export(tmp_path, stated()).people)) == [1, 1]


@pytest.mark.parametrize(
    ("lesser", "why"),
    [
        ({"drug": {"Radiopharmaceutical": "Amyvid"}}, "another tracer"),
        ({"SeriesDescription": "PET WB"}, "not of the brain alone"),
        ({"affine": np.diag([4.0, 4, 80, 1])}, "not of the brain alone"),
        ({"injected": 0}, "other minutes"),
        ({"ImageType": ["DERIVED", "PRIMARY"]}, "derived"),
    ],
)
def test_the_fitter_series_is_chosen(tmp_path, lesser, why):
    usual = ONE_STUDY | {"affine": AFFINE, "injected": 1800}
    write_series(tmp_path / "a", VOLUME, **usual | lesser, SeriesNumber=8)
    write_series(tmp_path / "b", VOLUME, **usual)
    choice = only_choice(tmp_path, stated(tracer="FDG"))
    assert choice.series.number == "3" and why in choice.passed_over[0]
    assert only_choice(tmp_path, stated(tracer="FDG", series=["8"])).series.number == "8"


def test_equal_series_are_left_to_the_user(tmp_path):
    write_series(tmp_path, VOLUME, AFFINE, **ONE_STUDY)
    write_series(tmp_path, VOLUME, AFFINE, **ONE_STUDY, SeriesNumber=5, SeriesDescription="Sharp")
    with pytest.raises(InputError, match=r"(?s)equally fit.*--series"):
        only_choice(tmp_path, stated())
    assert only_choice(tmp_path, stated(series=["sharp"])).series.number == "5"
    with pytest.raises(InputError, match="has no corrected PET series 6"):
        only_choice(tmp_path, stated(series=["6"]))


def test_no_lesser_series_stands_in_for_a_damaged_one(tmp_path):
    write_series(tmp_path / "body", VOLUME, AFFINE, **ONE_STUDY, SeriesDescription="PET WB")
    next(write_series(tmp_path / "head", VOLUME, AFFINE, **ONE_STUDY).glob("*-3.dcm")).unlink()
    with pytest.raises(InputError, match="missing slices"):
        only_choice(tmp_path, stated())


def test_only_a_study_whose_pet_cannot_be_used_is_a_problem(tmp_path):
    write_series(tmp_path / "1", VOLUME, AFFINE)
    write_series(tmp_path / "2", VOLUME, AFFINE, begun=LATER, drug={"Radiopharmaceutical": "PiB"})
    write_series(tmp_path / "3", VOLUME, AFFINE, **AS_CT, PatientID="Z1")
    write_series(tmp_path / "4", VOLUME, AFFINE, **AS_NAC, PatientID="Z2")
    export = read_export(tmp_path, stated(tracer="FDG"))
    assert len(export.choices) == 1 and len(export.passed_over) == 2
    (problem,) = export.problems.gathered
    assert "person 3 of 3" in problem.where and "not corrected" in problem.cause


@pytest.mark.parametrize(
    "typed", [IDENTITY["PatientID"], "MUELLER", "muller", "12.04.53", "120453", "12Apr53", "NA"]
)
def test_a_description_that_names_the_patient_is_not_shown(tmp_path, typed):
    person = {"PatientName": "Müller^Na", "PatientBirthDate": "19530412"}
    write_series(tmp_path, VOLUME, AFFINE, SeriesDescription=f"AC {typed}", **person)
    assert only_choice(tmp_path, stated()).series.title == "PET series 3"


def zip_of(name, content, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("spoilt", "words"),
    [
        (lambda whole: whole[:-200], "is a damaged or incomplete zip"),
        (lambda whole: zip_of("a.zip", whole[:-200]), "holds a damaged"),
        (lambda whole: zip_of("a.zip", zip_of("b.zip", whole)), "nested more than 2 deep"),
        (lambda _: zip_of("slice", bytes(2**26 + 1)), "times larger when unpacked"),
    ],
)
def test_a_bad_zip_is_refused(tmp_path, spoilt, words):
    path = zipped(write_series(tmp_path / "study", VOLUME, AFFINE))
    path.write_bytes(spoilt(path.read_bytes()))
    with pytest.raises(InputError, match=words):
        read_export(path, stated())


def test_a_damaged_zip_does_not_keep_the_others_from_being_read(tmp_path):
    whole = zipped(write_series(tmp_path / "first", VOLUME, AFFINE))
    (tmp_path / "second.zip").write_bytes(whole.read_bytes()[:-200])
    export = read_export(tmp_path, stated())
    assert len(export.choices) == 1 and "second.zip" in export.problems.gathered[0].where


def test_a_zip_of_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(export_files, "MOST_FILES", 5)
    with pytest.raises(InputError, match="more than 5 files"):
        read_export(zipped(write_series(tmp_path / "study", VOLUME, AFFINE)), stated())


def test_a_changed_byte_in_a_zips_pixels_is_noticed(tmp_path):
    folder = write_series(tmp_path / "study", np.tile(VOLUME, (20, 20, 1)), AFFINE)
    with zipfile.ZipFile(tmp_path / "study.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    content = bytearray((tmp_path / "study.zip").read_bytes())
    content[40_000] ^= 0xFF
    (tmp_path / "study.zip").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        only_choice(tmp_path / "study.zip", stated()).series.image()


def test_processes_that_share_the_headers_find_the_same(tmp_path, monkeypatch):
    name = {"SpecificCharacterSet": "ISO_IR 144", "PatientName": "Иванова^Мария"}
    export = zipped(write_study(tmp_path / "study", VOLUME, AFFINE, **name))
    monkeypatch.setattr(headers, "_FILES_A_PROCESS", 1)
    alone, shared = (read_export(export, stated(), processes=count).choices[0] for count in (1, 3))
    assert shared.passed_over == alone.passed_over and shared.series.planes == alone.series.planes
    assert shared.series.patient.name == "Иванова, Мария"


@pytest.mark.parametrize(
    "description", ["Brain No CTAC", "Gehirn unkorrigiert", "non-AC", "w/o AC", "non corrigee"]
)
def test_a_description_can_show_a_series_to_be_uncorrected(tmp_path, description):
    write_series(tmp_path, VOLUME, AFFINE, SeriesDescription=description, CorrectedImage=None)
    with pytest.raises(InputError, match="not corrected for attenuation"):
        only_choice(tmp_path, stated())


def test_an_anonymisers_one_date_does_not_order_visits_by_the_time_of_day(tmp_path):
    for hour in (10, 14):
        write_series(tmp_path, VOLUME, AFFINE, begun=datetime(1900, 1, 1, hour))
    (problem,) = read_export(tmp_path, stated()).problems.gathered
    assert "for lack of a real date" in problem.cause


@pytest.mark.parametrize("packed", [lambda folder: folder, zipped])
def test_a_dicomdir_shows_that_a_series_was_not_copied(tmp_path, packed):
    disc = as_disc(write_study(tmp_path / "study", VOLUME, AFFINE)).parent
    shutil.rmtree(disc / "someone else's")
    assert read_export(packed(disc), stated()).problems.gathered == []
    shutil.rmtree(next(disc.rglob("SE000002")))
    (problem,) = read_export(packed(disc), stated()).problems.gathered
    assert "its DICOMDIR lists" in problem.cause


def test_a_file_that_ends_within_its_header_is_named(tmp_path):
    write_series(tmp_path / "a", VOLUME, AFFINE)
    first, *others = write_series(tmp_path / "b", VOLUME, AFFINE, PatientID="Z1").iterdir()
    first.write_bytes(first.read_bytes()[:700])
    for path in others:
        path.unlink()
    assert len(read_export(tmp_path, stated()).problems.gathered) == 1


@pytest.mark.parametrize(
    ("age", "born", "expected"),
    [("", "19960306", "27"), ("", "19960305", "28"), ("", "19000101", None), ("070Y", "", "70")],
)
def test_an_age_that_is_not_stated_is_that_on_the_day_of_the_scan(tmp_path, age, born, expected):
    tags = {"PatientAge": age, "PatientBirthDate": born, "begun": datetime(2024, 3, 5, 9)}
    write_series(tmp_path / "scan", VOLUME, AFFINE, **tags)
    assert only_choice(tmp_path / "scan", stated()).series.facts.get("age") == expected


@pytest.mark.parametrize(
    ("tags", "tracer"),
    [
        ({"ProtocolName": "Florbetaben_Brain"}, "FLORBETABEN"),
        ({"SeriesDescription": "Amyloid Brain"}, "amyloid"),
        ({"StudyDescription": "PET CT Brain Amyloid (Florbetaben)"}, "FLORBETABEN"),
        ({"StudyDescription": "Brain FDG and amyloid"}, "FDG"),
        ({"StudyDescription": "Amyloid PET", "SeriesDescription": "FDG brain"}, "FDG"),
    ],
)
def test_the_narrowest_description_that_names_a_tracer_counts(tags, tracer):
    first, *_ = slices_of(VOLUME, AFFINE, **tags)
    assert protocol_of(first, PatientRecord.of(first))["TracerName"] == tracer


def test_ges_own_tags_tell_its_reconstructions_apart():
    def protocol(method, filter_mm):
        first, *_ = slices_of(VOLUME, AFFINE, ReconstructionMethod=method)
        block = first.private_block(9, "GEMS_PETD_01", create=True)
        for offset, value in ((0xB2, 4), (0xB3, 16), (0xBA, 1)):
            block.add_new(offset, "SS", value)
        block.add_new(0xBB, "FL", filter_mm)
        return protocol_of(first, PatientRecord.of(first))

    usual = protocol("VPFX", 6.4)
    assert (usual["ReconFilterSize"], usual["ReconMethodParameterValues"]) == (6.4, [16, 4])
    assert protocol("VPFX", 2) != usual != protocol("VPFXS", 6.4)


def test_a_syntax_that_may_lose_detail_is_taken_to_unless_the_file_says_otherwise(tmp_path):
    saved(tmp_path / "scan", slices_of(VOLUME, AFFINE), pydicom.uid.JPEGLSNearLossless)
    with pytest.raises(InputError, match="compressed with loss"):
        only_choice(tmp_path / "scan", stated())


@pytest.mark.parametrize("kept", [0, 400])
def test_a_study_whose_files_are_all_spoilt_is_not_lost_in_silence(tmp_path, kept):
    write_series(tmp_path / "export" / "early", VOLUME, AFFINE)
    (tmp_path / "export" / ".nomedia").touch()
    assert not read_export(tmp_path / "export", stated()).problems.gathered
    for path in write_series(tmp_path / "export" / "late", VOLUME, AFFINE, begun=LATER).iterdir():
        path.write_bytes(path.read_bytes()[:kept])
    export = read_export(tmp_path / "export", stated())
    (problem,) = export.problems.gathered
    assert len(export.choices) == 1 and "9 files that are empty or cut short" in problem.cause


def test_an_anonymisers_counter_alone_does_not_make_one_person(tmp_path):
    nobody = {"PatientID": "Anon1", "PatientName": "Anonymous", "PatientBirthDate": ""}
    for begun in (LATER, LATER.replace(year=2026)):
        write_series(tmp_path, VOLUME, AFFINE, begun=begun, **nobody)
    assert list(map(len, read_export(tmp_path, stated()).people)) == [1, 1]


def test_twins_under_one_number_stay_apart(tmp_path):
    for begun, name in ((LATER, "Smith^Anna"), (LATER.replace(year=2026), "Smith^Maria")):
        write_series(tmp_path, VOLUME, AFFINE, begun=begun, PatientName=name)
    assert list(map(len, read_export(tmp_path, stated()).people)) == [1, 1]


def test_a_name_that_is_cut_short_is_not_shown(tmp_path):
    tags = {"PatientName": "Schwarzenberger^Karl", "SeriesDescription": "PET Brain Schwarzenb"}
    write_series(tmp_path, VOLUME, AFFINE, **tags)
    assert only_choice(tmp_path, stated()).series.title == "PET series 3"
