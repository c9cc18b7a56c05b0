"""Registers all volumes together: amplitudes, fields and a template, improved in turns.

The template is moved to each acquired slice, never the reverse. So no noise is interpolated, a
dropout stays in its slice, and each slice can have its own phase.
"""

import numpy as np

from ivim_bnnet.arrays import TINY
from ivim_bnnet.runtime import on_all_cores
from ivim_bnnet.stages.motion import fields, kernels
from ivim_bnnet.stages.motion.kinds import Kind
from ivim_bnnet.stages.motion.matching import Comparison, Template, match
from ivim_bnnet.stages.motion.patterns import Patterns
from ivim_bnnet.stages.motion.stack import Stack

# The share of the finest grid's side, the turns, and the template's first blur along z in pixels,
# which lets a slice that moved by several find its place.
_LEVELS = ((0.25, 12, 0.4), (0.5, 10, 0.0), (1.0, 7, 0.0))
_SIDES = (64, 110)  # of that grid. Many volumes average their errors out; few need the detail
_PIXELS = 250_000  # of one slice in all volumes, which chooses between those
_DAMPING = 0.05  # of the usual weight: where few slices land, the template hardly changes
Slab = tuple[int, np.ndarray]  # the first layer that a slice reaches, and its sums from there on


class Registration:
    """A scan at three resolutions. Any kind of motion can be tried on the two coarse ones."""

    def __init__(self, stack: Stack) -> None:
        volumes, *shape = stack.data.shape[1:]
        side = np.clip((_PIXELS / volumes) ** 0.5, *_SIDES)
        self.stack, self.side = stack, min(side, max(np.prod(shape) ** 0.5, _SIDES[0]))
        self.levels = [_Level(stack, self.side, *level) for level in _LEVELS[:-1]]

    def coarse_copy(self) -> Stack:
        """The scan on the grid of `rough`."""
        level = self.levels[-1]
        weights = np.ones_like(level.images)
        for plane, there in zip(weights, level.there, strict=True):
            plane *= 1 if there is None else there
        data = level.images * level.unit
        return self.stack._replace(data=data, weights=weights, spacing=level.spacing)

    def rough(self, kind: Kind) -> Patterns:
        """The motion, from the coarse levels."""
        patterns = kind.still(self.stack, self.levels[0].shape)
        for level in self.levels:
            patterns = level.improve(kind, patterns)
        return patterns

    def fine(self, kind: Kind, rough: Patterns) -> Patterns:
        """The motion, from the finest level. This comes last: it frees the others."""
        self.levels.clear()
        return _Level(self.stack, self.side, *_LEVELS[-1]).improve(kind, rough)


class _Level:
    """The scan at one resolution, with each volume scaled to a mean of 1."""

    def __init__(self, stack: Stack, side: float, share: float, turns: int, blur: float) -> None:
        self.stack, self.slices = stack, range(len(stack.data))
        self.shape, self.spacing = stack.grid(share * side)
        self.blurs = np.linspace(blur * self.spacing[0], 0, turns)
        self.images = np.empty((*stack.data.shape[:2], *self.shape), np.float32)

        def load(z: int) -> np.ndarray | None:
            self.images[z], there = stack.coarse(z, self.shape)
            return there

        self.there = on_all_cores(load, self.slices)
        self.unit = np.abs(self.images).mean((0, 2, 3))[:, None, None] + TINY
        self.images /= self.unit
        self.matches = Comparison.room(len(self.slices), len(stack.bvals), self.shape)

    def improve(self, kind: Kind, patterns: Patterns) -> Patterns:
        """All turns of this level. Fixed fields need half as many."""
        patterns = kind.on_grid(patterns, self.stack, self.shape)
        template = self.first_template(patterns)
        for blur in self.blurs if kind.free else self.blurs[::-2][::-1]:
            patterns, template = self.turn(kind, patterns, template, blur)
        return patterns

    def first_template(self, patterns: Patterns) -> np.ndarray:
        """The mean of the volumes, each put where `patterns` says."""

        def add(z: int) -> Slab:
            there = self.there[z]
            weights = np.ones_like(self.images[z]) if there is None else there.astype(np.float32)
            return self._spread(self.images[z] * weights, weights, patterns, z)

        return self._mean(on_all_cores(add, self.slices), TINY)

    def turn(
        self, kind: Kind, patterns: Patterns, image: np.ndarray, blur: float
    ) -> tuple[Patterns, np.ndarray]:
        """Better patterns, and a better `image` of the template. `blur` is along z."""
        template = Template.of(image, self.spacing[2], blur)

        def compare(z: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            shifts, found = patterns.shifts(z, self.spacing), self.matches[z]
            match(self.images[z], self.there[z], template, shifts, z, self.spacing, found)
            effects = np.einsum("vayx,kayx->vkyx", found.gradient, patterns.fields[z])
            effects = effects.reshape(*effects.shape[:2], -1)
            pull = effects @ found.residual.reshape(len(effects), -1, 1)
            energy = np.einsum("vayx,vayx->v", found.gradient, found.gradient).astype(float) + TINY
            return energy / energy.mean(), effects @ effects.mT, pull[..., 0]

        share, precision, pull = map(
            np.array, zip(*on_all_cores(compare, self.slices), strict=True)
        )
        moved = patterns._replace(
            amplitudes=kind.step(self.stack, patterns.amplitudes, precision, pull)
        )
        steps = patterns._replace(amplitudes=moved.amplitudes - patterns.amplitudes)

        def gather(z: int) -> Slab:
            residual, gain, gradient = self.matches[z]
            residual -= np.einsum("vayx,vayx->vyx", gradient, steps.shifts(z, np.ones(3)))
            return self._spread(gain * residual, gain * gain, moved, z)

        image = image + self._mean(on_all_cores(gather, self.slices), _DAMPING)
        if kind.free:
            moved = fields.improve(moved, share, self.matches, self.stack, self.spacing)
        return moved, image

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
        return sums[..., 0] / (sums[..., 1] + damping * sums[..., 1].mean() + TINY)
