"""Which of a voxel's values its status bits are about."""

import enum
from typing import Any

import numpy as np

from ivim_bnnet.methods import flags
from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import FitData


class Caveat(enum.IntEnum):
    """What must be said beside one value. A later one takes the place of an earlier one."""

    NONE = 0
    INTERVAL_AT_BOUND = 1
    AT_BOUND = 2
    UNDETERMINED = 3

    @property
    def words(self) -> str:
        """For a reader."""
        return ("", "interval ends at a bound", "at a bound", "not determined")[self]


def caveats(fit: FitData, at: Any) -> dict[str, np.ndarray]:
    """For each parameter, the Caveat of each of the voxels `at`."""
    found, flagged = {}, _undetermined(fit, at)
    for (name, span), bound in zip(fit.prior.items(), _at_bound(fit, at), strict=True):
        first, last = ends_at_bounds(span, fit.low[name][at], fit.high[name][at])
        # What spans orders of magnitude, such as the T2 of blood, is judged like a perfusion rate.
        vague = flagged[name] if name in flagged else span.log & _vague(fit, name, at)
        found[name] = np.select(
            [vague | (first & last), bound, first | last],
            [Caveat.UNDETERMINED, Caveat.AT_BOUND, Caveat.INTERVAL_AT_BOUND],
        ).astype(np.uint8)
    return found


def ends_at_bounds(span: Range, low: Any, high: Any) -> tuple[Any, Any]:
    """Whether an interval ends at the lower, and at the upper bound.

    A posterior's quantile never quite touches one: near is within a twentieth of the interval.
    """
    ends = [span.low, np.maximum(low, span.low), np.maximum(high, span.low), span.high]
    bottom, low, high, top = map(np.log, ends) if span.log else ends
    near = (high - low) / 20
    return low - bottom <= near, top - high <= near


def held_by_prior(fit: FitData, at: Any) -> dict[str, np.ndarray]:
    """For each parameter, where a wider range would give another value.

    That is not so for a fraction or a kurtosis of 0, which tissue can have, nor for a perfusion
    rate that the data may say nothing about.
    """
    held, vague = {}, _undetermined(fit, at)
    for p, bound in zip(fit.model.parameters, _at_bound(fit, at), strict=True):
        span = fit.prior[p.name]
        if p.role is Role.PERFUSION:
            bound = bound & ~vague[p.name] & np.isfinite(fit.std[p.name][at])
        elif span.low == 0 and p.role is not Role.DIFFUSION:
            bound = bound & (fit.estimate[p.name][at] > span.high / 2)
        held[p.name] = bound
    return held


def perfusion_label(model: Model) -> str:
    """What `Status.DSTAR_UNDETERMINED` is about in this model, such as `D*` or `vd`."""
    return " or ".join(p.label for p in model.parameters if p.role is Role.PERFUSION)


def status_words(model: Model, status: int) -> str:
    """`Status.meaning`, in the model's own terms."""
    return Status(status).meaning.replace("D*", perfusion_label(model))


def _vague(fit: FitData, name: str, at: Any) -> np.ndarray:
    return fit.std[name][at] > flags.vague(fit.prior[name]) * fit.estimate[name][at]


def _at_bound(fit: FitData, at: Any) -> list[np.ndarray]:
    """For each parameter."""
    flagged = fit.status[at] & int(Status.AT_BOUND) != 0
    posterior = fit.settings.definition.posterior
    with np.errstate(divide="ignore", invalid="ignore"):
        return [
            flagged & flags.at_bound(np, span, fit.estimate[name][at], fit.std[name][at], posterior)
            for name, span in fit.prior.items()
        ]


def _undetermined(fit: FitData, at: Any) -> dict[str, np.ndarray]:
    """One bit serves all the perfusion rates. It goes to each of them if no std tells which."""
    flagged = fit.status[at] & int(Status.DSTAR_UNDETERMINED) != 0
    vague = {name: _vague(fit, name, at) for name in fit.model.named(Role.PERFUSION)}
    unexplained = ~np.any(list(vague.values()), axis=0)
    return {name: flagged & (own | unexplained) for name, own in vague.items()}
