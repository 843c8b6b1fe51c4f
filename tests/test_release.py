import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bidsssm import __version__

ROOT = Path(__file__).parents[1]


def test_the_citation_names_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__


def test_the_image_pins_every_dependency_within_its_range():
    """The image installs these pins and nothing else."""
    lines = (ROOT / "requirements.txt").read_text().split()
    pins = dict(line.split("==") for line in lines)
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for need in map(Requirement, wanted):
        assert pins[canonicalize_name(need.name)] in need.specifier, need
