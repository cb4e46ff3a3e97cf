"""The guided filter (He, Sun and Tang), as an upsampler that follows the edges of a larger image."""

import cv2
import numpy as np

from japols_jax.imaging.resampling import resample


def guided_upsample(
    values: np.ndarray, guide: np.ndarray, full: np.ndarray, full_from_guide: np.ndarray, *, radius: int, epsilon: float
) -> np.ndarray:
    """Fit (h, w) float32 `values` locally as a linear function of the RGB `guide`, and evaluate that on `full`.

    Windows reach `radius` pixels. One whose colour variance is under `epsilon` has no edge to follow. Along an edge
    colours lie on a line, so the covariance's trace stands in for the matrix.
    """

    def mean(image: np.ndarray) -> np.ndarray:
        return cv2.blur(image, (2 * radius + 1,) * 2)

    planes = [plane.astype(np.float32) - 128 for plane in cv2.split(guide)]
    mean_value, *levels = map(mean, (values, *planes))
    variance = mean(planes[0] ** 2 + planes[1] ** 2 + planes[2] ** 2) - sum(level**2 for level in levels) + epsilon
    slopes = [
        (mean(plane * values) - level * mean_value) / variance for plane, level in zip(planes, levels, strict=True)
    ]
    offset = mean_value - sum(slope * (level + 128) for slope, level in zip(slopes, levels, strict=True))
    guide_from_full = np.linalg.inv(full_from_guide)
    fitted = (resample(mean(plane), guide_from_full, full.shape[:2]) for plane in (offset, *slopes))
    result = next(fitted)
    for slope, plane in zip(fitted, cv2.split(full), strict=True):
        cv2.accumulateProduct(slope, plane.astype(np.float32), result)
    return result
