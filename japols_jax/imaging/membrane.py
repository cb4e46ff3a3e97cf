"""Smooth interpolation of scattered values, by push-pull over a pyramid."""

import cv2
import numpy as np


def interpolate(values: np.ndarray, weights: np.ndarray, stiffness: float = 0.1) -> np.ndarray:
    """A smooth float32 field through (h, w, c) `values`, like a membrane across the places whose `weights` are 0.

    The field keeps to the values where their weights are well above `stiffness`. It is zero if no value has any.
    """
    channels = values.shape[2]
    spread = cv2.merge([weights.astype(np.float32)] * channels)
    pyramid = [(values * spread, spread)]
    while max(pyramid[-1][1].shape[:2]) > 4:
        pyramid.append((cv2.pyrDown(pyramid[-1][0]), cv2.pyrDown(pyramid[-1][1])))
    sums, spread = pyramid[-1]
    field = np.full(sums.shape, sums.sum((0, 1)) / (spread.sum((0, 1)) + 1e-12), np.float32)
    for level, (sums, spread) in reversed(list(enumerate(pyramid))):
        if field.shape != sums.shape:
            field = cv2.pyrUp(field, dstsize=sums.shape[1::-1])
        # A coarser cell stands for more values.
        pull = np.float32(stiffness / 2**level)
        share = pull / (spread + pull)
        held = sums / (spread + pull)
        for _ in range(3 if level else 1):
            field = held + share * cv2.blur(field, (3, 3))
    return field
