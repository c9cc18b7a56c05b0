"""Registers all volumes together: amplitudes, fields and a template, improved in turns.

The template is moved to each acquired slice, never the reverse. So no noise is interpolated, a
dropout stays in its slice, and each slice can have its own phase.
"""

from concurrent.futures import Executor

import numpy as np

from ivim_bnnet.stages.motion import kernels
from ivim_bnnet.stages.motion.matching import Match, Template, match
from ivim_bnnet.stages.motion.patterns import (
    PAIRS,
    Patterns,
    links,
    next_amplitudes,
    next_field,
    whitening,
)
from ivim_bnnet.stages.motion.planes import enlarge
from ivim_bnnet.stages.motion.stack import Stack

_LEVELS = ((36, 12), (72, 6))  # pixels across a slice, and turns
_DAMPING = 0.3  # of a field's steps, since each is solved for as if the others stayed


def register(stack: Stack, pool: Executor) -> Patterns:
    """The motion of the scan, on its own grid."""
    depth, volumes = stack.data.shape[:2]
    patterns = Patterns.still(depth, volumes, stack.grid(_LEVELS[0][0])[0])
    for side, turns in _LEVELS:
        level = _Level(stack, side, pool)
        patterns = patterns._replace(fields=enlarge(patterns.fields, level.shape))
        template = level.first_template(patterns)
        for _ in range(turns):
            patterns, template = level.turn(patterns, template)
    return patterns._replace(fields=enlarge(patterns.fields, stack.data.shape[2:]))


class _Level:
    """The scan at one resolution, with each volume scaled to a mean of 1."""

    def __init__(self, stack: Stack, side: int, pool: Executor) -> None:
        self.stack, self.pool, self.slices = stack, pool, range(len(stack.data))
        self.shape, self.spacing = stack.grid(side)
        parts = list(pool.map(lambda z: stack.coarse(z, self.shape), self.slices))
        self.images, self.there = np.stack([p[0] for p in parts]), [p[1] for p in parts]
        self.images /= np.abs(self.images).mean((0, 2, 3))[:, None, None] + np.float32(1e-30)

    def first_template(self, patterns: Patterns) -> np.ndarray:
        """The mean of the volumes, each put where `patterns` says."""

        def add(z: int) -> tuple[int, np.ndarray]:
            there = self.there[z]
            weights = np.ones_like(self.images[z]) if there is None else there.astype(np.float32)
            return self._spread(self.images[z] * weights, weights, patterns, z)

        return self._mean(list(self.pool.map(add, self.slices)), 1e-6)

    def turn(self, patterns: Patterns, image: np.ndarray) -> tuple[Patterns, np.ndarray]:
        """Better patterns, and a better template."""
        template = Template.of(image, self.spacing[2])

        def compare(z: int) -> tuple[Match, np.ndarray, np.ndarray]:
            shifts = patterns.shifts(z, self.spacing)
            found = match(self.images[z], self.there[z], template, shifts, z, self.spacing)
            effects = np.einsum("vayx,kayx->vkyx", found.detail, patterns.fields[z])
            effects = effects.reshape(*effects.shape[:2], -1)
            pull = effects @ found.residual.reshape(len(effects), -1, 1)
            return found, effects @ effects.mT, pull[..., 0]

        matches, precision, pull = zip(*self.pool.map(compare, self.slices), strict=True)
        amplitudes = next_amplitudes(patterns.amplitudes, np.array(precision), np.array(pull))
        steps = patterns._replace(amplitudes=amplitudes - patterns.amplitudes)
        share = (
            np.array([np.einsum("vayx,vayx->v", m.gradient, m.gradient) for m in matches], float)
            + 1e-9
        )
        mixing, courses, strengths = self._separate(
            amplitudes, share / share.mean(1, keepdims=True)
        )
        leverage = ((courses**2).sum(-1) / (strengths.sum() + 1e-9)).astype(np.float32)
        moved = patterns._replace(amplitudes=amplitudes)

        def gather(z: int) -> tuple[tuple[int, np.ndarray], np.ndarray, np.ndarray]:
            residual, gain, gradient, detail = matches[z]
            residual -= np.einsum("vayx,vayx->vyx", detail, steps.shifts(z, np.ones(3)))
            products = [
                np.einsum("v,vyx,vyx->yx", leverage[z], gradient[:, i], gradient[:, j])
                for i, j in PAIRS
            ]
            pulls = np.tensordot(courses[z].T, gradient * residual[:, None], 1)
            return self._spread(gain * residual, gain * gain, moved, z), np.array(products), pulls

        slabs, products, pulls = zip(*self.pool.map(gather, self.slices), strict=True)
        new, structure, pulled = moved.mixed(mixing), np.array(products), np.array(pulls)
        ties = links(new, self.spacing)

        def improve(k: int) -> np.ndarray:
            return next_field(
                new.fields[:, k], (strengths[k] + _DAMPING) * structure, pulled[:, k], ties
            )

        fields = np.stack(list(self.pool.map(improve, range(len(strengths)))), 1)
        return new._replace(fields=fields), image + self._mean(list(slabs), 0.05)

    def _separate(self, amplitudes: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, ...]:
        """A mixing of the patterns after which each field can be solved for alone.

        Also the mixed amplitudes without their trend in b, from which alone the fields are learnt,
        and the variance that is left to each.
        """
        white = whitening(amplitudes)
        courses = self.stack.detrend(amplitudes @ white, share)
        overlap = np.einsum("zv,zvk,zvl->kl", share, courses, amplitudes @ white) / share.size
        strengths, axes = np.linalg.eigh(overlap)
        return (
            white @ axes,
            (courses @ axes).astype(np.float32),
            strengths.clip(0).astype(np.float32),
        )

    def _spread(
        self, values: np.ndarray, weights: np.ndarray, patterns: Patterns, z: int
    ) -> tuple[int, np.ndarray]:
        """The first layer that slice `z` reaches, and its sums in the layers from there on."""
        shifts = patterns.shifts(z, self.spacing)
        reach = [z + np.floor(shifts[:, 2].min()), z + np.ceil(shifts[:, 2].max())]
        first, last = np.clip(reach, 0, self.slices[-1]).astype(int)
        sums = np.zeros((last - first + 1, *self.shape, 2), np.float32)
        kernels.spread(values, weights, shifts, z - first, sums)
        return first, sums

    def _mean(self, slabs: list[tuple[int, np.ndarray]], damping: float) -> np.ndarray:
        sums = np.zeros((len(self.slices), *self.shape, 2), np.float32)
        for first, slab in slabs:
            sums[first : first + len(slab)] += slab
        return sums[..., 0] / (sums[..., 1] + damping * sums[..., 1].mean() + 1e-20)
