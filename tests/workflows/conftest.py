import zipfile
from pathlib import Path

import pytest


@pytest.fixture
def first_release(tmp_path):
    """Simulated inputs, and what `fit` and `study` of commit e837477 wrote of them.

    `image` is of dwi.nii.gz, with mask, regions, a prior, `--exclude-volumes 3` and a volume above
    b = 1000. `table` is of curves.csv. In `study`, sub-01 was fitted by lsq and sub-02 by bnnet.
    """
    return _unpacked("first-release.zip", tmp_path / "first")


@pytest.fixture
def second_release(tmp_path):
    """The same of commit a21d31f.

    `image` is of dwi.nii.gz, which breathes and has dropouts, with regions and `--spatial`. `study`
    has one participant, fitted with the defaults.
    """
    return _unpacked("second-release.zip", tmp_path / "second")


def _unpacked(name, folder):
    with zipfile.ZipFile(Path(__file__).with_name(name)) as archive:
        archive.extractall(folder)
    return folder
