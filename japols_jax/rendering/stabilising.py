"""From measured camera motion to the warps that make a video steady."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, centre, corners, inside, transform_points
from japols_jax.imaging.resampling import resample
from japols_jax.results import Pose

SMOOTHING = 0.5
"""The standard deviation, in seconds, of the window over which the camera's path is smoothed."""
TIGHTEST_CROP = 0.75
"""The least share of the frame's width and height that is kept."""
_EYE = np.eye(3)


def steady_views(poses: Sequence[Pose], shape: Shape, rate: float, lock: int | None = None) -> np.ndarray:
    """(n, 3, 3) `frame_from_output`, all cropped alike, just enough to hide the borders.

    The view follows a smoothed path, less smooth where the shake is wider than `TIGHTEST_CROP` allows. With `lock`,
    the position of a placed frame, that frame's scene is held still instead, even where the camera looks away.
    """
    breaks = [
        position
        for position, (before, pose) in enumerate(pairwise(poses), 1)
        if pose.previous_from_frame is None or pose.scene != before.scene
    ]
    stretches = [poses[start:end] for start, end in pairwise([0, *breaks, len(poses)])]
    views = np.concatenate([_smoothed(stretch, shape, max(SMOOTHING * rate, 1.0)) for stretch in stretches])
    if lock is not None:
        for position, pose in enumerate(poses):
            if pose.scene == poses[lock].scene and pose.scene_from_frame is not None:
                views[position] = np.linalg.solve(pose.scene_from_frame, np.asarray(poses[lock].scene_from_frame))
    crops = (_crop(share, shape) for share in np.linspace(1, TIGHTEST_CROP, 51))
    return views @ next((crop for crop in crops if _filled(views @ crop, shape).all()), _crop(TIGHTEST_CROP, shape))


def steadied(frame: np.ndarray, frame_from_output: np.ndarray) -> np.ndarray:
    """The frame in its steady view, black where the camera did not look."""
    shape = frame.shape[:2]
    # What lies behind the camera would be drawn upside down.
    if np.isnan(transform_points(frame_from_output, centre(shape)[None])).any():
        return np.zeros_like(frame)
    return resample(frame, frame_from_output, shape, extend=bool(_filled(frame_from_output, shape)), cubic=True)


def _smoothed(poses: Sequence[Pose], shape: Shape, sigma: float) -> np.ndarray:
    """The views of one unbroken stretch. Only steps between neighbours enter, so a full turn is no special case."""
    if len(poses) < 3:
        return np.tile(_EYE, (len(poses), 1, 1))
    steps = np.array([_EYE, *(pose.previous_from_frame for pose in poses[1:])])
    # Cayley's map and its inverse stand in for log and exp, which they match to second order.
    path = np.cumsum(2 * (steps - _EYE) @ np.linalg.pinv(steps + _EYE), 0).reshape(-1, 9)
    wanted = (_local_line(path, sigma) - path).reshape(-1, 3, 3)

    def views(share: float | np.ndarray) -> np.ndarray:
        return np.linalg.solve(_EYE - share * wanted / 2, _EYE + share * wanted / 2)

    shares = np.linspace(1, 0, 21)[:-1]
    fitting = [_filled(views(share) @ _crop(TIGHTEST_CROP, shape), shape) * share for share in shares]
    # Eroded and then blurred over the same span, the share varies slowly and never exceeds what fits.
    span = 2 * round(sigma) + 1
    allowed = cv2.erode(np.max(fitting, 0)[:, None], np.ones((span, 1), np.uint8))
    return views(cv2.GaussianBlur(allowed, (1, span), 0, borderType=cv2.BORDER_REPLICATE)[..., None])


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
