"""The best precision that a protocol allows in one voxel: the Cramér-Rao bound."""

import functools
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.protocol import LOW_B, as_bvals, nominal

Tissue = Mapping[str, float]

_RIDGE = 1e-13


def protocol_precision(
    bvals: Any,
    snr: float,
    *,
    model: str = "biexp",
    tissue: Tissue | None = None,
    noise: str = "rician",
) -> dict[str, float]:
    """The smallest standard deviation of an unbiased estimate of each parameter, and of S0 = 1.

    `snr` is S0/σ in one volume. Parameters that `tissue` leaves out take typical values. Infinity
    means that the protocol cannot measure the parameter in this tissue.
    """
    definition = get_model(model)
    values = np.array([list(complete_tissue(definition, tissue).values())])
    bvals = as_bvals(bvals)
    total = information(definition, bvals, values, snr, noise).sum(axis=0)[0]
    shells = np.unique(nominal(bvals))
    if model == "biexp" and shells.size == 3 and shells[1] >= LOW_B:
        # Only the segmented method fits this, by taking D* as given.
        dstar = definition.names.index("Dstar")
        total[dstar] = total[:, dstar] = 0
    variance = variances(total)
    # Where only the ridge limits a variance, the data do not.
    variance[(variance * np.diag(total) > 1e-3 / _RIDGE) | (np.diag(total) == 0)] = math.inf
    return dict(zip(definition.names, np.sqrt(variance).tolist(), strict=True))


def complete_tissue(model: Model, tissue: Tissue | None) -> dict[str, float]:
    """A checked value for each of the model's parameters, typical where `tissue` has none."""
    values = {p.name: p.typical for p in model.parameters}
    if unknown := [name for name in tissue or () if name not in values]:
        raise InputError(
            f"The tissue names {', '.join(map(str, unknown))}, but the parameters of the "
            f"{model.name} model are {', '.join(values)}."
        )
    values.update(tissue or {})
    for p in model.parameters:
        if not (isinstance(values[p.name], Real) and 0 <= values[p.name] <= p.largest):
            raise InputError(
                f"The tissue's {p.name} must be from 0 to {p.largest:g}, not {values[p.name]!r}. "
                "Rates are in mm²/s (tissue D is about 0.001) and fractions 0 to 1."
            )
    if not model.ordered(list(values.values())):
        raise InputError(f"The tissue's rates must rise in the order {', '.join(model.ascending)}.")
    if sum(values[p.name] for p in model.parameters if p.unit == "fraction") > 1:
        raise InputError("The tissue's fractions add up to more than 1.")
    return {name: float(value) for name, value in values.items()}


def information(
    model: Model, bvals: np.ndarray, tissues: np.ndarray, snr: float, noise: str
) -> np.ndarray:
    """Fisher's information in one volume, (b-values, tissues, P, P), for (tissues, P − 1)."""
    if not (isinstance(snr, Real) and 1e-3 <= snr <= 1e9):
        raise InputError(f"The SNR must be a number from 0.001 to 1e9, not {snr!r}.")
    if noise not in ("rician", "gaussian"):
        raise InputError(f"Unknown noise {noise!r}. Choose from: rician, gaussian.")
    # A tiny imaginary step gives derivatives without the rounding error of a difference.
    step = 1e-30
    moved = tissues.T[:, :, None] + 1j * step * np.eye(tissues.shape[1])[:, None]
    stepped = model.unit_signal(np, [bvals[:, None, None]], moved)
    signal = stepped[..., :1].real
    gradient = snr * np.concatenate([stepped.imag / step, signal], axis=-1)
    if noise == "rician":
        gradient *= np.sqrt(np.interp(snr * signal, *_magnitude_efficiency()))
    return gradient[..., None] * gradient[..., None, :]


def variances(total: np.ndarray) -> np.ndarray:
    """The diagonals of the inverses of (..., P, P), finite also where those do not exist."""
    scale = np.sqrt(np.diagonal(total, axis1=-2, axis2=-1).clip(1e-100))
    balanced = total / (scale[..., None] * scale[..., None, :]) + _RIDGE * np.eye(total.shape[-1])
    return np.abs(np.diagonal(np.linalg.inv(balanced), axis1=-2, axis2=-1)) / scale**2


@functools.cache
def _magnitude_efficiency() -> tuple[np.ndarray, np.ndarray]:
    """By signal over σ, the share of the information on the signal that its magnitude keeps."""
    from scipy.special import i0e, i1e

    signal = np.concatenate([[0], np.geomspace(0.01, 300, 400)])[:, None]
    magnitude = np.maximum(signal - 8, 0) + np.linspace(0, 16, 321)
    product = signal * magnitude
    density = magnitude * np.exp(-((magnitude - signal) ** 2) / 2) * i0e(product)
    score = magnitude * i1e(product) / i0e(product) - signal
    return signal[:, 0], np.average(score**2, weights=density, axis=1)
