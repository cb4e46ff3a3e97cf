"""Statistics that outliers do not move."""

from typing import Any

import numpy as np


def median(values: np.ndarray) -> np.ndarray:
    """The upper median along the first axis, in a fraction of `np.median`'s time on small arrays."""
    return np.sort(values, 0)[len(values) // 2]


def geman_mcclure(squared: Any) -> Any:
    """Geman-McClure's weights for reweighted least squares, from squared residuals in units of the scale.

    It takes NumPy and JAX arrays alike.
    """
    return 1 / (1 + squared) ** 2
