"""What the whole-scan stages found and did, in sentences."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ivim_bnnet.corrections import Dropouts, Evidence, MeasuredNoise, Missing, Motion, Neighbours
from ivim_bnnet.formatting import count, number, numbered, percent
from ivim_bnnet.result import FitData

# Noise alone has a few samples in a thousand left out of some slice. Fewer name no volume.
PATCH = 0.01
_FEW = 1e-3  # of the samples
_LITTLE_GAIN = 0.9  # a std that falls by less than a tenth
ANISOTROPY = "Anisotropy was taken out of the samples, so that D is the mean diffusivity."
_KINDS = {
    None: "Motion",
    "rigid": "Rigid motion",
    "affine": "Motion with shear or stretch, as from eddy currents,",
    "slices": "Motion of single slices",
    "deformable": "Motion that deforms the body, such as breathing,",
}


class Loss(NamedTuple):
    """The dropouts of one volume."""

    volume: int  # among the fitted ones
    slices: list[int]  # the worst first
    share: float  # of the tissue in the worst
    deepest: float  # 0 if it was not measured


def nouns(fit: FitData) -> tuple[str, str]:
    """What is fitted, and what it is measured in: a table has neither voxels nor volumes."""
    return ("voxel", "volume") if fit.status.ndim > 1 else ("curve", "sample")


def volume_numbers(fit: FitData) -> np.ndarray:
    """The number that each fitted volume has in the input."""
    return np.flatnonzero(fit.used) if fit.scan is None else fit.scan.volumes


def losses(dropouts: Dropouts) -> list[Loss]:
    """The volumes in which a patch lost signal, the worst first."""
    shares = np.array(dropouts.by_slice, float)
    depths, found = np.maximum(dropouts.deepest, 0.1), []  # a faint loss has no measured depth
    for volume in np.argsort(-shares.sum(axis=1) * depths, kind="stable").tolist():
        row = shares[volume]
        if slices := [z for z in np.argsort(-row, kind="stable").tolist() if row[z] >= PATCH]:
            found.append(Loss(volume, slices, float(row.max()), dropouts.deepest[volume]))
    return found


def what_was_done(fit: FitData) -> list[str]:
    """A sentence or two for each stage that ran."""
    found, numbers = fit.corrections, volume_numbers(fit)
    return [
        *(_missing(found.missing) if found.missing else ()),
        *(_dropouts(found.dropouts, numbers) if found.dropouts else ()),
        *(_motion(found.motion, found.evidence.get("motion"), numbers) if found.motion else ()),
        *(_noise(found.noise, fit) if found.noise else ()),
        *([ANISOTROPY] if found.anisotropy else ()),
        *(_neighbours(found.neighbours, fit) if found.neighbours else ()),
    ]


def _missing(missing: Missing) -> Iterator[str]:
    level = "" if missing.clip_level is None else f" at {missing.clip_level:g}"
    for share, why in (
        (missing.absent, "missing (not a number, masked or zero-filled)"),
        (missing.clipped, f"clipped{level}"),
        (missing.thresholded, "set to zero by a threshold"),
    ):
        if share:
            yield f"Of the samples in tissue, {percent(share)} were {why}, and were left out."


def _dropouts(dropouts: Dropouts, numbers: np.ndarray) -> Iterator[str]:
    found, share = losses(dropouts), percent(dropouts.share)
    if dropouts.bright >= _FEW:
        yield f"Of the samples in tissue, {percent(dropouts.bright)} were too bright, and left out."
    if not found:
        stray = f" Of the samples in tissue, {share} lay too low and were left out."
        yield "No signal dropouts were found." + (stray if dropouts.share else "")
        return
    several = len(dropouts.by_slice[0]) > 1
    worst = "; ".join(
        f"volume {numbers[loss.volume]}"
        + (f", {numbered('slice', loss.slices[:3])}" if several else "")
        + (f" and {len(loss.slices) - 3} more" if loss.slices[3:] else "")
        + (f" (up to {percent(loss.deepest)} of the signal lost)" if loss.deepest else "")
        for loss in found[:3]
    )
    yield (
        f"Signal dropouts in {count(len(found), 'volume')} were left out: {share} of the samples "
        f"in tissue. {'The worst are' if len(found) > 3 else 'They are'} in {worst}."
    )


def _motion(motion: Motion, evidence: Evidence | None, numbers: np.ndarray) -> Iterator[str]:
    if not motion.corrected:
        found = "No motion worth correcting was found"
        if evidence and evidence.shown:
            found = "The scan shows signs of motion, but registration did not make it fit better"
        yield f"{found}, so the volumes were not moved."
        return
    moved = np.array(motion.displacement_mm)
    place = (
        "mean position" if motion.reference is None else f"position of volume {motion.reference}"
    )
    yield (
        f"{_KINDS[motion.kind]} was corrected to the {place}: "
        f"the median volume was {np.median(moved):.1f} mm "
        f"from it, and volume {numbers[moved.argmax()]} the furthest, at {moved.max():.1f} mm."
    )


def _noise(noise: MeasuredNoise, fit: FitData) -> Iterator[str]:
    if noise.drift:
        change = f"{'rose' if noise.drift > 0 else 'fell'} by {percent(abs(noise.drift))}"
        yield f"The signal {change} from the first volume to the last; this drift was removed."
    if noise.denoised:  # what is left of the noise says nothing of its level or floor
        return
    least, most = (number(noise.sigma * end(noise.levels), 2) for end in (min, max))
    size = f"about {most}" if least == most else f"{least} to {most}, depending on the volume"
    source = "given" if noise.sigma_given else "measured from the scan"
    yield f"Thermal noise was {source}: σ is {size}."
    modelled = fit.settings.definition.posterior and fit.noise == "rician"
    floor = f"{noise.floor:.1f} σ"
    use = "The fit allows for it" if modelled else "This fit does not allow for it"
    if noise.floor_from == "air":
        coils = count(max(round(noise.coils), 1), "effective coil")
        yield f"The noise floor was measured in air: {floor} ({coils}). {use}."
    elif noise.floor_from == "given":
        yield f"The noise floor was taken to be {floor}. {use}."
    elif noise.floor_from == "tissue":
        error = ", and the intervals for its uncertainty" if modelled else ""
        floor += f" ± {percent(noise.floor_error)}" if noise.floor_error else ""
        yield (
            f"With no air to use, the noise floor ({floor}) was estimated in tissue. {use}{error}."
        )
    else:
        yield "The data have no noise floor."
    if noise.shared >= 0.005:
        held = "; the intervals include them" if fit.calibrated else ""
        yield f"Neighbouring voxels share errors of {percent(noise.shared)} of the signal{held}."


def _neighbours(neighbours: Neighbours, fit: FitData) -> Iterator[str]:
    if not fit.corrections.smoothed:
        yield "Neighbouring voxels did not predict each other's samples, and were not used."
        return
    gain = neighbours.gain
    gains = {q.label: gain[q.name] for q in fit.model.shown[:-1] if q.name in gain}
    clear = [f"{label} by {percent(1 - x)}" for label, x in gains.items() if x < _LITTLE_GAIN]
    little = [label for label, x in gains.items() if x >= _LITTLE_GAIN]
    own = percent(neighbours.own) if neighbours.own >= _FEW else ""
    yield (
        "Neighbouring voxels were used."
        + (f" They lowered the median std of {', '.join(clear)}." if clear else "")
        + (f" They gain little for {', '.join(little)}." if little else "")
        + (f" Of the voxels, {own} are unlike those around, and kept their own fit." if own else "")
    )
