"""Sorts the frames of a DICOM series into volumes, and refuses those that do not form a scan."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.dicom.headers import Frame
from ivim_bnnet.physics.protocol import MAX_VOLUMES, describe, nominal, within_jitter

SAME_PLACE = 0.05  # mm

# Image types. DERIVED is not among them: scanners mark trace-weighted images so.
_COMPUTED = {"ADC", "EADC", "FA", "COLFA", "EXP", "CALC_BVALUE", "DIFFUSION_ANISO", "ATTNTD"}
_PHASE = {"P", "PHASE", "I", "IMAGINARY"}
_REAL = {"R", "REAL"}


@dataclass(frozen=True)
class Volume:
    """One frame for each slice, in order along the slice normal."""

    frames: tuple[Frame, ...]

    @property
    def b(self) -> float:
        """Some scanners give each slice its own value, a little off the others'."""
        return float(np.median([frame.b or 0 for frame in self.frames]))

    @property
    def direction(self) -> tuple[float, ...]:
        """Zeros for a volume without one."""
        return self.frames[0].direction


def sort_volumes(frames: list[Frame]) -> tuple[list[Volume], list[str]]:
    """The measured volumes in the order of acquisition, and notes on what was left out."""
    # Exports often hold a file twice.
    unique = list({(f.uids, f.number, f.index, f.position, f.b): f for f in frames}.values())
    measured, notes = _measured(unique)
    _check_echo_times(measured)
    slices = [_by_weighting(group) for group in _slices(measured)]
    if len(counts := {len(group) for group in slices}) > 1:
        raise InputError(
            f"The series is incomplete: its slices have from {min(counts)} to {max(counts)} images "
            "each. Export it again."
        )
    if max(counts) > MAX_VOLUMES:
        raise InputError(f"The series has {max(counts)} volumes; the limit is {MAX_VOLUMES}.")
    volumes = [Volume(column) for column in zip(*slices, strict=True)]
    for volume in volumes:
        bvals = np.array([frame.b or 0 for frame in volume.frames])
        if not within_jitter(bvals, volume.b).all():
            raise InputError(
                f"The series is incomplete: its slices do not have the same b-values "
                f"({bvals.min():g} against {bvals.max():g}). Export it again."
            )
    volumes.sort(key=lambda volume: _acquired(volume.frames[0]))
    if 0 < (untagged := sum(volume.frames[0].b is None for volume in volumes)) < len(volumes):
        notes.append(f"Volumes with no b-value in their headers were taken as b = 0: {untagged}.")
    return volumes, notes


def _acquired(frame: Frame) -> tuple[int, int]:
    return frame.number, frame.index or 0


def _measured(frames: list[Frame]) -> tuple[list[Frame], list[str]]:
    """Without what the scanner computed from the measurements and put in the same series."""
    notes = []
    signals = [f for f in frames if not f.kinds & (_COMPUTED | _PHASE)]
    signals = [f for f in signals if not f.kinds & _REAL] or signals
    if not signals:
        raise InputError(
            "The series holds only maps or phase images, such as an ADC map. Give the series of "
            "diffusion-weighted images."
        )
    if len(signals) < len(frames):
        kinds = {kind for f in set(frames) - set(signals) for kind in f.kinds}
        named = ", ".join(sorted(kinds & (_COMPUTED | _PHASE | _REAL)))
        notes.append(f"Left out the DICOM images that are not diffusion-weighted signal: {named}.")

    # A trace image beside its own directions would count the same measurements twice.
    shells = nominal(np.array([f.b or 0 for f in signals]))
    directed = np.array([any(f.direction) for f in signals])
    repeated = ~directed & (shells > 0) & np.isin(shells, shells[directed])
    if repeated.any():
        notes.append(
            "Left out the trace images that the scanner computed from directions in the same "
            f"series: b = {describe(np.unique(shells[repeated]))}."
        )
    return [f for f, skip in zip(signals, repeated, strict=True) if not skip], notes


def _check_echo_times(frames: list[Frame]) -> None:
    times = [frame.echo_time for frame in frames if frame.echo_time]
    if times and max(times) - min(times) > 0.5:
        raise InputError(
            f"The series mixes echo times from {min(times):g} to {max(times):g} ms, and T2 decay "
            "would be read as diffusion. Put the files of one echo time in a folder of their own."
        )


def _slices(frames: list[Frame]) -> list[list[Frame]]:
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


def _by_weighting(frames: list[Frame]) -> list[Frame]:
    """Instance numbers only break ties: Philips does not always give slices the same order."""
    shells = nominal(np.array([frame.b or 0 for frame in frames]))
    exact = [frame.b or 0 for frame in frames]
    directions = np.round([frame.direction for frame in frames], 2).tolist()
    order = sorted(
        range(len(frames)),
        key=lambda i: (shells[i], directions[i], exact[i], _acquired(frames[i])),
    )
    return [frames[i] for i in order]
