"""A study file as people type it."""

from pathlib import Path

import pytest

from bidsssm.pipeline.study_file import parse_study, read_toml
from tests.helpers import run

STUDY = """[features.fdg]
kind = "voxels"
select = { tracer = "FDG" }

[analyses.PDRP]
method = "ssm"
group_column = "group"
case = "1"
control = "false"
"""
REGIONS = 'kind = "regions"\n'


def parsed(text):
    Path("s.toml").write_bytes(text.encode())
    return parse_study(read_toml(Path("s.toml")), "s.toml", [Path()]).filled_in()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[features", "\ufeff[features"),
        ("\n", " \r\n"),
        ('"ssm"', '" SSM"'),
        ('"voxels"', "'Voxels'"),
        ("tracer", "trc"),
        ('"1"', "1"),
        ('"1"', '["1"]'),
        ('"false"', "false"),
    ],
)
def test_typed_forms_give_the_same_study(here, old, new):
    study = parsed(STUDY.replace(old, new))
    assert study == parsed(STUDY)
    assert (study["analyses"]["PDRP"]["case"], study["analyses"]["PDRP"]["control"]) == (
        ["1"],
        ["false"],
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"ssm"', "“ssm”", "straight quotes"),
        ("group_column", "group_colum", "mean 'group_column'"),
        ("select", "smooth_fwhm = nan\nselect", "finite"),
        ("select", "window = [60, 30]\nselect", "start before the end"),
        ("method", 'features = "pet"\nmethod', "no features named 'pet'"),
        ('kind = "voxels"\n', REGIONS + 'names = "s.toml"\n', "`names` goes with"),
        ('kind = "voxels"\n', REGIONS + 'file = "s.toml"\natlas = "aal95"\n', "give one of"),
    ],
)
def test_a_fault_is_named(here, old, new, message):
    Path("s.toml").write_text(STUDY.replace(old, new), encoding="utf-8")
    assert message in run(".", "../out", "group", "--study", "s.toml", expect=64).text
