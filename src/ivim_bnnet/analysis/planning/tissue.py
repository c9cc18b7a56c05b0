"""The tissue that a protocol is planned for."""

from collections.abc import Mapping
from numbers import Real

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.model import Model, Role

Tissue = Mapping[str, float]


def complete_tissue(model: Model, tissue: Tissue | None) -> dict[str, float]:
    """A checked value for each of the model's parameters, typical where `tissue` has none.

    It may also name one derived quantity, such as FA.
    """
    given = dict(tissue or {})
    if unknown := [name for name in given if name not in model.names[:-1]]:
        raise InputError(
            f"The tissue names {', '.join(map(str, unknown))}, but the parameters of the "
            f"{model.name} model are {', '.join(q.name for q in model.shown[:-1])}."
        )
    values = {p.name: given.get(p.name, p.typical) for p in model.parameters}
    for p in model.parameters:
        # As with `largest`, a value far below a range of decades was written in other units.
        least = p.broad.low / 100 if p.broad.log else -p.largest if p.broad.low < 0 else 0
        if not (isinstance(values[p.name], Real) and least <= values[p.name] <= p.largest):
            unit = "" if p.role is Role.FRACTION else p.unit
            raise InputError(
                f"The tissue's {p.name} must be from {least:g} to {p.largest:g}, not "
                f"{values[p.name]!r}. A typical value is {f'{p.typical:g} {unit}'.strip()}."
            )
    if not model.ordered(list(values.values())):
        raise InputError(f"The tissue's rates must rise in the order {', '.join(model.ascending)}.")
    if sum(values[name] for name in model.named(Role.FRACTION)) > 1:
        raise InputError("The tissue's fractions add up to more than 1.")
    derived = [name for name in given if name not in values]
    if len(derived) > 1:
        raise InputError(f"Give the tissue only one of {' and '.join(derived)}.")
    for name in derived:
        values = _reach(model, values, name, given[name])
    return {name: float(value) for name, value in values.items()}


def _reach(model: Model, values: dict[str, float], name: str, wanted: float) -> dict[str, float]:
    """`values` with the internal parameters scaled until the derived quantity is as wanted."""
    internal = [p for p in model.parameters if p.role is Role.INTERNAL]

    def scaled(by: np.ndarray) -> dict:
        return values | {p.name: by * values[p.name] for p in internal}

    widest = min((p.broad.high / p.typical for p in internal), default=1)
    scales = np.linspace(1e-4, widest, 4000)
    found = np.broadcast_to(model.complete(scaled(scales))[name], scales.shape)
    slack = 1e-3 * np.ptp(found)
    if not (isinstance(wanted, Real) and found.min() - slack <= wanted <= found.max() + slack):
        raise InputError(
            f"This tissue's {name} must be from {found.min():.2g} to {found.max():.2g}, "
            f"not {wanted!r}."
        )
    # Take the first crossing, since the quantity may turn back at extreme values.
    side = 1 if found[1] > found[0] else -1
    return scaled(np.asarray(np.interp(side * wanted, np.maximum.accumulate(side * found), scales)))
