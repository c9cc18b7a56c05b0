"""The best precision that a protocol allows in one voxel: the Cramér-Rao bound."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from ivim_bnnet.analysis.planning.tissue import Tissue, complete_tissue
from ivim_bnnet.errors import InputError
from ivim_bnnet.methods.registry import METHODS
from ivim_bnnet.methods.requirements import check_columns
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.protocol import LOW_B
from ivim_bnnet.physics.simulation import unweighted

_RIDGE = 1e-13
_STEP = 1e-30  # an imaginary step gives derivatives without the rounding error of a difference


def protocol_precision(
    bvals: Any,
    snr: float,
    *,
    model: str = "biexp",
    tissue: Tissue | None = None,
    noise: str = "rician",
) -> dict[str, float]:
    """The smallest standard deviation of an unbiased estimate of each quantity, and of S0 = 1.

    `bvals` may be an Acquisition. `snr` is that of one image at b = 0 and the shortest echo time,
    before any averaging. Parameters that `tissue` leaves out take typical values. Infinity means
    that the protocol cannot measure the quantity in this tissue.
    """
    definition, acquisition = get_model(model), Acquisition.of(bvals)
    check_columns(acquisition, definition)
    values = np.array([list(complete_tissue(definition, tissue).values())])
    total = information(definition, acquisition, values, snr, noise).sum(axis=0)[0]
    shells = acquisition.shells.values
    stepwise = any(m.in_two_steps and model in (m.models or [model]) for m in METHODS.values())
    if stepwise and shells.size == 3 and shells[1] >= LOW_B:
        # Only a fit in two steps can use this, by taking perfusion to be gone above b = 0.
        unseen = [definition.names.index(name) for name in definition.named(Role.PERFUSION)]
        total[unseen] = total[:, unseen] = 0

    def quantities(*unknowns: np.ndarray) -> np.ndarray:
        return np.array([*unknowns[:-1], *definition.following(np, unknowns[:-1]), unknowns[-1]])

    inverse, scale = _balanced_inverse(total)
    slopes = _slopes(quantities, np.append(values, [[1]], axis=1))[1][:, 0] / scale
    variance = np.abs(np.einsum("qi,ij,qj->q", slopes, inverse, slopes))
    # Where only the ridge limits a variance, the data do not.
    variance[variance >= 1e-3 / _RIDGE * (slopes**2).sum(axis=1)] = math.inf
    stds = dict(zip(definition.names, np.sqrt(variance).tolist(), strict=True))
    return {q.name: stds[q.name] for q in definition.shown}


def information(
    model: Model, acquisition: Acquisition, tissues: np.ndarray, snr: float, noise: str
) -> np.ndarray:
    """Of each volume on the parameters and S0, (volumes, tissues, P, P), for (tissues, P − 1).

    It is that of the fit's likelihood, which has a magnitude's mean and variance.
    """
    if not (isinstance(snr, Real) and 1e-3 <= snr <= 1e9):
        raise InputError(f"The SNR must be a number from 0.001 to 1e9, not {snr!r}.")
    if noise not in ("rician", "gaussian"):
        raise InputError(f"Unknown noise {noise!r}. Choose from: rician, gaussian.")
    inputs, shape = model.inputs(acquisition)[..., None, None], magnitude.coils(1.0)
    named = {p.name: values for p, values in zip(model.parameters, tissues.T, strict=True)}
    sigma = unweighted(model, acquisition, named)[:, None] / snr
    floor = shape.power**-0.5

    def over_sigma(*unknowns: np.ndarray) -> np.ndarray:
        return unknowns[-1] * model.unit_signal(np, inputs, unknowns[:-1]) / sigma

    signal, slopes = _slopes(over_sigma, np.column_stack([tissues, np.ones(len(tissues))]))
    if noise == "rician":
        rise = magnitude.mean(np, signal + 1j * _STEP, floor, shape).imag / _STEP
        slopes *= rise / np.sqrt(magnitude.variance(np, (signal / floor) ** 2, shape))
    if acquisition.averages is not None:
        slopes *= np.sqrt(acquisition.averages)[:, None, None]
    return slopes[..., None] * slopes[..., None, :]


def variances(total: np.ndarray) -> np.ndarray:
    """The diagonals of the inverses of (..., P, P), finite also where those do not exist."""
    inverse, scale = _balanced_inverse(total)
    return np.abs(np.diagonal(inverse, axis1=-2, axis2=-1)) / scale**2


def _balanced_inverse(total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `total` scaled to a diagonal of 1, and the scale."""
    scale = np.sqrt(np.diagonal(total, axis1=-2, axis2=-1).clip(1e-100))
    balanced = total / (scale[..., None] * scale[..., None, :]) + _RIDGE * np.eye(total.shape[-1])
    return np.linalg.inv(balanced), scale


def _slopes(function: Callable[..., np.ndarray], at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its value, (..., points, 1), and derivatives, (..., points, P), at (points, P)."""
    stepped = function(*(at.T[:, :, None] + 1j * _STEP * np.eye(at.shape[1])[:, None]))
    return stepped[..., :1].real, stepped.imag / _STEP
