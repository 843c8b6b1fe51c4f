import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("BIDSSSM_TEST_DATA")
    if not folder:
        pytest.skip("BIDSSSM_TEST_DATA is not set")
    return Path(folder).resolve()
