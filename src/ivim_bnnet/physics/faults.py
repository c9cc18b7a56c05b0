"""What real scans suffer from beyond one coil's white noise, for simulations."""

from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.ndimage import gaussian_filter

from ivim_bnnet.errors import InputError

# Pulsation dephases a patch a few centimetres across, and takes much of its signal.
_PATCH_MM = (25.0, 70.0)
_PATCH_LOSS = (0.3, 0.9)
_SHARED_MM = 15.0  # the std of the Gaussian that makes errors common to a patch


def _fault(default: float, high: float, meaning: str) -> Any:
    return field(default=default, metadata={"high": high, "meaning": meaning})


@dataclass(frozen=True)
class Faults:
    """Each is absent by default. `drift` may also be negative."""

    coils: int = _fault(1, 64, "coils combined by their sum of squares, which raises the floor")
    averages: int = _fault(1, 64, "magnitudes averaged into each image without a record of it")
    dropouts: float = _fault(0.0, 1, "share of slices with a dark patch at the highest b-value")
    shared: float = _fault(0.0, 0.5, "std of errors common to a patch, as a share of the signal")
    correlation: float = _fault(0.0, 0.7, "of the noise between neighbours in a slice")
    noise_map: float = _fault(0.0, 10, "rise of the noise from the edge to the centre, as a share")
    drift: float = _fault(0.0, 0.5, "share of the signal lost from the first volume to the last")
    breathing: float = _fault(0.0, 50, "mm that the organs move from head to foot with a breath")

    def __post_init__(self) -> None:
        for each in fields(self):
            value, high = getattr(self, each.name), each.metadata["high"]
            low = -high if each.name == "drift" else each.default
            kind = Integral if each.type is int else Real
            if not (isinstance(value, kind) and low <= getattr(self, each.name) <= high):
                what = "a whole number" if kind is Integral else "a number"
                raise InputError(
                    f"{each.name} must be {what} from {low:g} to {high:g}, not {value!r}."
                )


class Slab(NamedTuple):
    """The voxels that are scanned."""

    shape: tuple[int, ...]
    spacing: np.ndarray  # mm

    @property
    def axes(self) -> tuple[np.ndarray, ...]:
        """The voxels' centres along each axis, from -1 to 1, ready to broadcast."""
        return np.ix_(*((2 * np.arange(length) + 1) / length - 1 for length in self.shape))


def noise_profile(slab: Slab, rise: float) -> np.ndarray:
    """The noise over that at the edge: surface coils and parallel imaging raise it inside."""
    x, y, _ = slab.axes
    bump = np.cos(np.pi / 2 * np.minimum(np.hypot(x, y), 1)) ** 2
    return np.broadcast_to(1 + rise * bump, slab.shape).astype(np.float32)


def dropout_loss(slab: Slab, body: np.ndarray, chance: float, rng: np.random.Generator) -> Any:
    """The share of the signal that one image loses. Each slice has a patch with this chance."""
    lost = np.zeros(slab.shape, np.float32)
    x, y = np.ix_(*(np.arange(n) * mm for n, mm in zip(slab.shape[:2], slab.spacing, strict=False)))
    for z in np.flatnonzero((rng.random(slab.shape[2]) < chance) & body.any(axis=(0, 1))):
        centre = rng.choice(np.argwhere(body[:, :, z])) * slab.spacing[:2]
        turned = (x - centre[0] + 1j * (y - centre[1])) * np.exp(1j * rng.uniform(0, np.pi))
        long, short = rng.uniform(*_PATCH_MM, 2)
        reach = np.minimum(np.hypot(turned.real / long, turned.imag / short), 1.25)
        # Flat in the middle, half as deep at its radius, and gone a quarter further out.
        edge = np.clip(2 * (1.25 - reach), 0, 1)
        lost[:, :, z] = rng.uniform(*_PATCH_LOSS) * edge**2 * (3 - 2 * edge)
    return lost


def shared_gain(slab: Slab, size: float, rng: np.random.Generator) -> np.ndarray:
    """A factor of mean 1 and std `size` that is smooth within a slice, and new in the next."""

    def smooth(image: np.ndarray) -> np.ndarray:
        return gaussian_filter(image, _SHARED_MM / slab.spacing[:2], mode="wrap", axes=(0, 1))

    point = np.zeros(slab.shape[:2])
    point[0, 0] = 1
    unit = smooth(rng.standard_normal(slab.shape, np.float32)) / np.linalg.norm(smooth(point))
    spread = np.sqrt(np.log1p(size**2))
    return np.exp(spread * unit - spread**2 / 2).astype(np.float32)
