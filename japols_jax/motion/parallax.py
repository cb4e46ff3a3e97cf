"""Plane plus parallax: once a homography is taken out, a rigid scene's flow points along lines through the epipole."""

from functools import cache

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, length, pixel_grid, transform_points, unit_from_pixel
from japols_jax.imaging.robust import geman_mcclure

_NOISE = 0.3
"""Pixels of flow that say nothing about a direction."""
_TOLERANCE = 0.2
"""The sine of the angle by which parallax may miss its line."""


@cache
def _points(shape: Shape) -> np.ndarray:
    points = transform_points(unit_from_pixel(shape), pixel_grid(shape).reshape(-1, 2))
    return points.T.reshape(2, *shape).astype(np.float32)


def epipolar_components(flow: np.ndarray, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The lengths of (2, h, w) residual `flow` across and along the epipolar lines that suit most of it.

    The third result, from 0 to 1, tells how widely the flow that follows them is spread. A single rigid mover has
    an epipole too, but covers one part of the frame.
    """
    points, chosen = _points(measured.shape), np.flatnonzero(measured)[::7]
    (x, y), some = points.reshape(2, -1).take(chosen, 1), flow.reshape(2, -1).take(chosen, 1)
    speed = length(some)
    u, v = some / (speed + _NOISE)
    strength, weights = u * u + v * v + 1e-6, np.ones_like(speed)
    for _ in range(3):
        # Without Hartley's normalisation the fit would put the epipole in the middle of whatever moves.
        shares = weights * strength / (weights @ strength)
        middle_x, middle_y = shares @ x, shares @ y
        spread = np.sqrt(shares @ ((x - middle_x) ** 2 + (y - middle_y) ** 2)) + 1e-3
        east, south = (x - middle_x) / spread, (y - middle_y) / spread
        lines = np.array([-v, u, east * v - south * u])
        a, b, c = epipole = cv2.eigen((lines * weights) @ lines.T)[2][-1]
        weights = geman_mcclure(
            (epipole @ lines / _TOLERANCE) ** 2 / ((a - c * east) ** 2 + (b - c * south) ** 2 + 1e-6)
        )
    epipole = np.array([spread * a + c * middle_x, spread * b + c * middle_y, c], np.float32)

    direction = epipole[:2, None, None] - epipole[2] * points
    direction /= length(direction) + 1e-3
    across, along = direction[0] * flow[1] - direction[1] * flow[0], (direction * flow).sum(0)
    return np.abs(across), np.abs(along), float(min(spread * np.sqrt(8 * np.mean(weights * strength**2)), 1))
