"""IVIM maps from diffusion MRI, with an uncertainty for every voxel."""

from importlib.metadata import version

from ivim_bnnet.analysis.accuracy import Accuracy, accuracy, score
from ivim_bnnet.analysis.planning.precision import protocol_precision
from ivim_bnnet.analysis.planning.search import optimise_protocol
from ivim_bnnet.analysis.regions.table import RegionTable, region_difference, region_table
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.priors import Prior
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.physics.simulation import simulate
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import Fit
from ivim_bnnet.scan import Grid, Scan
from ivim_bnnet.stages.checks.findings import check_data

__version__ = version("ivim-bnnet")
__all__ = [
    "PUBLISHED_BVALS",
    "Accuracy",
    "Acquisition",
    "Estimator",
    "Fit",
    "Grid",
    "InputError",
    "InputWarning",
    "Prior",
    "Range",
    "RegionTable",
    "Scan",
    "Status",
    "accuracy",
    "check_data",
    "optimise_protocol",
    "protocol_precision",
    "region_difference",
    "region_table",
    "score",
    "simulate",
]
