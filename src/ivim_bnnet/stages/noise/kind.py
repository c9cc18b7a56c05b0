"""Whether data are magnitudes, which have a noise floor, or signed values, which have none."""

import numpy as np

_VOXELS = 50_000


def has_floor(data: np.ndarray) -> bool:
    """Judged by the darkest curves of (..., volumes).

    Magnitudes stay above zero, but for a few samples that interpolation pushed below. Signed noise
    crosses it as often as its scatter and the signal there imply.
    """
    table = data.reshape((-1, data.shape[-1]), order="A")
    some = table[:: max(1, len(table) // _VOXELS) | 1]
    with np.errstate(invalid="ignore", over="ignore"):
        if not np.nanmin(some, initial=0) < 0:
            return True
        some = np.where(np.isfinite(some), some, 0).astype(np.float32)
    # A whole curve of one negative value marks what a program left out.
    some = some[some.max(axis=1) > some.min(axis=1)]
    # Among the samples near zero, noise about zero has about as many below as above. The density
    # of magnitudes falls to nothing there, and ringing leaves only a thin, shallow tail.
    depths = -some[some < 0]
    if depths.size < 3:
        return True
    reach = np.median(depths)
    above = np.count_nonzero((some > 0) & (some <= reach))
    magnitudes = np.count_nonzero((some > 0) & (some <= 4 * reach))
    return bool(depths.size / 2 < 0.2 * above or depths.size < 0.002 * magnitudes)
