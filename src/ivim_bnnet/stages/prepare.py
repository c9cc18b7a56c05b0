"""The stages that come before the voxel fit, in their order."""

from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.model import Model
from ivim_bnnet.scan import Scan


def prepare_scan(scan: Scan, model: Model, settings: Settings) -> Scan:
    """`scan` after the stages that the resolved `settings` ask for."""
    return scan
