"""The background's flow between neighbouring frames, completed behind objects, and followed over many frames.

What the camera's homography leaves is fitted as a membrane, by Gauss-Newton steps from coarse to fine. Unlike a
general flow, it takes nothing from what is hidden or plain, and from an edge only the motion across it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from japols_jax.geometry.homography import coarse_shape, pixel_grid, rescaled, resizing
from japols_jax.imaging.resampling import displaced, remap, resample, resize
from japols_jax.rendering.holes import widened
from japols_jax.tracking.poses import Tracked, other_from_frame

_ROUGH = (3, 4), (3, 4), (2, 10), (1, 30), (0, 50)
"""The steps of the first fit: how often the working size is halved, and the stiffness in 1 / pixels²."""
_SUPPLE = 2.0
"""The stiffness of the last step."""
_NOISE, _OUTLIER = 4.0, 15.0
"""Squared grey levels: the least error that is expected of a match, and that at which it counts half."""


@dataclass(frozen=True)
class Step:
    """How far the background moves between a frame and the next: (h, w, 2) float32 cells."""

    forwards: np.ndarray
    backwards: np.ndarray
    """On the next frame's grid."""
    parallax: np.ndarray
    """What the camera's homography leaves of `forwards`, on a mesh of half the grid's size."""


def rough_flow(frames: Sequence[Tracked], hidden: Sequence[np.ndarray]) -> Step:
    """Between two `frames`, from all but their `hidden` cells. It is too stiff to follow a shadow yet to be found."""
    matrix, shown = _overlap(frames, hidden)
    pyramid = [[_softened(frame.view.grey) for frame in frames]]
    for _ in range(_ROUGH[0][0]):
        pyramid.append([_softened(resize(grey, coarse_shape(grey.shape, 2))) for grey in pyramid[-1]])
    parallax = np.zeros((1, 1, 2), np.float32)
    for level, stiffness in _ROUGH:
        start = resize(parallax, coarse_shape(shown.shape, max(2**level, 2)))
        parallax = _improved(start, pyramid[level], matrix, shown, stiffness)
    return _step(parallax, matrix, shown.shape)


def fine_flow(frames: Sequence[Tracked], hidden: Sequence[np.ndarray], rough: Step, noise: float) -> Step:
    """The `rough` flow, fitted closely at up to twice the working size.

    Where the parallax is no more than `noise`, in cells, the homography alone is followed, which does not drift.
    """
    matrix, shown = _overlap(frames, hidden)
    shape = min(frames[0].view.full.shape[:2], tuple(2 * side for side in frames[0].view.shape))
    greys = [_softened(resize(cv2.cvtColor(frame.view.full, cv2.COLOR_RGB2GRAY), shape)) for frame in frames]
    parallax = _improved(rough.parallax, greys, matrix, shown, _SUPPLE)
    if noise:
        power = cv2.blur(parallax[..., 0] ** 2 + parallax[..., 1] ** 2, (21, 21)) ** 2
        parallax *= (power / (power + noise**4 + 1e-20))[..., None]
    return _step(parallax, matrix, shown.shape)


def follow(positions: np.ndarray, flows: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Where the (h, w, 2) `positions` are after each of the `flows` in turn."""
    for flow in flows:
        positions = positions + remap(flow, positions)
        yield positions


def _softened(grey: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(grey, (3, 3), 0)


def _overlap(frames: Sequence[Tracked], hidden: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The homography from the first frame's cells to the second's, and float32 1 on the cells that both show."""
    (frame, following), grid = frames, hidden[0].shape
    matrix = rescaled(other_from_frame(following.pose, frame.pose), frame.view.shape, grid)
    shown = 1 - widened(hidden[0] | (1 - resample(1 - hidden[1], matrix, grid, extend=False)))
    shown[[0, -1]] = shown[:, [0, -1]] = 0
    return matrix, shown.astype(np.float32)


def _step(parallax: np.ndarray, matrix: np.ndarray, grid: tuple[int, int]) -> Step:
    dense, cells = resize(parallax, grid), pixel_grid(grid)
    origins = cv2.perspectiveTransform(cells, np.linalg.inv(matrix))
    return Step(
        cv2.perspectiveTransform(cells + dense, matrix) - cells,
        origins - remap(dense, origins - remap(dense, origins)) - cells,
        parallax,
    )


def _improved(
    parallax: np.ndarray, greys: Sequence[np.ndarray], matrix: np.ndarray, shown: np.ndarray, stiffness: float
) -> np.ndarray:
    """The `parallax` after one step of Lucas-Kanade between two `greys` of any size, with a membrane for a window."""
    (grey, other), mesh = greys, parallax.shape[:2]
    cells = cv2.transform(pixel_grid(mesh), resizing(mesh, shown.shape)[:2])
    pixels_from_cells = resizing(shown.shape, grey.shape)[:2, :2]
    flow = cv2.transform(cv2.perspectiveTransform(cells + parallax, matrix) - cells, pixels_from_cells)
    warped = remap(other, displaced(flow, grey.shape))
    change, total = cv2.subtract(grey, warped, dtype=cv2.CV_32F), cv2.add(grey, warped, dtype=cv2.CV_32F)
    dx, dy = (cv2.Sobel(total, -1, *order, ksize=1, scale=0.25) for order in ((1, 0), (0, 1)))
    x, y, c = (resize(plane, mesh) for plane in (dx, dy, change))
    xx, xy, yy, xc, yc, cc = (
        resize(a * b, mesh) for a, b in ((dx, dx), (dx, dy), (dy, dy), (dx, change), (dy, change), (change, change))
    )

    # A change of brightness that is common to a neighbourhood is no motion.
    share = resize(shown, mesh) ** 4
    weights = share / (cc + _NOISE)
    level = cv2.blur(c * weights, (9, 9)) / (cv2.blur(weights, (9, 9)) + 1e-6)
    xc, yc, cc = xc - level * x, yc - level * y, cc - level * (2 * c - level)
    # An error that a shift by a pixel would explain is no outlier.
    weights = share / (cv2.blur(cc, (3, 3)) + _NOISE) / (1 + cc / (_OUTLIER + xx + yy))

    u, v = cv2.split(cv2.transform(parallax, pixels_from_cells))
    equations = [weights * plane for plane in (xx, xy, yy, xc + xx * u + xy * v, yc + xy * u + yy * v)]
    return cv2.transform(_membrane(equations, stiffness), np.linalg.inv(pixels_from_cells))


def _membrane(equations: list[np.ndarray], stiffness: float) -> np.ndarray:
    """The smooth (h, w, 2) field that best meets each node's normal equations, [[xx, xy], [xy, yy]] f = [bx, by]."""
    pyramid = [equations]
    while max(pyramid[-1][0].shape) > 4:
        pyramid.append([cv2.pyrDown(plane) for plane in pyramid[-1]])
    field = [np.zeros_like(pyramid[-1][0])] * 2
    for level, (xx, xy, yy, bx, by) in reversed(list(enumerate(pyramid))):
        if field[0].shape != xx.shape:
            field = [cv2.pyrUp(plane, dstsize=xx.shape[::-1]) for plane in field]
        pull = stiffness / 4**level
        xx, yy = xx + pull, yy + pull
        scale = 1 / (xx * yy - xy * xy)
        xx, xy, yy = xx * scale, xy * scale, yy * scale
        for _ in range(3):
            x, y = (cv2.scaleAdd(cv2.blur(plane, (3, 3)), pull, b) for plane, b in zip(field, (bx, by), strict=True))
            field = [yy * x - xy * y, xx * y - xy * x]
    return cv2.merge(field)
