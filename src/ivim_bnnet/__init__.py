"""IVIM maps from diffusion MRI, with an uncertainty for every voxel."""

from importlib import import_module
from typing import Any

from ivim_bnnet.analysis.planning.precision import protocol_precision
from ivim_bnnet.analysis.planning.search import optimise_protocol
from ivim_bnnet.analysis.regions.table import RegionTable, region_difference, region_table
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.fit import Fit
from ivim_bnnet.methods.contract import Problem, Solver, Voxels
from ivim_bnnet.methods.registry import Method, register_method
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.faults import Faults
from ivim_bnnet.physics.model import Model, Parameter, Role
from ivim_bnnet.physics.models import register_model
from ivim_bnnet.physics.phantom import REGIONS, make_phantom
from ivim_bnnet.physics.priors import Prior
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.physics.simulation import simulate
from ivim_bnnet.physics.status import Status
from ivim_bnnet.scan import Grid, Scan
from ivim_bnnet.stages.checks.findings import check_data
from ivim_bnnet.workflows.accuracy import Accuracy, accuracy, score

# These load libraries for files, pages or training, so they are imported on first use.
_LAZY = {
    "read_scan": "workflows.scan.inputs",
    "fit_scan": "workflows.scan.fit",
    "load_fit": "workflows.scan.store",
    "write_report": "report.page",
    "write_table": "io.tables.spreadsheet",
    "read_dicom": "io.dicom",
    "write_parametric_maps": "io.dicom",
    "Recipe": "networks.published.recipe",
    "train_published": "networks.published.training",
    "load_network": "networks.file",
    "save_network": "networks.file",
}

__all__ = [
    "PUBLISHED_BVALS", "REGIONS", "Accuracy", "Acquisition", "Estimator", "Faults", "Fit", "Grid",
    "InputError", "InputWarning", "Method", "Model", "Parameter", "Prior", "Problem", "Range",
    "RegionTable", "Role", "Scan", "Solver", "Status", "Voxels", "accuracy", "check_data",
    "make_phantom", "optimise_protocol", "protocol_precision", "region_difference", "region_table",
    "register_method", "register_model", "score", "simulate", *_LAZY,
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("ivim-bnnet")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
