"""What each method needs of a model, and each model of an acquisition."""

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.methods.registry import METHODS
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.acquisition import COLUMNS, Acquisition
from ivim_bnnet.physics.model import Model, Role
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.physics.protocol import LOW_B, describe

NEAR_ZERO = 2.0  # a b-value up to this has lost little of the perfusion signal


def check_protocol(
    acquisition: Acquisition, used: np.ndarray, max_b: float, model: Model, settings: Settings
) -> None:
    """Refuse what the method cannot fit. The volumes up to `max_b` are the `used` ones."""
    method = settings.definition
    if model.name not in (method.models or [model.name]):
        *others, last = (name for name, other in METHODS.items() if other.models is None)
        raise InputError(
            f"The {method.name} method fits only the {' or '.join(method.models or ())} model. "
            f"For {model.name}, use {', '.join(others)} or {last}."
        )
    if settings.network is not None and not method.network:
        raise InputError(f"The {method.name} method uses no network. Leave out --network.")
    fitted, bvals = acquisition[used], acquisition.bvals
    check_columns(fitted, model)
    if problem := _shortfall(fitted.shells.values, model, settings):
        shells = acquisition.shells.values
        if model.named(Role.PERFUSION) and shells.size == 2 and shells[1] > LOW_B:
            limit = "" if used.all() else f" --max-b {bvals.max():g}"
            problem = (
                f"There are no low b-values (above 0, below {LOW_B:g}), as in a DTI scan, and too "
                f"few distinct ones to measure perfusion. For an ADC map use --model adc{limit}."
            )
        elif not used.all():
            problem += f" Those above b = {max_b:g} are left out (--max-b)."
        raise InputError(f"{problem} The b-values are {describe(bvals)}.")
    if model.columns:
        _check_determined(fitted, model)


def determines(acquisition: Acquisition, model: Model) -> bool:
    """Whether the default method can fit this model to all of these volumes."""
    try:
        check_protocol(acquisition, np.ones(len(acquisition), bool), np.inf, model, Settings())
    except InputError:
        return False
    return True


def segment_start(shells: np.ndarray, split_b: float) -> float:
    """The b-value from which the segmented fit takes D. Three shells leave no choice."""
    return min(split_b, max(shells[1], LOW_B / 2)) if shells.size == 3 else split_b


def check_columns(acquisition: Acquisition, model: Model) -> None:
    """Refuse a column that is missing, or one whose changes the model would take for decay."""
    model.inputs(acquisition)
    mixed = {}
    # Half a millisecond changes a liver's signal by over 1%.
    if acquisition.te is not None and np.ptp(acquisition.te) > 0.5:
        mixed["te"] = f"{describe(acquisition.te.round(1))} ms"
    weighted = acquisition.shells.nominal > 0
    if acquisition.cvals is not None and weighted.any():
        # One gradient shape has c² in proportion to b, give or take its timing.
        ratio = acquisition.cvals[weighted] ** 2 / acquisition.bvals[weighted]
        if ratio.max() > 3 * ratio.min():
            mixed["cvals"] = "some compensated for flow and some not"
    for column, found in mixed.items():
        if column not in model.columns:
            able = " or ".join(name for name, other in MODELS.items() if column in other.columns)
            raise InputError(
                f"The volumes have different {COLUMNS[column].words} ({found}), which the "
                f"{model.name} model does not describe. Use --model {able}, or keep one kind with "
                "--exclude-volumes."
            )


def _check_determined(acquisition: Acquisition, model: Model) -> None:
    """Refuse if typical tissue can trade parameters against each other with no change in signal."""
    inputs, size = model.inputs(acquisition), len(model.parameters)
    words = " and ".join(COLUMNS[name].words for name in model.columns)
    typical = np.array([p.typical for p in model.parameters])
    moved = typical[:, None] * (1 + 1e-6 * np.eye(size + 1, size).T)
    signals = model.signal_at(inputs, dict(zip(model.names, moved, strict=False)))
    slopes = np.vstack([(signals[:-1] - signals[-1]) * 1e6, signals[-1]]) / signals.max()
    values, vectors = np.linalg.eigh(slopes @ slopes.T)
    # With this little, a region at an SNR of 1000 would leave an error of over 100%.
    lost = np.linalg.norm(vectors[:-1, values < 1e-6], axis=1) > 0.1
    if lost.any():
        names = {
            "the tensor's shape" if p.role is Role.INTERNAL else p.label: 0
            for p, gone in zip(model.parameters, lost, strict=True)
            if gone
        }
        needs = " and ".join(COLUMNS[name].variety for name in model.columns)
        raise InputError(
            f"These b-values and {words} cannot determine {', '.join(names)} in the {model.name} "
            f"model. It needs {needs}."
        )


def _shortfall(shells: np.ndarray, model: Model, settings: Settings) -> str | None:
    segmented = settings.definition.in_two_steps
    by_b = [p for p in model.parameters if p.role is not Role.INTERNAL]
    # With further columns, `_check_determined` decides.
    needed = 3 if segmented or model.columns else len(by_b) + 1
    split = segment_start(shells, settings.split_b)
    can_segment = shells.size >= 3 and shells[0] < split <= shells[-2]
    adc = "For an ADC map use --model adc."
    remedy = "For D and f alone use --method segmented." if can_segment else adc
    if shells.size < needed:
        return (
            f"Too few distinct b-values: the {settings.method} method needs {needed} for the "
            f"{model.name} model, and there are {shells.size}. {remedy if shells.size > 1 else ''}"
        ).strip()
    if segmented and not can_segment:
        return (
            f"The segmented method needs a b-value below {settings.split_b:g} and two distinct "
            "ones from there up. Move that limit with --split-b."
        )
    if segmented and shells[0] > NEAR_ZERO and shells[1] >= split:
        return (
            f"With a single b-value below {split:g}, the segmented method needs that one to be 0, "
            f"or f cannot be measured. {adc}"
        )
    fast = [p.label for p in model.parameters if p.role is Role.PERFUSION]
    if fast and not segmented and shells[1] >= LOW_B:
        return (
            f"There are no low b-values (above the lowest, below {LOW_B:g}), so {fast[0]} cannot "
            f"be measured. {remedy}"
        )
    return None
