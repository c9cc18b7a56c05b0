"""What to tell a user whose scan has more or fewer volumes than b-values."""

import numpy as np


def count_advice(data: np.ndarray, bvals: np.ndarray, mask: np.ndarray | None = None) -> str:
    """The remedy for `data`, (..., volumes), and a list of b-values of another length."""
    return "Give one b-value for each volume."
