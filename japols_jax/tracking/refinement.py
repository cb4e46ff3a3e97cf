"""Correcting a frame's pose against a chart's mean image."""

from functools import lru_cache, partial

import cv2
import numpy as np

from japols_jax.geometry.homography import centre, corners, magnification, transform_points
from japols_jax.imaging.contrast import normalise_contrast
from japols_jax.imaging.features import Features, describe, homography_from_matches, match
from japols_jax.imaging.resampling import resize
from japols_jax.model import UNPROVEN, Chart
from japols_jax.tracking.registration import SURE, anchor, register


class ChartImage:
    """A chart's mean image, ready to register frames to. A pose that cannot be corrected comes back unchanged."""

    def __init__(self, chart: Chart) -> None:
        grey = cv2.cvtColor(np.asarray(chart.subspaces["mean_image"]), cv2.COLOR_RGB2GRAY)
        known = np.asarray(chart.subspaces["known"]).view(np.uint8)
        filled = cv2.copyTo(grey, known, np.full_like(grey, cv2.mean(grey, known)[0]))
        trusted = resize(np.asarray(chart.quality)[..., 1], grey.shape) > 2 * UNPROVEN
        self._chart_from_scene = chart.chart_from_scene
        self._anchor = anchor(normalise_contrast(filled, known), trusted.view(np.uint8))
        self._features_around = lru_cache(8)(partial(_features_around, grey, known))

    def refine_by_tracks(self, grey: np.ndarray, scene_from_frame: np.ndarray) -> np.ndarray:
        found = register(
            self._anchor, normalise_contrast(grey), self._chart_from_scene @ scene_from_frame, trusted=True
        )
        if found is None or found.inlier_ratio <= SURE:
            return scene_from_frame
        return np.linalg.solve(self._chart_from_scene, found.anchor_from_frame)

    def refine_by_sift(self, grey: np.ndarray, scene_from_frame: np.ndarray) -> np.ndarray:
        """The supplement's section 2: the homography to the mean image in a window that encloses the frame.

        The window snaps to a coarse grid. RANSAC on a blurred mean turns the least change of input into several
        pixels, and this way nearby starts end at the very same pose.
        """
        shape, cell, start = grey.shape, max(grey.shape) // 4, self._chart_from_scene @ scene_from_frame
        middle, zoom = transform_points(start, centre(shape)[None])[0], magnification(start, shape)
        if not np.isfinite([*middle, zoom]).all():
            return scene_from_frame
        x, y = (round(position / cell) * cell for position in middle)
        reach = int((max(np.ceil(zoom - 0.3), 1) * np.hypot(*shape) + cell) / 2)
        found = homography_from_matches(*match(describe(grey), self._features_around(x, y, reach)))
        if found is None:
            return scene_from_frame
        moved = np.abs(transform_points(np.linalg.solve(start, found), corners(shape)) - corners(shape)).max()
        return np.linalg.solve(self._chart_from_scene, found) if moved < max(shape) / 2 else scene_from_frame


def _features_around(grey: np.ndarray, known: np.ndarray, x: int, y: int, reach: int) -> Features:
    left, top = np.clip([x - reach, y - reach], 0, np.subtract(grey.shape[::-1], 1))
    window = np.s_[top : max(y + reach, top + 1), left : max(x + reach, left + 1)]
    features = describe(grey[window], known[window], 2000)
    return features._replace(points=features.points + np.array([left, top], np.float32))
