"""Arrays as a fit takes them."""

from typing import Any

import numpy as np

from ivim_bnnet.errors import InputError

# Keeps a division by zero finite. Its square is still a normal float32.
TINY = 1e-18


def as_numbers(values: Any, what: str) -> np.ndarray:
    """A real array, with NaN for what is masked or NA. It may share the caller's memory."""
    try:
        if hasattr(values, "isna") and np.asarray(values).dtype == object:  # pandas' nullable types
            values = values.astype("Float64").to_numpy(float, na_value=np.nan)
        # A list of masked rows keeps their masks this way, and a plain array is not copied.
        array = np.ma.asarray(values, order="K") if isinstance(values, list | tuple) else values
        hidden, array = np.ma.getmask(array), np.asarray(array)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must be a regular array of numbers: {error}") from error
    if array.dtype.kind == "c":
        raise InputError(f"The {what} must not be complex. Give the magnitude or the real part.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"The {what} must be an array of numbers, not of {array.dtype}.")
    return np.where(hidden, np.float32("nan"), array) if np.any(hidden) else array


def own_copy(values: Any) -> np.ndarray:
    """Data that no later change by the caller can reach, in at most float32."""
    array = as_numbers(values, "data")
    with np.errstate(over="ignore"):  # too large for float32 is not finite
        return array.astype(array.dtype.newbyteorder("=") if array.itemsize < 4 else np.float32)


def as_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    """True where `mask` is neither 0 nor missing; everywhere for None."""
    if mask is None:
        return np.ones(shape, bool)
    values = as_numbers(mask, "mask")
    if values.shape not in (shape, (*shape, 1)):
        raise InputError(f"The mask has shape {values.shape}, but the data's voxels are {shape}.")
    return ((values != 0) & ~np.isnan(values)).reshape(shape)


def single(values: Any) -> np.ndarray:
    """As float32, which the stages and kernels work in."""
    return np.asarray(values, np.float32)
