"""The homography between a frame and an anchor image, from points tracked between them."""

from dataclasses import dataclass

import cv2
import numpy as np

from japols_jax.geometry.homography import (
    Shape,
    centre,
    inside,
    length,
    magnification,
    normalised,
    pixel_grid,
    rescaled,
    transform_points,
    translation,
    unit_from_pixel,
)
from japols_jax.imaging.resampling import resample, resize
from japols_jax.imaging.robust import geman_mcclure, median

CELLS = 360
"""An anchor has one point in each of about this many cells, so that area weights and not texture."""
WINDOW = 9
THUMBNAIL = 8
"""Pixels to one of a thumbnail's."""
FEWEST_POINTS = 12
TOLERANCE = 1.0
"""Pixels by which a point may miss the homography and still count as agreeing with it."""
NEAR_MISS = 4.0
"""A point that misses by more is lost, or on something that moves."""
_TRIPLES = np.random.default_rng(0).random((64, 3))
# Where the points fill only a strip, a similarity is preferred to whatever fits their noise.
_DISTORTIONS = np.array([[1, 0, 0, 0, -1, 0, 0, 0], [0, 1, 0, 1, 0, 0, 0, 0], *np.eye(8)[6:]])
_PRIOR = 0.03 * _DISTORTIONS.T @ _DISTORTIONS + 1e-8 * np.eye(8)


@dataclass(frozen=True)
class Anchor:
    image: np.ndarray
    points: np.ndarray
    """(n, 2) float32 corners."""
    weights: np.ndarray
    """(n,) how far each point is believed to be well-tracked background."""


@dataclass(frozen=True)
class Registration:
    anchor_from_frame: np.ndarray
    visible: np.ndarray
    """Indices of the anchor's points that lie in the frame."""
    targets: np.ndarray
    """Where those points are in the frame."""
    residuals: np.ndarray
    """Their distances from where the homography puts them; infinite for a point that was lost."""
    inlier_ratio: float
    """The share of their weights within `TOLERANCE`."""

    @property
    def error(self) -> float:
        return float(median(self.residuals[self.residuals < NEAR_MISS]))


def anchor(image: np.ndarray, usable: np.ndarray | None = None) -> Anchor:
    """Pick the best corner in each cell of a contrast-normalised image, away from the zeros of `usable`."""
    height, width = image.shape
    side = max(round(np.sqrt(height * width / CELLS)), 11)
    strength = cv2.cornerMinEigenVal(image, 5)
    if usable is not None:
        strength[cv2.erode(usable, np.ones((WINDOW, WINDOW), np.uint8)) == 0] = 0
    rows, columns = (height - WINDOW) // side, (width - WINDOW) // side
    top, left = (height - rows * side) // 2, (width - columns * side) // 2
    cells = strength[top : top + rows * side, left : left + columns * side]
    cells = cells.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows * columns, -1)
    best, strongest = cells.argmax(1), cells.max(1)
    row, column = np.divmod(np.arange(rows * columns), columns)
    points = np.stack([left + column * side + best % side, top + row * side + best // side], -1).astype(np.float32)
    # A subject seldom reaches all round the frame, so the rim has more say about the camera.
    rim = np.abs(points / centre(image.shape) - 1).max(-1)
    weights = strongest / (strongest + 3e-4) * (0.3 + rim**2)
    return Anchor(image, points[strongest > 3e-5], weights[strongest > 3e-5])


def follow_points(fixed: Anchor, image: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the anchor's points that lie in the contrast-normalised `image`, and where: NaN if lost.

    `guess` is an `anchor_from_frame` within some 20 pixels.
    """
    frame_from_anchor = np.linalg.inv(guess)
    visible = np.flatnonzero(inside(transform_points(frame_from_anchor, fixed.points), image.shape, WINDOW / 2))
    if not len(visible):
        return visible, np.zeros((0, 2))
    warped = resample(image, frame_from_anchor, fixed.image.shape)
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.02)
    moved, found, unlike = cv2.calcOpticalFlowPyrLK(
        fixed.image, warped, fixed.points[visible], None, winSize=(WINDOW, WINDOW), maxLevel=3, criteria=stop
    )
    targets = transform_points(frame_from_anchor, moved)
    targets[(found[:, 0] == 0) | (unlike[:, 0] >= 24) | ~inside(targets, image.shape, 2)] = np.nan
    return visible, targets


def register(fixed: Anchor, image: np.ndarray, guess: np.ndarray, *, trusted: bool = False) -> Registration | None:
    """Refine the `anchor_from_frame` in `guess` for the contrast-normalised `image`. None if nothing fits.

    Where the points leave it open, as in a strip, the result leans to a `trusted` guess, and otherwise to a similarity.
    """
    visible, targets = follow_points(fixed, image, guess)
    points, weights, found = fixed.points[visible], fixed.weights[visible], ~np.isnan(targets[:, 0])
    if found.sum() < FEWEST_POINTS:
        return None
    shifts = transform_points(guess, targets[found]) - points[found]
    start = _dominant_motion(points[found], shifts, weights[found])
    base = guess if trusted else np.eye(3)
    sources = transform_points(base, targets[found])
    anchor_from_frame = _fit_homography(sources, points[found], weights[found], start, fixed.image.shape) @ base
    residuals = np.linalg.norm(transform_points(anchor_from_frame, targets) - points, axis=-1)
    residuals[np.isnan(residuals)] = np.inf
    agree = residuals < TOLERANCE
    zoom = magnification(np.linalg.solve(guess, anchor_from_frame), image.shape)
    if agree.sum() < FEWEST_POINTS or not 0.6 < zoom < 1.6:
        return None
    return Registration(anchor_from_frame, visible, targets, residuals, float(weights[agree].sum() / weights.sum()))


def _dominant_motion(points: np.ndarray, shifts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each point's distance from the affine motion that wins the most votes, by RANSAC."""
    triples = np.searchsorted(np.cumsum(weights), _TRIPLES * weights.sum() * 0.999)
    design = np.column_stack([points - points.mean(0), np.ones(len(points))])
    chosen = design[triples]
    normal = chosen.swapaxes(1, 2) @ chosen + np.diag([10, 10, 1e-6])
    motions = np.linalg.solve(normal, chosen.swapaxes(1, 2) @ shifts[triples])
    residuals = (motions.swapaxes(1, 2).reshape(-1, 3) @ design.T).reshape(len(motions), 2, -1) - shifts.T
    squared = np.square(residuals, dtype=np.float32).sum(1)
    return np.sqrt(squared[np.argmax(1 / (1 + squared / 0.5**2) @ weights)])


def _fit_homography(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, residuals: np.ndarray, shape: Shape
) -> np.ndarray:
    """`target_from_source` by reweighted least squares, with a scale that shrinks to the inliers' own noise."""
    unit = unit_from_pixel(shape)
    source, target = (transform_points(unit, points).T for points in (sources, targets))
    design = np.zeros((8, 2, len(sources)))
    design[:2, 0] = design[3:5, 1] = source
    design[2, 0] = design[5, 1] = 1
    design[6:] = -source[:, None] * target
    rows, target, scale = design.reshape(8, -1), target.reshape(-1, 1), TOLERANCE
    for _ in range(6):
        weighted = (design * (weights * geman_mcclure((residuals / scale) ** 2))).reshape(8, -1)
        entries = cv2.solve(weighted @ rows.T + scale**2 * _PRIOR, weighted @ target)[1]
        residuals = length((rows.T @ entries - target).reshape(2, -1)) / unit[0, 0]
        near = residuals[residuals < 2 * scale]
        scale = min(max(2.5 * median(near), 0.1), TOLERANCE) if len(near) else TOLERANCE
    return normalised(np.linalg.inv(unit) @ np.append(entries, 1).reshape(3, 3) @ unit)


def best_shift(fixed: np.ndarray, grey: np.ndarray) -> tuple[np.ndarray, float]:
    """The translation `fixed_from_frame` at which two grey images' thumbnails correlate best, and that correlation.

    It finds steps of up to half a frame, and works through blur that leaves no corner to track.
    """
    height, width = small = _thumbnail_shape(grey.shape)
    a, b = (resize(image, small).astype(float) for image in (fixed, grey))
    spectra = np.fft.rfft2(np.stack([np.ones(small), a, a * a, b, b * b]), (2 * height, 2 * width))
    products = spectra[[0, 1, 2, 0, 0, 1]] * spectra[[0, 0, 0, 3, 4, 3]].conj()
    count, sum_a, sum_aa, sum_b, sum_bb, sum_ab = np.fft.irfft2(products)
    count = np.maximum(count, 1)
    variances = np.maximum(sum_aa - sum_a**2 / count, count) * np.maximum(sum_bb - sum_b**2 / count, count)
    correlation = (sum_ab - sum_a * sum_b / count) / np.sqrt(variances)
    shared = count / (height * width)
    y, x = np.unravel_index(np.argmax(np.where(shared > 0.45, correlation + 0.1 * shared, -1)), count.shape)
    shift = (
        ((x + width) % (2 * width) - width) * grey.shape[1] / width,
        ((y + height) % (2 * height) - height) * grey.shape[0] / height,
    )
    return translation(*shift), float(correlation[y, x])


def correlation_at(fixed: np.ndarray, grey: np.ndarray, fixed_from_frame: np.ndarray) -> float:
    """How well two grey images' thumbnails correlate under a homography."""
    small = _thumbnail_shape(grey.shape)
    matrix, a, b = rescaled(fixed_from_frame, grey.shape, small), resize(fixed, small), resize(grey, small)
    shared = inside(transform_points(matrix, pixel_grid(small)), small)
    if not shared.any():
        return 0.0
    a, b = (values - values.mean() for values in (resample(a, matrix, small)[shared], b[shared]))
    return float(a @ b / np.sqrt((a @ a + 1) * (b @ b + 1)))


def _thumbnail_shape(shape: Shape) -> Shape:
    return max(shape[0] // THUMBNAIL, 12), max(shape[1] // THUMBNAIL, 12)
