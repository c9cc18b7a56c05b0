"""Regions from DICOM: Segmentations, and the contours of an RT Structure Set."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from pydicom import Dataset, dcmread
from pydicom.pixels import pixel_array

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.dicom.headers import functional_group
from ivim_bnnet.io.images.directions import LPS_TO_RAS
from ivim_bnnet.io.images.geometry import GRID_TOLERANCE, corners
from ivim_bnnet.io.nifti import Image, describe_shape
from ivim_bnnet.io.regions.layer import Layer
from ivim_bnnet.io.text import naming
from ivim_bnnet.scan import Grid, Scan

MAX_BYTES = 500_000_000
MAX_VOXELS = 500_000_000  # of one segment's grid
_SAME_PLANE = 0.05  # mm
_THICKEST = 10.0  # mm: drawn planes further apart than this have undrawn ones between them
_FINER = 4  # points along a voxel of the scan, for contours that are not on its slices


def read_dicom_layers(path: Path, scan: Scan, reference: str | None) -> Iterator[Layer]:
    """A layer for each segment or structure, since they may overlap."""
    layers = _layers(path, scan, reference)
    while True:
        with naming(path), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pydicom's warnings and errors quote header values
            try:
                layer = next(layers, None)
            except InputError, MemoryError:
                raise
            except Exception:  # pydicom has no one error type
                raise InputError(
                    "This DICOM file is cut off, or lacks the positions or pixels of its regions."
                ) from None
        if layer is None:
            return
        yield layer


def _layers(path: Path, scan: Scan, reference: str | None) -> Iterator[Layer]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"The file is larger than the limit of {MAX_BYTES / 1e6:g} MB.")
    dataset = dcmread(path)
    if any(map(_is_cut_off, dataset.elements())):
        raise EOFError
    if "SegmentSequence" in dataset:
        _check_reference([dataset], "FrameOfReferenceUID", reference)
        yield from _segments(dataset)
    elif structures := dataset.get("StructureSetROISequence"):
        _check_reference(structures, "ReferencedFrameOfReferenceUID", reference)
        yield from _structures(dataset, scan)
    else:
        raise InputError("This DICOM file is neither a Segmentation nor a Structure Set.")


def _is_cut_off(element: Any) -> bool:
    """pydicom reads as much of the last element as there is, which may be some of the contours."""
    return element.is_raw and len(element.value or b"") < element.length < 0xFFFF_FFFF


def _check_reference(items: list[Dataset], keyword: str, reference: str | None) -> None:
    if reference and any(item.get(keyword) not in (None, "", reference) for item in items):
        raise InputError(
            "It was drawn in another frame of reference than the scan's, as on another exam, so "
            "its positions do not apply. Register it to the scan first."
        )


def _segments(dataset: Dataset) -> Iterator[Layer]:
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    groups = dataset.PerFrameFunctionalGroupsSequence

    def values(sequence: str, keyword: str) -> np.ndarray:
        return np.array(
            [functional_group(g, shared, sequence)[keyword].value for g in groups], float
        )

    cosines = values("PlaneOrientationSequence", "ImageOrientationPatient")
    if np.ptp(cosines, axis=0).max() > 1e-3:
        raise InputError("The planes of the segmentation are not parallel.")
    measures = functional_group(groups[0], shared, "PixelMeasuresSequence")
    steps = cosines[0].reshape(2, 3) * np.array(measures.PixelSpacing, float)[::-1, None]
    positions = values("PlanePositionSequence", "ImagePositionPatient")
    axes = from_matvec(np.column_stack([*steps, np.cross(*cosines[0].reshape(2, 3))]), positions[0])
    places = apply_affine(np.linalg.inv(axes), positions)
    if np.abs(places[:, :2]).max() > 0.5:
        raise InputError("The planes of the segmentation do not lie above each other.")
    stated = measures.get("SpacingBetweenSlices")
    thickness = abs(float(stated or _thickness(places[:, 2]) or measures.SliceThickness))
    names = {int(s.SegmentNumber): _name(s, "SegmentLabel") for s in dataset.SegmentSequence}
    size = (int(dataset.Columns), int(dataset.Rows))
    note = "Read from a DICOM Segmentation, and resampled by its positions in the patient."

    half = float(dataset.get("MaximumFractionalValue") or 1) / 2

    def layer(frames: np.ndarray, label: int | None) -> Layer:
        """One segment, or for None a label map."""
        dtype = np.min_scalar_type(label or max(names)).type
        data, affine, levels = _stack(axes, size, places[frames, 2], thickness, dtype)
        for frame, at in zip(frames, levels, strict=True):
            pixels = _frame(dataset, frame).T[..., None]
            drawn = pixels if label is None else (pixels >= half) * dtype(label)
            data[..., at] = np.maximum(data[..., at], drawn)
        own = {n: name for n, name in names.items() if n and label in (None, n)}
        return Layer(Image(data, affine), own, note, placed=True)

    if dataset.get("SegmentationType") == "LABELMAP":
        yield layer(np.arange(len(groups)), None)
        return
    owners = values("SegmentIdentificationSequence", "ReferencedSegmentNumber")
    for number in names:
        yield layer(np.flatnonzero(owners == number), number)


def _frame(dataset: Dataset, index: int) -> np.ndarray:
    if dataset.BitsAllocated > 1 or dataset.file_meta.TransferSyntaxUID.is_encapsulated:
        return pixel_array(dataset, index=int(index))
    # Frames of single bits need not start on a byte.
    count = dataset.Rows * dataset.Columns
    start, skip = divmod(int(index) * count, 8)
    packed = np.frombuffer(dataset.PixelData, np.uint8, (skip + count + 7) // 8, start)
    bits = np.unpackbits(packed, bitorder="little")[skip : skip + count]
    return bits.reshape(dataset.Rows, dataset.Columns)


def _structures(dataset: Dataset, scan: Scan) -> Iterator[Layer]:
    names = {int(s.ROINumber): _name(s, "ROIName") for s in dataset.StructureSetROISequence}
    to_patient = LPS_TO_RAS @ (scan.grid or Grid()).affine
    outlines = defaultdict(list)
    for structure in dataset.ROIContourSequence:
        for contour in structure.get("ContourSequence") or ():
            points = np.array(contour.ContourData, float).reshape(-1, 3)
            if "CLOSED" in contour.ContourGeometricType and len(points) > 2:
                outlines[int(structure.ReferencedROINumber)].append(points)
    if not outlines:
        raise InputError("The structure set holds no closed contour.")
    everything = [points for own in outlines.values() for points in own]
    for number, own in outlines.items():
        axes, thickness = _planes(own, everything, to_patient)
        image = _fill(own, axes, thickness, apply_affine(to_patient, corners(scan.shape)), number)
        note = "Filled in from the contours of an RT Structure Set, by position in the patient."
        yield Layer(image, {number: names.get(number) or str(number)}, note, placed=True)


def _planes(
    own: list[np.ndarray], everything: list[np.ndarray], to_patient: np.ndarray
) -> tuple[np.ndarray, float]:
    """An affine whose first two axes lie in the contours' planes, and these planes' thickness."""
    heights = [apply_affine(np.linalg.inv(to_patient), points)[:, 2] for points in own]
    if all(np.abs(z - np.round(z[0])).max() <= GRID_TOLERANCE for z in heights):
        return to_patient, 1.0  # drawn on the scan's own slices
    *_, vectors = np.linalg.svd(np.vstack([p - p.mean(axis=0) for p in own]), full_matrices=False)
    normal = vectors[2]
    if max(np.ptp(points @ normal) for points in own) > 10 * _SAME_PLANE:
        raise InputError("The contours of a structure do not lie in parallel planes.")
    pixel = np.linalg.norm(to_patient[:3, :3], axis=0).min() / _FINER
    axes = from_matvec(np.column_stack([*(pixel * vectors[:2]), normal]), own[0][0])
    levels = np.array([p[0] @ normal for p in everything if np.ptp(p @ normal) < 10 * _SAME_PLANE])
    return axes, _thickness(levels) or float(np.abs(normal @ to_patient[:3, :3]).max())


def _fill(
    outlines: list[np.ndarray], axes: np.ndarray, thickness: float, seen: np.ndarray, label: int
) -> Image:
    """The pixels whose centres are inside an odd number of contours, so that holes stay open.

    `seen` are the corners of the scan, beyond which nothing needs to be filled.
    """
    inverse = np.linalg.inv(axes)
    flat, seen = [apply_affine(inverse, p) for p in outlines], apply_affine(inverse, seen)
    low = np.floor(np.maximum(np.vstack(flat).min(axis=0), seen.min(axis=0)))[:2]
    high = np.ceil(np.minimum(np.vstack(flat).max(axis=0), seen.max(axis=0)))[:2]
    size = tuple(np.maximum(high - low + 1, 1).astype(int))
    bottom, top = seen[:, 2].min() - thickness, seen[:, 2].max() + thickness
    flat = [points for points in flat if bottom <= points[0, 2] <= top]
    heights = np.array([points[:, 2].mean() for points in flat])
    start = axes @ from_matvec(np.eye(3), [*low, 0])
    data, affine, levels = _stack(start, size, heights, thickness, np.min_scalar_type(label).type)
    for points, at in zip(flat, levels, strict=True):
        data[..., at] ^= _inside(points[:, :2] - low, size)[..., None] * data.dtype.type(label)
    return Image(data, affine)


def _inside(polygon: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The pixels that have an odd number of the polygon's edges before them in their row."""
    (x, y), (next_x, next_y) = polygon.T, np.roll(polygon, -1, axis=0).T
    rows = np.arange(size[1])
    edge, row = np.nonzero((y[:, None] <= rows) != (next_y[:, None] <= rows))
    crossings = x[edge] + (row - y[edge]) * (next_x - x)[edge] / (next_y - y)[edge]
    flips = np.zeros((size[0] + 1, size[1]), bool, order="F")
    np.logical_xor.at(flips, (np.ceil(crossings).clip(0, size[0]).astype(int), row), True)
    return np.logical_xor.accumulate(flips)[:-1]


def _thickness(heights: np.ndarray) -> float | None:
    """The usual distance between neighbouring planes, if there are such."""
    gaps = np.diff(np.sort(heights))
    gaps = np.sort(gaps[(gaps > _SAME_PLANE) & (gaps <= _THICKEST)])
    return float(gaps[(gaps.size - 1) // 2]) if gaps.size else None


def _stack(
    axes: np.ndarray, size: tuple[int, ...], heights: np.ndarray, thickness: float, dtype: type
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """An empty image for planes at these heights, its affine in RAS, and each plane's slices."""
    known = heights if heights.size else np.zeros(1)
    places = (known - known.min()) / thickness
    # Unevenly spaced planes each fill the thin slices that are nearest to them.
    split = 1 if np.abs(places - places.round()).max() < 0.1 else _FINER
    count = (round(places.max()) + 1) * split
    if size[0] * size[1] * count > MAX_VOXELS:
        claimed = describe_shape((*size, count))
        raise InputError(f"A region spans {claimed} voxels, above the limit of {MAX_VOXELS:,}.")
    centres = (np.arange(count) + 0.5) / split - 0.5
    nearest = np.abs(centres[:, None] - places).min(axis=1) + _SAME_PLANE / 10
    levels = [np.flatnonzero(np.abs(centres - p) <= np.minimum(nearest, 0.5)) for p in places]
    slices = from_matvec(
        np.diag([1, 1, thickness / split]), [0, 0, known.min() + centres[0] * thickness]
    )
    data = np.zeros((*size, count), dtype, order="F")
    return data, LPS_TO_RAS @ axes @ slices, levels[: heights.size]


def _name(item: Dataset, keyword: str) -> str:
    return "".join(filter(str.isprintable, str(item.get(keyword) or ""))).strip()
