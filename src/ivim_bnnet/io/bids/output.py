"""The derivatives data set of a study: names and sidecars, after the BEP016 draft."""

import glob
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.bids.layout import BidsFile
from ivim_bnnet.io.folder import read_json, staged, write_json
from ivim_bnnet.io.results import RECORD, maps_of
from ivim_bnnet.result import Fit

PROGRAM = "ivim-bnnet"
DESCRIPTION = "dataset_description.json"
_NOT_BIDS = ("group.*", "*_fit.json", "*_regions.csv", "*_report.html", "*_error.json")

_UNITS = {"mm²/s": "mm^2/s", "fraction": "1", "": "1"}
_KINDS = {
    "": "Estimate",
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
        entities = dict(self.dwi.entities)
        desc = entities.pop("desc", "")
        entities["model"] = "ivim" if self.model == "biexp" else self.model
        if plain.endswith(".nii.gz"):
            parameter, _, kind = plain.removesuffix(".nii.gz").partition("_")
            entities["param"], plain = parameter.lower(), "dwimap.nii.gz"
            desc += kind.capitalize() if desc else kind
        if desc:
            entities["desc"] = desc
        return "_".join([*("-".join(filter(None, pair)) for pair in entities.items()), plain])


def check_dataset(out: Path, inputs: list[Path]) -> None:
    """Refuse an output folder that is another data set."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: This is not a folder.")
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
    with locked(out, out / DESCRIPTION):
        if (out / DESCRIPTION).exists():
            return
        with staged(out, DESCRIPTION, overwrite=True) as folder:
            content = {
                "Name": "IVIM maps",
                "BIDSVersion": "1.10.0",
                "DatasetType": "derivative",
                "GeneratedBy": [{"Name": PROGRAM, "Version": version(PROGRAM)}],
            }
            write_json(folder / DESCRIPTION, content)
            (folder / ".bidsignore").write_text("\n".join(_NOT_BIDS) + "\n")


@contextmanager
def locked(out: Path, record: Path) -> Iterator[None]:
    """Keep other processes off `record` and its files. The lock ends when its holder dies."""
    with ExitStack() as held:
        (out / ".locks").mkdir(parents=True, exist_ok=True)
        with suppress(NotImplementedError):  # a file system without locks
            held.enter_context(FileLock(out / ".locks" / f"{record.name}.lock"))
        # What a killed writer left may be the room that this one needs.
        for abandoned in record.parent.glob(f".{glob.escape(record.name)}.unfinished-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        yield


def write_sidecars(folder: Path, outputs: Outputs, fit: Fit, record: dict[str, Any]) -> None:
    """A JSON file for each map. `record` is the content of the scan's fit.json."""
    model = {
        "Description": f"{fit.model.name}: S(b) = {fit.model.formula}",
        "Parameters": {
            "FitMethod": fit.settings.method,
            "Calibrated": fit.calibrated,
            "Noise": fit.noise,
            "NetworkHash": record["network_hash"],
            "Shells": sorted(set(record["bvals"])),
            "Record": outputs.name(RECORD),
        },
    }
    for plain in maps_of(fit):
        name = outputs.name(f"{plain}.nii.gz").removesuffix(".nii.gz")
        write_json(folder / f"{name}.json", {**_meaning(plain, fit), "Model": model})


def _meaning(plain: str, fit: Fit) -> dict[str, Any]:
    name, _, kind = plain.partition("_")
    if name in fit.model.names:
        parameter = next((p for p in fit.model.parameters if p.name == name), None)
        interval = {"Level": fit.settings.level, "Interval": fit.interval}
        return {
            "Description": f"{_KINDS[kind]} of {parameter.label if parameter else name}",
            "Units": _UNITS[parameter.unit] if parameter else "arbitrary",
            **(interval if kind in ("low", "high") else {}),
        }
    percentile = fit.settings.uncertain_percentile
    others: dict[str, dict[str, Any]] = {
        "sigma": {"Description": "Noise level", "Units": "arbitrary"},
        "status": {"Description": "Bits that flag a voxel; 0 is a clean fit. See the record."},
        "uncertain": {"Description": f"1 where std / estimate is above percentile {percentile:g}"},
        "correlation": {
            "Description": "Correlations between parameters, one volume for each pair",
            "Pairs": fit.pair_names,
            "OrientationEncoding": {"Type": "scalar"},
        },
    }
    return others[name]
