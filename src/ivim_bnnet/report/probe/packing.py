"""Arrays as compressed text. templates/unpack.js is the other half."""

import base64
import json
from collections.abc import Mapping

import numpy as np
from isal import isal_zlib

_NAN = -32768
_LOWEST, _DECADES = -18, 36  # the powers of ten that 16 bits have room for
_STEPS = 10.0 ** -np.arange(_LOWEST - 2, _LOWEST - 2 + _DECADES)


def three_digits(values: np.ndarray) -> np.ndarray:
    """Each value to three significant digits, as an int16 that counts the numbers of that form."""
    size = np.clip(np.nan_to_num(np.abs(values), nan=0), 10.0**_LOWEST, 9.99e17).astype(float)
    decade = np.clip(np.floor(np.log10(size)).astype(np.intp) - _LOWEST, 0, _DECADES - 1)
    codes = (np.rint(size * _STEPS[decade]) + (900 * decade - 100)).astype(np.int16)
    return np.where(np.isfinite(values), np.where(values < 0, -codes, codes), np.int16(_NAN))


def pack(arrays: Mapping[str, np.ndarray]) -> str:
    """Arrays of uint8, int16 or float32: a line of JSON with their names, and then their bytes."""
    header = [(name, array.dtype.name, array.size) for name, array in arrays.items()]
    stream = isal_zlib.compressobj(1)
    parts = [stream.compress(json.dumps(header).encode() + b"\n")]
    for array in arrays.values():
        # Small numbers of either sign then have a high byte of 0.
        shifted = array + np.int16(128) if array.dtype == np.int16 else array
        little = np.ascontiguousarray(shifted, shifted.dtype.newbyteorder("<"))
        # All the low bytes and then all the high ones, each with a code of their own, pack tighter.
        for place in little.reshape(-1, 1).view(np.uint8).T:
            parts += [stream.compress(place.tobytes()), stream.flush(isal_zlib.Z_FULL_FLUSH)]
    return base64.b64encode(b"".join([*parts, stream.flush()])).decode()
