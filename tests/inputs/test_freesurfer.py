import math

import pytest

from bidsssm.core.errors import InputError
from bidsssm.core.features import TOTAL_VOLUMES
from bidsssm.inputs.freesurfer.stats import read_subject
from bidsssm.inputs.freesurfer.subjects import find_subjects
from bidsssm.inputs.freesurfer.tables import read_stats_tables

VOLUMES = {"5th-Ventricle": 0, "Left-Cerebral-White-Matter": 240000, "Left-Thalamus": 7000.5}
THICKNESS = {"lh_G_and_S_x": 2.5, "rh_G_and_S_x": 2.75}


def write_subject(folder, version=7):
    icv = "IntraCranialVol, ICV" if version == 5 else "EstimatedTotalIntraCranialVol, eTIV"
    white = "lhCorticalWhiteMatter" if version == 5 else "lhCerebralWhiteMatter"
    thalamus = "Left-Thalamus" if version >= 7 else "Left-Thalamus-Proper"
    (folder / "stats").mkdir(parents=True)
    (folder / "stats/aseg.stats").write_text(
        f"# Measure {icv}, Head, 1500000.0, mm^3\n"
        f"# Measure {white}, {white}Vol, White, 240000, mm^3\n"
        "# Measure lhSurfaceHoles, lhSurfaceHoles, Holes, 6, unitless\n"
        "# NRows 3\n# ColHeaders Index NVoxels Volume_mm3 StructName\n"
        f"1 7100 7000.5 {thalamus}\n2 0 0.0 5th-Ventricle\n3 0 0.0 Left-Amygdala\n"
    )
    parcel = "G&S_x" if version == 6 else "G_and_S_x"
    for hemisphere, area, thickness in (("lh", 800, 2.5), ("rh", 900, 2.75)):
        (folder / f"stats/{hemisphere}.aparc.stats").write_text(
            f"# hemi {hemisphere}\n# Measure Cortex, WhiteSurfArea, Area, {area * 100}, mm^2\n"
            f"# Measure Cortex, MeanThickness, Mean, {thickness - 0.5}, mm\n"
            f"# Measure Cortex, CortexVol{'' if version == 6 else ','} Grey, 500000, mm^3\n"
            "# ColHeaders StructName NumVert SurfArea ThickAvg\n"
            f"unknown 5 4 1.0\n{parcel} 1000 {area} {thickness}\ninsula 0 0 0.000\n"
        )
    return folder


@pytest.mark.parametrize("version", [5, 6, 7])
@pytest.mark.parametrize(
    ("measure", "regions"),
    [
        ("volume", VOLUMES),
        ("thickness", THICKNESS),
        ("area", {"lh_G_and_S_x": 800, "rh_G_and_S_x": 900}),
    ],
)
def test_every_version_gives_the_same_measures(tmp_path, version, measure, regions):
    read = read_subject(write_subject(tmp_path, version), measure)
    assert read.regions == regions
    assert (read.icv, read.mean_thickness, read.total_area) == (1500000, 2.125, 170000)


def test_fastsurfer(tmp_path):
    stats = write_subject(tmp_path) / "stats"
    (stats / "aseg.stats").unlink()
    (stats / "aseg+DKT.stats").write_text(
        "# ColHeaders Volume_mm3 StructName\n7000.5 Left-Thalamus\n3000 ctx-lh-cuneus\n"
    )
    for side in ("lh", "rh"):
        (stats / f"{side}.aparc.stats").rename(stats / f"{side}.aparc.DKTatlas.mapped.stats")
    volumes = read_subject(tmp_path, "volume")
    assert volumes.regions == {"Left-Thalamus": 7000.5}
    assert math.isnan(volumes.icv)
    assert read_subject(tmp_path, "thickness", "aparc.DKTatlas").regions == THICKNESS
    with pytest.raises(InputError, match=r"among: aparc\.DKTatlas"):
        read_subject(tmp_path, "thickness")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("aseg", "3 0 0.0 Left-Amygdala\n", "", "2 of its 3 rows"),
        ("aseg", " 0.0 Left-Amygdala\n", "", "line 8 has 2 of 4"),
        ("aseg", "7000.5", "7000,5", "line 6 has '7000,5'"),
        ("lh.aparc", "hemi lh", "hemi rh", "hemisphere rh"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, old, new, message):
    path = write_subject(tmp_path) / f"stats/{name}.stats"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_subject(tmp_path, "volume" if name == "aseg" else "area")


def test_subjects_are_found_where_pipelines_keep_them(tmp_path):
    expected = {
        ("sub-01", ""): "derivatives/fmriprep/sourcedata/freesurfer/sub-01",
        ("sub-02", "ses-a"): "derivatives/smriprep/freesurfer/sub-02_ses-a",
        ("sub-03", "ses-1"): "derivatives/freesurfer/sub-03_ses-1.long.sub-03",
        ("sub-04", ""): "sourcedata/freesurfer/sub-04_ses-multi-32b3",
        ("sub-05", "ses-b"): "derivatives/fastsurfer/sub-05/ses-b",
        ("sub-PD6", ""): "freesurfer/PD_6",
    }
    passed_over = [f"derivatives/freesurfer/{n}" for n in ("sub-03", "sub-03_ses-1", "fsaverage")]
    for name in [*expected.values(), *passed_over]:
        write_subject(tmp_path / name)
    found = find_subjects([tmp_path, tmp_path / "derivatives/fmriprep"])
    assert found == {key: tmp_path / name for key, name in expected.items()}
    write_subject(tmp_path / "derivatives/freesurfer/sub-01")
    with pytest.raises(InputError, match="sub-01: has 2 FreeSurfer folders"):
        find_subjects([tmp_path])


@pytest.fixture
def tables(tmp_path):
    def tables(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.txt").write_text(text)
        return [tmp_path / f"{number}.txt" for number in range(len(texts))]

    return tables


ASEG = (
    "Measure:volume Left-Thalamus-Proper Left-Thalamus 5th-Ventricle Left-Amygdala "
    "lhCorticalWhiteMatterVol BrainSegVol SurfaceHoles EstimatedTotalIntraCranialVol\n"
    "sub-01 7000.5 0.0 0.0 0.0 240000 1200000 12 1500000\n"
    "/fs/sub-02_ses-a/ 0.0 7000.5 0.0 0.0 240000 1200000 12 1400000\n"
)
LEFT = "lh.aparc.thickness,lh_G&S_x_thickness,lh_MeanThickness_thickness\nsub-01,2.5,2.0\n"
RIGHT = LEFT.replace("lh", "rh").replace("2.5,2.0", "2.75,2.25")


def test_tables_give_the_names_of_the_stats_files(tables):
    volumes = read_stats_tables(tables(ASEG), "volume")
    assert list(volumes) == [("sub-01", ""), ("sub-02", "ses-a")]
    assert [(v.regions, v.icv) for v in volumes.values()] == [(VOLUMES, 1.5e6), (VOLUMES, 1.4e6)]
    (read,) = read_stats_tables(tables(LEFT, RIGHT, ASEG), "thickness").values()
    assert (read.regions, read.icv, read.mean_thickness) == (THICKNESS, 1.5e6, 2.125)
    assert math.isnan(read.total_area)


@pytest.mark.parametrize(
    ("texts", "measure", "message"),
    [
        ([LEFT], "area", "holds thickness, not area"),
        ([ASEG], "area", "no regional area"),
        ([ASEG.replace(":volume", ":mean")], "volume", "holds mean, not volume"),
        ([LEFT + "sub-01,2.6,2.0\n"], "thickness", "sub-01 twice"),
        ([LEFT, LEFT.replace("2.5", "2.6")], "thickness", "already given as 2.5"),
        (["Measure:volume\tsub-01\nLeft-Thalamus\t7000\n"], "volume", "--transpose"),
    ],
)
def test_a_wrong_table_is_refused(tables, texts, measure, message):
    with pytest.raises(InputError, match=message):
        read_stats_tables(tables(*texts), measure)


def cells(path, name, value):
    rows = [line.split() for line in path.read_text().splitlines() if not line.startswith("#")]
    return {row[name].removesuffix("-Proper"): float(row[value]) for row in rows}


def test_published_stats_files(real_data):
    subjects = find_subjects([real_data / "freesurfer/v7-dataset"])
    assert len(subjects) == 50
    names = set()
    for folder in [*subjects.values(), real_data / "freesurfer/v6-subject"]:
        volumes = read_subject(folder, "volume")
        names.add(tuple(volumes.regions))
        assert volumes.regions.items() > cells(folder / "stats/aseg.stats", 4, 3).items()
        assert f"Intracranial Volume, {volumes.icv:f}," in (folder / "stats/aseg.stats").read_text()
        for measure, place in (("area", 2), ("thickness", 4)):
            assert read_subject(folder, measure).regions == {
                f"{side}_{name}": value
                for side in ("lh", "rh")
                for name, value in cells(folder / f"stats/{side}.aparc.stats", 0, place).items()
            }
    assert [len(regions) for regions in names] == [49 + len(TOTAL_VOLUMES)]


def test_published_tables_agree_with_the_same_subjects_stats_files(real_data):
    paths = sorted((real_data / "freesurfer/stats2table").iterdir())
    read = read_stats_tables(paths, "thickness")
    assert [len(measures.regions) for measures in read.values()] == [68] * 226
    table = read["sub-0001", ""]
    files = read_subject(real_data / "freesurfer/v6-subject", "thickness")
    assert table.regions == files.regions
    assert (table.icv, table.mean_thickness) == (files.icv, files.mean_thickness)
