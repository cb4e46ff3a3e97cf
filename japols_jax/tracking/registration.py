"""The homography between a frame and an anchor image, from points tracked between them."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from japols_jax.geometry.homography import (
    Shape,
    centre,
    inside,
    lattice,
    length,
    magnification,
    normalised,
    transform_points,
    translation,
    unit_from_pixel,
)
from japols_jax.imaging.resampling import extended, resize
from japols_jax.imaging.robust import geman_mcclure, median

CELLS = 360
"""An anchor has one point in each of about this many cells, so that a motion wins by area and not by texture."""
WINDOW = 9
THUMBNAIL = 8
"""Pixels to one of a thumbnail's."""
FEWEST_POINTS = 12
TOLERANCE = 1.0
"""Pixels by which a point may miss the homography and still be an inlier."""
NEAR_MISS = 4.0
"""A point that misses by more is lost, or on something that moves."""
SURE = 0.45
"""A registration with this inlier ratio needs no second start."""
RIVAL = 0.2
"""A further motion is a rival if its inliers have this share of the dominant motion's weight."""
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
    """The inliers' share of the weights."""

    @property
    def inliers(self) -> np.ndarray:
        return self.residuals < TOLERANCE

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
    weights, kept = strongest / (strongest + 3e-4) * rim_weights(points, image.shape), strongest > 3e-5
    return Anchor(image, points[kept], weights[kept])


def rim_weights(points: np.ndarray, shape: Shape) -> np.ndarray:
    """A subject seldom reaches all round the frame, so points near the rim count for more."""
    return 0.3 + np.abs(points / centre(shape) - 1).max(-1) ** 2


def follow_points(
    fixed: Anchor, image: np.ndarray, guess: np.ndarray, levels: int = 3
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the anchor's points that lie in the contrast-normalised `image`, and where: NaN if lost.

    `guess` is an `anchor_from_frame` within some 20 pixels, or half as many for each pyramid level less.
    """
    frame_from_anchor = np.linalg.inv(guess)
    visible = np.flatnonzero(inside(transform_points(frame_from_anchor, fixed.points), image.shape, WINDOW / 2))
    if not len(visible):
        return visible, np.zeros((0, 2))
    warped = extended(image, frame_from_anchor, fixed.image.shape)
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.02)
    moved, found, unlike = cv2.calcOpticalFlowPyrLK(
        fixed.image, warped, fixed.points[visible], None, winSize=(WINDOW, WINDOW), maxLevel=levels, criteria=stop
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
    start = _dominant_motion(points[found], transform_points(guess, targets[found]) - points[found], weights[found])
    fitted = _fit(fixed, visible, targets, found, start, guess if trusted else np.eye(3))
    return fitted if fitted and 0.6 < _zoom(fitted, guess, image.shape) < 1.6 else None


def polish(fixed: Anchor, image: np.ndarray, guess: np.ndarray) -> Registration | None:
    """`register` for a guess that is within a few pixels, and is to be kept whatever else moves.

    It leaves out the pyramid's coarse levels, in which a bold mover drags along the faint ground round it.
    """
    visible, targets = follow_points(fixed, image, guess, 1)
    found = ~np.isnan(targets[:, 0])
    if found.sum() < FEWEST_POINTS:
        return None
    shifts, weights = (
        transform_points(guess, targets[found]) - fixed.points[visible[found]],
        fixed.weights[visible[found]],
    )
    start = _dominant_motion(fixed.points[visible[found]], shifts, weights * geman_mcclure((length(shifts.T) / 3) ** 2))
    return _fit(fixed, visible, targets, found, start, np.eye(3))


def both_ways(fixed: Anchor, found: Registration, own: Anchor) -> np.ndarray:
    """`anchor_from_frame` fitted again, with the frame's `own` points tracked back to the anchor as well."""
    visible, back = follow_points(own, fixed.image, np.linalg.inv(found.anchor_from_frame), 0)
    sources = np.concatenate([found.targets, own.points[visible]])
    targets = np.concatenate([fixed.points[found.visible], back])
    weights = np.concatenate([fixed.weights[found.visible], own.weights[visible]])
    residuals = length((transform_points(found.anchor_from_frame, sources) - targets).T)
    near = residuals < NEAR_MISS
    return _fit_homography(sources[near], targets[near], weights[near], residuals[near], fixed.image.shape)


def rivals(fixed: Anchor, dominant: Registration, most: int = 2) -> Iterator[np.ndarray]:
    """The `anchor_from_frame` of further motions among a registration's outliers, by sequential RANSAC."""
    points, weights = fixed.points[dominant.visible], fixed.weights[dominant.visible]
    shifts = transform_points(dominant.anchor_from_frame, dominant.targets) - points
    left, least = np.isfinite(dominant.residuals) & ~dominant.inliers, RIVAL * weights[dominant.inliers].sum()
    for _ in range(most):
        if left.sum() < FEWEST_POINTS or weights[left].sum() < least:
            return
        start = _dominant_motion(points[left], shifts[left], weights[left])
        if weights[left][start < TOLERANCE].sum() < least:
            return
        if not (fitted := _fit(fixed, dominant.visible, dominant.targets, left, start, np.eye(3))):
            return
        yield fitted.anchor_from_frame
        left &= ~fitted.inliers


def uncertainty(found: Registration, shape: Shape) -> float:
    """The fit's standard deviation in pixels, averaged over the frame: the points' noise through its Jacobian.

    It is large where the inliers are few or huddled, however well they agree.
    """
    unit = unit_from_pixel(shape)
    measured, everywhere = (
        _design(points, points).reshape(8, -1)
        for points in (transform_points(unit, points).T for points in (found.targets[found.inliers], lattice(shape, 4)))
    )
    spread = cv2.solve(measured @ measured.T + _PRIOR, everywhere)[1]
    return float(
        np.hypot(median(found.residuals[found.inliers]), 0.3) * np.sqrt(2 * (everywhere * spread).sum(0).mean())
    )


def _zoom(found: Registration, guess: np.ndarray, shape: Shape) -> float:
    return float(magnification(np.linalg.solve(guess, found.anchor_from_frame), shape))


def _fit(
    fixed: Anchor, visible: np.ndarray, targets: np.ndarray, used: np.ndarray, start: np.ndarray, base: np.ndarray
) -> Registration | None:
    """Fit the `used` tracks, from their residuals at the `start`, as a correction to the homography `base`."""
    points, weights = fixed.points[visible], fixed.weights[visible]
    sources = transform_points(base, targets[used])
    anchor_from_frame = _fit_homography(sources, points[used], weights[used], start, fixed.image.shape) @ base
    residuals = np.linalg.norm(transform_points(anchor_from_frame, targets) - points, axis=-1)
    residuals[np.isnan(residuals)] = np.inf
    inliers = residuals < TOLERANCE
    if inliers.sum() < FEWEST_POINTS:
        return None
    return Registration(anchor_from_frame, visible, targets, residuals, float(weights[inliers].sum() / weights.sum()))


def _design(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """(8, 2, n): the linear equations that (2, n) pairs of points put on a homography's first eight entries."""
    design = np.zeros((8, *source.shape))
    design[:2, 0] = design[3:5, 1] = source
    design[2, 0] = design[5, 1] = 1
    design[6:] = -source[:, None] * target
    return design


def _dominant_motion(points: np.ndarray, shifts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each point's distance from the affine motion with the heaviest inliers, by RANSAC."""
    # From a good guess, a shift is all that is left, and no other motion can outweigh it.
    from_median = length((shifts - median(shifts)).T)
    if weights[from_median < TOLERANCE / 2].sum() > 0.6 * weights.sum():
        return from_median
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
    design = _design(source, target)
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


def _thumbnail_shape(shape: Shape) -> Shape:
    return max(shape[0] // THUMBNAIL, 12), max(shape[1] // THUMBNAIL, 12)
