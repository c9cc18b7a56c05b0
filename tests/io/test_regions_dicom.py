"""Regions from DICOM Segmentations, as highdicom writes them, and from RT Structure Sets."""

import numpy as np
import pytest

pytest.importorskip("highdicom")
import highdicom as hd
from pydicom.dataset import FileMetaDataset
from pydicom.sr.codedict import codes
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid

from ivim_bnnet import InputError
from ivim_bnnet.io.regions import dicom, read_mask, read_regions
from ivim_bnnet.workflows.scan.inputs import read_inputs
from tests.io.dicom_series import ORIGIN, SPACING, axes, item, save, slices, voxel_points

SHAPE = (5, 13, 15)  # slices, rows, columns; a frame of bits ends within a byte
STEPS = axes()[::-1] * np.array(SPACING)[:, None]


@pytest.fixture(scope="module")
def exam(tmp_path_factory):
    more = dict.fromkeys(("PatientSex", "StudyID", "StudyDate", "StudyTime"), "")
    datasets = slices((0, 800), shape=SHAPE, **more)
    folder = save(datasets, tmp_path_factory.mktemp("exam"))
    return datasets[: SHAPE[0]], read_inputs(folder).scan, folder


def in_source_order(regions, name, scan):
    """A region as (slices, rows, columns) of the DICOM images, by its places in the patient."""
    points = voxel_points(scan.shape, scan.affine)[regions.members[name]]
    image = np.zeros(SHAPE, bool)
    image[tuple(np.rint((points - ORIGIN) @ np.linalg.inv(STEPS)).astype(int).T)] = True
    return image


def segmentation(path, sources, pixels, kind):
    descriptions = [
        hd.seg.SegmentDescription(number, name, codes.SCT.Organ, codes.SCT.Liver, "MANUAL")
        for number, name in enumerate(("liver", "lesion"), 1)
    ]
    identity = (hd.UID(), 90, hd.UID(), 1, "maker", "model", "1", "1")
    hd.seg.Segmentation(sources, pixels, kind, descriptions, *identity).save_as(path)
    return path


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_segments_with_empty_slices_between(exam, tmp_path, kind):
    sources, scan, _ = exam
    drawn = np.zeros((*SHAPE, 2), np.uint8)
    drawn[[0, 2, 4], 2:9, 1:6, 0] = drawn[2, 5:11, 8 if kind == "LABELMAP" else 4 :, 1] = 1
    pixels = 0.1 + 0.7 * drawn * np.float32(1) if kind == "FRACTIONAL" else drawn
    path = segmentation(tmp_path / "seg", sources, pixels, kind)
    regions = read_regions([path], None, scan)
    for number, name in enumerate(("liver", "lesion")):
        np.testing.assert_array_equal(in_source_order(regions, name, scan), drawn[..., number])
    assert read_mask(path, scan)[0].sum() == drawn.any(axis=-1).sum()


def structure_set(path, reference=None, **outlines):
    dataset = item(
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=generate_uid(),
        StructureSetROISequence=[
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=reference)
            for n, name in enumerate(outlines, 1)
        ],
        ROIContourSequence=[
            item(
                ReferencedROINumber=n,
                ContourSequence=[
                    item(
                        ContourGeometricType="CLOSED_PLANAR" if len(points) > 1 else "POINT",
                        ContourData=points.round(4).ravel().tolist(),
                    )
                    for points in own
                ],
            )
            for n, own in enumerate(outlines.values(), 1)
        ],
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return path


def box(k, top, bottom, left, right):
    corners = [(k, top, left), (k, top, right), (k, bottom, right), (k, bottom, left)]
    return ORIGIN + np.array(corners) @ STEPS


def test_contours_on_the_scans_slices_with_a_hole(exam, tmp_path):
    sources, scan, folder = exam
    rim = [box(k, 1.5, 9.5, 2.5, 20) for k in (1, 3)] + [box(3, 3.5, 5.5, 4.5, 7.5)]
    reference = sources[0].FrameOfReferenceUID
    path = structure_set(tmp_path / "rs.dcm", reference, rim=rim, isocentre=[ORIGIN[None]])
    regions = read_inputs(folder, rois=path).regions
    wanted = np.zeros(SHAPE, bool)
    wanted[[1, 3], 2:10, 3:] = True
    wanted[3, 4:6, 5:8] = False
    assert list(regions.members) == ["rim"]
    np.testing.assert_array_equal(in_source_order(regions, "rim", scan), wanted)
    with pytest.raises(InputError, match="another frame of reference"):
        read_inputs(folder, rois=structure_set(path, generate_uid(), rim=rim))


@pytest.mark.parametrize("heights", [np.arange(-7.5, 8, 1.5), [-7, -5, -3, -1, 0.5, 2, 3.5, 5, 7]])
def test_a_ball_outlined_in_other_planes(exam, tmp_path, heights):
    scan, centre = exam[1], ORIGIN + np.array([2, 6, 7]) @ STEPS
    across, down, normal = axes((70, 10, 0))
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)[:, None]
    circle = np.cos(angles) * across + np.sin(angles) * down
    ball = [centre + h * normal + np.sqrt(64 - h * h) * circle for h in heights]
    inside = read_mask(structure_set(tmp_path / "rs.dcm", ball=ball), scan)[0]
    distance = np.linalg.norm(voxel_points(scan.shape, scan.affine) - centre, axis=-1)
    assert inside[distance < 7].all() and not inside[distance > 8.6].any()


def test_unusable_files(exam, tmp_path, monkeypatch):
    _, scan, folder = exam
    with pytest.raises(InputError, match="neither a Segmentation"):
        read_mask(next(folder.iterdir()), scan)
    path = structure_set(tmp_path / "rs.dcm", rim=[box(1, 1, 9, 2, 9)])
    for limit in ("MAX_VOXELS", "MAX_BYTES"):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="limit"):
            patch.setattr(dicom, limit, 50)
            read_mask(path, scan)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match="rs.dcm: .*cut off"):
        read_mask(path, scan)
