import zipfile
from pathlib import Path

import pytest


@pytest.fixture
def first_release(tmp_path):
    """Simulated inputs, and what `fit` and `study` of commit e837477 wrote of them.

    `image` is of dwi.nii.gz, with mask, regions, a prior, `--exclude-volumes 3` and a volume above
    b = 1000. `table` is of curves.csv. In `study`, sub-01 was fitted by lsq and sub-02 by bnnet.
    """
    with zipfile.ZipFile(Path(__file__).with_name("first-release.zip")) as archive:
        archive.extractall(tmp_path / "first")
    return tmp_path / "first"
