"""From measured camera motion to the warps that make a video steady."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, centre, corners, inside, transform_points
from japols_jax.imaging.resampling import resample
from japols_jax.rendering.cropping import within_frame
from japols_jax.results import Pose

SMOOTHING, MOST_CROP = 0.5, 0.25
_EYE = np.eye(3)
_SHARPEN = np.array([-1, 14, -1], np.float32) / 12
"""Undoes the mean blur of bilinear sampling. Together they are as sharp as bicubic, in a quarter of the time."""


def steady_views(
    poses: Sequence[Pose],
    shape: Shape,
    rate: float,
    lock: int | None = None,
    *,
    smoothing: float = SMOOTHING,
    most_crop: float = MOST_CROP,
) -> np.ndarray:
    """(n, 3, 3) `frame_from_output`, which show no border and lose at most `most_crop` of the width and the height.

    The view follows the camera's path, smoothed by a Gaussian with a deviation of `smoothing` seconds. With `lock`,
    the position of a placed frame, that frame's scene is held still instead, even where the camera looks away.
    """
    cuts = np.array([pose.scene != before.scene for before, pose in pairwise(poses)], bool)
    breaks = cuts | np.array([pose.previous_from_frame is None for pose in poses[1:]], bool)
    sigma = float(np.clip(smoothing * rate, 0.5, len(poses)))
    stretches = pairwise([0, *np.flatnonzero(breaks) + 1, len(poses)])
    wanted = np.concatenate([_smoothed(poses[start:end], sigma) for start, end in stretches])
    views = within_frame(wanted, shape, breaks, cuts, sigma, rate, most_crop)
    if lock is not None:
        held = [
            position
            for position, pose in enumerate(poses)
            if pose.scene == poses[lock].scene and pose.scene_from_frame is not None
        ]
        still = np.linalg.solve(
            np.array([poses[position].scene_from_frame for position in held]), np.asarray(poses[lock].scene_from_frame)
        )
        crops = [_crop(share, shape) for share in np.linspace(1, 1 - most_crop, 51)]
        views[held] = still @ next((crop for crop in crops if _filled(still @ crop, shape).all()), crops[-1])
    return views


def kept_widths(views: np.ndarray, shape: Shape) -> np.ndarray:
    """The share of each frame's width that its view spans; NaN for a view that the camera has turned away from."""
    top_left, top_right, bottom_right, bottom_left = transform_points(views, corners(shape)).swapaxes(0, 1)
    return np.linalg.norm(top_right + bottom_right - top_left - bottom_left, axis=1) / (2 * (shape[1] - 1))


def describe_crop(views: np.ndarray, shape: Shape) -> str:
    crops = (1 - kept_widths(views, shape)).clip(0)
    return f"Stabilising crops {np.nanmean(crops):.1%} of the width on average, and at most {np.nanmax(crops):.1%}."


def steadied(frame: np.ndarray, frame_from_output: np.ndarray) -> np.ndarray:
    """The frame in its steady view, black where the camera did not look."""
    shape = frame.shape[:2]
    # What lies behind the camera would be drawn upside down.
    if np.isnan(transform_points(frame_from_output, centre(shape)[None])).any():
        return np.zeros_like(frame)
    sharpened = cv2.sepFilter2D(frame, -1, _SHARPEN, _SHARPEN)
    return resample(sharpened, frame_from_output, shape, extend=bool(_filled(frame_from_output, shape)))


def _smoothed(poses: Sequence[Pose], sigma: float) -> np.ndarray:
    """The views of one unbroken stretch. Only steps between neighbours enter, so a full turn is no special case."""
    if len(poses) < 3:
        return np.tile(_EYE, (len(poses), 1, 1))
    steps = np.array([_EYE, *(pose.previous_from_frame for pose in poses[1:])])
    # Cayley's map and its inverse stand in for log and exp, which they match to second order.
    path = np.cumsum(2 * (steps - _EYE) @ np.linalg.pinv(steps + _EYE), 0).reshape(-1, 9)
    wanted = (_local_line(path, sigma) - path).reshape(-1, 3, 3)
    return np.linalg.solve(_EYE - wanted / 2, _EYE + wanted / 2)


def _local_line(path: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian-weighted local linear regression down the rows, which keeps a steady pan up to both ends."""
    offsets = np.arange(-round(3 * sigma), round(3 * sigma) + 1)[:, None]

    def moment(values: np.ndarray, power: int) -> np.ndarray:
        kernel = np.exp(-0.5 * (offsets / sigma) ** 2) * offsets**power
        return cv2.filter2D(values, -1, kernel, borderType=cv2.BORDER_CONSTANT)

    s0, s1, s2 = (moment(np.ones((len(path), 1)), power) for power in range(3))
    return (s2 * moment(path, 0) - s1 * moment(path, 1)) / (s0 * s2 - s1**2)


def _crop(share: float, shape: Shape) -> np.ndarray:
    x, y = (1 - share) * centre(shape)
    return np.array([[share, 0, x], [0, share, y], [0, 0, 1]])


def _filled(frame_from_output: np.ndarray, shape: Shape) -> np.ndarray | np.bool_:
    return inside(transform_points(frame_from_output, corners(shape)), shape, margin=-0.5).all(-1)
