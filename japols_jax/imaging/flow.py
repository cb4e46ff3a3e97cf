"""Dense optical flow."""

import cv2
import numpy as np


def optical_flow(grey: np.ndarray, other: np.ndarray, scale: int, spacing: int = 5) -> np.ndarray:
    """(h, w, 2): how far each pixel of `grey` has moved in `other`, by DIS down to pyramid level `scale`.

    Its 8x8 patches lie `spacing` pixels of that level apart. Up to 7; wider is quicker, but loses fast movers' edges.
    """
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    solver.setFinestScale(scale)
    solver.setGradientDescentIterations(4)
    solver.setPatchStride(spacing)
    # DIS halves an even side ten times as fast as an odd one.
    height, width = grey.shape
    padded = (cv2.copyMakeBorder(image, 0, -height % 4, 0, -width % 4, cv2.BORDER_REPLICATE) for image in (grey, other))
    return solver.calc(next(padded), next(padded), None)[:height, :width]
