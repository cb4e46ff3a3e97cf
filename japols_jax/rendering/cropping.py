"""Keeping a stabilised view inside its frame, by a quadratic programme over the whole clip.

The unknowns are the insets of the view's four corners: how far each lies inside the frame's own corner, across and
down, in halves of the width and height. No border shows while none is negative, and their mean is the crop.
"""

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, centre, corners, transform_points

ZOOM_TIME = 1.5
"""The crop changes over about this many seconds."""
CROP_COST = 10.0
"""What cropping costs, beside leaving the smooth path by as much, once the smooth path needs `_NOTICED`."""
_NOTICED = 0.1
DISTORTION_COST = 1000.0
"""The same for any change but a shift or a roll."""
_PENALTY, _STEPS = 200.0, 600
_MEANS = np.tile(np.eye(2), (4, 1)) / 4
_INWARDS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])


def within_frame(
    wanted: np.ndarray, shape: Shape, breaks: np.ndarray, cuts: np.ndarray, sigma: float, rate: float, most_crop: float
) -> np.ndarray:
    """The views that show no border, and depart from the (n, 3, 3) `wanted` ones as little and as smoothly as can be.

    Between two frames the path may jump where `breaks` is true, and the crop where `cuts` is. `sigma` is in frames.
    """
    from scipy.linalg import cho_solve_banded, cholesky_banded  # Slow to load, and most runs have no use for it.

    half, modes = centre(shape), _modes(shape)
    insets = (transform_points(wanted, corners(shape)) - corners(shape)) * _INWARDS / half
    insets = np.nan_to_num(insets).clip(-2, 2).reshape(-1, 8)
    path, zoom = _stiffness(breaks, sigma), _stiffness(cuts, ZOOM_TIME * rate)
    # A slight crop is not worth any steadiness.
    needed = np.percentile(-insets.min(1), 98)
    crop_cost = CROP_COST * np.clip(needed / _NOTICED, 0.2, 1) ** 2
    groups = [(slice(0, 3), path), (slice(3, 4), crop_cost * zoom), (slice(4, 8), DISTORTION_COST * path)]
    factors = [(group, cholesky_banded(bands + np.c_[[0, 0, _PENALTY]])) for group, bands in groups]

    # ADMM, over-relaxed: smooth each mode in time, then make each frame feasible.
    feasible, dual, change = _feasible(insets, most_crop), np.zeros_like(insets), np.zeros_like(insets)
    for _ in range(_STEPS):
        pull = _PENALTY * (feasible - dual - insets) @ modes
        for group, factor in factors:
            change[:, group] = cho_solve_banded((factor, False), pull[:, group], check_finite=False)
        smooth = insets + change @ modes.T
        relaxed, last = 1.7 * smooth - 0.7 * feasible + dual, feasible
        feasible = _feasible(relaxed, most_crop)
        dual = relaxed - feasible
        if max(np.abs(smooth - feasible).max(), np.abs(last - feasible).max()) < 1e-5:
            break
    ends = corners(shape) + feasible.reshape(-1, 4, 2) * _INWARDS * half
    return np.array(
        [cv2.getPerspectiveTransform(corners(shape).astype(np.float32), end) for end in ends.astype(np.float32)]
    )


def _modes(shape: Shape) -> np.ndarray:
    """(8, 8) orthonormal columns of insets: two shifts, a roll, a zoom, and four distortions."""
    half = centre(shape)
    offsets = corners(shape) - half
    motions = [np.tile([1, 0], (4, 1)), np.tile([0, 1], (4, 1)), offsets[:, ::-1] * [-1, 1], offsets]
    return np.linalg.qr((np.array(motions) * _INWARDS / half).reshape(4, 8).T, "complete")[0]


def _stiffness(breaks: np.ndarray, sigma: float) -> np.ndarray:
    """The upper bands of I + λ DᵀD, where D takes second differences except across `breaks`.

    λ gives the smoother the same half-power frequency as a Gaussian of deviation `sigma`.
    """
    weights = (min(sigma, 300) / 1.18) ** 4 * ~(breaks[:-1] | breaks[1:])
    bands = np.zeros((3, len(breaks) + 1))
    bands[2] = 1
    for band, start, product in ((2, 0, 1), (2, 1, 4), (2, 2, 1), (1, 1, -2), (1, 2, -2), (0, 2, 1)):
        bands[band, start : start + len(weights)] += product * weights
    return bands


def _feasible(insets: np.ndarray, most_crop: float) -> np.ndarray:
    """The nearest (n, 8) insets that are not negative, and whose means across and down are at most `most_crop`."""
    if ((clipped := np.maximum(insets, 0)) @ _MEANS).max() <= most_crop:
        return clipped
    insets = insets.reshape(-1, 4, 2)
    excess = (np.cumsum(-np.sort(-insets, 1), 1) - 4 * most_crop) / np.arange(1, 5)[:, None]
    return np.maximum(insets - np.maximum(excess.max(1, keepdims=True), 0), 0).reshape(-1, 8)
