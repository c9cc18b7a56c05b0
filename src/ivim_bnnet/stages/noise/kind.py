"""Whether data are magnitudes, which have a noise floor, or signed values, which have none."""

import numpy as np

_VOXELS = 20_000


@np.errstate(invalid="ignore", over="ignore")  # samples may be as large as float32 holds
def has_floor(data: np.ndarray) -> bool:
    """Judged by the darkest curves of (..., volumes).

    Magnitudes stay above zero, but for a few samples that interpolation pushed below. Signed noise
    crosses it as often as its scatter and the signal there imply.
    """
    table = data.reshape((-1, data.shape[-1]), order="A")
    some = table[:: len(table) // _VOXELS | 1]
    if not np.nanmin(some, initial=0) < 0:
        return True
    some = np.where(np.isfinite(some), some, 0).astype(np.float32)
    # A whole curve of one negative value marks what a program left out.
    some = some[some.max(axis=1) > some.min(axis=1)]
    depths = -some[some < 0]
    if depths.size < 3:
        return True
    # Signed noise has a density that runs smoothly through zero. That of magnitudes ends there,
    # stray values have no neighbours across it, and ringing is far weaker than any noise.
    reach = np.median(depths)
    below, above = depths.size / 2, np.count_nonzero((some > 0) & (some <= reach))
    return not (below / 3 <= above <= 5 * below and reach > 1e-3 * np.quantile(some[:, 0], 0.99))
