"""What the checks tell the user. Following a remedy must never give a wrong map."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ivim_bnnet.physics.acquisition import shells_of
from ivim_bnnet.stages.checks.curve import Steps

_TRUE_BVALS = "Take the true b-values from the scanner's protocol and give them with --bval."


class Finding(NamedTuple):
    """A finding that is not `clear` is a doubt.

    `kind` is order, rounded, bvec, gain, scaling, overflow, corrupt or dropout.
    """

    kind: str
    clear: bool
    message: str


def listed(numbers: Iterable[int]) -> str:
    """As --exclude-volumes takes them, such as `3,7,10-12`."""
    runs = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{s[0]}-{s[-1]}" if len(s) > 2 else ",".join(map(str, s)) for s in spans)


@dataclass(frozen=True, eq=False)
class Advice:
    """Findings about some volumes, which are named by their numbers in the file."""

    bvals: np.ndarray
    numbers: np.ndarray
    excluded: np.ndarray  # already, and so again in any new list

    def _exclude(self, volumes: np.ndarray | list[int]) -> str:
        return f"--exclude-volumes {listed([*self.excluded, *self.numbers[volumes]])}"

    def _volumes(self, volumes: list[int], one: str, several: str) -> str:
        if len(volumes) > 1:
            return f"Volumes {listed(self.numbers[volumes])} (counting from 0) {several}"
        return f"Volume {self.numbers[volumes[0]]} (b = {self.bvals[volumes[0]]:g}) {one}"

    def corrupt(self, volumes: list[int], what: str, clear: bool) -> Finding:
        """`what` is bright, dark or picture."""
        shade = f"much {what}er all over than the others predict"
        forms = ("shows", "show") if what == "picture" else ("is", "are")
        fault = "another picture than the others" if what == "picture" else shade
        them = "it" if len(volumes) == 1 else "them"
        return Finding(
            "corrupt",
            clear,
            f"{self._volumes(volumes, *forms)} {fault}. Look at {them}, and compare the b-values "
            f"with the scanner's protocol. If those are right, leave {them} out with "
            f"{self._exclude(volumes)} (counting from 0).",
        )

    def moved(self, volumes: list[int]) -> Finding:
        """A picture that is not clearly another."""
        return Finding(
            "corrupt",
            False,
            f"{self._volumes(volumes, 'differs', 'differ')} much from the others, as after a deep "
            f"breath. If you see another cause in the image, add {self._exclude(volumes)}.",
        )

    def dropouts(self, volumes: list[int]) -> Finding:
        """For a fit that will not leave them out."""
        return Finding(
            "dropout",
            False,
            f"{self._volumes(volumes, 'has', 'have')} signal dropouts: patches or slices that are "
            "far too dark, which bias D and f. --robust leaves those samples out.",
        )

    def gain(self, steps: Steps, clear: bool) -> Finding:
        """Blocks of unlike intensity. One is offered alone only if it has every b-value."""
        first, count = steps.block == 0, steps.gains.size
        blocks = " and ".join(
            f"volumes {listed(self.numbers[steps.block == block])} have {gain:.2f} times"
            for block, gain in enumerate(steps.gains[1:], 1)
        )
        member = shells_of(self.bvals).member
        whole = set(member[first]) == set(member)
        remedy = (
            "If they are echoes, give their times with --te and fit --model t2, or fit the first "
            f"alone with {self._exclude(~first)}. If they are"
            if whole
            else "Leaving out single volumes does not mend that. If they are"
        )
        return Finding(
            "gain",
            clear,
            f"The scan {'is' if clear else 'may be'} {'two' if count == 2 else count} "
            f"blocks of unlike intensity: {blocks} the signal of volumes "
            f"{listed(self.numbers[first])} (counting from 0), as after a step in gain or with "
            f"another echo time. {remedy} joined series, give each as a file of its own, so that "
            "the step is measured from the b-values that they share.",
        )


def order(sign: str, clear: bool) -> Finding:
    """No volume is offered for exclusion: the other b-values would stay wrong."""
    if clear:
        remedy = "Give them with --bval in the order of the file's volumes."
    else:
        remedy = "Compare them with the scanner's protocol."
    verb = "are" if clear else "may be"
    text = f"The b-values {verb} in the wrong order for the volumes: {sign}. {remedy}"
    return Finding("order", clear, text)


def rounded(sign: str, clear: bool) -> Finding:
    """Low b-values that the scanner has rounded."""
    verb, why = ("has", ", as other b-values would") if clear else ("may have", "")
    text = f"The scanner {verb} rounded the low b-values: {sign}{why}. {_TRUE_BVALS}"
    return Finding("rounded", clear, text)


def lengths(bvals: np.ndarray, clear: bool) -> Finding:
    """`bvals` allow for the lengths of the directions."""
    verdict = "The signal follows the b-values that they imply:" if clear else (
        "The data cannot tell whether the b-values allow for that. If they do not,"
    )  # fmt: skip
    return Finding(
        "bvec",
        clear,
        f"The gradient directions (.bvec) are not all of length 1. {verdict} give b × length² "
        f"with --bval {','.join(f'{b:.4g}' for b in bvals)} instead.",
    )


def overflow(share: float) -> Finding:
    """A few voxels, as of a vessel or cyst, do not spoil the others' maps."""
    return Finding(
        "overflow",
        share > 0.01,
        f"The image has overflowed its integer type: in {share:.1%} of the tissue, the brightest "
        "samples have wrapped round to negative or small values. Convert or export the scan again, "
        "with floating-point or unsigned 16-bit values.",
    )


def scaling(sign: str) -> Finding:
    """Volumes on scales of their own."""
    return Finding(
        "scaling",
        True,
        f"Each volume has been scaled by a factor of its own: {sign}. The decay with b cannot be "
        "recovered from this file. Convert the scan again with its rescale slopes applied, as "
        "dcm2niix does, and normalise no volume.",
    )
