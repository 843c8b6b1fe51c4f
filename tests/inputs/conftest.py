import pytest

from tests.inputs.layouts import brains_of


@pytest.fixture(scope="session")
def brains(cohort):
    return brains_of(cohort)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
