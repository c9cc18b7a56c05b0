"""All of `ivim-bnnet train`: from b-values, and perhaps scans, to a network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.io.bvals import read_bvals
from ivim_bnnet.io.text import naming
from ivim_bnnet.networks.calibrated.training import train_calibrated
from ivim_bnnet.networks.file import Network, alignment, difference
from ivim_bnnet.networks.published.network import lowest_share
from ivim_bnnet.networks.published.recipe import Recipe
from ivim_bnnet.networks.published.training import train_published
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.protocol import within_jitter
from ivim_bnnet.scan import Scan
from ivim_bnnet.workflows.scan.inputs import read_scan

MOST_VOXELS = 500_000  # from all scans together, in equal shares


def train(
    bval: str | Path | None,
    data: Sequence[Path],
    settings: Mapping[str, Any],
    choices: Mapping[str, Any],
    progress: bool = False,
) -> Network:
    """`settings` are keywords of `Estimator`; `choices` are the named fields of `Recipe`."""
    if bval is None and not data:
        raise InputError("Give the b-values with --bval, or scans with --data.")
    given = _load(data[0], None).acquisition.bvals if bval is None else read_bvals(bval)
    if get_model(settings["model"]).columns:
        raise InputError(f"The {settings['model']} model uses its shipped network: train none.")
    estimator = Estimator(given, **settings)  # refuses, and leaves out, just what a fit would
    chosen, fitted = estimator.settings, estimator.acquisition[estimator.used]
    # Round b-values let the network take any patient's jitter, in either direction.
    nominal = fitted.shells.nominal
    bvals = np.sort(np.where(within_jitter(fitted.bvals, nominal), nominal, fitted.bvals))
    named = {*choices, *(["data"] if data else []), *(["noise"] if chosen.noise != "auto" else [])}

    if chosen.definition.network == "calibrated":
        if others := sorted(named - {"dropout"}):
            raise InputError(
                f"--{others[0]} applies only to --method bnnet-paper and ivim-net. A bnnet "
                "network learns from simulations, of every SNR and both kinds of noise."
            )
        network = train_calibrated(
            fitted, estimator.model, estimator.prior, seed=chosen.seed, progress=progress, **choices
        )
        return replace(network, bvals=bvals)

    if data and (simulated := sorted(named & {"snr", "noise"})):
        raise InputError(f"--{simulated[0]} shapes a simulation, and --data replaces that.")
    noise = chosen.noise if "noise" in named else None
    recipe = Recipe.for_method(
        chosen.method, prior=estimator.prior, noise=noise, seed=chosen.seed, **choices
    )
    if "passes" in chosen.definition.reads and not recipe.dropout:
        raise InputError("bnnet-paper needs dropout. For a network without, use --method ivim-net.")
    rng, parts = np.random.default_rng(chosen.seed), []
    for path in data:
        scan = _load(path, bval)
        with naming(path):
            parts.append(_tissue(scan, bvals, settings, MOST_VOXELS // len(data), rng))
    signals = np.concatenate(parts) if data else None
    return train_published(bvals, recipe, signals=signals, progress=progress)


def _load(path: Path, bval: str | Path | None) -> Scan:
    """With the scan's own b-values if it has any, since each scan may have its own order."""
    try:
        return read_scan(path)
    except InputError:
        if bval is None:
            raise
        return read_scan(path, bval=bval)


def _tissue(
    scan: Scan, bvals: np.ndarray, settings: Mapping[str, Any], most: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `most` of the scan's voxels that are not background, as signals at `bvals`."""
    used = Estimator(scan.acquisition.bvals, **settings).used
    if found := difference(bvals, scan.acquisition.bvals[used]):
        raise InputError(f"Its b-values are not those that the network is to have. {found}")
    table = scan.data.reshape(-1, used.size, order="A")
    with np.errstate(invalid="ignore", over="ignore"):
        level = table[:, lowest_share(scan.acquisition.bvals) > 0].mean(axis=1)
        level = np.where(np.isfinite(table.sum(axis=1)), level, 0)
    # A table holds curves that the user chose. In an image, the air is far below the mean.
    threshold = 0 if scan.grid is None else 0.5 * level.clip(0).mean()
    rows = np.flatnonzero(level > threshold)
    if not rows.size:
        raise InputError("No voxel has a finite, positive signal.")
    rows = np.sort(rng.permutation(rows)[:most])
    return (table[rows][:, used] @ alignment(scan.acquisition.bvals[used], bvals)).astype(
        np.float32
    )
