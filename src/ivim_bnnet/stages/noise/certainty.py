"""How far a scan's measured noise holds for its single voxels."""

from dataclasses import replace

import numpy as np

from ivim_bnnet.arrays import single
from ivim_bnnet.methods.chunks import Table
from ivim_bnnet.numerics.free_curve import project, signal_modes
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.noise.floor import relative_variance

_VOXELS = 3000
_FREEDOMS = np.geomspace(0.5, 128, 17)  # the map itself is worth no more than the last


def weigh_noise(scan: Scan) -> Scan:
    """`scan` with the `freedom` of its noise.

    Each voxel's variance departs from the map's by an inverse-gamma factor, whose degrees of
    freedom are those that make the voxels' own residuals most likely (Smyth 2004).
    """
    from scipy.special import chdtr, gammaln

    table, modes = Table.of(scan), signal_modes(scan.acquisition)
    # Chosen by position, so that the memory order of the data changes nothing.
    chosen = np.random.default_rng(0).integers(len(table.data), size=_VOXELS)
    rows = np.ravel_multi_index(np.unravel_index(chosen, scan.shape), scan.shape, order=table.order)
    signals, weights, noise = table.take(np.unique(rows))
    assert noise is not None and scan.noise is not None
    values = signals.T / noise.sigma
    weight = np.ones_like(values) if weights is None else weights.T
    floor = noise.floor / noise.sigma * single(noise.floor_levels[:, None]) + 1e-6
    ridge = 1 / (modes.spectrum[:, None] * ((values**2).sum(axis=0) + 1))
    levels, shared = (
        single(noise.levels[:, None]),
        noise.shared_variance(scan.acquisition.bvals),
    )
    fitted, _ = project(modes.basis, values, weight / levels**2, ridge)
    thermal = levels**2 * relative_variance(fitted, floor, noise.coils)
    precision = weight / (thermal + weight * shared * fitted**2)
    fitted, spread = project(modes.basis, values, precision, ridge)
    own = (weight > 0).sum(axis=0) - (precision * spread).sum(axis=0)
    squares = (precision * (values - fitted) ** 2).sum(axis=0)
    as_thermal = (weight / thermal * (values - fitted) ** 2).sum(axis=0)
    tissue = (fitted.max(axis=0) > floor.max(axis=0) + 3) & (own > 0.5)
    own, squares, nu = own[tissue], squares[tissue], _FREEDOMS[:, None]
    # Real voxels may scatter more than the map says, but not less. If many do, as in curves of
    # unlike origin laid out as an image, there is no map, and each voxel's own scatter decides.
    if np.count_nonzero(chdtr(own, as_thermal[tissue]) < 1e-3) > 0.15 * len(own):
        return _without_noise(scan)
    likelihood = (
        gammaln((nu + own) / 2)
        - gammaln(nu / 2)
        + nu / 2 * np.log(nu)
        - (nu + own) / 2 * np.log(nu + squares)
    )
    # Where the voxels cannot tell, as with hardly any spare volumes, a middling value stands.
    best = np.argmax(likelihood.sum(axis=1) - np.log(_FREEDOMS / 16) ** 2 / 2)
    return replace(scan, noise=replace(scan.noise, freedom=float(_FREEDOMS[best])))


def _without_noise(scan: Scan) -> Scan:
    measured = scan.corrections.noise
    denoised = measured if measured and measured.denoised else None  # that finding still stands
    return replace(scan, noise=None, corrections=replace(scan.corrections, noise=denoised))
