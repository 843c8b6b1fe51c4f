import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from bidsssm.demo.scans import Simulator
from bidsssm.demo.simulated_cohort import write_cohort
from tests.helpers import DERIVATION, PD_FLAGS, run
from tests.layouts import brains_of

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")
# The tests fill the cores themselves, so a run takes one unless it asks for more.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("BIDSSSM_TEST_DATA")
    if not folder:
        pytest.skip("BIDSSSM_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def simulator():
    return Simulator(voxel_mm=6)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory, simulator):
    """sub-001 to 014 are HC and 015 to 028 PD; 029 to 036 are for validation. Do not edit it."""
    root = tmp_path_factory.mktemp("simulated") / "cohort"
    sizes = {("HC", "derivation"): 14, ("PD", "derivation"): 14}
    write_cohort(root, simulator, sizes | {("HC", "validation"): 4, ("PD", "validation"): 4})
    return root


@pytest.fixture
def dataset(cohort, tmp_path):
    """A copy of the cohort, to edit."""
    return shutil.copytree(cohort, tmp_path / "data")


@pytest.fixture(scope="session")
def derived(cohort, tmp_path_factory):
    """The output of a default group run on the cohort. Do not edit it."""
    out = tmp_path_factory.mktemp("derived") / "out"
    run(cohort, out, "group", *PD_FLAGS, *DERIVATION, draws=True)
    return out


@pytest.fixture(scope="session")
def unaligned(cohort, tmp_path_factory):
    """The same without realignment, so that an oracle can work on the files' own voxels."""
    out = tmp_path_factory.mktemp("unaligned") / "out"
    run(cohort, out, "group", *PD_FLAGS, *DERIVATION, "--no-realign")
    return out


@pytest.fixture(scope="session")
def diseases(tmp_path_factory, simulator):
    """HC, PD, MSA and PSP: twelve of each to derive from, and three of each for validation."""
    root = tmp_path_factory.mktemp("diseases") / "data"
    sizes = {
        (group, cohort): size
        for cohort, size in (("derivation", 12), ("validation", 3))
        for group in ("HC", "PD", "MSA", "PSP")
    }
    write_cohort(root, simulator, sizes, seed=3)
    return root


@pytest.fixture(scope="session")
def brains(cohort):
    return brains_of(cohort)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def pytest_collection_modifyitems(items):
    # The longest files start first, so that the workers end together.
    items.sort(
        key=lambda item: (
            item.path.name != "test_demo_and_manual.py",
            item.path.parent.name not in ("methods", "model", "validation", "derivation"),
        )
    )
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
