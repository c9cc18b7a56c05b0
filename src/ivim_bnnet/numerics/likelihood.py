"""How well tissue parameters explain a curve. S0 is always solved for, never searched."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import betaln

from ivim_bnnet.numerics import quick
from ivim_bnnet.numerics.backend import once
from ivim_bnnet.numerics.curves import Curves
from ivim_bnnet.numerics.design import Design
from ivim_bnnet.numerics.small_matrices import dot, total
from ivim_bnnet.physics import magnitude
from ivim_bnnet.physics.priors import log_mass

Array = jax.Array
_WRITTEN_OUT = 64  # nodes; longer sums would take too long to compile


class Match(NamedTuple):
    """Arrays have the candidates' shape; `residual` has the nodes in front of that."""

    s0: Any
    power: Any  # of the signal with S0 = 1
    residual: Any
    rss: Any  # over all samples, weighted so that its expectation is sigma² for each


def _xp(array: Any) -> Any:
    """The kernels' library, or NumPy for its own arrays."""
    return np if isinstance(array, np.ndarray) else quick


def tissue_at(design: Design, units: Sequence[Any]) -> list[Any]:
    """The parameters at a point of the prior's unit cube."""
    return [span.value(_xp(u), u) for span, u in zip(design.prior.values(), units, strict=True)]


def expected(design: Design, curves: Curves, tissue: Sequence[Any]) -> Array:
    """The weighted signal with S0 = 1, noise floor included, with the nodes on a new first axis.

    Here and in `match`, `curves` comes from `for_starts` or `for_draws`.
    """
    return expected_and_first(design, curves, tissue)[0]


def expected_and_first(design: Design, curves: Curves, tissue: Sequence[Any]) -> tuple[Any, Any]:
    """Also the bare signal at the first node."""
    xp = _xp(tissue[0])
    terms = once(list(design.model.coefficients(np if xp is np else jnp, *tissue)))
    inputs = list(design.inputs[..., None, None])
    if curves.b_scale is not None:
        inputs[0] = once(inputs[0] * curves.b_scale)
    signal = design.model.equation(xp, *inputs, *terms)
    at_first = once([x[:1] + 0 * curves.rest for x in inputs])
    first = once(design.model.equation(xp, *at_first, *terms) + 1e-12)[0]
    if curves.floor is None:
        return signal * curves.gain, first
    over_first, over_floor, gain = once(
        (1 / first, 1 / xp.maximum(curves.floor, 1e-5), curves.gain * curves.floor)
    )
    power = (signal * over_first * over_floor) ** 2
    mean = magnitude.relative_mean(xp, power, magnitude.Coils(*design.coils))
    return mean * (first * gain), first


def match(curves: Curves, signal: Any, values: Any = None) -> Match:
    """Scale `signal`, from `expected`, onto the curves' weighted means, or onto these `values`."""
    values = once(curves.means * curves.gain) if values is None else values
    power = once(inner(signal, signal) + 1e-30)
    s0 = once(inner(signal, values) / power)
    residual: Any = values - s0 * signal
    if len(signal) <= _WRITTEN_OUT and _xp(signal) is quick:  # row by row, XLA stores none of it
        residual = [value - s0 * row for value, row in zip(values, signal, strict=True)]
    return Match(s0, power, residual, once(inner(residual, residual) + curves.rest))


def inner(a: Any, b: Any) -> Any:
    """The sum of products over the nodes."""
    if _xp(a) is np:
        return np.einsum("k...,k...->...", a, b)
    return dot(list(a), list(b)) if len(a) <= _WRITTEN_OUT else total(a * b)


def student(normal: Any, per_sample: Any) -> Any:
    """Fisher's expansion, from standard normal points to a Student-t's. Given the tissue, S0 is
    one, and `per_sample` is the inverse of its degrees of freedom."""
    square = normal**2
    terms = once((normal * (square + 1) / 4, normal * (5 * square**2 + 16 * square + 3) / 96))
    return normal + per_sample * (terms[0] + per_sample * terms[1])


def prior_density(design: Design, units: Sequence[Any]) -> Any:
    """The density, up to a constant, of the latent variables logit(units)."""
    factors = []
    for span, u in zip(design.prior.values(), units, strict=True):
        a, b = span.beta
        factors.append(((a + b) / a * u) ** a * ((a + b) / b * (1 - u)) ** b)  # 1 at its peak
    return math.prod(factors) + 1e-30


def log_prior_integral(design: Design) -> float:
    """That of `prior_density`, where the rates are in order."""
    a, b = np.array([span.beta for span in design.prior.values()]).T
    peaks = a * np.log(a / (a + b)) + b * np.log(b / (a + b))
    return float((betaln(a, b) - peaks).sum()) + log_mass(design.model, design.prior)


def in_order(design: Design, tissue: Sequence[Any]) -> Array | bool:
    """Where D < D*. That needs no arithmetic unless the prior's ranges overlap."""
    spans = [design.prior[name] for name in design.model.ascending]
    if all(slow.high <= fast.low for slow, fast in pairwise(spans)):
        return True
    return design.model.ordered(tissue)
