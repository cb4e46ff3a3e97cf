"""Statistics that outliers do not move."""

import numpy as np


def median(values: np.ndarray) -> np.ndarray:
    """The upper median along the first axis, in a fraction of `np.median`'s time on small arrays."""
    return np.sort(values, 0)[len(values) // 2]
