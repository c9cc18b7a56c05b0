"""Find faults of a scan that would give wrong maps with no other sign."""

from typing import NamedTuple

import numpy as np

from ivim_bnnet.scan import Scan
from ivim_bnnet.stages.checks.bvals import DOUBT, rise, rounding
from ivim_bnnet.stages.checks.outliers import Outlier, misfit, worst_outlier
from ivim_bnnet.stages.checks.sample import Sample, draw, summarise

_MOST_OUTLIERS = 8
_TRUE_BVALS = "Take the true b-values from the scanner's protocol and give them with --bval."


class Finding(NamedTuple):
    """`kind` is corrupt, order, rounded or bvec. A finding that is not `clear` is a doubt."""

    kind: str
    clear: bool
    message: str


def check_scan(
    scan: Scan,
    *,
    used: np.ndarray | None = None,
    mask: np.ndarray | None = None,
    robust: bool = True,
) -> list[Finding]:
    """`check_data` for a scan."""
    bvals, bvecs = scan.acquisition.bvals, scan.acquisition.bvecs
    return check_data(scan.data, bvals, used=used, mask=mask, bvecs=bvecs, numbers=scan.volumes)


def check_data(
    data: np.ndarray,
    bvals: np.ndarray,
    *,
    used: np.ndarray | None = None,
    mask: np.ndarray | None = None,
    bvecs: np.ndarray | None = None,
    numbers: np.ndarray | None = None,
) -> list[Finding]:
    """Compare `data`, (..., volumes), with its b-values and its directions, (volumes, 3).

    Only the `used` volumes are looked at. `numbers` are the volumes' numbers in their file.
    """
    used = np.ones(bvals.size, bool) if used is None else used
    numbers = np.arange(bvals.size) if numbers is None else numbers
    advice = _Advice(bvals[used], numbers[used], np.setdiff1d(np.arange(numbers[-1]), numbers))
    voxels, slices = draw(data, mask)
    voxels = voxels[:, used]
    if blank := _blank_volumes(voxels):
        return [advice.corrupt([Outlier(volume, np.inf, "") for volume in blank])]
    sample = summarise(voxels, slices) if used.sum() >= 3 else None
    if sample is None:
        return []
    findings = [] if bvecs is None else _lengths(sample, bvals, bvecs, used)
    if any(finding.clear for finding in findings):
        return findings
    return findings + _curve(sample, bvals[used], advice)


class _Advice(NamedTuple):
    bvals: np.ndarray
    numbers: np.ndarray
    excluded: np.ndarray

    def corrupt(self, outliers: list[Outlier]) -> Finding:
        faults = " ".join(
            f"Volume {self.numbers[o.volume]} (b = {self.bvals[o.volume]:g}) "
            + (f"{o.what} the others predict." if o.what else "is blank or not finite.")
            for o in outliers[:3]
        )
        more = f" So are {len(outliers) - 3} more." if len(outliers) > 3 else ""
        listed = np.union1d(self.excluded, self.numbers[[o.volume for o in outliers]])
        clear = outliers[0].score > 1
        them = "it" if len(outliers) == 1 else "them"
        cause = "It is corrupt, or its b-value is wrong. " if clear and them == "it" else ""
        return Finding(
            "corrupt",
            clear,
            f"{faults}{more} {cause}Look at {them}, and leave {them} out with --exclude-volumes "
            f"{','.join(map(str, listed))} (counting from 0).",
        )


def _blank_volumes(voxels: np.ndarray) -> list[int]:
    """Volumes with no data where most others have some."""
    present = np.isfinite(voxels) & (voxels != 0)
    rows = present.mean(axis=1) >= 0.5
    if rows.sum() < 10:
        return []
    # A voxel with one sample that is not finite is not fitted, so a few of those spoil the maps.
    lost = np.mean(~np.isfinite(voxels[rows]), axis=0)
    return np.flatnonzero(~present[rows].any(axis=0) | (lost > 0.25)).tolist()


def _lengths(
    sample: Sample, bvals: np.ndarray, bvecs: np.ndarray, used: np.ndarray
) -> list[Finding]:
    """Some protocols set one b-value and scale each gradient; b goes with its length squared."""
    squares = np.sum(bvecs**2, axis=1)
    scaled = np.where(squares > 0, bvals * squares, bvals)  # a trace image has no direction
    if not np.isfinite(scaled).all() or np.allclose(scaled[used], bvals[used], rtol=0.1, atol=1):
        return []
    as_given, as_scaled = (misfit(b[used], sample.mean) for b in (bvals, scaled))
    chance = used.sum() * max(1.0, sample.wobble / 0.01) ** 2
    if as_scaled > 2 * as_given + chance:
        return []
    clear = as_given > 2 * as_scaled + chance
    verdict = "The signal follows the b-values that they imply:" if clear else (
        "The data cannot tell whether the b-values allow for that. If they do not,"
    )  # fmt: skip
    return [
        Finding(
            "bvec",
            clear,
            f"The gradient directions (.bvec) are not all of length 1. {verdict} give b × length² "
            f"with --bval {','.join(f'{b:.4g}' for b in scaled)} instead.",
        )
    ]


def _curve(sample: Sample, bvals: np.ndarray, advice: _Advice) -> list[Finding]:
    kept = everything = np.arange(bvals.size)
    outliers: list[Outlier] = []
    while kept.size >= 4 and len(outliers) < min(_MOST_OUTLIERS, 1 + bvals.size // 8):
        worst = worst_outlier(sample, bvals, kept)
        if worst.score < (1 if outliers else DOUBT):
            break
        outliers.append(worst)
        kept = kept[kept != worst.volume]
    corrupt = bool(outliers) and outliers[0].score > 1

    risen = rise(sample, bvals, everything)
    # A corrupt volume makes a rise too. Which mends more: leaving it out, or moving it?
    blame_order = (
        not outliers
        or rise(sample, bvals, kept).score > 1
        or _reordered(sample, bvals, outliers[0].volume)
        < misfit(bvals[kept], sample.mean[kept]) + 5
    )
    if blame_order and (risen.score > 1 or (corrupt and risen.score > DOUBT)):
        worst_text = f" Volume {advice.numbers[outliers[0].volume]} fits worst;" if outliers else ""
        return [
            Finding(
                "order",
                True,
                f"The b-values are in the wrong order for the volumes: {risen.text}. Give them "
                f"with --bval in the order of the file's volumes.{worst_text} "
                f"{'if it' if outliers else 'If a volume'} is corrupt instead, leave it out with "
                "--exclude-volumes (counting from 0).",
            )
        ]

    rounded = rounding(sample, bvals, everything)
    if rounded.score > 1 and risen.score <= 1:
        text = f"The scanner has rounded the low b-values: {rounded.text}, as other b-values would."
        return [Finding("rounded", True, f"{text} {_TRUE_BVALS}")]
    if outliers and (corrupt or risen.score > 1):
        return [advice.corrupt([outliers[0]._replace(score=np.inf), *outliers[1:]])]
    if rounded.score > DOUBT:
        text = f"The scanner may have rounded the low b-values: {rounded.text}."
        return [Finding("rounded", False, f"{text} {_TRUE_BVALS}")]
    if outliers:
        return [advice.corrupt(outliers)]
    if risen.score > DOUBT:
        text = f"The b-values may be in the wrong order for the volumes: {risen.text}."
        return [Finding("order", False, f"{text} Compare them with the scanner's protocol.")]
    return []


def _reordered(sample: Sample, bvals: np.ndarray, volume: int) -> float:
    """The least misfit that another order of the volumes reaches."""
    mean, places = sample.mean, np.arange(bvals.size)
    swapped = np.tile(mean, (mean.size, 1))
    swapped[places, volume], swapped[places, places] = mean, mean[volume]
    moved = [np.insert(np.delete(mean, volume), place, mean[volume]) for place in places]
    slips = np.vstack([swapped, moved, np.roll(mean, 1), np.roll(mean, -1)])
    # Sorting finds any order, but it also sorts honest scatter away, for which it must pay.
    price = 2 * bvals.size * (sample.wobble / 0.01) ** 2
    return min(misfit(bvals, slips), misfit(np.sort(bvals), np.sort(mean)[::-1]) + price)
