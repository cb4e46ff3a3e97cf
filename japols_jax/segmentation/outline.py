"""Moving a mask's outline to where the difference from the background ends."""

import cv2
import numpy as np

from japols_jax.geometry.boxes import cover, grown
from japols_jax.imaging.contrast import colour_distance

WINDOW = 9
CLEAR = 50.0
"""Grey levels by which an object must differ from the background, beyond the scenery's error, to have half its say."""
MOST, INSIDE = 4.0, 0.35
"""Logits for each unit of coverage, and the coverage from which a pixel is the object's."""
_SPARE = 8000


def with_fitted_outline(logits: np.ndarray, frame: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The logits, with each pixel near an outline nudged by how much of the object's own difference it shows."""
    result, fitted = logits.copy(), np.empty_like(logits)
    for box in cover((logits > 0).view(np.uint8), _SPARE):
        near, exact = grown(box, WINDOW), grown(box, WINDOW // 2)
        own = logits[near]
        difference = colour_distance(frame[near], background[near]).astype(np.float32)
        on, off = (_local_mean(difference, side.astype(np.float32)) for side in (own > 0, own < -3))
        excess = np.maximum(on - 3 * off, 0) ** 2
        coverage = (difference - off) / np.maximum(on - off, 1)
        fitted[near] = own + MOST * excess / (excess + CLEAR**2) * (coverage - INSIDE).clip(-0.4, 0.4)
        result[exact] = fitted[exact]
    return result


def _local_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return cv2.blur(values * weights, (WINDOW, WINDOW)) / (cv2.blur(weights, (WINDOW, WINDOW)) + 1e-3)
