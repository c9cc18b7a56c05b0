"""The stages that come before the voxel fit, in their order."""

from dataclasses import replace

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.model import Model
from ivim_bnnet.progress import Progress, silent
from ivim_bnnet.runtime import one_blas_thread, release_memory
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.anisotropy import of_directions
from ivim_bnnet.stages.drift import steadying
from ivim_bnnet.stages.dropouts import find_dropouts
from ivim_bnnet.stages.missing import leave_out_missing
from ivim_bnnet.stages.model import ScanModel
from ivim_bnnet.stages.motion import correct_motion, motion_evidence
from ivim_bnnet.stages.noise.certainty import degrees_of_freedom
from ivim_bnnet.stages.noise.floor import Given
from ivim_bnnet.stages.noise.thermal import as_given
from ivim_bnnet.stages.planes import as_planes

_WITNESSES = 1024  # voxels in a fingerprint


def prepare_scan(scan: Scan, model: Model, settings: Settings, progress: Progress = silent) -> Scan:
    """`scan` after the stages that the resolved `settings` ask for. None looks at a mask."""
    if not scan.data.size:
        return scan
    own_weights, magnitudes = scan.weights is None, settings.noise == "rician"
    sigma, b_scale = (settings.map_on(scan, name) for name in ("noise_map", "b_scale"))
    given = Given(sigma, settings.floor)
    scan = replace(scan, fingerprint=fingerprint(scan), b_scale=b_scale)
    if settings.robust or settings.motion:
        progress("missing samples", 0.0)
        scan = leave_out_missing(scan, bounds=bool(settings.robust))
    if settings.motion:
        progress("motion", 0.0)
        scan = correct_motion(scan, settings.reference)
        release_memory()
    elif scan.grid is not None:
        scan = scan.noting("motion", motion_evidence(scan))
    anisotropy = of_directions(scan.acquisition)
    if settings.robust:
        progress("noise", 0.0)
        known = ScanModel(scan, magnitudes, given)
        with one_blas_thread():
            anisotropy, evidence = known.anisotropy
            scan = _make_robust(known, own_weights, progress).noting("anisotropy", evidence)
        del known
        release_memory()
    # The methods that exist for comparison with other studies take the samples as those do.
    isotropic = "bvecs" not in model.columns and (settings.robust or settings.definition.posterior)
    if isotropic and anisotropy and anisotropy.removable:
        scan = anisotropy.out_of_scan(scan).noting("anisotropy", None, anisotropy=True)
    if sigma is not None and scan.noise is None:
        noise, measured = as_given(scan.acquisition, magnitudes, given)
        scan = replace(scan, noise=noise).noting("noise", None, noise=measured)
    elif sigma is None and scan.noise is not None:
        scan = _with_freedom(scan)
    if given.floor is not None and scan.noise is None:
        raise InputError(
            "floor is in units of the noise, which is not measured in these data. Give noise_map "
            "(--noise-map) too."
        )
    return scan


def fingerprint(scan: Scan) -> np.ndarray:
    """(volumes,): a weighted mean of some voxels, which tells scans apart."""
    flat = np.random.default_rng(0).integers(np.prod(scan.shape, dtype=int), size=_WITNESSES)
    at = np.unravel_index(flat, scan.shape) if scan.shape else None
    samples = np.nan_to_num(scan.data[at].astype(float), posinf=0, neginf=0)
    return np.average(samples, axis=0, weights=np.arange(1, len(samples) + 1))


def _make_robust(model: ScanModel, own_weights: bool, progress: Progress) -> Scan:
    """`own_weights` says that an earlier stage made the weights, so that they need no copy."""
    scan = model.scan
    if model.thermal is None:
        return scan
    progress("dropouts", 0.0)
    drift, evidence = model.drift
    gains = steadying(scan, drift)
    measured = replace(model.thermal.measured, drift=float(np.expm1(drift)))
    scan = replace(scan, data=scan.data * gains if drift else scan.data, noise=model.noise)
    scan = scan.noting("drift", evidence, noise=measured)
    outliers, evidence = find_dropouts(model, gains)
    if outliers is None or evidence is None:
        return scan
    if evidence.applied:
        if scan.weights is None:
            weights = np.ones_like(scan.data, np.float32)
        else:
            weights = scan.weights.view() if own_weights else scan.weights.copy(order="K")
            weights.setflags(write=True)
        outliers.leave_out(as_planes(scan, weights))
        scan = replace(scan, weights=weights)
    found = {"dropouts": outliers.dropouts, "noise": replace(measured, shared=outliers.shared)}
    return replace(scan, noise=outliers.noise).noting("dropouts", evidence, **found)


def _with_freedom(scan: Scan) -> Scan:
    """With the degrees of freedom of its noise, or without a noise that its voxels contradict."""
    assert scan.noise is not None
    if (freedom := degrees_of_freedom(scan)) is not None:
        return replace(scan, noise=replace(scan.noise, freedom=freedom))
    measured = scan.corrections.noise
    denoised = measured if measured and measured.denoised else None  # that finding still stands
    return replace(scan, noise=None).noting("noise", None, noise=denoised)
