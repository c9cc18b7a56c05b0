"""A scan's mean curve beside its b-values, and the faults that could explain a poor match."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ivim_bnnet.physics.acquisition import shells_of
from ivim_bnnet.stages.checks.decay import Decays, anisotropy

DRIFT = 0.01  # of the unweighted signal: what any scanner's volumes differ by
TIE = 5.0  # misfits closer than this do not tell two faults apart
_PLACES = 128  # that are tried for a step or for a misplaced volume, to bound the time
_MOST_SERIES = 12
# In stds, with twice the drift: real errors have long tails.
_ODD_CLEAR, _ODD_DOUBT = 5.5, 3.85


class Odd(NamedTuple):
    """A volume that is off the curve of the others. A `score` beyond ±1 is clear."""

    volume: int
    score: float


class Steps(NamedTuple):
    """Blocks of volumes that differ in intensity."""

    block: np.ndarray  # (volumes,): of each, counting from 0
    gains: np.ndarray  # (blocks,), as multiples of the first
    mended: ScanCurve
    misfit: float  # of the mended curve


@dataclass(frozen=True, eq=False)
class ScanCurve:
    """Of volumes that differ in nothing but b-value and direction."""

    bvals: np.ndarray
    mean: np.ndarray  # about 1 where unweighted
    error: float
    unseen_anisotropy: float = 0.0  # where directions differ, and no repeats show by how much

    def __getitem__(self, volumes: np.ndarray) -> ScanCurve:
        return replace(self, bvals=self.bvals[volumes], mean=self.mean[volumes])

    def without(self, odd: list[Odd]) -> ScanCurve:
        """The other volumes."""
        return self[np.delete(np.arange(self.mean.size), [each.volume for each in odd])]

    @property
    def directional(self) -> np.ndarray:
        """The scatter that directions give each volume."""
        return anisotropy(self.mean, self.bvals, self.error, self.unseen_anisotropy)

    def decays(self, drift: float = DRIFT) -> Decays:
        """The prior, with all that scatters this curve."""
        return Decays(self.bvals, np.hypot(np.hypot(drift, self.error), 0.7 * self.directional))

    @property
    def misfit(self) -> float:
        """In units of the drift alone, which no fault can inflate, so that faults compare."""
        return float(Decays(self.bvals, DRIFT).misfit(self.mean))


def odd_volumes(curve: ScanCurve) -> list[Odd]:
    """The volumes that the others predict badly, the worst first, and at most one in five."""
    kept = np.arange(curve.mean.size)
    found: list[Odd] = []
    while kept.size >= 4 and len(found) < min(1 + curve.mean.size // 5, 32):
        rest = curve[kept]
        surprise = rest.decays(2 * DRIFT).surprise(rest.mean)
        worst = int(np.abs(surprise).argmax())
        # Pulsation grows with b, so the others of a similar b-value set a scale too.
        others = rest[np.arange(kept.size) != worst]
        peers = np.argsort(np.abs(others.bvals - rest.bvals[worst]), kind="stable")[:7]
        usual = np.median(np.abs(others.decays(2 * DRIFT).surprise(others.mean)[peers]))
        score = surprise[worst] / max(1.0, usual)
        if abs(score) < _ODD_DOUBT:
            break
        found.append(Odd(int(kept[worst]), float(score / _ODD_CLEAR)))
        kept = np.delete(kept, worst)
    return found


def reordered_misfit(curve: ScanCurve, volume: int | None) -> float:
    """The least misfit that another order reaches: sorted, shifted, or with `volume` moved."""
    mean, count = curve.mean, curve.mean.size
    orders = [np.roll(mean, 1), np.roll(mean, -1), mean[::-1]]
    if volume is not None:
        for place in _places(curve.bvals):
            swapped = mean.copy()
            swapped[[place, volume]] = mean[[volume, place]]
            orders += [swapped, np.insert(np.delete(mean, volume), place, mean[volume])]
    # Sorting finds any order, but it also sorts chance away, for which it must pay.
    price = 2 * count * (curve.error / DRIFT) ** 2
    in_order = replace(curve, bvals=np.sort(curve.bvals), mean=np.sort(mean)[::-1])
    return min(
        float(Decays(curve.bvals, DRIFT).misfit(np.array(orders)).min()), in_order.misfit + price
    )


def gain_steps(curve: ScanCurve) -> Steps | None:
    """Blocks whose gains account for the curve's misfit, if there are such."""
    count, member = curve.mean.size, shells_of(curve.bvals).member
    order, plain = np.arange(count), Decays(curve.bvals, DRIFT)
    if curve.misfit < 25:
        return None
    # One b-value can have any signal, so each side of a step needs two.
    sides = [order >= first for first in _places(curve.bvals)]
    sides = [side for side in sides if min(len({*member[side]}), len({*member[~side]})) > 1]
    blocks = [side.astype(int) for side in sides]
    # Series that each start with the same b-value, and two echoes of each shot.
    series = np.cumsum((member == member[0]) & (np.diff(member, prepend=member[0]) != 0))
    if 1 < series[-1] < _MOST_SERIES and np.bincount(series).min() > 1:
        blocks.append(series)
    if count % 2 == 0 and np.array_equal(*member.reshape(-1, 2).T):
        blocks.append(order % 2)

    def mend(block: np.ndarray) -> Steps:
        gains = plain.best_gains(curve.mean, block)
        scale = 1 / gains[block] / max(np.sort(curve.mean / gains[block])[-2], 1e-9)
        mended = replace(curve, mean=scale * curve.mean)
        # Errors scale with the signal, or dimming a block would hide its scatter.
        misfit = Decays(curve.bvals, DRIFT * scale).misfit(mended.mean)
        return Steps(block, gains, mended, float(misfit))

    if not blocks:
        return None
    best = min(map(mend, blocks), key=lambda steps: steps.misfit + TIE * steps.gains.size)
    # By the mended curve's errors: a step between repeats would pass for anisotropy.
    before, after = best.mended.decays().misfit(np.stack([curve.mean, best.mended.mean]))
    sound = after < 2 * count + 10 and 4 * after < before + 30 and 3 * best.misfit < curve.misfit
    return best if sound and before - after > 25 * (best.gains.size - 1) else None


def _places(bvals: np.ndarray) -> np.ndarray:
    """Every volume, or in a long scan some, first those where the b-value falls."""
    rank = np.argsort(np.diff(bvals, prepend=np.inf), kind="stable")
    return np.unique([*rank[:_PLACES], bvals.size - 1])
