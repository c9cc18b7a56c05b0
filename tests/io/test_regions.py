"""Masks and regions in NIfTI and NRRD files, on the scan's grid or another."""

import itertools
import tracemalloc

import nibabel as nib
import nrrd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat

from ivim_bnnet import InputError
from ivim_bnnet.io.nifti import read_image
from ivim_bnnet.io.regions import read_mask, read_regions
from ivim_bnnet.io.tables.names import read_names
from ivim_bnnet.regions import Regions
from ivim_bnnet.scan import Grid, Scan

AFFINE = from_matvec(euler2mat(0.3, -0.2, 0.15) @ np.diag([-2, 2.5, 5]), [10, -20, 30])
SHAPE = (12, 10, 4)
LABELS = np.zeros(SHAPE, np.int16)
LABELS[1:4, 2:7, 1:3], LABELS[7:9, 5:9, :3], LABELS[10, 0, 3] = 1, 2, 7
MIRROR = from_matvec(np.diag([-1, 1, 1]), [SHAPE[0] - 1, 0, 0])
SHIFT = from_matvec(np.eye(3), [1.5, 1, 0])


def scan_on(affine=AFFINE, shape=SHAPE, header=None):
    return Scan(np.zeros((*shape, 2), np.uint8), [0, 800], Grid(affine, header))


SCAN = scan_on()


def save(path, data, affine=AFFINE):
    path.parent.mkdir(exist_ok=True)
    nib.Nifti1Image(np.asarray(data, np.float32), affine).to_filename(path)
    return path


def with_forms(path, qform, sform, data=LABELS):
    image = nib.Nifti1Image(data, None)
    image.set_qform(qform, 0 if qform is None else 1)
    image.set_sform(sform, 0 if sform is None else 2)
    image.to_filename(path)
    return path


def scan_with(tmp_path, qform, sform):
    image = read_image(with_forms(tmp_path / "dwi.nii", qform, sform))
    return scan_on(image.affine, header=image.header)


def sizes(regions):
    return {name: at[0].size for name, at in regions.members.items()}


def painted(regions):
    image = np.zeros(regions.shape, int)
    for name, at in regions.members.items():
        image[at] = int(name)
    return image


def read(path, scan=SCAN):
    return read_regions([path], None, scan)


@pytest.mark.parametrize(
    "text",
    [
        "1,liver\n2,left kidney 2",
        "1, liver\n2, left kidney 2\n",
        "\ufeffMy regions;\r\n\r\nName;Label\r\nliver;1\r\n;\r\nleft kidney 2;2,0\r\n",
        "index\tabbreviation\tname\n1\tLI\tliver\n2\tLK\tleft kidney 2\n",
        "volume,label,id\n1500,liver,1\n140,left kidney 2,2\n",
        "1 liver\n2  left kidney 2\n",
        "1: liver\n2: left kidney 2\n",
        "#No. Name R G B A\n1  liver  70 130 180 0\n2  left kidney 2  1 2 3 0\n",
        '# ITK-SnAP\n  1  255 0 0  1 1 1  "liver"\n  2  0 255 0  0.5 1 1  "left kidney 2"\n',
    ],
)
def test_names_as_people_and_programs_save_them(tmp_path, text):
    (tmp_path / "names.txt").write_bytes(text.encode())
    assert read_names(tmp_path / "names.txt") == {1: "liver", 2: "left kidney 2"}


@pytest.mark.parametrize(
    ("text", "cause"), [("liver\nkidney", "No line gives"), ("1,liver\n1,spleen", "two names")]
)
def test_unusable_names_are_refused(tmp_path, text, cause):
    (tmp_path / "names.csv").write_text(text)
    with pytest.raises(InputError, match=f"names.csv: .*{cause}"):
        read_names(tmp_path / "names.csv")


def test_a_label_image_takes_the_names_that_there_are(tmp_path):
    (tmp_path / "names.csv").write_text('0,air\n1,liver\n2,"kidney, left"\n3,absent')
    regions = read_regions([save(tmp_path / "rois.nii", LABELS)], tmp_path / "names.csv", SCAN)
    assert sizes(regions) == {"liver": 30, "kidney, left": 24, "7": 1}
    assert (regions.warnings, regions.notes) == (("The table of names lacks the labels 7.",), ())


def test_masks_are_named_after_their_files_and_may_overlap(tmp_path):
    paths = [
        save(tmp_path / "liver.v2.nii.gz", 255 * (LABELS > 0)),
        save(tmp_path / "a" / "mask.nii", LABELS == 2),
        save(tmp_path / "b" / "mask.nii", LABELS == 9),
        save(tmp_path / "lesions.nii", LABELS * (LABELS > 1)),
    ]
    wanted = {"liver.v2": 55, "mask (2)": 24, "mask (3)": 0, "lesions: 2": 24, "lesions: 7": 1}
    assert sizes(read_regions(paths, None, SCAN)) == wanted


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_any_axis_order_is_turned(tmp_path, axes):
    for flips in itertools.product([1, -1], repeat=3):
        turned = nib.Nifti1Image(LABELS, AFFINE).as_reoriented(np.array([axes, flips]).T)
        nib.save(turned, tmp_path / "rois.nii")
        regions = read(tmp_path / "rois.nii")
        np.testing.assert_array_equal(painted(regions), LABELS)
        assert regions.notes == ()


@given(finer=st.tuples(*[st.integers(1, 7)] * 3), margin=st.integers(0, 3))
def test_finer_and_cropped_grids_give_the_same_voxels(tmp_path_factory, finer, margin):
    fine = np.pad(np.kron(LABELS, np.ones(finer))[finer[0] :], margin)
    step = 1 / np.array(finer)
    affine = AFFINE @ from_matvec(np.diag(step), [1, 0, 0] + step * (0.5 - margin) - 0.5)
    path = save(tmp_path_factory.mktemp("fine") / "rois.nii", fine, affine)
    regions = read(path)
    np.testing.assert_array_equal(painted(regions), LABELS)
    np.testing.assert_array_equal(read_mask(path, SCAN)[0], LABELS > 0)
    assert regions.notes[0].startswith("Regions: Resampled from")


@given(angles=st.tuples(*[st.floats(-3, 3)] * 3))
def test_a_ball_drawn_on_another_image_keeps_its_place(tmp_path_factory, angles):
    centre = apply_affine(AFFINE, [4, 6, 1.6])

    def distance(affine, shape):
        points = apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
        return np.linalg.norm(points - centre, axis=-1)

    steps = euler2mat(*angles) @ np.diag([0.8, 0.9, 1.2])
    affine = from_matvec(steps, centre - steps @ [13, 14, 11])
    ball = distance(affine, (30, 30, 24)) < 7
    inside = painted(read(save(tmp_path_factory.mktemp("t2") / "ball.nii", ball, affine))) > 0
    assert inside[distance(AFFINE, SHAPE) < 6.2].all()
    assert not inside[distance(AFFINE, SHAPE) > 7.4].any()


def test_the_label_that_covers_most_wins_over_the_one_at_the_centre(tmp_path):
    fine = np.tile([2, 2, 1, 2, 0], SHAPE[0])[:, None, None] * np.ones(SHAPE[1:])
    affine = AFFINE @ from_matvec(np.diag([0.2, 1, 1]), [-0.4, 0, 0])
    regions = read(save(tmp_path / "rois.nii", fine, affine))
    assert sizes(regions) == {"1": 0, "2": LABELS.size}
    assert regions.notes[1].endswith("half a voxel: 1.")


@pytest.mark.parametrize("finer", [1, 2])
def test_one_thin_slice_stands_for_the_slice_that_it_lies_in(tmp_path, finer):
    drawn = np.kron(LABELS[:, :, 1:2], np.ones((finer, finer, 1)))
    step = 1 / finer
    affine = AFFINE @ from_matvec(np.diag([step, step, 0.2]), [step / 2 - 0.5] * 2 + [1.1])
    regions = read(save(tmp_path / "rois.nii", drawn, affine))
    np.testing.assert_array_equal(painted(regions), LABELS * (np.arange(4) == 1))


def test_labels_that_interpolation_left_a_little_off(tmp_path):
    labels = np.kron(LABELS, np.ones((3, 3, 3)))
    jitter = np.random.default_rng(0).normal(0, 1e-4, labels.shape)
    path = save(tmp_path / "rois.nii", labels + jitter)
    np.testing.assert_array_equal(painted(read(path, scan_on(shape=labels.shape))), labels)


def test_a_large_label_image_is_never_copied(tmp_path):
    data = np.zeros((256, 256, 150), np.float32)
    data[60:200, 50:220, 20:120] = 3
    affine = AFFINE @ from_matvec(np.diag(np.divide(SHAPE, data.shape)), [-0.5] * 3)
    path = save(tmp_path / "ct.nii", data, affine)
    read(save(tmp_path / "warm.nii", LABELS, AFFINE @ SHIFT))  # imports
    tracemalloc.start()
    regions = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * data.nbytes and sizes(regions) == {"3": 6 * 7 * 2}


@pytest.mark.parametrize(("slope", "offset"), [(1.6857, 0), (0.004, 0), (1, 1e-7), (0.7, -1e-8)])
def test_a_scaled_binary_mask_is_one_region(tmp_path, slope, offset):
    image = nib.Nifti1Image((LABELS == 1).astype(np.uint8), AFFINE)
    image.header.set_slope_inter(slope, offset)
    image.to_filename(tmp_path / "mask.nii")
    assert sizes(read(tmp_path / "mask.nii")) == {"1": 30}
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.nii", SCAN)[0], LABELS == 1)


@pytest.mark.parametrize("drawn", [[0], [3], [0, 1, 2, 3, 4]])
def test_a_drawing_in_some_volumes_of_many(tmp_path, drawn):
    data = LABELS[..., None] * np.isin(np.arange(5), drawn)
    regions = read(save(tmp_path / "rois.nii", data))
    np.testing.assert_array_equal(painted(regions), LABELS)
    assert f"Volume {drawn[0]} of 5" in regions.notes[0]


@pytest.mark.parametrize(
    ("data", "affine", "cause"),
    [
        (LABELS / 10, AFFINE, "whole numbers"),
        (LABELS * 0, AFFINE, "no region"),
        (np.stack([LABELS == 1, LABELS == 2], -1), AFFINE, "different drawings"),
        (LABELS, AFFINE @ from_matvec(np.eye(3), [40, 0, 0]), "another exam"),
        (LABELS, None, "no orientation"),
        (LABELS, np.eye(4), "no position"),
        (LABELS.T, np.diag([2, 2.5, 5, 1]), "no position"),
        (np.ones((60, 60, 60)), np.eye(4), "no position"),
    ],
)
def test_unusable_images_are_refused_by_name(tmp_path, data, affine, cause):
    with pytest.raises(InputError, match=f"rois.nii: .*{cause}"):
        read(save(tmp_path / "rois.nii", data, affine))


def test_analyze_has_no_sides(tmp_path):
    nib.AnalyzeImage(LABELS, AFFINE).to_filename(tmp_path / "rois.hdr")
    with pytest.raises(InputError, match="Analyze 7.5.*orientation"):
        read(tmp_path / "rois.hdr")


def test_a_scan_without_geometry_takes_only_masks_like_it(tmp_path):
    scan = scan_with(tmp_path, None, None)
    regions = read(with_forms(tmp_path / "rois.nii", None, None), scan)
    np.testing.assert_array_equal(painted(regions), LABELS)
    with pytest.raises(InputError, match="The scan has no orientation"):
        read(save(tmp_path / "rois.nii", LABELS), scan)


@pytest.mark.parametrize("change", [MIRROR, SHIFT], ids=["mirrored", "shifted"])
@pytest.mark.parametrize("kept", ["qform", "sform", "both"])
def test_a_mask_with_the_scans_own_forms_lies_voxel_on_voxel(tmp_path, change, kept):
    forms = {"qform": AFFINE, "sform": AFFINE @ change}
    own = {name: form if kept in (name, "both") else None for name, form in forms.items()}
    regions = read(with_forms(tmp_path / "rois.nii", **own), scan_with(tmp_path, **forms))
    np.testing.assert_array_equal(painted(regions), LABELS)


@pytest.mark.parametrize(
    ("scan", "mask", "blamed"),
    [
        ((AFFINE, AFFINE @ MIRROR), (AFFINE, AFFINE), "the scan"),
        ((AFFINE, AFFINE), (AFFINE, AFFINE @ MIRROR), "this file"),
        ((AFFINE, AFFINE), (AFFINE, AFFINE @ SHIFT), "this file"),
        ((AFFINE, AFFINE @ SHIFT), (None, AFFINE @ np.diag([0.5, 0.5, 1, 1])), "the scan"),
    ],
)
def test_forms_that_leave_the_place_open_are_refused(tmp_path, scan, mask, blamed):
    with pytest.raises(InputError, match=f"qform and sform of {blamed} disagree"):
        read(with_forms(tmp_path / "rois.nii", *mask), scan_with(tmp_path, *scan))


def slicer_file(path, data, segments, space="left-posterior-superior"):
    affine = np.diag([-1, -1, 1, 1]) @ AFFINE
    steps = np.vstack([np.full((data.ndim - 3, 3), np.nan), affine[:3, :3].T])
    fields = {"space": space, "space directions": steps, "space origin": affine[:3, 3]}
    for number, segment in enumerate(segments):
        fields |= {f"Segment{number}_{key}": value for key, value in segment.items()}
    nrrd.write(str(path), data.astype(np.uint8), fields)
    path.write_bytes(path.read_bytes().replace(b"Laesion", "Läsion".encode()))
    return path


def test_slicer_segments_keep_their_names_and_may_overlap(tmp_path):
    layers = np.stack([LABELS * (LABELS < 7), LABELS > 0])
    segments = [
        {"Name": "left kidney", "Layer": 0, "LabelValue": 2},
        {"Name": "Laesion", "Layer": 0, "LabelValue": 1},
        {"Name": "all", "Layer": 1, "LabelValue": 1},
    ]
    path = slicer_file(tmp_path / "a.seg.nrrd", layers, segments)
    regions = read(path)
    assert sizes(regions) == {"Läsion": 30, "left kidney": 24, "all": 55}
    assert (LABELS[regions.members["left kidney"]] == 2).all()
    np.testing.assert_array_equal(read_mask(path, SCAN)[0], LABELS > 0)


def test_older_slicer_files_and_plain_nrrd(tmp_path):
    layers = np.stack([LABELS == 2, LABELS == 1])
    path = slicer_file(tmp_path / "a.seg.nrrd", layers, [{"Name": "kidney"}, {"Name": "liver"}])
    assert sizes(read(path)) == {"kidney": 24, "liver": 30}
    np.testing.assert_array_equal(painted(read(slicer_file(path, LABELS, []))), LABELS)
    with pytest.raises(InputError, match="lacks the orientation"):
        read(slicer_file(path, LABELS, [], space="3D-right-handed"))


def test_masked_voxels_belong_to_no_region():
    hidden = np.ma.masked_array(LABELS, LABELS == 2)
    assert sizes(Regions.from_labels(hidden)) == {"1": 30, "7": 1}
    assert sizes(Regions.from_masks([("organs", hidden > 0)])) == {"organs": 31}
