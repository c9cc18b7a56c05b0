import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivim_bnnet.report.slices import make_view

RAS = np.diag([2.0, 3, 5, 1])
VOLUME = np.arange(4 * 6 * 3, dtype=np.int32).reshape(4, 6, 3)


@given(st.booleans(), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_any_storage_order_shows_the_patients_right_front_at_the_top_left(swap, flips):
    turn = np.column_stack([[1, 0, 2] if swap else [0, 1, 2], flips])
    stored = nib.Nifti1Image(VOLUME, RAS).as_reoriented(turn)
    data = np.asarray(stored.dataobj)
    view = make_view(data >= 0, stored.affine)
    assert np.array_equal(view.take(data)[1], VOLUME[::-1, ::-1, 1].T)
    assert (view.plane, view.sides, view.aspect) == ("axial", "RLAP", pytest.approx(8 / 18))


@pytest.mark.parametrize(
    ("axes", "plane", "sides"), [([0, 2, 1], "coronal", "RLSI"), ([2, 1, 0], "sagittal", "APSI")]
)
def test_other_planes_have_the_head_at_the_top(axes, plane, sides):
    affine = RAS[:, [*axes, 3]]
    height = nib.affines.apply_affine(affine, np.moveaxis(np.indices(VOLUME.shape), 0, -1))[..., 2]
    view = make_view(VOLUME >= 0, affine)
    assert (view.plane, view.sides) == (plane, sides)
    assert (np.diff(view.take(height), axis=1) < 0).all()


@pytest.mark.parametrize("affine", [None, np.eye(4), np.zeros((4, 4))])
def test_no_sides_are_claimed_without_a_real_geometry(affine):
    assert make_view(VOLUME >= 0, affine).sides == ""


def test_the_view_closes_in_on_what_was_fitted():
    wanted = np.zeros((100, 100, 9), bool)
    wanted[50:54, :3, 2:5] = True
    view = make_view(wanted, RAS)
    assert view.numbers == [2, 3, 4] and view.take(wanted).shape == (3, 11, 20)
    assert view.take(wanted).sum() == wanted.sum()


@given(st.integers(2, 1500), st.integers(2, 60), st.integers(1, 9), st.integers(1, 3))
def test_each_shown_voxel_knows_its_place_in_the_file(x, y, z, skip):
    numbers = np.arange(x * y * z).reshape(x, y, z)
    view = make_view(numbers >= 0, RAS).only(slice(None, None, skip))
    shown = view.take(numbers)
    assert max(shown.shape[1:]) <= 512 and len(shown) == len(view.numbers)
    at = view.coordinates(len(shown) - 1, *np.indices(shown.shape[1:]))
    assert np.array_equal(numbers[at], shown[-1])
