"""Making images comparable whatever their brightness and contrast."""

import cv2
import numpy as np


def normalise_contrast(grey: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """The image without its brightness and contrast, which the point tracker would take for motion."""
    detail = cv2.subtract(grey, cv2.blur(grey, (31, 31)), dtype=cv2.CV_16S)
    spread = cv2.mean(np.abs(detail), known)[0]
    return cv2.addWeighted(detail, 20 / max(spread, 2.0), detail, 0, 128, dtype=cv2.CV_8U)
