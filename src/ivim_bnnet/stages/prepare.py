"""The stages that come before the voxel fit, in their order."""

from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.model import Model
from ivim_bnnet.runtime import one_blas_thread, release_memory
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages import dropouts
from ivim_bnnet.stages.anisotropy import remove_anisotropy
from ivim_bnnet.stages.drift import remove_drift
from ivim_bnnet.stages.missing import leave_out_missing
from ivim_bnnet.stages.motion import correct_motion
from ivim_bnnet.stages.noise.certainty import weigh_noise
from ivim_bnnet.stages.noise.thermal import measure_noise


def prepare_scan(scan: Scan, model: Model, settings: Settings) -> Scan:
    """`scan` after the stages that the resolved `settings` ask for. None looks at a mask."""
    if not scan.data.size:
        return scan
    own_weights = scan.weights is None  # any that there are later, a stage has made
    if settings.robust or settings.motion:
        scan = leave_out_missing(scan, bounds=bool(settings.robust))
    if settings.motion:
        scan = correct_motion(scan, settings.reference)
        release_memory()
    if settings.robust:
        with one_blas_thread():
            scan = measure_noise(scan, magnitudes=settings.noise == "rician")
            scan = _make_robust(scan, own_weights)
        release_memory()
    # The methods that exist for comparison with other studies take the samples as those do.
    if "bvecs" not in model.columns and (settings.robust or settings.definition.posterior):
        scan = remove_anisotropy(scan)
    return scan if scan.noise is None else weigh_noise(scan)


def _make_robust(scan: Scan, own_weights: bool) -> Scan:
    if scan.noise is None:
        return scan
    found = dropouts.examine(scan)
    if (steady := remove_drift(scan, dropouts.gains(found))) is not scan:
        found = dropouts.examine(steady)  # the drift had passed for shared errors
    return dropouts.leave_out_dropouts(steady, found, own_weights)
