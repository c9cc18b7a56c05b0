"""Choose b-values that make the Cramér-Rao bounds small."""

from collections.abc import Mapping, Sequence
from itertools import product
from numbers import Integral, Real

import numpy as np

from ivim_bnnet.analysis.planning.precision import Tissue, complete_tissue, information, variances
from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.protocol import LOW_B, MAX_VOLUMES

# Values that a scanner's console accepts.
_CANDIDATES = np.array(
    [0, 5, 10, 15, 20, 30, 40, 50, 60, 75, 100, 150, 200, 250, 300, 400, 500, 600, 700, 800, 900]
    + [1000, 1200, 1500, 2000, 2500, 3000, 4000, 5000],
    float,
)
# A protocol made for one exact tissue fails on the next patient, so rates vary by these factors.
_SPREAD_D, _SPREAD_DSTAR = 1.3, 2.0
_RESTARTS = 4


def optimise_protocol(
    volumes: int,
    snr: float,
    *,
    model: str = "biexp",
    tissue: Tissue | Sequence[Tissue] | None = None,
    noise: str = "rician",
    max_b: float | None = None,
) -> np.ndarray:
    """`volumes` rising b-values, repeats included, up to `max_b` or the model's limit.

    They minimise the sum of the tissue parameters' relative standard deviations, in the geometric
    mean over each given tissue and its neighbours.
    """
    definition = get_model(model)
    needed = len(definition.names)
    if not (isinstance(volumes, Integral) and needed <= volumes <= MAX_VOLUMES):
        raise InputError(
            f"A protocol for the {model} model has {needed} to {MAX_VOLUMES} volumes, "
            f"not {volumes!r}."
        )
    limit = definition.max_b if max_b is None else max_b
    if not (isinstance(limit, Real) and LOW_B <= limit <= _CANDIDATES[-1]):
        raise InputError(
            f"The highest b-value must be from {LOW_B:g} to {_CANDIDATES[-1]:g}, not {limit!r}."
        )
    candidates = np.unique(np.minimum(_CANDIDATES, limit))
    given = [tissue] if tissue is None or isinstance(tissue, Mapping) else list(tissue) or [None]
    tissues = np.concatenate([_neighbours(definition, each) for each in given])
    each = information(definition, candidates, tissues, snr, noise)

    rng = np.random.default_rng(0)
    results = []
    for _ in range(_RESTARTS):
        start = np.bincount(np.resize(rng.permutation(len(each)), volumes), minlength=len(each))
        results.append(_exchange(each, tissues, start))
    return np.repeat(candidates, min(results, key=lambda result: result[0])[1])


def _neighbours(model: Model, tissue: Tissue | None) -> np.ndarray:
    """The tissue, and every mix of its rates made slower or faster: (tissues, P − 1)."""
    values = complete_tissue(model, tissue)
    if zero := [name for name, value in values.items() if value == 0]:
        raise InputError(f"To optimise its relative precision, {zero[0]} must be above 0.")
    spread = {**dict.fromkeys(model.ascending, _SPREAD_DSTAR), "D": _SPREAD_D}
    choices = (
        (value / spread[name], value * spread[name]) if name in spread else (value,)
        for name, value in values.items()
    )
    return np.array([tuple(values.values()), *filter(model.ordered, product(*choices))])


def _exchange(
    each: np.ndarray, tissues: np.ndarray, counts: np.ndarray
) -> tuple[float, np.ndarray]:
    """Move volumes between candidates, many at first and then one, for as long as that helps."""

    def cost(options: np.ndarray) -> np.ndarray:
        relative = np.sqrt(variances(np.tensordot(options, each, 1)))[..., :-1] / tissues
        return np.log(relative.sum(axis=-1)).mean(axis=-1)

    one = np.eye(len(counts), dtype=int)
    best, size = cost(counts), int(counts.max())
    while size:
        improved = False
        for source in np.flatnonzero(counts):
            options = counts + min(size, counts[source]) * (one - one[source])
            costs = cost(options)
            if costs.min() < best - 1e-6:
                best, counts, improved = costs.min(), options[costs.argmin()], True
        size = size if improved else size // 2
    return float(best), counts
