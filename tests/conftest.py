import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Give the run a temporary cache folder. Workers and subprocesses inherit it, and so share their compilations."""
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.TemporaryDirectory(prefix="japols-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["XDG_CACHE_HOME"] = folder.name
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get("JAX_COMPILATION_CACHE_DIR") or f"{folder.name}/jax"
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture(scope="session")
def data():
    """The folder of real clips that JAPOLS_DATA names; tests that use it are skipped without one."""
    if "JAPOLS_DATA" not in os.environ:
        pytest.skip("JAPOLS_DATA is not set")
    return Path(os.environ["JAPOLS_DATA"])
