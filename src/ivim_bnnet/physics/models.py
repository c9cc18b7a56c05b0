"""The signal models."""

import copyreg
from dataclasses import replace
from typing import Any

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics import tensor
from ivim_bnnet.physics.derived import DERIVED
from ivim_bnnet.physics.model import Model, Parameter, Quantity, Role
from ivim_bnnet.physics.ranges import Range


def _bell(low: float, high: float) -> Range:
    """For what spans orders of magnitude and is often barely measured: no hard edge."""
    return Range(low, high, log=True, rise=1, taper=1)


# Tissue is slower than free water (3e-3), so the density falls towards the upper end.
D = Parameter("D", "D", "mm²/s", Range(0.0, 5e-3, taper=2), 1e-3, 0.05, Role.DIFFUSION)
# Phantoms, fluid and necrosis have no perfusion at all, so f = 0 has a probability of its own.
F = Parameter("f", "f", "fraction", Range(0.0, 1.0, taper=1, at_low=0.04), 0.2, 1.0, Role.FRACTION)
DSTAR = Parameter("Dstar", "D*", "mm²/s", _bell(5e-3, 0.4), 0.05, 3.0, Role.PERFUSION)
K = Parameter("K", "K", "", Range(0.0, 3.0, taper=1), 0.8, 10.0)
# From an iron-loaded liver to oedema, and from venous blood at 7 T to arterial blood at 1.5 T.
T2 = Parameter("T2", "T2", "ms", _bell(15.0, 300.0), 60.0, 5000.0)
T2_BLOOD = Parameter("T2blood", "T2 of blood", "ms", _bell(30.0, 400.0), 120.0, 5000.0)
VD = Parameter("vd", "vd", "mm/s", _bell(0.2, 10.0), 1.5, 100.0, Role.PERFUSION)
BLOOD_D, WATER_D = 1.75e-3, 3e-3  # mm²/s, at body temperature
# The range holds an FA of 0.9 in any direction.
_SHAPE = Range(-2.5, 2.5, rise=8, taper=8)
_HALF = replace(F, broad=Range(0.0, 0.5, taper=1), typical=0.12)


def _adc(xp: Any, b: Any, d: Any) -> Any:
    return xp.exp(-b * d)


def _biexp(xp: Any, b: Any, d: Any, f: Any, dstar: Any) -> Any:
    return (1 - f) * xp.exp(-b * d) + f * xp.exp(-b * dstar)


def _kurtosis(xp: Any, b: Any, d: Any, f: Any, dstar: Any, k: Any, turn: Any) -> Any:
    decay = xp.minimum(b * d, turn)
    return (1 - f) * xp.exp(decay * (decay * k - 1)) + f * xp.exp(-b * dstar)


def _kurtosis_terms(xp: Any, d: Any, f: Any, dstar: Any, k: Any) -> tuple[Any, ...]:
    # The expansion turns upward at bD = 3/K, which no tissue does: hold it level from there.
    return d, f, dstar, k / 6, 3 / xp.maximum(k, 1e-6)


def _triexp(xp: Any, b: Any, d: Any, f: Any, dstar: Any, f2: Any, dstar2: Any) -> Any:
    return (1 - f - f2) * xp.exp(-b * d) + f * xp.exp(-b * dstar) + f2 * xp.exp(-b * dstar2)


def _freewater(xp: Any, b: Any, d: Any, f: Any, dstar: Any, fw: Any) -> Any:
    return _triexp(xp, b, d, f, dstar, fw, WATER_D)


def _t2(xp: Any, b: Any, te: Any, d: Any, f: Any, dstar: Any, r2: Any, r2_blood: Any) -> Any:
    return (1 - f) * xp.exp(-b * d - te * r2) + f * xp.exp(-b * dstar - te * r2_blood)


def _ballistic(xp: Any, b: Any, c: Any, d: Any, f: Any, vd: Any) -> Any:
    return (1 - f) * xp.exp(-b * d) + f * xp.exp(-b * BLOOD_D - (c * vd) ** 2)


def _tensor(xp: Any, b: Any, x: Any, y: Any, z: Any, f: Any, dstar: Any, *elements: Any) -> Any:
    return _biexp(xp, b, tensor.along(elements, x, y, z), f, dstar)


MODELS: dict[str, Model] = {}
# An equation may be a lambda, so a model travels to another process by its name.
copyreg.pickle(Model, lambda m: (_by_name, (m.name, [q.name for q in m.added], m.adc_b)))


def register_model(model: Model) -> None:
    """Make `model` available under its name."""
    MODELS[model.name] = model


def get_model(name: str) -> Model:
    """The model of that name."""
    if not isinstance(name, str) or name not in MODELS:
        raise InputError(f"Unknown model {name!r}. Choose from: {', '.join(MODELS)}.")
    return MODELS[name]


def quantity_of(model: str, name: str) -> Quantity:
    """One of the model's own or a derived one. Of one that is not registered, only the name."""
    derived = (Quantity(q.name, q.label, q.unit) for q in DERIVED.values())
    known = (q for q in (*get_model(model).quantities, *derived) if q.name == name)
    return next(known, Quantity(name, name, ""))


def _by_name(name: str, added: list[str], adc_b: tuple[float, float] | None) -> Model:
    return get_model(name).adding(added, adc_b)


for _model in (
    Model(
        "biexp",
        "S0·[(1 − f)·exp(−b·D) + f·exp(−b·D*)]",
        (D, F, DSTAR),
        _biexp,
        ascending=("D", "Dstar"),
    ),
    Model("adc", "S0·exp(−b·D)", (D,), _adc),
    Model(
        "kurtosis",
        "S0·[(1 − f)·exp(−b·D + (b·D)²·K/6) + f·exp(−b·D*)]",
        (D, F, DSTAR, K),
        _kurtosis,
        max_b=3000.0,
        ascending=("D", "Dstar"),
        coefficients=_kurtosis_terms,
    ),
    Model(
        "triexp",
        "S0·[(1 − f − f2)·exp(−b·D) + f·exp(−b·D*) + f2·exp(−b·D*2)]",
        (
            D,
            _HALF,
            replace(DSTAR, broad=Range(5e-3, 0.06, log=True), typical=0.02),
            replace(_HALF, name="f2", label="f2"),
            Parameter("Dstar2", "D*2", "mm²/s", Range(0.06, 1.0, True), 0.2, 5.0, Role.PERFUSION),
        ),
        _triexp,
        ascending=("D", "Dstar", "Dstar2"),
    ),
    Model(
        "freewater",
        "S0·[(1 − f − fw)·exp(−b·D) + f·exp(−b·D*) + fw·exp(−b·0.003)]",
        (
            D,
            replace(_HALF, broad=replace(F.broad, high=0.5)),
            DSTAR,
            Parameter("fw", "fw", "fraction", Range(0.0, 0.5), 0.15, 1.0),
        ),
        _freewater,
        ascending=("D", "Dstar"),
    ),
    Model(
        "t2",
        "S0·[(1 − f)·exp(−b·D − TE/T2) + f·exp(−b·D* − TE/T2blood)]",
        (D, F, DSTAR, T2, T2_BLOOD),
        _t2,
        ascending=("D", "Dstar"),
        columns=("te",),
        coefficients=lambda xp, d, f, dstar, t2, blood: (d, f, dstar, 1 / t2, 1 / blood),
    ),
    Model(
        "ballistic",
        "S0·[(1 − f)·exp(−b·D) + f·exp(−b·Db − c²·vd²)], with Db = 0.00175 mm²/s",
        (D, F, VD),
        _ballistic,
        columns=("cvals",),
    ),
    Model(
        "tensor",
        "S0·[(1 − f)·exp(−b·gᵀDg) + f·exp(−b·D*)]",
        (
            D,
            F,
            DSTAR,
            *(Parameter(f"A{i}", f"A{i}", "", _SHAPE, 0.2, 10, Role.INTERNAL) for i in range(1, 6)),
        ),
        _tensor,
        ascending=("D", "Dstar"),
        columns=("bvecs",),
        coefficients=lambda xp, d, f, dstar, *shape: (f, dstar, *tensor.elements(d, *shape)),
        derived=(
            Quantity("FA", "FA", ""),
            Quantity("AD", "axial D", "mm²/s"),
            Quantity("RD", "radial D", "mm²/s"),
        ),
        derive=lambda xp, d, f, dstar, *shape: tensor.invariants(xp, d, *shape),
        vectors=lambda d, f, dstar, *shape: {"direction": tensor.main_direction(*shape)},
        zero_if_isotropic=("A1", "A2", "A3", "A4", "A5"),
    ),
):
    register_model(_model)
