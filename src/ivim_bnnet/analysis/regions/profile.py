"""Least squares and profile-likelihood intervals for many mean curves at once.

The voxel methods cannot do this job: the mean of many magnitudes is Gaussian about a Rician mean,
with a floor (σ) that is unrelated to its scatter. Profile intervals need no prior, follow skewed
errors and stop at the bounds.
"""

from dataclasses import dataclass, replace

import numpy as np

from ivim_bnnet.analysis.regions.noise import mean_magnitude
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.priors import Prior, draw_units, values_at

STARTS = 8
_LARGEST_S0 = 100.0  # times the curve's peak


@dataclass(frozen=True)
class Curves:
    """N curves at K b-values. A point, (P,), is a place in the unit cube of `bounds`, then S0."""

    model: Model
    bounds: Prior
    bvals: np.ndarray  # (K,)
    repeats: np.ndarray  # (K,)
    means: np.ndarray  # (N, K), with a peak of about 1
    scatter: np.ndarray  # (N, K): the repeats' sum of squares about `means`
    variance: np.ndarray  # (N, K): of one repeat, up to an unknown factor for each curve
    sigma: np.ndarray  # (N,): sets the floor; 0 for none

    def take(self, rows: np.ndarray) -> "Curves":
        """The curves at `rows`."""
        fields = ("means", "scatter", "variance", "sigma")
        return replace(self, **{name: getattr(self, name)[rows] for name in fields})

    @property
    def weights(self) -> np.ndarray:
        """Of `means`, (N, K)."""
        return self.repeats / self.variance

    @property
    def upper(self) -> np.ndarray:
        """The largest point; the smallest is 0."""
        return np.array([*(1.0 for _ in self.bounds), _LARGEST_S0])

    def values(self, points: np.ndarray) -> list[np.ndarray]:
        """One array, (...), per parameter of `points`, (..., P)."""
        return [*values_at(self.bounds, np.moveaxis(points[..., :-1], -1, 0)), points[..., -1]]

    def signal(self, points: np.ndarray) -> np.ndarray:
        """(..., K), without noise or floor."""
        *tissue, s0 = (value[..., None] for value in self.values(points))
        return s0 * self.model.unit_signal(np, [self.bvals], tissue)

    def expected(self, points: np.ndarray) -> np.ndarray:
        """(N, K), with the floor."""
        return mean_magnitude(self.signal(points), self.sigma[:, None])[0]

    def linearise(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At (N, P): sums of squares (N,), weighted residuals (N, K) and Jacobians (N, P, K)."""
        size, step = points.shape[1], 1e-7
        moved = self.signal(points[:, None] + step * np.eye(size + 1, size, -1))
        expected, slope = mean_magnitude(moved[:, 0], self.sigma[:, None])
        root = np.sqrt(self.weights)
        residuals = root * (self.means - expected)
        jacobians = (moved[:, 1:] - moved[:, :1]) * (root * slope / step)[:, None]
        cost = (self.scatter / self.variance + residuals**2).sum(axis=1)
        return np.where(self.model.ordered(self.values(points)), cost, np.inf), residuals, jacobians


def starting_points(curves: Curves) -> np.ndarray:
    """(N, STARTS, P): the closest of many tissues in each band of the fastest rate."""
    units = draw_units(curves.model, curves.bounds, STARTS * 128, np.random.default_rng(0))
    fastest = curves.model.names.index((curves.model.ascending or ("D",))[-1])
    points = np.column_stack([*units, np.ones(units.shape[1])])[np.argsort(units[fastest])]
    shapes = curves.signal(points)
    overlap = (curves.means * curves.weights) @ shapes.T
    s0 = np.clip(overlap / (curves.weights @ shapes.T**2 + 1e-300), 1e-3, _LARGEST_S0)
    best = (overlap * s0).reshape(len(s0), STARTS, -1).argmax(axis=2) + 128 * np.arange(STARTS)
    starts = points[best]
    starts[..., -1] = np.take_along_axis(s0, best, axis=1)
    return starts


def minimise(curves: Curves, start: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bounded Levenberg-Marquardt from (N, P), moving what is not `held`: points and their cost."""
    points, upper, identity = start.copy(), curves.upper, np.eye(start.shape[1])
    held = np.broadcast_to(held, points.shape)
    cost, residuals, jacobians = curves.linearise(points)
    damping = np.full(len(points), 1e-4)
    todo = np.flatnonzero(np.isfinite(cost))
    for _ in range(60):
        at, jacobian = points[todo], jacobians[todo]
        descent = (jacobian @ residuals[todo, :, None])[..., 0]
        free = ~(held[todo] | (at <= 0) & (descent < 0) | (at >= upper) & (descent > 0))
        jacobian, descent = jacobian * free[..., None], descent * free
        normal = jacobian @ jacobian.mT
        diagonal = np.diagonal(normal, axis1=1, axis2=2) + 1e-10
        damped = normal + identity * (damping[todo, None] * diagonal)[:, None]
        step = np.linalg.solve(damped, descent[..., None])[..., 0]
        # The cost is about the number of volumes times the variance: this is far below the noise.
        worthwhile = (step * descent).sum(axis=1) > 1e-5 * cost[todo] + 1e-18
        todo, trial = todo[worthwhile], np.clip(at + step, 0, upper)[worthwhile]
        if not todo.size:
            break
        results = curves.take(todo).linearise(trial)
        better = results[0] < cost[todo]
        for kept, new in zip((points, cost, residuals, jacobians), (trial, *results), strict=True):
            kept[todo[better]] = new[better]
        damping[todo] = np.maximum(damping[todo] * np.where(better, 0.2, 8), 1e-9)
    return points, cost


def descend(curves: Curves, starts: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The minima below `starts`, (N, STARTS, P), the best first, and their costs."""
    rows = np.arange(len(starts))
    points, costs = minimise(curves.take(rows.repeat(STARTS)), np.concatenate(starts), held)
    order = costs.reshape(-1, STARTS).argsort(axis=1) + STARTS * rows[:, None]
    return points[order], costs[order]


def profile(
    curves: Curves, minima: np.ndarray, costs: np.ndarray, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The extreme coordinates, (N, P), that cost at most `allowed`, (N,), above the best.

    `minima` and `costs` come from `descend`. Each distinct minimum within reach is
    followed, because a weak perfusion signal can be read in more than one way.
    """
    size, best = minima.shape[2], costs[:, 0]
    reachable = costs <= (best + allowed)[:, None]
    alike = np.abs(minima[:, :, None] - minima[:, None]).max(axis=3) < 0.05
    curve, start = np.nonzero(reachable & ~np.tril(alike, -1).any(axis=2))

    path, axis, upward = np.indices((len(curve), size, 2)).reshape(3, -1)
    rows = curve[path]
    ends = _walk(
        curves.take(rows), minima[curve, start][path], axis, upward, best[rows], allowed[rows]
    )
    low, high = minima[:, 0].copy(), minima[:, 0].copy()
    np.minimum.at(low, (rows, axis), ends)
    np.maximum.at(high, (rows, axis), ends)
    return low, high


def _walk(
    curves: Curves,
    start: np.ndarray,
    axis: np.ndarray,
    upward: np.ndarray,
    best: np.ndarray,
    allowed: np.ndarray,
) -> np.ndarray:
    """Push coordinate `axis` of each point, refitting the others, until the allowance is spent."""
    todo, identity = np.arange(len(start)), np.eye(start.shape[1])
    origin, sign = start[todo, axis], 2 * upward - 1
    room = np.where(upward, curves.upper[axis] - origin, origin)
    jacobians = curves.linearise(start)[2]
    variance = np.linalg.inv(jacobians @ jacobians.mT + 1e-10 * identity)[todo, axis, axis]
    distance = np.minimum(np.minimum(np.sqrt(allowed * np.abs(variance)), 0.1), room)

    # `spent`, the root of the share of the allowance, is nearly linear in the distance.
    inside, near, far = start.copy(), np.zeros((2, len(start))), np.full((2, len(start)), np.inf)
    for _ in range(16):
        held = identity[axis[todo]] > 0
        trial = np.where(held, (origin + sign * distance)[todo, None], inside[todo])
        points, cost = minimise(curves.take(todo), trial, held)
        spent = np.sqrt(np.clip((cost - best[todo]) / allowed[todo], 1e-6, 100))
        within = spent < 1
        inside[todo[within]] = points[within]
        near[:, todo[within]] = distance[todo[within]], spent[within]
        far[:, todo[~within]] = distance[todo[~within]], spent[~within]
        todo = todo[(np.abs(spent - 1) > 0.005) & (near[0, todo] < room[todo])]
        if not todo.size:
            break
        (a, spent_a), (b, spent_b) = near[:, todo], far[:, todo]
        between = a + (b - a) * np.clip((1 - spent_a) / (spent_b - spent_a), 0.05, 0.95)
        beyond = a * np.clip(1 / np.maximum(spent_a, 1e-3), 1.01, 4)
        distance[todo] = np.minimum(np.where(np.isinf(b), beyond, between), room[todo])
    return origin + sign * distance
