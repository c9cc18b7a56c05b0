"""Levenberg-Marquardt minimisation of many small problems at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.small_matrices import (
    Triangle,
    Vector,
    cholesky,
    dot,
    solve,
    total,
    triangle,
)

Array = jax.Array
Steps = Array | int
Bounds = tuple[float, float]


class Quadratic(NamedTuple):
    """A cost near a point: cost - descent·step + step·curvature·step / 2."""

    cost: Array
    descent: Vector
    curvature: Triangle


def slopes(function: Callable[[Vector], Array], x: Vector) -> tuple[Array, list[Array]]:
    """The function's value, and its derivative along each coordinate."""

    def along(i: int) -> tuple[Array, Array]:
        return jax.jvp(lambda v: function([*x[:i], v, *x[i + 1 :]]), [x[i]], [jnp.ones_like(x[i])])

    values, derivatives = zip(*map(along, range(len(x))), strict=True)
    return once((values[0], list(derivatives)))


def gauss_newton(cost: Array, residual: Array, jacobian: Vector) -> Quadratic:
    """For half the sum of squares of `residual` = data - model, summed over the first axis."""
    descent = [total(column * residual) for column in jacobian]
    curvature = triangle(len(jacobian), lambda i, j: total(jacobian[i] * jacobian[j]))
    return once(Quadratic(cost, descent, curvature))


def newton_step(x: Vector, here: Quadratic, ridge: Array, bounds: Bounds) -> list[Array]:
    """The step to the quadratic's minimum, with `ridge` on its diagonal. Bounds hold their own."""

    def entry(i: int, j: int) -> Array:
        if i != j:
            return here.curvature[i][j]
        held = jnp.where(here.descent[i] < 0, x[i] <= bounds[0], x[i] >= bounds[1])
        return jnp.where(held, 1e12, 1) * (here.curvature[i][i] * (1 + 1e-6) + ridge)

    return once(solve(cholesky(triangle(len(x), entry)), here.descent))


def minimise(
    local: Callable[[Vector], Quadratic],
    start: Vector,
    steps: Steps,
    stiffness: Callable[[Quadratic], Array | float],
    bounds: Bounds = (0.0, 1.0),
) -> tuple[Vector, Quadratic]:
    """The best point within `steps` steps. `stiffness` is the first damping on the diagonal."""

    def choose(where: Array, one: Any, other: Any) -> Any:
        return jax.tree.map(lambda a, b: jnp.where(where, a, b), one, other)

    def step(_: int, state: tuple) -> tuple:
        best, trial, damping, strayed = state
        reached = (trial, local(trial))
        better = reached[1].cost <= best[1].cost
        # In a curved valley a long step lands uphill and the next one comes back down, far
        # ahead. So only a second failure in a row returns to the best point.
        give_up = ~better & strayed
        x, here = choose(give_up, best, reached)
        damping *= jnp.where(better, 0.5, jnp.where(give_up, 30, 1))
        damping = jnp.clip(damping, 1e-6, 1e8)
        move = newton_step(x, here, damping * stiffness(here), bounds)
        trial = [jnp.clip(a + b, *bounds) for a, b in zip(x, move, strict=True)]
        return choose(better, reached, best), trial, damping, ~better & ~give_up

    zero = jnp.zeros_like(start[0])
    unknown = Quadratic(zero + jnp.inf, [zero] * len(start), triangle(len(start), lambda *_: zero))
    state = (([*start], unknown), [*start], zero + 1, zero > 0)
    return jax.lax.fori_loop(0, steps + 1, step, state)[0]


def race(
    local: Callable[[Vector], Quadratic], starts: Vector, racing: Steps, finishing: Steps
) -> tuple[Vector, Array]:
    """Least squares in the unit cube: (starts, voxels) race, and each voxel's leader finishes.

    Returns the position, (1, voxels), and the cost over what another step would gain.
    """
    # Damping in proportion to the residual fades as the data get better (Yamashita and Fukushima).
    if len(starts[0]) > 1:
        x, reached = minimise(local, starts, racing, lambda here: 3 * here.cost)
        leader = jnp.arange(len(starts[0]))[:, None] == once(reached.cost.argmin(axis=0))
        starts = [total(jnp.where(leader, each, 0))[None] for each in x]
    x, here = minimise(local, starts, finishing, lambda here: 0.3 * here.cost)
    gain = dot(here.descent, newton_step(x, here, 0.01 * here.cost, (0.0, 1.0))) / 2
    return x, (here.cost / (gain + 1e-9 * here.cost))[0]
