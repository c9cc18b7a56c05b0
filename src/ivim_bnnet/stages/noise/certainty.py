"""How far a scan's measured noise holds for its single voxels."""

import numpy as np
lazy from scipy.special import chdtr, gammaln

from ivim_bnnet.methods.chunks import VoxelTable
from ivim_bnnet.numerics.free_curve import project, signal_modes
from ivim_bnnet.physics.noise import resampling_variance
from ivim_bnnet.scan import Scan

_VOXELS = 3000
_FREEDOMS = np.geomspace(0.5, 128, 17)  # the map itself is worth no more than the last
_MIDDLING = 16  # stands where the voxels cannot tell, as with hardly any spare volumes
# There is no map if this share of the voxels is quieter than it allows once in a thousand times.
_TOO_QUIET, _CHANCE = 0.15, 1e-3


def degrees_of_freedom(scan: Scan) -> float | None:
    """Those of the scan's `noise`, or None if its voxels contradict it.

    Each voxel's variance departs from the map's by an inverse-gamma factor, whose degrees of
    freedom are those that make the voxels' own residuals most likely (Smyth 2004).
    """
    table, modes = VoxelTable.of(scan), signal_modes(scan.acquisition)
    # Chosen by position, so that the memory order of the data changes nothing.
    chosen = np.random.default_rng(0).integers(len(table.data), size=_VOXELS)
    rows = np.ravel_multi_index(np.unravel_index(chosen, scan.shape), scan.shape, order=table.order)
    signals, weights, noise, errors, _ = table.take(np.unique(rows))
    assert noise is not None
    resampling = resampling_variance(None if errors is None else errors.T / noise.sigma)
    values, noise = signals.T / noise.sigma, noise.over(noise.sigma)
    weight = np.ones_like(values) if weights is None else weights.T
    ridge = 1 / (modes.spectrum[:, None] * ((values**2).sum(axis=0) + 1))
    fitted = values
    for _ in range(2):
        thermal = noise.thermal_variance(fitted)
        shared = noise.shared_variance(fitted, scan.acquisition.bvals)
        precision = weight / (thermal + weight * (shared + resampling))
        fitted, spread = project(modes.basis, values, precision, ridge)
    own = (weight > 0).sum(axis=0) - (precision * spread).sum(axis=0)
    squares = (values - fitted) ** 2
    # Near the limit of tissue, a voxel would be chosen for its noise.
    tissue = (fitted.max(axis=0) > noise.faint + 2) & (own > 0.5)
    own, nu = own[tissue], _FREEDOMS[:, None]
    # Real voxels may scatter more than the map says, but not less. If many do, as in curves of
    # unlike origin laid out as an image, each voxel's own scatter decides.
    as_thermal = (weight / thermal * squares).sum(axis=0)[tissue]
    if np.count_nonzero(chdtr(own, as_thermal) < _CHANCE) > _TOO_QUIET * len(own):
        return None
    likelihood = gammaln((nu + own) / 2) - gammaln(nu / 2) + nu / 2 * np.log(nu)
    likelihood -= (nu + own) / 2 * np.log(nu + (precision * squares).sum(axis=0)[tissue])
    best = np.argmax(likelihood.sum(axis=1) - np.log(_FREEDOMS / _MIDDLING) ** 2 / 2)
    return float(_FREEDOMS[best])
