"""Finding what is fixed to the picture: captions, logos, borders, and dirt on the lens.

All show as detail that keeps its place while the camera moves, and that the camera's motion does not explain.
"""

import cv2
import numpy as np

from japols_jax.geometry.homography import centre, pixel_grid, rescaled
from japols_jax.imaging.resampling import resample, resize
from japols_jax.imaging.views import View
from japols_jax.tracking.evidence import texture
from japols_jax.tracking.keyframe import distance
from japols_jax.tracking.poses import FramePose, Tracked, other_from_frame

STEADY = 30
"""Grey levels within which compression may move a pixel that is meant to be constant."""
LEAST_SHIFT, MOST_SHIFT = 2.5, 0.15
"""A frame is compared with one from which the camera has moved by at least these pixels, and at most this share."""
FEWEST_COMPARISONS = 4
FEWEST_PIXELS = 40
"""Less steady detail than this in one place may be chance."""
LARGEST_SPOT = 0.01
"""The share of the picture that one spot of dirt may cover."""


class OverlayFinder:
    """Watches a clip's frames go by, and compares ever fewer of them."""

    def __init__(self) -> None:
        self._comparisons = self._due = 0
        self._reference: tuple[View, FramePose, np.ndarray] | None = None
        self._darkest = self._brightest = np.zeros((0, 0), np.uint8)
        self._sums: list[np.ndarray] = []
        self._last_level = 0.0

    def watch(self, frame: Tracked) -> None:
        view, pose = frame.view, frame.pose
        last_level, self._last_level = self._last_level, cv2.mean(view.grey)[0]
        if not self._darkest.size:
            self._darkest, self._brightest = np.full_like(view.grey, 255), np.zeros_like(view.grey)
        elif abs(self._last_level - last_level) > 10:  # a flash lights up the overlay too
            return
        if pose.status != "ok":
            return
        self._darkest, self._brightest = cv2.min(self._darkest, view.grey), cv2.max(self._brightest, view.grey)
        if self._reference is None or self._reference[1].scene != pose.scene:
            self._reference = view, pose, texture(view.grey, view.usable)
        if view.index < self._due:
            return
        earlier, earlier_pose, earlier_detail = self._reference
        earlier_from_frame = other_from_frame(earlier_pose, pose)
        if not (shift := distance(earlier_from_frame, view.shape)) > LEAST_SHIFT:
            return
        detail = texture(view.grey, view.usable)
        carried = resample(earlier_detail, earlier_from_frame, view.shape)
        terms = [view.grey, detail, detail * detail, detail * carried, *_unexplained(view, earlier, earlier_from_frame)]
        self._sums = self._sums or [np.zeros(term.shape, np.float32) for term in terms]
        for term, total in zip(terms, self._sums, strict=True):
            cv2.accumulate(term, total)
        self._comparisons += 1
        self._due = view.index + 3 + self._comparisons // 2
        if shift > MOST_SHIFT * min(view.shape):
            self._reference = view, pose, detail

    def overlay(self) -> np.ndarray:
        """(h, w) uint8 at the working size: the overlay's mean grey levels, and 0 off it."""
        if self._comparisons < FEWEST_COMPARISONS:
            return np.zeros(self._darkest.shape, np.uint8)
        grey, detail, energy, explained, seen, darker, unlike = (total / self._comparisons for total in self._sums)
        kept, energy, explained = (cv2.blur(plane, (7, 7)) for plane in (detail * detail, energy, explained))
        steady = cv2.subtract(self._brightest, self._darkest) < STEADY
        outwards = np.abs(pixel_grid(grey.shape) / centre(grey.shape) - 1).max(-1)
        # In the middle, where a followed subject is, only a bold edge that never wavers will do.
        bold = cv2.morphologyEx(self._darkest, cv2.MORPH_GRADIENT, _disc(2)) > 2 * STEADY
        exact = (kept > 0.9 * energy) & bold & steady
        # Only an edge across the camera's path proves anything: a level horizon stays put in a pan.
        sharp = np.where(outwards > 0.8, kept > 0.7 * energy, exact) & (kept - explained > 0.35)
        sharp = cv2.morphologyEx(sharp.view(np.uint8), cv2.MORPH_OPEN, _disc(1))
        sharp &= cv2.boxFilter(sharp, cv2.CV_32F, (21, 21), normalize=False) >= FEWEST_PIXELS
        if explained[sharp == 0].sum() < 0.3 * energy[sharp == 0].sum():
            # On water, or when driving forward, it is the camera's path that is wrong.
            return np.zeros(grey.shape, np.uint8)
        unlike, darker = (resize(plane / np.maximum(seen, 0.3), grey.shape) for plane in (unlike, darker))
        near = cv2.dilate(sharp, _disc(8)) > 0
        opaque = _touching(sharp.view(bool) | steady & (near | (unlike > 0.2)), sharp.view(bool))
        # The camera may hold a subject as still as a logo, but not all of it: some detail neither stays nor pans.
        restless = cv2.blur(energy - np.maximum(kept, explained), (9, 9))
        opaque &= ~_touching(opaque, (restless > 0.3) & (outwards < 0.6)) | _touching(opaque, outwards > 0.97)
        spots = _spots(darker, self._brightest, (restless > 0.42) | (cv2.blur(unlike, (51, 51)) > 0.25))
        found = cv2.dilate(opaque.view(np.uint8), _disc(2)) | cv2.dilate(spots.view(np.uint8), _disc(3))
        return np.maximum(grey, 1).astype(np.uint8) * found


def _unexplained(view: View, earlier: View, earlier_from_frame: np.ndarray) -> list[np.ndarray]:
    """At half the size: where the earlier view shows the same place, where this one is darker, and where unlike."""
    half = view.shape[0] // 2, view.shape[1] // 2
    matrix, own = rescaled(earlier_from_frame, view.shape, half), resize(view.grey, half)
    carried = resample(resize(np.maximum(earlier.grey, 1), half), matrix, half, extend=False)
    seen = cv2.erode(np.minimum(carried, 1), None)
    carried = cv2.convertScaleAbs(carried, alpha=(cv2.mean(own, seen)[0] + 1) / (cv2.mean(carried, seen)[0] + 1))
    darker = own < cv2.convertScaleAbs(carried, alpha=0.92)
    return [seen, seen & darker, seen & (cv2.absdiff(own, carried) > STEADY // 2)]


def _touching(region: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The connected parts of a boolean image that hold a seed."""
    if not (region & seeds).any():
        return np.zeros_like(region)
    labels = cv2.connectedComponents(region.view(np.uint8))[1]
    return region & np.isin(labels, labels[seeds])


def _spots(darker: np.ndarray, brightest: np.ndarray, suspect: np.ndarray) -> np.ndarray:
    """The small, separate places that are nearly always `darker`, and never get as bright as their surroundings.

    Those that are mostly `suspect`, of being part of something larger that moves, are left out.
    """
    often, always = (
        cv2.morphologyEx((darker > share).view(np.uint8), cv2.MORPH_OPEN, _disc(2)) for share in (0.5, 0.85)
    )
    if not always.any():
        return always.view(bool)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(often)
    areas = stats[:, cv2.CC_STAT_AREA]
    spot = (areas < LARGEST_SPOT * darker.size) & (np.bincount(labels[always > 0], minlength=len(areas)) > areas / 4)
    dimmed = brightest < 0.9 * cv2.blur(brightest, (41, 41))
    spot &= np.bincount(labels[dimmed], minlength=len(areas)) > areas / 2
    spot &= np.bincount(labels[suspect], minlength=len(areas)) < areas / 2
    # At the border, what a near thing uncovers looks the same.
    spot[np.concatenate([[0], labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = False
    return spot[labels]


def _disc(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))


def shown(overlay: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """(h, w) bool: where a frame carries the overlay, which other footage of the same scene may lack."""
    overlay = cv2.resize(overlay, grey.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    covered = overlay > 0
    if covered.any() and np.corrcoef(overlay[covered], grey[covered])[0, 1] < 0.4:
        covered[:] = False
    return covered
