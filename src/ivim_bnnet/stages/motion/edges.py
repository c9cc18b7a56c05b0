"""The edges of a resampled scan, at which its samples are biased.

A moving slice samples its neighbours' tissue too, and interpolation cannot take all of that back.
What remains is a blur, which adds a share of the image's second differences.
"""

import numpy as np

from ivim_bnnet.arrays import TINY
from ivim_bnnet.physics.noise import Edges
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.stages.motion.detection import coefficients
from ivim_bnnet.stages.motion.stack import Stack

_CHANCE = 3.0  # times the noise's variance: second differences that stay below it are no edge
_CERTAIN = np.float32(1 / 3)  # of the blur's standard deviation: every simulation had this much
_CLEAR = 2.5  # times the noise: a smaller blur is left, since it has also averaged noise away
_STENCIL = 42  # the variance of the second differences of white noise, over its own
_MEDIAN = 0.455  # of a squared standard normal variable


def find_edges(stack: Stack) -> tuple[Edges, float]:
    """With coefficients of (z, y, x, modes), and about the noise of a sample."""
    curves = np.array(on_all_cores(lambda z: coefficients(stack, z), range(len(stack.data))))
    unit, bends = np.abs(curves).max() + TINY, np.zeros_like(curves)
    for axis in (0, 2, 3):
        steps, along = np.diff(np.moveaxis(curves, axis, 0), axis=0), np.moveaxis(bends, axis, 0)
        along[:-1] += steps / unit
        along[1:] -= steps / unit
    # The last mode holds hardly any anatomy, so it shows what noise alone gives.
    last = bends[:, -1][curves[:, 0] != 0] ** 2
    chance = _CHANCE * np.median(last) / _MEDIAN if last.size else 0.0
    bends *= np.sqrt(np.maximum(1 - chance / (bends**2 + TINY), 0)) * unit
    noise = unit * np.sqrt(chance / _CHANCE / _STENCIL)
    return Edges(np.moveaxis(bends, 1, -1), stack.curves), float(noise)


def sharpen(stack: Stack, edges: Edges, noise: float, data: np.ndarray) -> None:
    """Take the part of the blur that is certain out of `data`, which `stack` shows.

    That brings back noise too, so it is done only where the blur is clearly the larger error.
    """

    def work(z: int) -> None:
        assert stack.weights is not None
        weights = stack.weights[z].reshape(len(stack.bvals), -1).T
        flat = edges.where(lambda x: x[z].reshape(len(weights), -1))
        blur = _CERTAIN * flat.resampling_error(weights).T.reshape(data[z].shape)
        blur *= 1 - 1 / (1 + np.minimum(np.abs(blur) / (_CLEAR * noise + TINY), 100) ** 4)
        # What was masked stays zero, and no magnitude becomes negative.
        data[z] -= np.minimum(blur, np.abs(data[z])) * (data[z] != 0)

    on_all_cores(work, range(len(data)))
