import pytest

import ivim_bnnet as ivim


@pytest.fixture(scope="session")
def estimator():
    return ivim.Estimator(ivim.PUBLISHED_BVALS, method="lsq")
