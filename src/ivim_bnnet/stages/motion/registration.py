"""Registers all volumes together: amplitudes, fields and a template, improved in turns.

The template is moved to each acquired slice, never the reverse. So no noise is interpolated, a
dropout stays in its slice, and each slice can have its own phase.
"""

import numpy as np

from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.stages.motion import fields, kernels
from ivim_bnnet.stages.motion.filters import enlarge
from ivim_bnnet.stages.motion.matching import Match, Template, match
from ivim_bnnet.stages.motion.patterns import Patterns, next_amplitudes
from ivim_bnnet.stages.motion.stack import Stack

# The share of the finest grid's side, the turns, and the template's first blur along z in pixels,
# which lets a slice that moved by several find its place.
_LEVELS = ((0.25, 12, 0.4), (0.5, 10, 0.0), (1.0, 7, 0.0))
_SIDES = (64, 110)  # of that grid. Many volumes average their errors out; few need the detail
_PIXELS = 250_000  # of one slice in all volumes, which chooses between those
Slab = tuple[int, np.ndarray]  # the first layer that a slice reaches, and its sums from there on


def register(stack: Stack) -> Patterns:
    """The motion of the scan, on its own grid."""
    depth, volumes, *shape = stack.data.shape
    side = min(np.clip((_PIXELS / volumes) ** 0.5, *_SIDES), max(np.prod(shape) ** 0.5, _SIDES[0]))
    patterns = Patterns.still(depth, volumes, stack.grid(_LEVELS[0][0] * side)[0])
    for share, turns, blur in _LEVELS:
        level = _Level(stack, share * side)
        patterns = patterns._replace(fields=enlarge(patterns.fields, level.shape))
        template = level.first_template(patterns)
        for width in np.linspace(blur * level.spacing[0], 0, turns):
            patterns, template = level.turn(patterns, template, width)
    return patterns._replace(fields=enlarge(patterns.fields, stack.data.shape[2:]))


class _Level:
    """The scan at one resolution, with each volume scaled to a mean of 1."""

    def __init__(self, stack: Stack, side: float) -> None:
        self.stack, self.slices = stack, range(len(stack.data))
        self.shape, self.spacing = stack.grid(side)
        self.images = np.empty((*stack.data.shape[:2], *self.shape), np.float32)

        def load(z: int) -> np.ndarray | None:
            self.images[z], there = stack.coarse(z, self.shape)
            return there

        self.there = on_all_cores(load, self.slices)
        self.images /= np.abs(self.images).mean((0, 2, 3))[:, None, None] + np.float32(1e-30)
        self.matches = Match.room(len(self.slices), len(stack.bvals), self.shape)

    def first_template(self, patterns: Patterns) -> np.ndarray:
        """The mean of the volumes, each put where `patterns` says."""

        def add(z: int) -> Slab:
            there = self.there[z]
            weights = np.ones_like(self.images[z]) if there is None else there.astype(np.float32)
            return self._spread(self.images[z] * weights, weights, patterns, z)

        return self._mean(on_all_cores(add, self.slices), 1e-6)

    def turn(
        self, patterns: Patterns, image: np.ndarray, blur: float
    ) -> tuple[Patterns, np.ndarray]:
        """Better patterns, and a better `image` of the template. `blur` is in mm along z."""
        template = Template.of(image, self.spacing[2], blur)

        def compare(z: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            shifts, found = patterns.shifts(z, self.spacing), self.matches[z]
            match(self.images[z], self.there[z], template, shifts, z, self.spacing, found)
            effects = np.einsum("vayx,kayx->vkyx", found.gradient, patterns.fields[z])
            effects = effects.reshape(*effects.shape[:2], -1)
            pull = effects @ found.residual.reshape(len(effects), -1, 1)
            energy = np.einsum("vayx,vayx->v", found.gradient, found.gradient).astype(float) + 1e-9
            return energy / energy.mean(), effects @ effects.mT, pull[..., 0]

        share, precision, pull = map(
            np.array, zip(*on_all_cores(compare, self.slices), strict=True)
        )
        amplitudes = next_amplitudes(patterns.amplitudes, precision, pull)
        steps = patterns._replace(amplitudes=amplitudes - patterns.amplitudes)
        moved = patterns._replace(amplitudes=amplitudes).whitened()
        separated = fields.separate(moved, share, self.stack, self.spacing)

        def gather(z: int) -> tuple[Slab, np.ndarray, np.ndarray]:
            residual, gain, gradient = self.matches[z]
            residual -= np.einsum("vayx,vayx->vyx", gradient, steps.shifts(z, np.ones(3)))
            slab = self._spread(gain * residual, gain * gain, moved, z)
            return slab, *fields.equations(separated, z, gradient, residual)

        slabs, precisions, pulls = zip(*on_all_cores(gather, self.slices), strict=True)
        new = fields.next_fields(separated, np.array(precisions), np.array(pulls), self.spacing)
        return new.whitened(), image + self._mean(list(slabs), 0.05)

    def _spread(self, values: np.ndarray, weights: np.ndarray, patterns: Patterns, z: int) -> Slab:
        shifts = patterns.shifts(z, self.spacing)
        reach = [z + np.floor(shifts[:, 2].min()), z + np.ceil(shifts[:, 2].max())]
        first, last = np.clip(reach, 0, self.slices[-1]).astype(int)
        sums = np.zeros((last - first + 1, *self.shape, 2), np.float32)
        kernels.spread(values, weights, shifts, z - first, sums)
        return first, sums

    def _mean(self, slabs: list[Slab], damping: float) -> np.ndarray:
        """Their weighted mean, shrunk where the weight is below `damping` of the usual."""
        sums = np.zeros((len(self.slices), *self.shape, 2), np.float32)
        for first, slab in slabs:
            sums[first : first + len(slab)] += slab
        return sums[..., 0] / (sums[..., 1] + damping * sums[..., 1].mean() + 1e-20)
