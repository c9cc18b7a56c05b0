"""How the slices of all volumes differ from a moving template, whatever their contrast.

In each small window a slice is taken to be a gain times the template, plus an offset. That holds
at any b where two tissues meet, and inside a dropout. The gain is negative where their contrast has
turned over. Windows where the rule fails count for less.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from ivim_bnnet.stages import planes
from ivim_bnnet.stages.motion.filters import gradient
from ivim_bnnet.stages.motion.kernels import look_up, smooth

_FLAT = 0.1  # of a typical window's variance: with less, the gain tends to the ratio of the means
_BRIGHTEST = 4.0  # bounds that ratio where the template is empty
_FLOOR = 0.5  # of a slice's mean misfit, added to each window's so that none counts too much
_EMPTY = 1e-3  # of a volume's mean: less is no signal
_WHOLE = 0.98  # of a window's samples, or it does not count
_FINER = 2  # layers of the template a slice, between which linear interpolation is enough


class Template(NamedTuple):
    """The anatomy at the mean position."""

    layers: np.ndarray  # (finer z, y, x, 2): the value, and its slope along z
    flat: float

    @classmethod
    def of(cls, image: np.ndarray, thickness: float, blur: float) -> Template:
        """From an image (z, y, x), by a cubic spline along z, after a `blur` along it."""
        variance = smooth((image - smooth(image)) ** 2)
        bright = image >= image.mean() - abs(image.mean()) / 2
        flat = _FLAT * float(np.median(variance[bright])) + _EMPTY**3
        if len(image) == 1:
            return cls(np.stack([image, 0 * image], -1), flat)
        slices = np.arange(len(image))
        blurring = planes.blur(slices, slices, max(blur / thickness, 0.1))
        spline = CubicSpline(slices, blurring, bc_type="natural")
        heights = np.arange((len(image) - 1) * _FINER + 1) / _FINER
        matrices = np.stack([spline(heights), spline(heights, 1) / thickness]).round(6)
        layers = matrices.astype(np.float32) @ image.reshape(len(image), -1)
        return cls(np.stack(list(layers), -1).reshape(-1, *image.shape[1:], 2), flat)


class Comparison(NamedTuple):
    """One slice of every volume, linearised. Each array is scaled by the root of its weight."""

    residual: np.ndarray  # (volumes, y, x)
    gain: np.ndarray  # (volumes, y, x): its change with the template's value
    gradient: np.ndarray  # (volumes, 3, y, x): its change with a displacement

    @classmethod
    def room(cls, depth: int, volumes: int, shape: tuple[int, int]) -> list[Comparison]:
        """For all slices, in a few large arrays: many small ones would stay with the process."""
        residuals, gains = np.empty((2, depth, volumes, *shape), np.float32)
        return list(
            map(
                cls,
                residuals,
                gains,
                np.empty((depth, volumes, 3, *shape), np.float32),
                strict=True,
            )
        )


def match(
    images: np.ndarray,
    there: np.ndarray | None,
    template: Template,
    shifts: np.ndarray,
    z: int,
    spacing: np.ndarray,
    out: Comparison,
) -> None:
    """Compare slice `z`, (volumes, y, x), with the template at `shifts` in voxels."""
    seen = np.empty((2, *images.shape), np.float32)
    look_up(template.layers, shifts, z, _FINER, seen)
    local = smooth(seen)
    model, model_mean, mean = seen[0], local[0], smooth(images)
    model_variance = np.maximum(smooth(model * model) - model_mean**2, 0)
    covariance = smooth(model * images) - model_mean * mean
    ratio = np.minimum(mean / np.maximum(model_mean, _EMPTY), _BRIGHTEST)
    gain = (covariance + template.flat * ratio) / (model_variance + template.flat)
    misfit = smooth(images * images) - mean**2 + gain * (gain * model_variance - 2 * covariance)
    whole = True if there is None else smooth(there) > _WHOLE
    misfit = np.maximum(misfit, 0) * whole
    weight = whole / (misfit + (_FLOOR * misfit.mean((1, 2), keepdims=True) + _EMPTY**2))
    if (top := (len(template.layers) - 1) / _FINER) > 0:  # beyond the end slices nothing is known
        weight *= np.clip(top + 1 - np.abs(2 * (shifts[:, 2] + z) - top), 0, 1)

    # Each pixel lies in many windows: sum their pulls on it.
    weight *= gain
    precision = smooth(weight * gain) + _EMPTY**2
    offset = smooth(weight * (mean - gain * model_mean))
    pull = smooth(weight) * images - precision * model - offset
    root = np.sqrt(precision, out=out.gain)
    np.divide(pull, root, out=out.residual)
    detail, slope = seen - local  # the offset takes up what is smooth
    np.multiply(gradient(detail, slope, spacing), root[:, None], out=out.gradient)
