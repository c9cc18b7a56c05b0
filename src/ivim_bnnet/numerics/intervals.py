"""Equal-tailed intervals of weighted draws, by bisection: sorting is far slower."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from ivim_bnnet.numerics import quick
from ivim_bnnet.numerics.backend import once

Array = jax.Array


def intervals(values: Sequence[Array], weights: Array, level: Array) -> Array:
    """(quantities, 2, voxels), from arrays of (voxels, draws) with weights that sum to 1."""
    voxels, draws = weights.shape
    mean = once(quick.sums([weights * x for x in values]))
    squares = [weights * (x - m[:, None]) ** 2 for x, m in zip(values, mean, strict=True)]
    std = jnp.sqrt(jnp.stack(once(quick.sums(squares))))[:, None] + 1e-12
    # Each draw counts as a short ramp, which fills the gaps between draws and keeps the ends
    # continuous in the data.
    half = once(1.5 / draws**0.5 * std)
    chance = jnp.stack([1 - level, 1 + level])[:, None] / 2
    normal, odds = jax.scipy.special.ndtri(chance), jnp.sqrt(chance / (1 - chance))
    # Cantelli's inequality brackets any quantile. As one long row each, which vectorises.
    reaches = (normal + 1 / odds) * std, (odds - normal) * std
    shape = (len(values), 2, voxels)
    aim, likely, down, up, ramp = once([
        jnp.broadcast_to(x, shape).ravel()
        for x in (chance, jnp.stack(mean)[:, None] + normal * std, *reaches, 2 * half)
    ])  # fmt: skip

    def value_at(position: Array) -> Array:
        """From -1 to 1 over the bracket, most finely near a normal distribution's quantile."""
        reach = down * jnp.minimum(position, 0) + up * jnp.maximum(position, 0)
        return likely + reach * (0.4 + 0.6 * position**2)

    def below(ends: Array) -> Array:
        rows = zip(once(ends).reshape(*shape, 1), half[:, 0, :, None], values, strict=True)
        terms = [weights * jnp.clip(x - v, -h, h) for both, h, v in rows for x in both]
        return 0.5 + jnp.concatenate(once(quick.sums(terms))) / ramp

    def halve(_: int, state: tuple) -> tuple:
        left, width, at_left, at_right = state
        at_middle = once(below(value_at(left + width / 2)))
        right = jnp.float32(at_middle < aim)  # arithmetic, since a choice is not vectorised
        return (
            left + right * width / 2,
            width / 2,
            at_left + right * (at_middle - at_left),
            at_middle + right * (at_right - at_middle),
        )

    start = (0 * aim - 1, jnp.float32(2), 0 * aim, 0 * aim + 1)
    left, width, *at_ends = jax.lax.fori_loop(
        0, 4 if draws <= 256 else 6, halve, start, unroll=draws <= 128
    )
    # A tail's probability is nearly a parabola, so its root is nearly straight.
    low, high, aim = (jnp.sqrt(jnp.abs(p)) - jnp.sqrt(jnp.abs(1 - p)) for p in (*at_ends, aim))
    share = (aim - low) / jnp.maximum(high - low, 1e-12)
    return once((1 - share) * value_at(left) + share * value_at(left + width)).reshape(shape)
