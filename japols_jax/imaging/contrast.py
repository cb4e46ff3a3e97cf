"""Making images comparable whatever their brightness and contrast."""

import cv2
import numpy as np

_ORDINARY_CONTRAST = 48.0
"""A standard deviation, in grey levels."""


def normalise_contrast(grey: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """The image without its brightness and contrast, which the point tracker would take for motion."""
    detail = cv2.subtract(grey, cv2.blur(grey, (31, 31)), dtype=cv2.CV_16S)
    spread = cv2.mean(np.abs(detail), known)[0]
    return cv2.addWeighted(detail, 20 / max(spread, 2.0), detail, 0, 128, dtype=cv2.CV_8U)


def contrast_gain(grey: np.ndarray, usable: np.ndarray | None = None) -> float:
    """The factor, from 1 to 4, that brings a dim or hazy picture to an ordinary contrast."""
    deviation = cv2.meanStdDev(grey, mask=usable)[1].item()
    return _ORDINARY_CONTRAST / min(max(deviation, _ORDINARY_CONTRAST / 4), _ORDINARY_CONTRAST)


def colour_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between two (h, w, 3) uint8 images: each pixel's greatest difference in any channel."""
    red, green, blue = cv2.split(cv2.absdiff(first, second))
    return np.maximum(np.maximum(red, green), blue)
