"""Find faults of a scan that would give wrong maps with no other sign."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ivim_bnnet.physics.acquisition import Acquisition, shells_of
from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.checks import advice, values
from ivim_bnnet.stages.checks.advice import Advice, Finding
from ivim_bnnet.stages.checks.bvals import DOUBT, rise, rounding
from ivim_bnnet.stages.checks.curve import (
    DRIFT,
    TIE,
    Odd,
    ScanCurve,
    gain_steps,
    odd_volumes,
    reordered_misfit,
)
from ivim_bnnet.stages.checks.sample import Drawn, draw, summarise

_CLEAR_STEP = 1.08  # drift reaches a few percent
_DROPOUT = 0.3  # of a patch's signal: the loss that is worth a warning
_ANISOTROPY = 0.3  # the share by which directions scatter a rate, where the scan cannot tell


def check_data(
    data: np.ndarray,
    bvals: Any,
    *,
    used: np.ndarray | None = None,
    mask: np.ndarray | None = None,
    bvecs: np.ndarray | None = None,
    numbers: np.ndarray | None = None,
    robust: bool = True,
) -> list[Finding]:
    """`check_scan` for `data`, (..., volumes), and its b-values or `Acquisition`.

    `bvecs` are the directions, and `numbers` the volumes' numbers in their file.
    """
    acquisition = Acquisition.of(bvals)
    if bvecs is not None:
        acquisition = Acquisition(**{**acquisition.columns, "bvecs": bvecs})
    scan = Scan(np.asanyarray(data), acquisition, numbers=numbers)
    return check_scan(scan, used=used, mask=mask, robust=robust)


def check_scan(
    scan: Scan,
    *,
    used: np.ndarray | None = None,
    mask: np.ndarray | None = None,
    robust: bool = True,
) -> list[Finding]:
    """Compare the `used` volumes with their b-values. Clear findings come first.

    Dropouts are a finding only if the fit will not be `robust`, and missing samples never are.
    """
    drawn = draw(scan.data, mask)
    # Few curves give another mean as soon as one of them is missing.
    usable = drawn.present >= (0.5 if len(drawn.voxels) >= values.MANY_VOXELS else 0.9)
    usable &= True if used is None else used
    excluded = np.setdiff1d(np.arange(scan.volumes[-1]), scan.volumes)
    findings, dark = [], []
    for volumes in _alike(scan.acquisition, usable):
        part, acquisition = drawn[volumes], scan.acquisition[volumes]
        if (sample := summarise(part)) is None:
            continue
        curve = ScanCurve(acquisition.bvals, sample.mean, sample.error, _unseen(acquisition))
        findings += _values(scan, part, curve, volumes) or _lengths(scan, curve, volumes)
        if not any(finding.clear for finding in findings):
            findings += _curve(part, curve, Advice(curve.bvals, scan.volumes[volumes], excluded))
        dark += volumes[sample.lost > _DROPOUT].tolist()
    if dark and not robust:
        findings.append(Advice(scan.acquisition.bvals, scan.volumes, excluded).dropouts(dark))
    return sorted(dict.fromkeys(findings), key=lambda finding: not finding.clear)


def _alike(acquisition: Acquisition, usable: np.ndarray) -> Iterator[np.ndarray]:
    """Sets of volumes with one echo time and one gradient shape, whose signal b alone decides."""
    bvals, weighted = acquisition.bvals, acquisition.shells.nominal > 0
    echoes = np.zeros(bvals.size) if acquisition.te is None else np.round(acquisition.te)
    cvals = np.zeros(bvals.size) if acquisition.cvals is None else acquisition.cvals
    # For one shape, c² is proportional to b. An unweighted volume goes with every shape.
    shapes = np.round(4 * np.log2(cvals**2 / np.maximum(bvals, 0.1) + 1e-6))
    kinds = np.unique(np.column_stack([echoes, shapes])[usable & weighted], axis=0)
    for echo, shape in kinds:
        same = (shapes == shape) | (~weighted & (cvals == 0))
        if (volumes := np.flatnonzero(usable & (echoes == echo) & same)).size >= 3:
            yield volumes


def _unseen(acquisition: Acquisition) -> float:
    """Shells with directions of their own do not lie on one curve, unless they have many."""
    weighted = acquisition.shells.nominal > 0
    directions = acquisition.directions[weighted]
    lengths = np.linalg.norm(directions, axis=1)
    differ = np.any(np.abs(directions @ directions[lengths.argmax()]) < 0.9 * lengths.max())
    few = np.median(shells_of(acquisition.bvals[weighted]).repeats) < 3
    return _ANISOTROPY if differ and few else 0.0


def _values(scan: Scan, drawn: Drawn, curve: ScanCurve, volumes: np.ndarray) -> list[Finding]:
    if len(drawn.voxels) < values.MANY_VOXELS or np.ptp(curve.bvals) == 0:
        return []
    if share := values.overflowed(drawn, curve.bvals):
        return [advice.overflow(share)]
    if values.same_maximum(scan.data, drawn, volumes):
        return [advice.scaling("all have the same maximum")]
    # A corrupt volume or a step in gain changes the noise too, and has a remedy of its own.
    if values.air_follows_a_scale(drawn, curve) and not gain_steps(curve):
        rest = np.delete(np.arange(volumes.size), [odd.volume for odd in odd_volumes(curve)])
        if values.air_follows_a_scale(drawn[rest], curve[rest]):
            return [advice.scaling("the noise in air changes with it")]
    return []


def _lengths(scan: Scan, curve: ScanCurve, volumes: np.ndarray) -> list[Finding]:
    """Some protocols set one b-value and scale each gradient; b goes with its length squared."""
    bvals, bvecs = scan.acquisition.bvals, scan.acquisition.bvecs
    if bvecs is None:
        return []
    squares = np.sum(bvecs**2, axis=1)
    scaled = np.where(squares > 0, bvals * squares, bvals)  # a trace image has no direction
    if np.allclose(scaled[volumes], curve.bvals, rtol=0.1, atol=1):
        return []
    as_given, as_scaled = curve.misfit, replace(curve, bvals=scaled[volumes]).misfit
    chance = volumes.size * max(1.0, curve.error / DRIFT) ** 2
    if as_scaled > 2 * as_given + chance:
        return []
    return [advice.lengths(scaled, clear=bool(as_given > 2 * as_scaled + chance))]


def _curve(drawn: Drawn, curve: ScanCurve, tell: Advice) -> list[Finding]:
    """One fault shows in several ways. Name the one that mends the curve best."""
    odd, risen, rounded = odd_volumes(curve), rise(curve), rounding(curve)
    lowest = np.flatnonzero(shells_of(curve.bvals).member == 0)
    if not odd and risen.score > 1 and lowest.size == 1 and curve.mean.size > 3:
        # Nothing predicts a lone unweighted volume well, but it cannot be the darker.
        odd = [Odd(int(lowest[0]), -risen.score)]
    reordered = reordered_misfit(curve, odd[0].volume if odd else None)
    rest = curve.without(odd)

    if (steps := gain_steps(curve)) and rise(steps.mended).score <= 1:
        member, first = shells_of(curve.bvals).member, steps.block == 0
        shared = bool({*member[first]} & {*member[~first]})
        # Rounding makes one step among the repeats of a b-value, too.
        edges = np.diff(member)[np.diff(first)]
        rounding_too = rounded.score > 1 and edges.tolist() == [0]
        rival = min(reordered, rest.misfit + TIE * len(odd) if odd else np.inf)
        if steps.misfit < rival + (TIE if shared else -TIE) and not rounding_too:
            large = steps.gains.max() > _CLEAR_STEP * steps.gains.min()
            return [tell.gain(steps, clear=bool(large and (shared or risen.score > 1)))]

    strong = any(abs(each.score) > 1 for each in odd)
    # An odd volume makes a rise too. A tie is a dropout, as those are common, unless the volume
    # is too bright or unweighted.
    unweighted = {*lowest} <= {each.volume for each in odd if each.score < 0}
    tie = TIE if unweighted or any(each.score > 0 for each in odd) else 0
    misplaced = not odd or rise(rest).score > 1 or reordered < rest.misfit + tie
    if misplaced and risen.score > (DOUBT if strong else 1):
        return [advice.order(risen.text, clear=True)]
    if strong and 5 * reordered + TIE < rest.misfit:
        return [advice.order("another order leaves no volume off the curve", clear=True)]
    if rounded.score > 1 and risen.score <= 1:
        return [advice.rounded(rounded.text, clear=True)]

    findings, foreign = _pictures(drawn, curve, odd, tell)
    if rounded.score > DOUBT and not strong:
        return [*findings, advice.rounded(rounded.text, clear=False)]
    odd = [each for each in odd if each.volume not in foreign]
    if bright := [each.volume for each in odd if each.score > 0]:
        clear = any(each.score > 1 for each in odd) or (risen.score > 1 and len(bright) == len(odd))
        vessel = {*bright} <= {*lowest} and len(drawn.voxels) < values.MANY_VOXELS
        findings.append(tell.corrupt(bright, "bright", clear and not vessel))
    if dark := [each.volume for each in odd if each.score < 0]:
        findings.append(tell.corrupt(dark, "dark", clear=unweighted))
    if not findings and risen.score > DOUBT:
        findings.append(advice.order(risen.text, clear=False))
    return findings


def _pictures(
    drawn: Drawn, curve: ScanCurve, odd: list[Odd], tell: Advice
) -> tuple[list[Finding], list[int]]:
    """The findings, and the volumes that they name."""
    if len(drawn.voxels) < values.MANY_VOXELS or curve.mean.size < 4:
        return [], []
    scores = values.foreign_pictures(drawn.voxels, curve.bvals)
    foreign = np.flatnonzero(scores > 1).tolist()
    findings = [tell.corrupt(foreign, "picture", clear=True)] if foreign else []
    # A breath changes the brightness too, but not by this much.
    scores[[each.volume for each in odd if abs(each.score) > 2]] = 0
    if moved := np.flatnonzero((scores > 0.5) & (scores <= 1)).tolist():
        findings.append(tell.moved(moved))
    return findings, foreign + moved
