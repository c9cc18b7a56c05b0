"""What each method needs of a model and a protocol."""

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.physics.model import Model
from ivim_bnnet.physics.protocol import LOW_B, describe, nominal

NEAR_ZERO = 2.0  # a b-value up to this has lost little of the perfusion signal


def check_protocol(
    bvals: np.ndarray, used: np.ndarray, max_b: float, model: Model, settings: Settings
) -> None:
    """Refuse what the method cannot fit. The volumes up to `max_b` are the `used` ones."""
    method = settings.method
    if model.name not in (settings.definition.models or [model.name]):
        raise InputError(
            f"The {method} method fits only the biexp model. For {model.name}, use bnnet, bayes "
            "or lsq."
        )
    if settings.network is not None and not settings.definition.network:
        raise InputError(f"The {method} method uses no network. Leave out --network.")
    if problem := _shortfall(np.unique(nominal(bvals[used])), model, settings):
        shells = np.unique(nominal(bvals))
        if "Dstar" in model.names and shells.size == 2 and shells[1] > LOW_B:
            limit = "" if used.all() else f" --max-b {bvals.max():g}"
            problem = (
                f"There are no low b-values (above 0, below {LOW_B:g}), as in a DTI scan, and too "
                f"few distinct ones to measure perfusion. For an ADC map use --model adc{limit}."
            )
        elif not used.all():
            problem += f" Those above b = {max_b:g} are left out (--max-b)."
        raise InputError(f"{problem} The b-values are {describe(bvals)}.")


def segment_start(shells: np.ndarray, split_b: float) -> float:
    """The b-value from which the segmented fit takes D. Three shells leave no choice."""
    return min(split_b, max(shells[1], LOW_B / 2)) if shells.size == 3 else split_b


def _shortfall(shells: np.ndarray, model: Model, settings: Settings) -> str | None:
    segmented = settings.definition.in_two_steps
    perfusion = "Dstar" in model.names
    needed = 3 if segmented else len(model.names)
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
    if perfusion and not segmented and shells[1] >= LOW_B:
        return (
            f"There are no low b-values (above the lowest, below {LOW_B:g}), so D* cannot be "
            f"measured. {remedy}"
        )
    return None
