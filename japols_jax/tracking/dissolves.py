"""Finding dissolves, through which points can be tracked from one scene into another."""

from collections import deque
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import overlap, rescaled
from japols_jax.imaging.resampling import resample, resize
from japols_jax.imaging.views import View

LAGS = (8, 16, 32, 64, 128)
"""A frame is compared with those this long before, which bounds a dissolve's length."""
EVERY = 3
"""Frames between searches, and the length of the steady stretch that ends a dissolve."""
ANOTHER_PICTURE = 0.5
"""The `_likeness` below which two frames may show two scenes."""
BLEND = 0.7
"""The share of a frame's detail that two others must explain. Behind a passing object, they explain half."""


class _Past(NamedTuple):
    number: int
    thumbnail: np.ndarray
    scene_from_frame: np.ndarray
    """Between thumbnails."""


class DissolveFinder:
    """Watches one scene's frames go by."""

    def __init__(self) -> None:
        self._past: deque[_Past] = deque(maxlen=LAGS[-1] + 1)

    def watch(self, view: View, scene_from_frame: np.ndarray) -> int | None:
        """If a dissolve has just ended, the index of its first frame."""
        small = max(view.shape[0] // 4, 24), max(view.shape[1] // 4, 24)
        now = _Past(view.index, resize(view.grey, small), rescaled(scene_from_frame, view.shape, small))
        self._past.append(now)
        if view.index % EVERY or len(self._past) <= 2 * EVERY:
            return None
        lag = self._lag_of_another_picture()
        if lag is None or _likeness(self._past[-1 - EVERY], now) < 0.8:
            return None
        past = list(self._past)[-2 * lag - 1 :]
        past = list(compress(past, _share_view(past, now)))
        if (ramp := _ramp(past)) is None:
            return None
        first, last = ramp
        if any(
            _is_blend(past[first], past[round(first + share * (last - first))], past[last]) for share in (0.5, 0.4, 0.6)
        ):
            return past[first + 1].number
        # Something has come to stay. That need not be examined again.
        while self._past[0].number < past[last].number:
            self._past.popleft()
        return None

    def _lag_of_another_picture(self) -> int | None:
        now, lags = self._past[-1], sorted({min(lag, len(self._past) - 1) for lag in LAGS})
        others = [self._past[-1 - lag] for lag in lags]
        candidates = list(compress(zip(lags, others, strict=True), _share_view(others, now)))
        # In most clips the longest lag settles it.
        if not candidates or _likeness(candidates[-1][1], now) > ANOTHER_PICTURE / 2:
            return None
        return next((lag for lag, other in candidates if _likeness(other, now) <= ANOTHER_PICTURE / 2), None)


def _share_view(others: list[_Past], frame: _Past) -> np.ndarray:
    poses = np.array([other.scene_from_frame for other in others])
    return overlap(np.linalg.solve(frame.scene_from_frame, poses), frame.thumbnail.shape) > 0.4


def _seen_from(frame: _Past, other: _Past) -> tuple[np.ndarray, np.ndarray]:
    """The `other` thumbnail in a frame's plane as float32, and a boolean image of where it reaches."""
    matrix, shape = np.linalg.solve(other.scene_from_frame, frame.scene_from_frame), frame.thumbnail.shape
    reaches = resample(np.full(shape, 255, np.uint8), matrix, shape, extend=False) == 255
    return resample(other.thumbnail, matrix, shape).astype(np.float32), reaches


def _detail(image: np.ndarray) -> np.ndarray:
    return cv2.boxFilter(image, cv2.CV_32F, (3, 3)) - cv2.boxFilter(image, cv2.CV_32F, (11, 11))


def _likeness(other: _Past, frame: _Past) -> float:
    """The median of the local correlation, in which a banner counts for no more than its area."""
    carried, reaches = _seen_from(frame, other)
    a, b = _detail(carried), _detail(frame.thumbnail)
    shared, energy = (cv2.blur(product, (11, 11))[::4, ::4][reaches[::4, ::4]] for product in (a * b, a * a + b * b))
    # Where both are plain, nothing has changed.
    return float(np.median((2 * shared + 1) / (energy + 1))) if len(shared) else 1.0


def _ramp(past: list[_Past]) -> tuple[int, int] | None:
    """The positions of the last frame before, and the first after, the picture's change from `past[0]` to `past[-1]`.

    None while it is still changing. The pictures are blurred, since the poses can follow only one of two scenes.
    """
    middle = past[len(past) // 2]
    pictures, reaches = zip(*(_seen_from(middle, frame) for frame in past), strict=True)
    shared = np.all(reaches, 0)
    if len(past) <= 2 * EVERY or shared.mean() < 0.2:
        return None
    levels = np.array([cv2.blur(picture, (7, 7))[shared] for picture in pictures])
    change = levels[-1] - levels[0]
    progress = (levels - levels[0]) @ change / (change @ change + 1e-6)
    first, last = np.flatnonzero(progress <= 0.25)[-1], len(past) - 1 - np.argmin(progress[::-1] >= 0.75) + 1
    if not first < last < len(past):
        return None
    slope = (progress[last] - progress[first]) / (last - first)
    while first > 0 and progress[first] - progress[max(first - 2, 0)] > slope / 2:
        first -= 1
    while last < len(past) - 2 and progress[last + 2] - progress[last] > slope / 2:
        last += 1
    return (int(first), int(last)) if last < len(past) - 2 and last > first + 1 else None


def _is_blend(before: _Past, frame: _Past, after: _Past) -> bool:
    """Whether a frame is a weighted sum of two unrelated ones, each allowed to shift a little."""
    if _likeness(before, after) > ANOTHER_PICTURE:
        return False
    (first, first_reaches), (second, second_reaches) = (_seen_from(frame, other) for other in (before, after))
    overlay = cv2.dilate(cv2.absdiff(before.thumbnail, after.thumbnail), None) < 8
    shared, reach = (
        first_reaches & second_reaches & ~cv2.dilate(overlay.view(np.uint8), None, iterations=3).view(bool),
        4,
    )
    own = (_detail(frame.thumbnail) * shared)[reach:-reach, reach:-reach]
    layers = []
    for layer in map(_detail, (first, second)):
        x, y = cv2.minMaxLoc(cv2.matchTemplate(layer, own, cv2.TM_CCORR))[3]
        layers.append(layer[y : y + own.shape[0], x : x + own.shape[1]])
    shared = shared[reach:-reach, reach:-reach]
    design, own = np.stack(layers, -1)[shared], own[shared]
    weights = np.linalg.lstsq(design, own)[0]
    unexplained = np.square(own - design @ weights).sum()
    # A crowd that drifts by is a blend too, but of one picture, shifted both ways.
    (first_first, first_second), (_, second_second) = design.T @ design
    unrelated = first_second < 0.3 * np.sqrt(first_first * second_second)
    return bool(unrelated and weights.min() > 0.2 and unexplained < (1 - BLEND) * (own @ own))
