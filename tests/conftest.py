import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """One cache for the whole run, shared by its workers, and never the user's own.

    IVIM_BNNET_TEST_CACHE names a folder to keep it in, which makes later runs quicker.
    """
    if "IVIM_BNNET_TEST_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="ivim-bnnet-")
        config.add_cleanup(folder.cleanup)
        os.environ["IVIM_BNNET_TEST_CACHE"] = folder.name
    os.environ["IVIM_BNNET_CACHE"] = os.environ["IVIM_BNNET_TEST_CACHE"]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # in workers and commands that tests start
    if "PYTEST_XDIST_WORKER" in os.environ:  # the workers fill the cores between them
        os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data are not in ../shared/data")
    return folder
