"""For a model without directions: take each voxel's anisotropy out of its samples.

It would otherwise count as noise, and the mean over directions decays more slowly than the mean
diffusivity. Each voxel is treated on its own.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.methods.chunks import Table
from ivim_bnnet.numerics.free_curve import project
from ivim_bnnet.physics import tensor
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.scan import Scan

_SPREAD = 0.3  # the prior std of each of a tensor's five departures from a sphere, in µm²/ms
_AT_ONCE = 2048


def without_directions(acquisition: Acquisition) -> Acquisition:
    """What the acquisition is once anisotropy is gone."""
    return Acquisition(**{name: x for name, x in acquisition.columns.items() if name != "bvecs"})


def corrector(acquisition: Acquisition) -> Callable[[np.ndarray, np.ndarray], np.ndarray] | None:
    """From signals and weights, (volumes, voxels), to what must be added to the signals. None
    unless some b-value was measured in several directions."""
    group = without_directions(acquisition).repeats
    if group.max() == acquisition.repeats.max():
        return None
    each = [tensor.along(tensor.departure(*one), *acquisition.directions.T) for one in np.eye(5)]
    design = single(-1e-3 * acquisition.bvals[:, None] * np.column_stack(each))
    return partial(_correction, design, np.eye(group.max() + 1, dtype=np.float32)[group])


def remove_anisotropy(scan: Scan) -> Scan:
    """`scan` as if every direction had the mean diffusivity."""
    if (correction := corrector(scan.acquisition)) is None:
        return scan
    table = Table.of(scan)
    data = np.empty(table.data.shape, np.float32, order=table.order)

    def work(start: int) -> None:
        rows = np.arange(start, min(start + _AT_ONCE, len(data)))
        signals, weights, _ = table.take(rows)
        have = np.ones_like(signals.T) if weights is None else weights.T
        data[rows] = table.data[rows] + correction(signals.T, have).T

    on_all_cores(work, range(0, len(data), _AT_ONCE))
    corrections = replace(scan.corrections, anisotropy=True)
    return replace(
        scan, data=data.reshape(scan.data.shape, order=table.order), corrections=corrections
    )


def _correction(
    design: np.ndarray, member: np.ndarray, signals: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Adding, unlike dividing, leaves the noise as it is."""
    peak = np.abs(signals).max(axis=0) + 1e-30
    signals, share = signals / peak, 1 / (member.T @ weights + 1e-9)

    def mean(values: np.ndarray) -> np.ndarray:
        """Over the volumes that differ only in direction."""
        return member @ (member.T @ (weights * values) * share)

    def spare() -> np.ndarray:
        return np.count_nonzero(weights, axis=0) - np.count_nonzero(share < 1e8, axis=0)

    # Gauss-Newton on level × exp(design · shape). Only differences within a group tell the shape.
    centred = design - member @ (member.T @ design / member.sum(axis=0)[:, None])
    unit = np.linalg.pinv(centred, rcond=1e-3)
    log_factor, fitted, used = np.zeros_like(signals), np.zeros_like(signals), 0.0
    for _ in range(4):
        factor = np.exp(log_factor)
        model = np.maximum(mean(signals * factor) / mean(factor**2).clip(1e-9), 1e-3) * factor
        residual = signals - model
        variance = ((weights * residual**2).sum(axis=0) + 1e-8) / np.maximum(spare() - used, 1)
        precision = weights * model**2 / variance
        steps = fitted + residual / model
        fitted, spread = project(centred, steps, precision, np.full((5, 1), _SPREAD**-2))
        log_factor, used = (
            np.clip(design @ (unit @ fitted), -3, 3),
            (precision * spread).sum(axis=0),
        )
    factor = np.exp(log_factor)
    level = mean(signals * factor) / mean(factor**2).clip(1e-9)
    # The shape took some of the noise with it, and the fit must still find all of it.
    within = np.maximum(1 - weights * (member @ share), 0.1)
    restored = np.clip(1 - precision * spread / within, 0.1, 1) ** -0.5
    return (level + (signals - level * factor) * restored - signals) * peak * (weights > 0)
