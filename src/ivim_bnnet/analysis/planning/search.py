"""Choose b-values that make the Cramér-Rao bounds small."""

from collections.abc import Mapping, Sequence
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np

from ivim_bnnet.analysis.planning.precision import information, protocol_precision, variances
from ivim_bnnet.analysis.planning.tissue import Tissue, complete_tissue
from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.acquisition import COLUMNS, Acquisition
from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.protocol import LOW_B, MAX_VOLUMES, within_jitter

# Values that a scanner's console accepts.
_CANDIDATES = np.array(
    [0, 5, 10, 15, 20, 30, 40, 50, 60, 75, 100, 150, 200, 250, 300, 400, 500, 600, 700, 800, 900]
    + [1000, 1200, 1500, 2000, 2500, 3000, 4000, 5000],
    float,
)
# A protocol made for one exact tissue fails on the next patient, so rates vary by these factors.
_SPREAD = {Role.DIFFUSION: 1.3, Role.PERFUSION: 2.0}
_RESTARTS = 4
MOST_CANDIDATES = 256  # the search's time grows with their square


def optimise_protocol(
    volumes: int,
    snr: float,
    *,
    model: str = "biexp",
    tissue: Tissue | Sequence[Tissue] | None = None,
    noise: str = "rician",
    max_b: float | None = None,
    among: Acquisition | None = None,
    averaged_as: Acquisition | None = None,
) -> Any:
    """`volumes` rising b-values, repeats included, up to `max_b` or the model's limit.

    They minimise the sum of the tissue parameters' relative standard deviations, in the geometric
    mean over each given tissue and its neighbours. With `among`, the volumes are chosen from that
    Acquisition's, and one is returned. Models that read more than b need it, since the scanner
    decides which echo times and flow weightings go with a b-value. A volume has the averages of
    the nearest b-value in `averaged_as` or `among`, and the best protocol for its time is chosen.
    """
    definition = get_model(model)
    if definition.named(Role.INTERNAL):
        raise InputError(
            f"The best protocol for the {model} model depends on how the tissue lies, which is not "
            "known beforehand. Propose b-values for the biexp model, and spread the volumes of "
            "each evenly over six or more directions."
        )
    needed = len(definition.parameters) + 1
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
    candidates = _candidates(definition, among, limit)
    averaging = averaged_as if among is None else Acquisition.of(among)
    if averaging is not None and averaging.averages is not None:
        nearest = np.abs(candidates.bvals[:, None] - averaging.bvals).argmin(axis=1)
        candidates = Acquisition(**candidates.columns, averages=averaging.averages[nearest])
    times = np.ones(len(candidates)) if candidates.averages is None else candidates.averages
    given = [tissue] if tissue is None or isinstance(tissue, Mapping) else list(tissue) or [None]
    tissues = np.concatenate([_neighbours(definition, each) for each in given])
    if among is not None:
        best = protocol_precision(candidates, snr, model=model, tissue=given[0], noise=noise)
        if lost := [name for name, std in best.items() if np.isinf(std)]:
            raise InputError(f"No choice among these volumes can measure {', '.join(lost)}.")
    each = information(definition, candidates, tissues, snr, noise)

    rng = np.random.default_rng(0)
    results = []
    for _ in range(_RESTARTS):
        start = np.bincount(np.resize(rng.permutation(len(each)), volumes), minlength=len(each))
        results.append(_exchange(each, times, tissues, start))
    counts = min(results, key=lambda result: result[0])[1]
    chosen = candidates[np.repeat(np.arange(len(each)), counts)]
    return chosen.bvals.copy() if averaging is None else chosen


def _candidates(model: Model, among: Acquisition | None, limit: float) -> Acquisition:
    """The distinct single images to choose from, by rising b."""
    if among is None:
        if model.columns:
            words = " and ".join(COLUMNS[name].words for name in model.columns)
            raise InputError(
                f"The scanner decides which {words} go with a b-value. For the {model.name} model, "
                "give the volumes to choose from as among=Acquisition(...)."
            )
        return Acquisition(np.unique(np.minimum(_CANDIDATES, limit)))
    among = Acquisition.of(among)
    first = np.unique(model.inputs(among), axis=1, return_index=True)[1]
    first = first[(among.bvals[first] <= limit) | within_jitter(among.bvals[first], limit)]
    if not len(model.parameters) < first.size <= MOST_CANDIDATES:
        raise InputError(
            f"There must be {len(model.parameters) + 1} to {MOST_CANDIDATES} different volumes to "
            f"choose from, not {first.size}."
        )
    return Acquisition(**{name: among.columns[name][first] for name in ("bvals", *model.columns)})


def _neighbours(model: Model, tissue: Tissue | None) -> np.ndarray:
    """The tissue, and every mix of its rates made slower or faster: (tissues, P − 1)."""
    values = complete_tissue(model, tissue)
    if zero := [name for name, value in values.items() if value == 0]:
        raise InputError(f"To optimise its relative precision, {zero[0]} must be above 0.")
    choices = (
        (value / _SPREAD[p.role], value * _SPREAD[p.role]) if p.role in _SPREAD else (value,)
        for p, value in zip(model.parameters, values.values(), strict=True)
    )
    return np.array([tuple(values.values()), *filter(model.ordered, product(*choices))])


def _exchange(
    each: np.ndarray, times: np.ndarray, tissues: np.ndarray, counts: np.ndarray
) -> tuple[float, np.ndarray]:
    """Move volumes between candidates, many at first and then one, for as long as that helps."""

    def cost(options: np.ndarray) -> np.ndarray:
        relative = np.sqrt(variances(np.tensordot(options, each, 1)))[..., :-1] / tissues
        return np.log(relative.sum(axis=-1)).mean(axis=-1) + np.log(options @ times) / 2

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
