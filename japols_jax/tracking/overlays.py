"""Finding a burnt-in caption or logo: sharp detail that never changes while the camera moves."""

import cv2
import numpy as np

from japols_jax.geometry.homography import centre, transform_points
from japols_jax.tracking.poses import Tracked

STEADY = 30
"""Grey levels within which compression may move a pixel that is meant to be constant."""


class OverlayFinder:
    """Watches a clip's frames go by."""

    def __init__(self) -> None:
        self._darkest = self._brightest = np.zeros((0, 0), np.uint8)
        self._furthest, self._last_level = np.zeros(2), 0.0

    def watch(self, frame: Tracked) -> None:
        grey, level = frame.view.grey, cv2.mean(frame.view.grey)[0]
        if frame.pose.status != "ok" or frame.pose.scene_from_frame is None:
            return
        if not self._darkest.size:
            self._darkest = self._brightest = grey
        elif abs(level - self._last_level) < 10:  # a flash lights up the overlay too
            self._darkest, self._brightest = cv2.min(self._darkest, grey), cv2.max(self._brightest, grey)
        middle, self._last_level = centre(grey.shape), level
        offset = transform_points(frame.pose.scene_from_frame, middle[None])[0] - middle
        if np.hypot(*offset) > np.hypot(*self._furthest):
            self._furthest = offset

    def overlay(self) -> np.ndarray:
        """(h, w) uint8 at the working size: the overlay's grey levels, and 0 off it."""
        travel = np.hypot(*self._furthest)
        if travel < 3:
            return np.zeros(self._darkest.shape, np.uint8)
        steady = (cv2.subtract(self._brightest, self._darkest) < STEADY).view(np.uint8)
        # Only an edge across the camera's path proves anything: a level horizon stays put in a pan.
        x, y = np.rint(2 * self._furthest / travel).astype(int)
        contrast = cv2.absdiff(self._darkest, np.roll(self._darkest, (y, x), (0, 1))) > 2 * STEADY
        proof = steady & np.roll(steady, (y, x), (0, 1)) & contrast
        proof[:2] = proof[-2:] = proof[:, :2] = proof[:, -2:] = 0
        near = cv2.blur(proof.astype(np.float32), (25, 25)) > 0.01
        return np.maximum(self._darkest, 1) * cv2.dilate(steady & near, np.ones((5, 5), np.uint8))


def shown(overlay: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """(h, w) bool: where a frame carries the overlay, which other footage of the same scene may lack."""
    overlay = cv2.resize(overlay, grey.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    covered = overlay > 0
    if covered.any() and np.corrcoef(overlay[covered], grey[covered])[0, 1] < 0.5:
        covered[:] = False
    return covered
