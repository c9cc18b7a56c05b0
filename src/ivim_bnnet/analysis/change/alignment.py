"""Bring a second visit onto the first, by their S0 maps: rigidly, and then smoothly."""

from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
lazy import SimpleITK as sitk

from ivim_bnnet.arrays import TINY, single
from ivim_bnnet.errors import InputError

_PAD = 2  # copies of each end slice: ITK needs four voxels along every axis
# Sizes are shares of the first visit's field of view, so that they suit a mouse too.
_RIGID_LEVELS = (1 / 16, 1 / 40)  # of a coarse voxel
_SMOOTH_LEVELS = ((1 / 40, 40), (1 / 80, 20))  # and the iterations of the demons
_STIFFNESS = 1 / 40  # the Gaussian that smooths the field in each of them
_SHADING = 1 / 10  # coils and gain change the brightness no faster than this
_DETAIL = (1 / 150, 1 / 30)  # the band in which organs and vessels show
_OVERLAP = 0.25  # of the smaller visit's tissue
# Of that band's correlation. Simulated visits of one body reach 0.85, and unlike bodies 0.4.
ALIKE = 0.6


class Anatomy(NamedTuple):
    """One visit."""

    s0: np.ndarray  # 0 without signal
    affine: np.ndarray
    known: np.ndarray  # False outside a mask, where s0 says nothing

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def extent(self) -> float:
        """The field of view in mm."""
        return float((self.spacing * self.s0.shape).max())


class Alignment(NamedTuple):
    """Where each voxel of the first visit lies in the second."""

    places: np.ndarray  # (3, x, y, z): in the second's voxels
    registered: bool
    similarity: float  # the correlation of their detail
    overlap: float
    shift_mm: float  # root mean squares in tissue: of the rigid part, and of the rest
    deformation_mm: float


def take(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A map of the second visit at `places`, linearly. NaN where most of it has no value."""
    known = np.isfinite(values)
    total, share = (
        ndimage.map_coordinates(single(x), places, order=1, mode="nearest")
        for x in (np.where(known, values, 0), known)
    )
    middle = (np.reshape(values.shape, (3, 1, 1, 1)) - 1) / 2
    inside = (np.abs(places - middle) <= middle + 0.5).all(axis=0) & (share > 0.5)
    return np.where(inside, total / (share + TINY), np.float32("nan"))


def align(first: Anatomy, second: Anatomy, register: bool) -> Alignment:
    """Without `register`, the affines alone decide. Visits that do not overlap are refused."""
    voxels = np.indices(first.s0.shape, np.float32)
    start = rigid = places = _apply(np.linalg.solve(second.affine, first.affine), voxels)
    if register:
        if not find_spec("SimpleITK"):
            raise InputError(
                'Aligning visits needs the extra `compare`: pip install ".[compare]". If they are '
                "aligned already, give --no-register."
            )
        matrix = _rigid(first, second)
        rigid = _apply(matrix, voxels)
        places = _apply(matrix, voxels + _demons(first, _seen(second, rigid)))
    seen = _seen(second, places)
    both = (first.s0 > 0) & (seen > 0)
    sizes = (np.count_nonzero(x.s0) * x.spacing.prod() for x in (first, second))
    overlap = min(float(both.sum() * first.spacing.prod() / (min(sizes) + TINY)), 1)
    if overlap < _OVERLAP:
        raise InputError(
            f"The two visits share only {overlap:.0%} of their tissue. Are they of the same part "
            "of the body?" + " Without --no-register they would be aligned first." * (not register)
        )

    def distance(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.sqrt(np.mean(second.spacing**2 @ (a - b)[:, both] ** 2)))

    moved = distance(rigid, start), distance(places, rigid)
    return Alignment(places, register, _similarity(first, seen), overlap, *moved)


def _apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.tensordot(single(matrix[:3, :3]), points, 1) + single(matrix[:3, 3, None, None, None])


def _seen(visit: Anatomy, places: np.ndarray) -> np.ndarray:
    return take(np.where(visit.known, visit.s0, np.nan), places)


def _blur(values: np.ndarray, visit: Anatomy, mm: float) -> np.ndarray:
    return ndimage.gaussian_filter(single(values), mm / visit.spacing, mode="nearest")


def _similarity(first: Anatomy, seen: np.ndarray) -> float:
    """Within the tissue, since the outlines of any two bodies can be made to meet."""
    both = (first.s0 > 0) & (seen > 0)
    details = []
    for image in (first.s0, seen):
        fine, coarse = (
            _blur(np.sqrt(np.where(both, image, 0)), first, mm) / (_blur(both, first, mm) + TINY)
            for mm in np.multiply(_DETAIL, first.extent)
        )
        details.append((fine - coarse)[both])
    return float(details[0] @ details[1] / (np.linalg.norm(details, axis=1).prod() + TINY))


def _image(values: np.ndarray, visit: Anatomy, mm: float) -> Any:
    """For ITK, with voxels of about this size. Its space is the array's, in mm."""
    padded = np.pad(values, ((0, 0), (0, 0), (_PAD, _PAD)), "edge")
    steps = np.clip(mm // visit.spacing, 1, np.maximum(np.array(padded.shape) // 4, 1)).astype(int)
    smooth = ndimage.gaussian_filter(single(padded), np.maximum(steps / 2, 0.5), mode="nearest")
    image = sitk.GetImageFromArray(smooth[:: steps[0], :: steps[1], :: steps[2]].T)
    image.SetSpacing((visit.spacing * steps).tolist())
    image.SetOrigin((0, 0, float(-_PAD * visit.spacing[2])))
    return image


def _rigid(first: Anatomy, second: Anatomy) -> np.ndarray:
    """From the first's voxels to the second's, from two starts: as the scanner placed the visits,
    and with their centres together."""
    scales = [np.diag([*x.spacing, 1]) for x in (first, second)]
    placed = scales[1] @ np.linalg.solve(second.affine, first.affine) @ np.linalg.inv(scales[0])
    centres = [ndimage.center_of_mass(x.s0 > 0) * x.spacing for x in (first, second)]
    centred = placed.copy()
    centred[:3, 3] = centres[1] - placed[:3, :3] @ centres[0]
    thin = min(first.s0.shape[2], second.s0.shape[2]) < 4  # so only moves within the slice show
    levels = [
        [_image(np.sqrt(x.s0), x, share * first.extent) for x in (first, second)]
        for share in _RIGID_LEVELS
    ]

    def improve(start: np.ndarray, images: list[Any]) -> np.ndarray:
        method, turn = sitk.ImageRegistrationMethod(), sitk.Euler3DTransform(centres[0].tolist())
        method.SetMetricAsCorrelation()
        method.SetInterpolator(sitk.sitkLinear)
        step = max(images[0].GetSpacing()[:2]) / 4
        method.SetOptimizerAsRegularStepGradientDescent(step, step / 20, 50, 0.7, 1e-12)
        method.SetOptimizerScales([(first.extent / 2) ** 2] * 3 + [1] * 3)
        method.SetOptimizerWeights([0, 0, 1, 1, 1, 0] if thin else [1] * 6)
        method.SetMovingInitialTransform(
            sitk.AffineTransform(start[:3, :3].ravel().tolist(), start[:3, 3].tolist())
        )
        method.SetInitialTransform(turn)
        method.Execute(*images)
        found = np.eye(4)
        found[:3, :3], found[:3, 3] = (
            np.reshape(turn.GetMatrix(), (3, 3)),
            turn.TransformPoint((0, 0, 0)),
        )
        return start @ found

    def to_voxels(matrix: np.ndarray) -> np.ndarray:
        return np.linalg.solve(scales[1], matrix @ scales[0])

    def seen(matrix: np.ndarray) -> np.ndarray:
        return _seen(second, _apply(to_voxels(matrix), np.indices(first.s0.shape, np.float32)))

    def met(matrix: np.ndarray) -> np.ndarray:
        return (first.s0 > 0) & (seen(matrix) > 0)

    def rank(matrix: np.ndarray) -> float:
        """The metric alone would favour a corner in which the two happen to agree."""
        return _similarity(first, seen(matrix)) * met(matrix).sum() ** 0.5

    # From a start at which they hardly meet, ITK would lose its samples.
    starts = [centred, placed] if met(placed).sum() > _OVERLAP * met(centred).sum() else [centred]
    rough = max((improve(start, levels[0]) for start in starts), key=rank)
    return to_voxels(improve(rough, levels[1]))


def _demons(first: Anatomy, seen: np.ndarray) -> np.ndarray:
    """(3, x, y, z): what to add to the first's voxels, so that `seen` matches it there."""
    known, fixed, moving = first.known & np.isfinite(seen), np.sqrt(first.s0), np.sqrt(seen)
    both = known & (fixed > 0) & (moving > 0)
    shading = [_blur(np.where(both, x, 0), first, _SHADING * first.extent) for x in (fixed, moving)]
    # What one visit lacks is taken from the other, so that it pulls nowhere.
    moving = np.where(known, moving * (shading[0] + TINY) / (shading[1] + TINY), fixed)
    field: Any = None
    for share, iterations in _SMOOTH_LEVELS:
        images = [_image(x / fixed.max(), first, share * first.extent) for x in (fixed, moving)]
        method = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        method.SetNumberOfIterations(iterations)
        method.SetMaximumRMSError(0)
        method.SetStandardDeviations(
            [_STIFFNESS * first.extent / x for x in images[0].GetSpacing()]
        )
        field = method.Execute(*images, *([] if field is None else [_onto(field, images[0])]))
    whole = sitk.GetArrayFromImage(_onto(field, _image(fixed, first, 0))).T[..., _PAD:-_PAD]
    return single(whole / first.spacing[:, None, None, None])


def _onto(field: Any, like: Any) -> Any:
    return sitk.Resample(field, like, useNearestNeighborExtrapolator=True)
