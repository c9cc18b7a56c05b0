"""Simulated breathing: where the tissue is while each slice of each volume is acquired.

The axes are those of an axial scan: right, anterior, superior.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import ndimage

_PERIOD = 4.0  # s, of quiet breathing
_REPETITION = 2.9  # s between volumes
_WALL_MM = 18.0  # the thickness of the body wall
_TAPER_MM = 20.0  # over which motion builds up where it does not slide


@dataclass(frozen=True)
class Breathing:
    """What kind of motion to simulate."""

    depth_mm: float = 15.0  # head-foot, from one end of an ordinary breath to the other
    patterns: int = 3  # 1: the diaphragm; 2: the belly too, later; 3: and a slow change in shape
    sliding: bool = True  # the organs slip along a body wall that does not follow them
    shift_mm: float = 1.0  # the std of a shift of the whole body, along each axis
    slice_phases: bool = False  # interleaved slices, each caught at its own moment


class Breaths(NamedTuple):
    """The motion of one scan, about its mean position."""

    fields: np.ndarray  # (patterns, 3, x, y, z), in mm
    amplitudes: np.ndarray  # (volumes, z, patterns)
    spacing: np.ndarray  # mm

    def displacement(self, volume: int) -> np.ndarray:
        """(3, x, y, z): the mm from each voxel to the mean position of the tissue that it shows."""
        return np.einsum("kaxyz,zk->axyz", self.fields, self.amplitudes[volume])

    def move(self, image: np.ndarray, volume: int) -> np.ndarray:
        """`image`, (x, y, z) at the mean position and free of noise, as `volume` sees it."""
        voxels = self.displacement(volume) / self.spacing[:, None, None, None]
        moved = ndimage.map_coordinates(image, np.indices(image.shape) + voxels, mode="nearest")
        return np.maximum(moved, 0)


def draw_breaths(
    body: np.ndarray,
    spacing: ArrayLike,
    volumes: int,
    breathing: Breathing,
    rng: np.random.Generator,
    sublayers: int = 1,
) -> Breaths:
    """Irregular breaths of the `body`, a mask (x, y, z) with voxels of `spacing` mm.

    Where the caller will average `sublayers` layers into each slice, they share their moment.
    """
    spacing = np.asarray(spacing, float)
    slices = np.arange(body.shape[2]) // sublayers
    count = slices[-1] + 1
    turn = (slices // 2 + slices % 2 * ((count + 1) // 2)) / count
    times = _REPETITION * (np.arange(volumes)[:, None] + turn * breathing.slice_phases)

    def wander(seconds: float) -> np.ndarray:
        """A standard normal course that forgets its value in about so many seconds."""
        knots = np.arange(0, times.max() + 2 * seconds, seconds)
        return np.interp(times, knots, rng.standard_normal(knots.size))

    phase = np.pi * (times / _PERIOD + rng.random() + 0.25 * wander(2 * _PERIOD))
    depth = breathing.depth_mm * np.exp(0.15 * wander(_PERIOD))
    # More time is spent breathed out than in.
    diaphragm, belly = (depth * np.abs(np.sin(phase - lag)) ** 3 for lag in (0, 0.4))
    courses = [diaphragm, belly, 0.1 * breathing.depth_mm * wander(20)][: breathing.patterns]
    courses += [breathing.shift_mm * wander(15) for _ in range(3)]
    amplitudes = np.stack(courses, -1)
    fields = _patterns(body, spacing, breathing.sliding, rng)[: breathing.patterns]
    shifts = np.eye(3)[..., None, None, None] * np.ones(body.shape)
    return Breaths(
        np.concatenate([fields, shifts], dtype=np.float32),
        (amplitudes - amplitudes.mean((0, 1))).astype(np.float32),
        spacing,
    )


def _patterns(
    body: np.ndarray, spacing: np.ndarray, sliding: bool, rng: np.random.Generator
) -> np.ndarray:
    in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
    trunk = np.pad(ndimage.binary_fill_holes(body, in_plane), ((1, 1), (1, 1), (0, 0)))
    layers = [
        ndimage.distance_transform_edt(layer, spacing[:2]) for layer in trunk.transpose(2, 0, 1)
    ]
    depth = ndimage.gaussian_filter(np.stack(layers, -1)[1:-1, 1:-1], 4 / spacing)
    tapered = np.clip((depth - _WALL_MM / 2) / _TAPER_MM, 0, 1)
    organs = (depth > _WALL_MM) * 1.0 if sliding else tapered
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, length) for length in body.shape), indexing="ij")

    def uneven() -> np.ndarray:
        """A few long waves, of std 1."""
        waves = rng.normal(0, 2, (4, 3)) * [1, 1, 0.4]
        parts = [np.cos(a * x + b * y + c * z + rng.uniform(0, 7)) for a, b, c in waves]
        return np.sum(parts, axis=0) / 2**0.5

    front = (y + 1) / 2  # the back lies on the table
    return np.array(
        [
            [
                0.08 * tapered * uneven(),
                -0.15 * tapered * (1 + 0.3 * uneven()),
                organs * (0.9 + 0.15 * z + 0.12 * uneven()),
            ],
            [-0.06 * x, -0.3 * front**2, 0.15 * organs * uneven()],
            [tapered * uneven() for _ in range(3)],
        ]
    )
