"""Which of a voxel's values its status bits are about."""

import enum
from typing import Any

import numpy as np

from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.physics.status import Status
from ivim_bnnet.result import Fit

_TOUCHES = 1e-3  # of the range: closer to a bound than three digits can show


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


def caveats(fit: Fit, at: Any) -> dict[str, np.ndarray]:
    """For each parameter, the Caveat of each of the voxels `at`."""
    status, found = fit.status[at], {}
    vague = _undetermined(fit, at)
    for (name, span), bound in zip(fit.prior.items(), _at_bound(fit, at), strict=True):
        ends = np.fmin(_gap(span, fit.low[name][at]), _gap(span, fit.high[name][at]))
        found[name] = np.select(
            [vague.get(name, np.zeros(status.shape, bool)), bound, ends < _TOUCHES],
            [Caveat.UNDETERMINED, Caveat.AT_BOUND, Caveat.INTERVAL_AT_BOUND],
        ).astype(np.uint8)
    return found


def held_by_prior(fit: Fit, at: Any) -> dict[str, np.ndarray]:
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


def _gap(span: Range, values: np.ndarray) -> np.ndarray:
    """The distance to the nearer bound, as a share of the range."""
    if span.log:
        place = np.log(np.maximum(values, span.low) / span.low) / float(
            np.log(span.high / span.low)
        )
    else:
        place = (values - span.low) / (span.high - span.low)
    return np.maximum(np.minimum(place, 1 - place), 0)


def _at_bound(fit: Fit, at: Any) -> np.ndarray:
    """(parameters, ...). The bit goes to those on a bound, or else the nearest in its own std."""
    gaps, reaches = [], []
    with np.errstate(divide="ignore", invalid="ignore"):
        for name, span in fit.prior.items():
            value, std = fit.estimate[name][at], fit.std[name][at]
            gaps.append(_gap(span, value))
            unit = value * float(np.log(span.high / span.low)) if span.log else span.high - span.low
            reaches.append(gaps[-1] * unit / std)
    on, reach = np.array(gaps) < _TOUCHES, np.array(reaches)
    nearest = (reach == np.fmin.reduce(reach)) & ~on.any(axis=0)
    return (on | nearest) & (fit.status[at] & int(Status.AT_BOUND) != 0)


def _undetermined(fit: Fit, at: Any) -> dict[str, np.ndarray]:
    """One bit serves all the perfusion rates, so each of them carries it."""
    flagged = fit.status[at] & int(Status.DSTAR_UNDETERMINED) != 0
    return dict.fromkeys(fit.model.named(Role.PERFUSION), flagged)
