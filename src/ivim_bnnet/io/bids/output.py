"""The derivatives data set of a study: names and sidecars, after the BEP016 draft."""

import re
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ivim_bnnet.errors import InputError
from ivim_bnnet.formatting import plain_unit
from ivim_bnnet.io.bids.layout import BidsFile
from ivim_bnnet.io.folder import check_writable, claimed, read_json, staged, write_json
from ivim_bnnet.io.record import Record
from ivim_bnnet.io.results import CORRECTED, KINDS, RECORD, Rename
from ivim_bnnet.physics.model import S0
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.result import FitData

PROGRAM = "ivim-bnnet"
DESCRIPTION = "dataset_description.json"
_NOT_BIDS = (
    *("group.*", "repeatability.csv", "contrasts.csv"),
    *("*_fit.json", "*_regions.csv", "*_report.html", "*_error.json", "*.npy"),
    *("*_models.csv", "*_spectrum.csv"),
    *("*_dwi.cval", "*_dwi.te", "*_dwi.averages"),
)

_KINDS = {
    "estimate": "Estimate",
    "std": "Standard deviation",
    "low": "Lower end of the interval",
    "high": "Upper end of the interval",
}


@dataclass(frozen=True)
class Outputs:
    """Where the results of one scan and model go."""

    out: Path
    dwi: BidsFile
    model: str

    @property
    def folder(self) -> Path:
        return self.out / self.dwi.relative.parent

    def path(self, plain: str) -> Path:
        return self.folder / self.name(plain)

    def name(self, plain: str) -> str:
        """The name of what `fit` calls `plain`, such as `Dstar_std.nii.gz` or `report.html`."""
        model = "ivim" if self.model == "biexp" else _label(self.model)
        return _name({**self.dwi.entities, "model": model}, plain)


def names_beside(record: Path) -> Rename:
    """What the files of a fit are called, from the name of its record."""
    if not record.name.endswith(f"_{RECORD}") or "_model-" not in record.name:
        return str
    pairs = (pair.partition("-") for pair in record.name.split("_")[:-1])
    return partial(_name, {key: value for key, _, value in pairs})


def _name(source: dict[str, str], plain: str) -> str:
    entities = dict(source)
    desc, kind = entities.pop("desc", ""), ""
    if plain.startswith(f"{CORRECTED}."):
        kind, plain = CORRECTED, "dwi" + plain.removeprefix(CORRECTED)
    elif match := re.fullmatch(r"(.+?)(?:_(std|low|high))?\.nii\.gz", plain):
        entities["param"], kind, plain = _label(match[1]).lower(), match[2] or "", "dwimap.nii.gz"
    if desc or kind:
        entities["desc"] = desc + kind.capitalize() if desc else kind
    return "_".join([*("-".join(filter(None, pair)) for pair in entities.items()), plain])


def _label(name: str) -> str:
    """BIDS allows only letters and digits."""
    return re.sub(r"[\W_]", "", name)


def check_dataset(out: Path, inputs: list[Path]) -> None:
    """Refuse an output folder that is another data set."""
    check_writable(out, "as OUT_DIR")
    makers = read_json(out / DESCRIPTION).get("GeneratedBy")
    ours = isinstance(makers, list) and any(
        isinstance(maker, dict) and maker.get("Name") == PROGRAM for maker in makers
    )
    if out.resolve() in inputs or (not ours and (out / DESCRIPTION).exists()):
        raise InputError(
            f"{out}: This folder is an input or another data set. Give the results a folder of "
            "their own, such as BIDS_DIR/derivatives/ivim-bnnet."
        )


def start_dataset(out: Path) -> None:
    """Describe the data set, unless an earlier or a parallel run has. Users may add to that."""
    with claimed(out / DESCRIPTION):
        if not (out / DESCRIPTION).exists():
            with staged(out, DESCRIPTION, overwrite=True) as folder:
                content = {
                    "Name": "IVIM maps",
                    "BIDSVersion": "1.10.0",
                    "DatasetType": "derivative",
                    "GeneratedBy": [{"Name": PROGRAM, "Version": version(PROGRAM)}],
                }
                write_json(folder / DESCRIPTION, content)
        ignore = out / ".bidsignore"
        listed = ignore.read_bytes() if ignore.exists() else b""
        if missing := [name for name in map(str.encode, _NOT_BIDS) if name not in listed.split()]:
            with ignore.open("ab") as file:
                file.write(b"\n" * bool(listed) + b"\n".join(missing) + b"\n")


def write_sidecars(folder: Path, outputs: Outputs, fit: FitData, record: Record) -> None:
    """A JSON file for each image in `folder`."""
    model = {
        "Description": f"{fit.model.name}: S(b) = {fit.model.formula}",
        "Parameters": {
            "FitMethod": fit.settings.method,
            "Calibrated": fit.calibrated,
            "Noise": fit.noise,
            "NetworkHash": record.network_hash,
            "Shells": sorted(set(record.bvals)),
            "Record": outputs.name(RECORD),
        },
    }
    for plain, meaning in (_parameter_maps(fit, record) | _other_maps(fit)).items():
        if (folder / (name := outputs.name(f"{plain}.nii.gz"))).exists():
            write_json(folder / f"{name.removesuffix('.nii.gz')}.json", {**meaning, "Model": model})


def _parameter_maps(fit: FitData, record: Record) -> dict[str, dict[str, Any]]:
    interval = {"Level": record.settings["level"], "Interval": fit.interval}
    units = {S0.unit: "arbitrary", "fraction": "1", "": "1"}
    return {
        quantity.name + end: {
            "Description": f"{_KINDS[kind]} of {quantity.label}",
            "Units": units.get(quantity.unit, plain_unit(quantity.unit)),
            **(interval if kind in ("low", "high") else {}),
        }
        for quantity in fit.model.quantities
        for kind, end in KINDS.items()
    }


def _other_maps(fit: FitData) -> dict[str, dict[str, Any]]:
    percentile = fit.settings.uncertain_percentile
    components = {"OrientationEncoding": {"Type": "3vector", "Reference": "xyz"}}
    return {
        **{name: {"Description": f"The fitted {name}", **components} for name in fit.vectors},
        **{
            f"probability_{name}": {
                "Description": f"The probability of the {name} model",
                "Units": "1",
            }
            for name in MODELS
        },
        CORRECTED: {"Description": "The volumes as they were fitted; NaN where left out"},
        "kept": {"Description": "The share of a voxel's samples that count", "Units": "1"},
        "sigma": {"Description": "Noise level", "Units": "arbitrary"},
        "status": {"Description": "Bits that flag a voxel; 0 is a clean fit. See the record."},
        "uncertain": {"Description": f"1 where std / estimate is above percentile {percentile:g}"},
        "correlation": {
            "Description": "Correlations between parameters, one volume for each pair",
            "Pairs": fit.pair_names,
            "OrientationEncoding": {"Type": "scalar"},
        },
    }
