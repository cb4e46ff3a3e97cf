"""The background's flow between neighbouring frames, completed behind objects, and followed over many frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from japols_jax.geometry.homography import coarse_shape, pixel_grid, rescaled
from japols_jax.imaging.flow import optical_flow
from japols_jax.imaging.membrane import interpolate
from japols_jax.imaging.resampling import displaced, remap, resample, resize
from japols_jax.imaging.robust import geman_mcclure
from japols_jax.rendering.holes import widened
from japols_jax.tracking.poses import Tracked, other_from_frame

_SUPPLE, _RIGID = 0.1, 8.0
"""The stiffness of a membrane that follows the measured flow, and of one that only follows its trend."""
_ASTRAY = 0.3
"""Cells a frame by which the background's flow may stray from that trend."""


@dataclass(frozen=True)
class Measured:
    """The flow from a frame to the next, on the grid of cells."""

    next_from_frame: np.ndarray
    """The camera's homography."""
    parallax: np.ndarray
    """(h, w, 2) float32: what the homography leaves."""
    weights: np.ndarray
    """From 0, where there is no texture or no match, to 1."""


@dataclass(frozen=True)
class Step:
    """How far the background moves between a frame and the next: (h, w, 2) float32 cells."""

    forwards: np.ndarray
    backwards: np.ndarray
    """On the next frame's grid."""


def measure(frame: Tracked, following: Tracked, hidden: np.ndarray, next_hidden: np.ndarray) -> Measured:
    """The flow of all but the two frames' `hidden` cells."""
    grey, shape, grid = frame.view.grey, frame.view.shape, hidden.shape
    matrix = other_from_frame(following.pose, frame.pose)
    in_cells = rescaled(matrix, shape, grid)
    shown = (1 - hidden) * resample(1 - next_hidden, in_cells, grid, extend=False)
    warped = resample(following.view.grey, matrix, shape, cubic=True)
    # Objects are made to stand still, so that they do not drag the flow round them along.
    cv2.copyTo(grey, (resize(shown * 255, shape) < 128).view(np.uint8), warped)
    flow = optical_flow(grey, warped, 0, 6)
    error = resize(cv2.absdiff(remap(warped, displaced(flow, shape)), grey), grid).astype(np.float32)
    texture = resize(cv2.cornerMinEigenVal(grey, 5), grid) * np.float32(255**2)
    weights = texture / (texture + cv2.blur(error**2, (3, 3)) + 4) * (1 - widened(1 - shown, 2))
    return Measured(in_cells, resize(flow, grid) * np.float32(grid[0] / shape[0]), weights)


def complete(
    measured: Measured, hidden: np.ndarray, next_hidden: np.ndarray, *, robust: bool = False, noise: float = 0.0
) -> Step:
    """Carry the flow smoothly across what is hidden in either frame, and invert it.

    If `robust`, also across whatever moves unlike its surroundings, such as a shadow that is yet to be found.
    Where the parallax is no more than `noise`, in cells, the homography alone is followed, which does not drift.
    """
    grid, matrix, coarse = hidden.shape, measured.next_from_frame, coarse_shape(hidden.shape, 2)
    weights = measured.weights * (1 - widened(hidden | resample(next_hidden, matrix, grid)))
    sums, weights = resize(measured.parallax * weights[..., None], coarse), resize(weights, coarse)
    values, trusted = sums / (weights[..., None] + 1e-9), weights
    for _ in range(2 * robust):
        off = values - interpolate(values, trusted, _RIGID)
        trusted = weights * geman_mcclure((off[..., 0] ** 2 + off[..., 1] ** 2) / _ASTRAY**2)
    parallax = interpolate(values, trusted, _SUPPLE)
    if noise:
        power = cv2.blur(parallax[..., 0] ** 2 + parallax[..., 1] ** 2, (21, 21)) ** 2
        parallax *= (power / (power + noise**4 + 1e-20))[..., None]
    parallax, cells = resize(parallax, grid), pixel_grid(grid)
    origins = cv2.perspectiveTransform(cells, np.linalg.inv(matrix))
    return Step(
        cv2.perspectiveTransform(cells + parallax, matrix) - cells,
        origins - remap(parallax, origins - remap(parallax, origins)) - cells,
    )


def follow(positions: np.ndarray, flows: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Where the (h, w, 2) `positions` are after each of the `flows` in turn."""
    for flow in flows:
        positions = positions + remap(flow, positions)
        yield positions
