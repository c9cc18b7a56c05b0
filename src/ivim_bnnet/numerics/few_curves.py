"""The posterior and the evidence of a few curves, such as regions' means, under any model.

Compiling a kernel takes seconds, and these take milliseconds. So this runs on NumPy, with the
kernels' likelihood and the method of `mixture`: a climb to several optima, then adaptive
importance sampling from Student-t distributions around them.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logit, logsumexp, ndtri

from ivim_bnnet.numerics import likelihood
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.points import student_points
from ivim_bnnet.physics.priors import draw_units

_COMPONENTS, _DOF = 8, 4
_CANDIDATES = 32  # draws from the prior, of which the best starts each component's climb
_STEPS, _NUDGE, _REACH = 24, 1e-5, 12.0  # of the climb, in latent space
# The steps' multiple, the rounds of adapting, and the draws of each component in a round and for
# the result. A curve whose effective sample size stays under _ENOUGH gets the next.
_EFFORTS = ((1, 3, 32, 128), (5, 10, 128, 512), (8, 16, 128, 1024))
_ENOUGH = 200  # the evidence is then within about 0.1 nat
_INERTIA = 4  # the number of draws that a component's old shape counts for


class Draws(NamedTuple):
    """Of R curves. Arrays are (R, draws), with the parameters or the nodes in front."""

    tissue: np.ndarray
    s0: np.ndarray
    weights: np.ndarray
    evidence: np.ndarray  # (R,): its logarithm, up to a term that all models share
    measured: np.ndarray  # (R,): the number of parameters that the data determine
    residual: np.ndarray  # (nodes, R): of the best draw, in the units of `Target.values`


class Target:
    """The posterior density in latent space, with the errors common to all nodes integrated out."""

    def __init__(self, design: Design, curves: Curves) -> None:
        self.design, self.curves = design, curves
        self.whitening = whitening(curves)
        self.values = np.einsum("rij,jr->ir", self.whitening, curves.means * curves.gain)

    def match(self, latent: np.ndarray) -> tuple[likelihood.Match, np.ndarray]:
        """For `latent`, (parameters, R, draws): the fit, and the density's logarithm."""
        design, curves = self.design, self.curves.for_draws()
        units = list(1 / (1 + np.exp(-latent.clip(-60))))
        tissue = likelihood.tissue_at(design, units)
        signal, first = likelihood.expected_and_first(design, curves, tissue)
        if self.curves.shifts:
            signal = np.moveaxis(self.whitening @ np.moveaxis(signal, 0, 1), 1, 0)
        fit = likelihood.match(curves, signal, self.values[..., None])
        # As in `weigh`: S0 and sigma are integrated out.
        density = np.log(likelihood.prior_density(design, units)) + np.log(
            first / np.sqrt(fit.power)
        )
        density -= curves.freedom / 2 * np.log(fit.rss / curves.rest)
        return fit, np.where(likelihood.in_order(design, tissue), density, -1e9)


def whitening(curves: Curves) -> np.ndarray:
    """(R, nodes, nodes): it leaves the weighted means with independent errors of one size."""
    matrix = np.tile(np.eye(len(curves.means)), (len(curves.rest), 1, 1))
    variance = curves.rest / np.maximum(curves.freedom + 1 - (curves.gain > 0).sum(axis=0), 1)
    for shift in curves.shifts:
        error = (curves.gain * shift).T.astype(float)
        matrix += error[:, :, None] * error[:, None] / variance[:, None, None]
    sizes, axes = np.linalg.eigh(matrix)
    return (axes * sizes.clip(1)[:, None] ** -0.5 @ axes.mT).astype(np.float32)


def sample(design: Design, curves: Curves, effort: int = 0) -> Draws:
    """The same points serve every curve, so that none depends on the others."""
    (patience, rounds, adapting, final), target = _EFFORTS[effort], Target(design, curves)
    centre, covariance = _climb(target, patience * _STEPS)
    for turn in range(rounds):
        latent, _, logs, shares = _draw(target, centre, covariance, adapting, turn % 3)
        centre, covariance = _adapt(centre, covariance, latent, _normalised(logs), shares)
    latent, fit, logs, _ = _draw(target, centre, covariance, final, 3)
    best, weights = fit.rss.argmin(axis=1), _normalised(logs)
    spread = np.sqrt(fit.rss / curves.freedom[:, None] / fit.power)
    normal = np.random.default_rng(0).permutation(
        ndtri((np.arange(logs.shape[1]) + 0.5) / logs.shape[1])
    )
    student = likelihood.student(normal, 1 / curves.freedom[:, None])
    units, shapes = expit(latent), [span.beta for span in design.prior.values()]
    variance = (weights * (units - (weights * units).sum(axis=2, keepdims=True)) ** 2).sum(axis=2)
    before = np.array([[a * b / (a + b) ** 2 / (a + b + 1)] for a, b in shapes])
    found = Draws(
        np.array(likelihood.tissue_at(design, list(units))),
        fit.s0 + spread * student,
        weights,
        _evidence(design, logs),
        np.maximum(1 - variance / before, 0).sum(axis=0),
        fit.residual[:, np.arange(len(best)), best],
    )
    poor = np.flatnonzero((weights**2).sum(axis=1) > 1 / _ENOUGH)
    if poor.size and effort + 1 < len(_EFFORTS):
        again = sample(design, curves.map(lambda x: x[..., poor]), effort + 1)
        again = _thinned(again, weights.shape[1])
        for whole, part, axis in zip(found, again, (1, 0, 0, 0, 0, 1), strict=True):
            np.moveaxis(whole, axis, 0)[poor] = np.moveaxis(part, axis, 0)
    return found


def rough_evidence(design: Design, curves: Curves) -> np.ndarray:
    """(R,): in a third of the time, and seldom more than a nat or two too low."""
    target = Target(design, curves)
    logs = _draw(target, *_climb(target, _STEPS * 2 // 3), _CANDIDATES, 0)[2]
    return _evidence(design, logs)


def _evidence(design: Design, logs: np.ndarray) -> np.ndarray:
    return logsumexp(logs, axis=1) - np.log(logs.shape[1]) - likelihood.log_prior_integral(design)


def _thinned(draws: Draws, count: int) -> Draws:
    """So many of equal weight, by systematic resampling."""
    places = (np.arange(count) + 0.5) / count
    at = np.array([np.searchsorted(each.cumsum(), places) for each in draws.weights])
    tissue, s0 = np.take_along_axis(draws.tissue, at[None], 2), np.take_along_axis(draws.s0, at, 1)
    return draws._replace(tissue=tissue, s0=s0, weights=np.full(at.shape, 1 / count))


def _climb(target: Target, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Levenberg-Marquardt. Returns optima, (R, components, P), and Laplace's covariances."""
    design, count, size = target.design, len(target.curves.rest), target.design.size
    units = draw_units(
        design.model, design.prior, _COMPONENTS * _CANDIDATES, np.random.default_rng(0)
    )
    # Each start has its own part of the range of the third parameter, which is often a vague rate.
    pool = logit(units[:, np.argsort(units[min(2, size - 1)])].clip(1e-3, 1 - 1e-3))
    density = target.match(np.repeat(pool[:, None], count, axis=1))[1]
    best = density.reshape(count, _COMPONENTS, -1).argmax(axis=2)
    centre = pool.T[best + _CANDIDATES * np.arange(_COMPONENTS)]
    (a, b), nudges = (
        np.array([span.beta for span in design.prior.values()]).T,
        _NUDGE * np.eye(size + 1, size, -1),
    )

    def local(point: np.ndarray) -> tuple[np.ndarray, ...]:
        around = np.moveaxis(point[:, :, None] + nudges, -1, 0).reshape(size, count, -1)
        fit, density = target.match(around)
        residual = np.moveaxis(fit.residual, 0, -1).reshape(count, _COMPONENTS, size + 1, -1)
        density, rss = (x.reshape(residual.shape[:3]) for x in (density, fit.rss))
        slopes, unit = (residual[:, :, 1:] - residual[:, :, :1]) / _NUDGE, expit(point)
        precision = target.curves.freedom[:, None, None, None] / rss[..., :1, None]
        bend = np.maximum((a + b) * unit * (1 - unit), 0.25)[..., None] * np.eye(size)
        uphill = a - (a + b) * unit - (precision * slopes @ residual[:, :, 0, :, None])[..., 0]
        return density[..., 0], uphill, precision * slopes @ slopes.mT + bend

    state, damping = local(centre), np.full((count, _COMPONENTS), 0.1)
    for _ in range(steps):
        damped = state[2] * (1 + damping[..., None, None] * np.eye(size))
        step = np.linalg.solve(damped, state[1][..., None])[..., 0].clip(-2, 2)
        trial = local(moved := (centre + step).clip(-_REACH, _REACH))
        better = trial[0] > state[0]
        for old, new in zip((centre, *state), (moved, *trial), strict=True):
            old[better] = new[better]
        damping = np.clip(damping * np.where(better, 0.2, 4), 1e-9, 1e4)
    return centre, np.linalg.inv(state[2])


@functools.lru_cache(64)
def _points(size: int, each: int, seed: int) -> np.ndarray:
    """(components, P, each): dealt out in turn, so that each share and their union are even."""
    whole = student_points(each * _COMPONENTS, size, _DOF, np.random.default_rng(seed), False)
    return whole[:-1].reshape(size, each, _COMPONENTS).transpose(2, 0, 1)


def _draw(
    target: Target, centre: np.ndarray, covariance: np.ndarray, each: int, seed: int
) -> tuple[np.ndarray, likelihood.Match, np.ndarray, np.ndarray]:
    """Draws, (P, R, draws), their fit, their log weights, and each component's share in them."""
    count, _, size = centre.shape
    lower = np.linalg.cholesky(covariance * (1 + 1e-9 * np.eye(size)))
    inverse, centre = np.linalg.inv(lower).astype(np.float32), centre.astype(np.float32)[..., None]
    drawn = centre + lower.astype(np.float32) @ _points(size, each, seed)
    drawn = drawn.swapaxes(1, 2).reshape(count, 1, size, -1)
    white = inverse @ (drawn - centre)
    heights = np.log(np.einsum("rcii->rci", inverse)).sum(axis=2, keepdims=True)
    squares = np.einsum("rcin,rcin->rcn", white, white)
    logs = heights - np.float32((_DOF + size) / 2) * np.log(1 + squares / _DOF)
    top = logs.max(axis=1, keepdims=True)
    shares = np.exp(logs - top)
    total = shares.sum(axis=1, keepdims=True)
    constant = gammaln((_DOF + size) / 2) - gammaln(_DOF / 2) - size / 2 * np.log(_DOF * np.pi)
    proposal = (top + np.log(total / _COMPONENTS))[:, 0] + float(constant)
    latent = np.ascontiguousarray(drawn[:, 0].swapaxes(0, 1))
    fit, density = target.match(latent)
    return latent, fit, density - proposal, shares / total


def _normalised(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(logs - logs.max(axis=1, keepdims=True), dtype=float)
    return weights / weights.sum(axis=1, keepdims=True)


def _adapt(
    centre: np.ndarray,
    covariance: np.ndarray,
    latent: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Move each component to the draws that it answers for, as far as there are enough of them."""
    claimed, draws = weights[:, None] * shares + 1e-100, latent.transpose(1, 2, 0).astype(float)
    mass = claimed.sum(axis=2, keepdims=True)
    claimed /= mass
    mean, products = claimed @ draws, np.einsum("irn,jrn->rnij", latent, latent, dtype=float)
    spread = (claimed @ products.reshape(*weights.shape, -1)).reshape(covariance.shape)
    spread, shift = spread - mean[..., None] * mean[..., None, :], (mean - centre)[..., None]
    effective = 4 * mass / (weights**2).sum(axis=1)[:, None, None]
    trust = np.minimum(1 / (claimed**2).sum(axis=2, keepdims=True), effective)[..., None]
    trust /= trust + _INERTIA
    centre = centre + (trust * shift)[..., 0]
    covariance = (1 - trust) * (covariance + trust * shift * shift.mT) + trust * spread
    # A component that holds nothing is put to work again on the posterior as a whole.
    middle = (mass * centre).sum(axis=1, keepdims=True)
    away = (centre - middle)[..., None]
    whole = (mass[..., None] * (covariance + away * away.mT)).sum(axis=1, keepdims=True)
    alive = np.clip(mass * 50 - 0.5, 0, 1)
    return middle + alive * (centre - middle), whole + alive[..., None] * (covariance - whole)
