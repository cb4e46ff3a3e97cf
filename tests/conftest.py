import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real clips that JAPOLS_DATA names; tests that use it are skipped without one."""
    if "JAPOLS_DATA" not in os.environ:
        pytest.skip("JAPOLS_DATA is not set")
    return Path(os.environ["JAPOLS_DATA"])
