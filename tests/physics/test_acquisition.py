import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ivim_bnnet as ivim
from ivim_bnnet.physics import tensor


def test_shells_ignore_jitter_and_repeats_do_not_ignore_direction_or_echo_time():
    x, y, _ = np.eye(3)
    acquisition = ivim.Acquisition(
        [0, 0.2, 198, 203, 200, 201], te=[60] * 5 + [90], bvecs=[x, y, x, -x, y, x]
    )
    assert acquisition.shells.nominal.tolist() == [0, 0, 200, 200, 200, 200]
    same = acquisition.repeats[:, None] == acquisition.repeats
    assert same.sum(axis=0).tolist() == [2, 2, 2, 2, 1, 1]


def test_a_part_keeps_its_columns_and_equal_acquisitions_are_one_key():
    whole = ivim.Acquisition([0, 50, 800], averages=[1, 2, 4], te=60)
    assert {whole[1:]: 1}[ivim.Acquisition([50, 800], averages=[2, 4], te=[60, 60])] == 1
    assert whole != ivim.Acquisition([0, 50, 800])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"te": [60, 70]}, "2 echo times, but 3 b-values"),
        ({"te": 0.06}, "from 5 to 1000 ms"),
        ({"averages": [1, np.nan, 2]}, "not nan"),
        ({"cvals": "abc"}, "must be numbers"),
        ({"bvecs": np.ones((2, 4))}, "shape"),
    ],
)
def test_unusable_columns_are_refused(columns, cause):
    with pytest.raises(ivim.InputError, match=cause):
        ivim.Acquisition([0, 50, 800], **columns)


@given(st.lists(st.floats(-2.5, 2.5), min_size=5, max_size=5))
def test_any_tensor_is_positive_definite_with_numpys_eigenvalues(shape):
    matrix = np.array(tensor.elements(1.0, *shape))[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]]
    values = np.linalg.eigvalsh(matrix)
    assert values.min() > 0 and values.mean() == pytest.approx(1)
    fa = np.sqrt(1.5 * np.sum((values - 1) ** 2) / np.sum(values**2))
    wanted = [fa, values[2], values[:2].mean()]
    assert tensor.invariants(np, 1.0, *shape) == pytest.approx(wanted, abs=3e-3)
