"""Dense evidence for a motion: which parts of the picture it explains, by area and whatever their contrast."""

from functools import cache

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, pixel_grid
from japols_jax.imaging.resampling import resample
from japols_jax.tracking.registration import rim_weights

Texture = np.ndarray
"""(h, w) float32 from -1 to 1: an image's fine detail, clipped so that faint and bold texture count alike."""

NOISE, FULL = 0.6, 2.0
"""Detail of up to `NOISE` grey levels is dropped, and from `FULL` it counts in full."""
CELL = 12
CHANCE = 0.25
"""By how much two motions' agreements may differ in a cell that neither explains."""
_EVERY_OTHER = np.diag([2.0, 2.0, 1.0])


def texture(grey: np.ndarray, usable: np.ndarray) -> Texture:
    """Zero where the picture is plain, or not `usable`."""
    detail = cv2.boxFilter(grey, cv2.CV_32F, (3, 3)) - cv2.boxFilter(grey, cv2.CV_32F, (7, 7))
    return cv2.copyTo((detail.clip(-FULL, FULL) - detail.clip(-NOISE, NOISE)) / (FULL - NOISE), usable)


def agreement(fixed: Texture, moved: Texture, fixed_from_moved: np.ndarray) -> np.ndarray:
    """For each cell of `fixed`, the correlation of the two textures under a motion: 0 where they are plain."""
    own, warped = _paired(fixed, moved, fixed_from_moved)
    rows, columns = (max(side // CELL, 2) for side in fixed.shape)
    shared, energy = (
        cv2.resize(product, (columns, rows), interpolation=cv2.INTER_AREA)
        for product in (own * warped, own * own + warped * warped)
    )
    return shared / (energy / 2 + 0.05)


def sharpness(fixed: Texture, moved: Texture, fixed_from_moved: np.ndarray) -> float:
    """How far the mean agreement falls four pixels from a motion, in the direction in which it falls least."""
    own, warped = _paired(fixed, moved, fixed_from_moved)
    products = cv2.matchTemplate(warped, own[2:-2, 2:-2], cv2.TM_CCORR) / own.size
    return float(products[2, 2] - np.delete((products + products[::-1, ::-1])[::2, ::2], 4).max() / 2)


def _paired(fixed: Texture, moved: Texture, fixed_from_moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    own = np.ascontiguousarray(fixed[::2, ::2])
    return own, resample(moved, np.linalg.solve(fixed_from_moved, _EVERY_OTHER), own.shape, extend=False)


def claim(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each cell, how much better one motion's `agreement` is than another's."""
    return np.maximum(own - np.maximum(other, 0) - CHANCE, 0)


def as_background(claimed: np.ndarray) -> float:
    """How well a `claim` suits a background: by its area, and by how far it reaches round the rest."""
    cells, rim = _cells(claimed.shape)
    weights = claimed.ravel() * rim + 1e-6
    return float(weights.mean() * spread(cells, weights) / spread(cells))


def spread(points: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The area over which points lie: the root of their covariance's determinant."""
    weights = np.ones(len(points)) if weights is None else weights
    centred = points - weights @ points / weights.sum()
    (xx, xy), (_, yy) = centred.T * weights @ centred / weights.sum()
    return float(np.sqrt(max(xx * yy - xy**2, 1e-6)))


@cache
def _cells(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    cells = pixel_grid(shape).reshape(-1, 2)
    return cells, rim_weights(cells, shape)
