"""Self-calibration: how well a camera that turns, or one that travels over a plane, explains a scene's homographies.

Both take (n, 3, 3) `middle_from_frames` between centred images whose longer side is 1, the unit of focal lengths.
Pixels are square, and the principal point is the centre.
"""

from typing import NamedTuple

import numpy as np

USUAL_FOCAL = 0.8
"""64° across. A flight that never turns says nothing of its lens, and is given this one."""
_FOCAL_SPREAD, _HEIGHT_SPREAD = 0.4, 0.2
"""The priors' deviations, in logarithms."""
_INDEPENDENT = 8
"""The errors of chained homographies are correlated, so a clip counts as only this many measurements."""
_LEAST_ERROR = 3e-4


class Camera(NamedTuple):
    middle_from_rays: np.ndarray
    """From a Euclidean frame to the middle image. The third axis is the line of sight, or else the plane's normal."""
    focal: float
    error: float
    """By what share, on average, the frames would have to be stretched or sheared to fit."""


def turning_camera(middle_from_frames: np.ndarray, middle_from_reference: np.ndarray) -> Camera:
    """The reference frame's focal length at which all frames' axes are most nearly perpendicular. They may zoom."""
    focals = np.geomspace(0.3, 30, 300)
    axes = np.linalg.solve(middle_from_reference, middle_from_frames) / _lens(focals)[:, None, :, None]
    skew = (_skew(axes) ** 2).sum(-1)
    axes = axes / np.linalg.norm(axes, axis=-2, keepdims=True)
    lean = ((axes[..., :2] * axes[..., 2:]).sum(-2) ** 2).sum(-1)
    errors = np.sqrt(skew + lean).mean(1)
    best = np.argmin(errors)
    return Camera(middle_from_reference * _lens(focals[best]), float(focals[best]), float(errors[best]))


def travelling_camera(middle_from_frames: np.ndarray) -> Camera:
    """Metric rectification: the plane's horizon, and the focal length, at which every frame sees its squares as square.

    The unknowns are a, b and the focal length's logarithm, where ax + by + 1 = 0 is the middle image's horizon.
    They are found by Levenberg-Marquardt from several starts, because two views alone fit two planes.
    """
    frames_from_middle = np.linalg.inv(middle_from_frames)

    def measure(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The skews, and the residuals of the priors: a usual lens, and a level flight."""
        axes = frames_from_middle @ _middle_from_ground(unknowns)[..., None, :, :]
        axes = axes / _lens(np.exp(unknowns[..., 2]))[..., None, :, None]
        area = np.linalg.norm(np.cross(axes[..., 0], axes[..., 1]), axis=-1)
        heights = np.log(np.abs(np.linalg.det(axes)) / area**1.5) / (_HEIGHT_SPREAD * np.sqrt(area.shape[-1]))
        lens = (unknowns[..., 2:] - np.log(USUAL_FOCAL)) / _FOCAL_SPREAD
        skews = _skew(axes).reshape(*unknowns.shape[:-1], -1) / np.sqrt(area.shape[-1])
        return skews, np.concatenate([heights - heights.mean(-1, keepdims=True), lens], -1)

    def cost(unknowns: np.ndarray) -> np.ndarray:
        skews, priors = measure(unknowns)
        return _INDEPENDENT * np.log((skews**2).sum(-1) + _LEAST_ERROR**2) + (priors**2).sum(-1)

    horizons = [(0, 0), (1, 0), (-1, 0), (0, -1), (0, 0.4), (0, 1.2), (0, 3), (0, 6)]
    unknowns = np.array([(a, b, np.log(USUAL_FOCAL)) for a, b in horizons])
    damping, nudges = np.full(len(unknowns), 1e-2), np.vstack([np.zeros(3), 1e-6 * np.eye(3)])
    for _ in range(25):
        skews, priors = measure(unknowns[:, None] + nudges)
        weight = np.sqrt(_INDEPENDENT / ((skews[:, :1] ** 2).sum(-1, keepdims=True) + _LEAST_ERROR**2))
        residuals = np.concatenate([weight * skews, priors], -1)
        slopes = (residuals[:, 1:] - residuals[:, :1]) / 1e-6
        normal = slopes @ slopes.swapaxes(1, 2) * (1 + damping[:, None, None] * np.eye(3)) + 1e-6 * np.eye(3)
        tried = unknowns - np.linalg.solve(normal, slopes @ residuals[:, 0, :, None])[..., 0].clip(-1, 1)
        better = cost(tried) < cost(unknowns)
        unknowns[better], damping = tried[better], damping * np.where(better, 0.2, 10)
    best = unknowns[np.argmin(cost(unknowns))]
    return Camera(_middle_from_ground(best), float(np.exp(best[2])), float(np.linalg.norm(measure(best)[0])))


def _lens(focals: np.ndarray) -> np.ndarray:
    """(..., 3): the diagonals of the calibration matrices."""
    return np.stack([focals, focals, np.ones_like(focals)], -1)


def _middle_from_ground(unknowns: np.ndarray) -> np.ndarray:
    lens = _lens(np.exp(unknowns[..., 2]))
    normal = np.concatenate([unknowns[..., :2], np.ones_like(unknowns[..., 2:])], -1) * lens
    normal /= np.linalg.norm(normal, axis=-1, keepdims=True)
    across = np.cross([0, 1, 0], normal)
    across /= np.linalg.norm(across, axis=-1, keepdims=True)
    return lens[..., None] * np.stack([across, np.cross(normal, across), normal], -1)


def _skew(axes: np.ndarray) -> np.ndarray:
    """(..., 2): the stretch and the shear between the first two columns, 0 if perpendicular and equally long."""
    x, y = axes[..., 0], axes[..., 1]
    xx, yy, xy = (x * x).sum(-1), (y * y).sum(-1), (x * y).sum(-1)
    area = np.sqrt(np.maximum(xx * yy - xy**2, 1e-12 * xx * yy))
    return np.arcsinh(np.stack([(xx - yy) / 2, xy], -1) / area[..., None])
