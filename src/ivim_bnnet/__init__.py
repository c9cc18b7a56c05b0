"""IVIM maps from diffusion MRI, with an uncertainty for every voxel."""

lazy from importlib.metadata import version

from ivim_bnnet.analysis.planning.precision import protocol_precision
from ivim_bnnet.analysis.planning.search import optimise_protocol
from ivim_bnnet.analysis.planning.subjects import subjects_needed
from ivim_bnnet.analysis.regions.table import (
    RegionTable,
    compare_models,
    region_difference,
    region_table,
)
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.fit import Fit
from ivim_bnnet.methods.contract import Problem, Solver, Voxels
from ivim_bnnet.methods.registry import Method, register_method
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.derived import Derived, register_derived
from ivim_bnnet.physics.faults import Faults
from ivim_bnnet.physics.model import Model, Parameter, Role
from ivim_bnnet.physics.models import register_model
from ivim_bnnet.physics.phantom import REGIONS, SecondVisit, make_phantom
from ivim_bnnet.physics.priors import Prior
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.physics.simulation import simulate
from ivim_bnnet.physics.status import Status
from ivim_bnnet.scan import Grid, Scan
from ivim_bnnet.stages.checks.findings import check_data
from ivim_bnnet.workflows.accuracy import Accuracy, accuracy, score
lazy from ivim_bnnet.change import Change, compare_fits
lazy from ivim_bnnet.io.dicom import read_dicom, write_parametric_maps
lazy from ivim_bnnet.io.repeatability import read_repeatability
lazy from ivim_bnnet.io.tables.spreadsheet import write_table
lazy from ivim_bnnet.networks.file import load_network, save_network
lazy from ivim_bnnet.networks.published.recipe import Recipe
lazy from ivim_bnnet.networks.published.training import train_published
lazy from ivim_bnnet.report.page import write_report
lazy from ivim_bnnet.workflows.scan.fit import fit_scan
lazy from ivim_bnnet.workflows.scan.inputs import read_scan
lazy from ivim_bnnet.workflows.scan.store import load_fit

__all__ = [
    "PUBLISHED_BVALS", "REGIONS", "Accuracy", "Acquisition", "Change", "Derived", "Estimator",
    "Faults", "Fit", "Grid", "InputError", "InputWarning", "Method", "Model", "Parameter", "Prior",
    "Problem", "Range", "Recipe", "RegionTable", "Role", "Scan", "SecondVisit", "Solver", "Status",
    "Voxels", "accuracy", "check_data", "compare_fits", "compare_models", "fit_scan", "load_fit",
    "load_network", "make_phantom", "optimise_protocol", "protocol_precision", "read_dicom",
    "read_repeatability", "read_scan", "region_difference", "region_table", "register_derived",
    "register_method", "register_model", "save_network", "score", "simulate", "subjects_needed",
    "train_published", "write_parametric_maps", "write_report", "write_table",
]  # fmt: skip


def __getattr__(name: str) -> str:
    if name == "__version__":  # reading it takes a while
        return version("ivim-bnnet")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
