"""Sorts the frames of a DICOM series into volumes, and refuses those that do not form a scan."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.dicom.headers import DicomFrame
from ivim_bnnet.io.dicom.vendors import in_patient
from ivim_bnnet.io.images.directions import LPS_TO_RAS, trace_images
from ivim_bnnet.io.nifti import MAX_SAMPLES
from ivim_bnnet.physics.acquisition import shells_of
from ivim_bnnet.physics.protocol import MAX_VOLUMES, describe, within_jitter

SAME_PLACE = 0.05  # mm
_SAME_ECHO = 0.5  # ms
_SLOWEST = 0.25e-3  # mm²/s: the mean of any organ decays faster

# Image types. DERIVED is not among them: scanners mark trace-weighted images so.
_COMPUTED = {"ADC", "EADC", "FA", "COLFA", "EXP", "CALC_BVALUE", "DIFFUSION_ANISO", "ATTNTD"}
_PHASE = {"P", "PHASE"}
_IMAGINARY = {"I", "IMAGINARY"}
_REAL = {"R", "REAL"}


@dataclass(frozen=True)
class Volume:
    """One frame for each slice, in order along the slice normal."""

    frames: tuple[DicomFrame, ...]
    b: float
    imaginary: Volume | None = None  # where `frames` are the real part

    @property
    def direction(self) -> np.ndarray:
        """In RAS. Zeros for a volume without one."""
        first = self.frames[0]
        return in_patient(first.weighting, first.orientation) @ LPS_TO_RAS[:3, :3]


def sort_volumes(frames: list[DicomFrame]) -> tuple[list[Volume], list[str]]:
    """The volumes of signal in the order of acquisition, and notes on what was left out."""
    # Exports often hold a file twice.
    unique = list({(f.uids, f.number, f.index, f.position, f.b): f for f in frames}.values())
    if (samples := sum(frame.pixels for frame in unique)) > MAX_SAMPLES:
        raise InputError(f"The series has {samples:,} samples, above the limit of {MAX_SAMPLES:,}.")
    signals, imaginary, notes = _signals(unique)
    volumes = _volumes(signals)
    if imaginary:
        others = _volumes(imaginary)
        if [(v.b, len(v.frames)) for v in others] != [(v.b, len(v.frames)) for v in volumes]:
            raise InputError("The real and imaginary images do not match. Export the series again.")
        volumes = [replace(v, imaginary=other) for v, other in zip(volumes, others, strict=True)]
    if 0 < (untagged := sum(volume.frames[0].b is None for volume in volumes)) < len(volumes):
        notes.append(f"Volumes with no b-value in their headers were taken as b = 0: {untagged}.")
    return volumes, notes


def _volumes(frames: list[DicomFrame]) -> list[Volume]:
    slices = [_by_weighting(group) for group in _slices(frames)]
    if len(counts := {len(group) for group in slices}) > 1:
        raise InputError(
            f"The series is incomplete: its slices have from {min(counts)} to {max(counts)} images "
            "each. Export it again."
        )
    if max(counts) > MAX_VOLUMES:
        raise InputError(f"The series has {max(counts)} volumes; the limit is {MAX_VOLUMES}.")
    volumes = []
    for column in zip(*slices, strict=True):
        # Some scanners give each slice its own value, a little off the others'.
        bvals = np.array([frame.b or 0 for frame in column])
        volumes.append(Volume(column, float(np.median(bvals))))
        if not within_jitter(bvals, volumes[-1].b).all():
            raise InputError(
                f"The series is incomplete: its slices do not have the same b-values "
                f"({bvals.min():g} against {bvals.max():g}). Export it again."
            )
        if np.ptp([frame.echo_time or 0 for frame in column]) > _SAME_ECHO:
            raise InputError(
                "The series is incomplete: its slices do not have the same echo times. Export it "
                "again."
            )
    return sorted(volumes, key=lambda volume: _acquired(volume.frames[0]))


def _acquired(frame: DicomFrame) -> tuple[int, int, int]:
    return frame.series, frame.number, frame.index or 0


def _signals(frames: list[DicomFrame]) -> tuple[list[DicomFrame], list[DicomFrame], list[str]]:
    """Magnitude images, or else the real and the imaginary ones; and notes on the rest."""
    measured = [f for f in frames if not f.kinds & (_COMPUTED | _PHASE)]
    signals, imaginary = [f for f in measured if not f.kinds & (_REAL | _IMAGINARY)], []
    if not signals:
        signals, imaginary = ([f for f in measured if f.kinds & k] for k in (_REAL, _IMAGINARY))
    if not signals:
        raise InputError(
            "The series holds only maps or phase images, such as an ADC map. Give the series of "
            "diffusion-weighted images."
        )
    notes = []
    if kinds := {kind for f in set(frames) - {*signals, *imaginary} for kind in f.kinds}:
        named = ", ".join(sorted(kinds & (_COMPUTED | _PHASE | _REAL | _IMAGINARY)))
        notes.append(f"Left out the DICOM images that are not diffusion-weighted signal: {named}.")
    if signals[0].kinds & _REAL and not imaginary:
        notes.append("These are real parts alone, which are right only if the phase was removed.")
    return signals, imaginary, notes


def find_unweighted(
    volumes: list[Volume], image_of: Callable[[Volume], np.ndarray]
) -> tuple[list[Volume], list[str]]:
    """GE's tensor files ask for b = 0 by a zero vector, and its header keeps the series' b.

    A trace image has the same header, so only the brightness tells the two apart.
    """
    directed = [volume for volume in volumes if volume.direction.any()]
    top = max((volume.b for volume in volumes), default=0)
    doubtful = [
        number
        for number, volume in enumerate(volumes)
        if volume.frames[0].weighting.axes.startswith("GE")
        and volume.b == top > 0
        and not volume.direction.any()
    ]
    if not directed or not doubtful:
        return volumes, []
    strongest = max(directed, key=lambda volume: volume.b)
    shell = [image_of(v) for v in directed if within_jitter(np.array(v.b), strongest.b)][:6]
    weighted, settled = np.mean(shell, axis=0), list(volumes)
    tissue = weighted >= weighted.mean()
    for number in doubtful:
        least = weighted[tissue].mean() * np.exp(strongest.b * _SLOWEST)
        if image_of(volumes[number])[tissue].mean() > least:
            settled[number] = replace(volumes[number], b=0.0)
    count = sum(new is not old for new, old in zip(settled, volumes, strict=True))
    note = f"Volumes with a zero gradient and the brightness of b = 0 were taken as such: {count}."
    return settled, [note] * bool(count)


def without_traces(volumes: list[Volume]) -> tuple[list[Volume], list[str]]:
    """A trace image beside its own directions would count the same measurements twice."""
    shells = shells_of(np.array([volume.b for volume in volumes])).nominal
    traces = trace_images(shells, np.array([volume.direction.any() for volume in volumes]))
    note = (
        "Left out the trace images that the scanner computed from directions in the same series: "
        f"b = {describe(np.unique(shells[traces]))}."
    )
    kept = [volume for volume, trace in zip(volumes, traces, strict=True) if not trace]
    return kept, [note] * bool(traces.any())


def _slices(frames: list[DicomFrame]) -> list[list[DicomFrame]]:
    orientations = np.array([frame.orientation for frame in frames])
    if np.ptp(orientations, axis=0).max() > 1e-3:
        raise InputError(
            "The slices of the series are not parallel, so they form no volume. Put each stack in "
            "a folder of its own."
        )
    normal = np.cross(orientations[0, :3], orientations[0, 3:])
    heights = np.array([frame.position for frame in frames]) @ normal
    rising = np.sort(heights)
    levels = rising[np.diff(rising, prepend=-np.inf) > SAME_PLACE]
    gaps = np.diff(levels)
    if gaps.size and np.ptp(gaps) > 2 * SAME_PLACE:
        raise InputError(
            f"The slices are from {gaps.min():.3g} to {gaps.max():.3g} mm apart. If files are "
            "missing, export the series again; put separate stacks in folders of their own."
        )
    slices = defaultdict(list)
    for frame, level in zip(frames, np.searchsorted(levels, heights, "right"), strict=True):
        slices[level].append(frame)
    return [slices[level] for level in sorted(slices)]


def _by_weighting(frames: list[DicomFrame]) -> list[DicomFrame]:
    """Instance numbers only break ties: Philips does not always give slices the same order."""
    shells = shells_of(np.array([frame.b or 0 for frame in frames])).member
    echoes = [round(frame.echo_time or 0) for frame in frames]
    exact = [frame.b or 0 for frame in frames]
    directions = np.round([frame.weighting.direction for frame in frames], 2).tolist()
    order = sorted(
        range(len(frames)),
        key=lambda i: (echoes[i], shells[i], directions[i], exact[i], _acquired(frames[i])),
    )
    return [frames[i] for i in order]
