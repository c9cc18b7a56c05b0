"""Whether a scan is usable, and what is doubtful about it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ivim_bnnet.analysis.caveats import held_by_prior, perfusion_label
from ivim_bnnet.analysis.narrative import nouns, volume_numbers, what_was_done
from ivim_bnnet.formatting import number, percent
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import FitData

VERDICTS = {"usable": "Usable", "doubtful": "Usable with care", "unusable": "Not usable"}

# What counts is SNR × √volumes. At 50 the bound on typical tissue's f is about a third of f.
_WEAK, _TOO_WEAK = 50, 12
_POOR_FIT, _TOO_POOR_FIT = 0.1, 0.5
_MUCH_LEFT_OUT = 0.2
# Clipping takes the lowest b-values of the brightest tissue, on which its f rests.
_MUCH_CLIPPED = 0.01
# In mm, as the root mean square over the tissue, which a breath of 15 mm brings to 6 to 9. From
# about a slice on, tissue has changed slices and the outer ones have lost samples.
_LARGE_MOTION = 5.0


def summarise(fit: FitData, warnings: Sequence[str] = ()) -> dict[str, Any]:
    """The verdict, its reasons, what was `done` and the scan's main figures, as values for JSON.

    Shares and medians are over the voxels with signal; None stands for no value.
    """
    signal = fit.has_signal
    status = fit.status[signal]

    def share(flag: Status) -> float:
        return np.count_nonzero(status & int(flag)) / max(status.size, 1)

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        snr = _median(_unweighted(fit, signal) / fit.sigma[signal])
    figures = {
        "voxels": status.size,
        "no_signal": int(np.count_nonzero(fit.status & int(Status.NO_SIGNAL))),
        "snr": snr,
        "poor_fit": share(Status.POOR_FIT),
        "at_bound": share(Status.AT_BOUND),
        "dstar_undetermined": share(Status.DSTAR_UNDETERMINED),
        "medians": {q.name: _median(fit.estimate[q.name][signal]) for q in fit.model.shown},
    }
    faults, doubts = _findings(fit, figures)
    doubts = list(dict.fromkeys([*faults, *fit.warnings, *warnings, *_of_stages(fit), *doubts]))
    verdict = "unusable" if faults else "doubtful" if doubts else "usable"
    if (vague := share(Status.DSTAR_UNDETERMINED)) > 0.5:  # usual, so no part of the verdict
        doubts.append(
            f"The data do not determine {perfusion_label(fit.model)} in {percent(vague)} of the "
            + ("voxels. There, rely on regions." if fit.status.ndim > 1 else "curves.")
        )
    return {"verdict": verdict, "doubts": doubts, "done": what_was_done(fit), **figures}


def _unweighted(fit: FitData, at: np.ndarray) -> np.ndarray:
    """The signal at b = 0 and the shortest echo time. S0 may be that of an echo time of 0."""
    if not fit.model.columns:
        return fit.estimate["S0"][at]
    inputs = fit.model.inputs(fit.acquisition[fit.used])
    first = inputs[:, np.lexsort(inputs[::-1])[:1]]
    first[0] = 0
    return fit.model.signal_at(first, {name: x[at] for name, x in fit.estimate.items()})[:, 0]


def _median(values: np.ndarray) -> float | None:
    values = values[np.isfinite(values)]
    return float(np.median(values)) if values.size else None


def _findings(fit: FitData, figures: dict[str, Any]) -> tuple[list[str], list[str]]:
    """What makes the scan unusable, and what calls for care."""
    noun, part = nouns(fit)
    if not figures["voxels"]:
        return [f"No {noun} has signal above the noise. Check the mask and the b-values."], []
    faults: list[str] = []
    doubts: list[str] = []
    volumes = int(fit.used.sum())
    if figures["snr"] is None:
        doubts.append("The noise could not be measured, so neither could the quality of the fit.")
    elif (strength := figures["snr"] * math.sqrt(volumes)) < _WEAK:
        (faults if strength < _TOO_WEAK else doubts).append(
            f"The signal is weak: a median SNR of {number(figures['snr'], 2)} in {volumes} {part}s "
            f"says little about single {noun}s.{' Rely on regions.' * (fit.status.ndim > 1)}"
        )
    if (poor := figures["poor_fit"]) > _POOR_FIT:
        (faults if poor > _TOO_POOR_FIT else doubts).append(
            f"The {fit.model.name} model fits poorly in {percent(poor)} of the {noun}s. Look at "
            f"the residuals for motion, a corrupt {part} or wrong b-values."
        )
    if figures["at_bound"] > 0.25:
        held = held_by_prior(fit, fit.has_signal)
        if (share := np.any(list(held.values()), axis=0).mean()) > 0.25:
            worst = max(fit.model.parameters, key=lambda p: held[p.name].sum())
            doubts.append(
                f"In {percent(share)} of the {noun}s a parameter, most often {worst.label}, is "
                "at a bound of the prior, which then sets its value."
            )
    masked = (fit.status & int(Status.OUTSIDE_MASK)).any()
    silent = figures["no_signal"] / (figures["no_signal"] + figures["voxels"])
    if masked and silent > 0.25:
        doubts.append(f"Inside the mask, {percent(silent)} of the voxels have no signal.")
    if caveat := fit.settings.definition.caveat:
        doubts.append(f"{caveat} Use the default method for error bars on {noun}s.")
    return faults, doubts


def _of_stages(fit: FitData) -> Iterator[str]:
    """What the whole-scan stages found and could not wholly mend."""
    found = fit.corrections
    if found.noise and found.noise.denoised:
        yield (
            "The scan seems to have been denoised, so its noise cannot be measured: the intervals "
            "are too narrow, and not calibrated. Fit the original scan instead."
        )
    if (motion := found.evidence.get("motion")) and motion.shown and not motion.applied:
        yield "The scan moved, and this was not corrected: " + (
            "registration did not make it fit better. Take care at borders."
            if found.motion
            else "motion correction was off. Fit it with --motion."
        )
    lost = found.dropouts.share + found.dropouts.bright if found.dropouts else 0
    if missing := found.missing:
        lost += missing.absent + missing.clipped + missing.thresholded
        if missing.clipped > _MUCH_CLIPPED:
            yield (
                f"Clipping took {percent(missing.clipped)} of the samples in tissue, so perfusion "
                "is less certain in the brightest voxels. Export the scan with a wider range."
            )
    if lost > _MUCH_LEFT_OUT:
        yield (
            f"In all, {percent(lost)} of the samples in tissue were left out. Look at the map of "
            "the samples that were kept."
        )
    if (
        found.motion
        and (moved := np.array(found.motion.displacement_mm)).max(initial=0) > _LARGE_MOTION
    ):
        yield (
            f"The motion is large: up to {moved.max():.0f} mm RMS, in volume "
            f"{volume_numbers(fit)[moved.argmax()]}. Small structures and the outer slices may "
            "still show it."
        )
