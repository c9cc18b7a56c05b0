"""Whether a scan is usable, and what is doubtful about it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ivim_bnnet.formatting import number, percent
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import Fit

VERDICTS = {"usable": "Usable", "doubtful": "Usable with care", "unusable": "Not usable"}

# What counts is SNR × √volumes. At 50 the bound on typical tissue's f is about a third of f.
_WEAK, _TOO_WEAK = 50, 12
_POOR_FIT, _TOO_POOR_FIT = 0.1, 0.5


def summarise(fit: Fit, warnings: Sequence[str] = ()) -> dict[str, Any]:
    """The verdict, its reasons and the scan's main figures, as plain values for JSON.

    Shares and medians are over the voxels with signal; None stands for no value.
    """
    signal = fit.has_signal
    status = fit.status[signal]

    def share(flag: Status) -> float:
        return np.count_nonzero(status & int(flag)) / max(status.size, 1)

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        snr = _median((fit.estimate["S0"] / fit.sigma)[signal])
    figures = {
        "voxels": status.size,
        "no_signal": int(np.count_nonzero(fit.status & int(Status.NO_SIGNAL))),
        "snr": snr,
        "poor_fit": share(Status.POOR_FIT),
        "at_bound": share(Status.AT_BOUND),
        "dstar_undetermined": share(Status.DSTAR_UNDETERMINED),
        "medians": {name: _median(fit.estimate[name][signal]) for name in fit.model.names},
    }
    faults, doubts = _findings(fit, figures)
    doubts = list(dict.fromkeys([*faults, *fit.warnings, *warnings, *doubts]))
    verdict = "unusable" if faults else "doubtful" if doubts else "usable"
    if (vague := share(Status.DSTAR_UNDETERMINED)) > 0.5:  # usual, so no part of the verdict
        doubts.append(
            f"The data do not determine D* in {percent(vague)} of the voxels. "
            "There, rely on regions."
        )
    return {"verdict": verdict, "doubts": doubts, **figures}


def _median(values: np.ndarray) -> float | None:
    values = values[np.isfinite(values)]
    return float(np.median(values)) if values.size else None


def _findings(fit: Fit, figures: dict[str, Any]) -> tuple[list[str], list[str]]:
    """What makes the scan unusable, and what calls for care."""
    if not figures["voxels"]:
        return ["No voxel has signal above the noise. Check the mask and the b-values."], []
    faults: list[str] = []
    doubts: list[str] = []
    volumes = int(fit.used.sum())
    if figures["snr"] is None:
        doubts.append("The noise could not be measured, so neither could the quality of the fit.")
    elif (strength := figures["snr"] * math.sqrt(volumes)) < _WEAK:
        (faults if strength < _TOO_WEAK else doubts).append(
            f"The signal is weak: a median SNR of {number(figures['snr'], 2)} in {volumes} volumes "
            "says little about single voxels. Rely on regions."
        )
    if (poor := figures["poor_fit"]) > _POOR_FIT:
        (faults if poor > _TOO_POOR_FIT else doubts).append(
            f"The {fit.model.name} model fits poorly in {percent(poor)} of the voxels. Look at the "
            "residuals for motion, a corrupt volume or wrong b-values."
        )
    if figures["at_bound"] > 0.25:
        doubts.append(
            f"In {percent(figures['at_bound'])} of the voxels a parameter is at a bound of the "
            "prior, which then sets its value."
        )
    masked = (fit.status & int(Status.OUTSIDE_MASK)).any()
    silent = figures["no_signal"] / (figures["no_signal"] + figures["voxels"])
    if masked and silent > 0.25:
        doubts.append(f"Inside the mask, {percent(silent)} of the voxels have no signal.")
    if fit.settings.method == "bnnet-paper":
        doubts.append(
            "The spread of bnnet-paper is not a calibrated interval: it shows dropout, not the "
            "scan's noise. Use the default method for error bars on voxels."
        )
    return faults, doubts
