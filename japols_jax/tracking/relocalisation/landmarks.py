"""A model's samples as landmarks: which one lies nearest to a pose, and whether a frame really shows it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import (
    Shape,
    coverage,
    inside,
    magnification,
    remoteness,
    transform_points,
)
from japols_jax.imaging.contrast import normalise_contrast
from japols_jax.imaging.resampling import resize_mask
from japols_jax.imaging.views import View
from japols_jax.model import Sample
from japols_jax.tracking.registration import WINDOW, Anchor, anchor, register

LEAST_SHARED = 0.12
"""A frame is placed while this share of it lies in a sample, or this share of a sample in it."""
MOST_DOUBT = 2.5
"""A part of a sample serves as a landmark up to this `Sample.doubt`."""
FEWEST_INLIERS = 20
"""Points of a sample that must be found where the homography puts them."""


class Guess(NamedTuple):
    """A pose to check, and the sample to check it against."""

    sample: Sample
    scene_from_frame: np.ndarray


@dataclass(frozen=True)
class Match:
    """A frame registered against a sample."""

    view: View
    sample: Sample
    scene_from_frame: np.ndarray
    inlier_ratio: float
    """The share of the sample's visible background that is where the pose says."""
    error: float
    """The median residual, in the frame's working pixels."""


Proposer = Callable[[View, Match | None, np.ndarray | None], Iterable[Guess]]
"""A view, the last frame placed and the camera's step up to that one, to guesses. Later guesses may cost more."""


class Landmarks:
    """Only the few samples in use are held in memory."""

    def __init__(self, samples: Sequence[Sequence[Sample]], shape: Shape) -> None:
        self.samples, self.shape = samples, shape
        self._sample_from_scene = [np.linalg.inv([sample.scene_from_frame for sample in scene]) for scene in samples]
        self._anchor = lru_cache(32)(_anchor)

    def near(self, scene: int, scene_from_frame: np.ndarray, shape: Shape, count: int = 1) -> list[Guess]:
        """The pose paired with each of the `count` samples nearest to it, the nearest first."""
        distances = remoteness(self._sample_from_scene[scene] @ scene_from_frame, shape, self.shape)
        nearest = np.argsort(distances, kind="stable")[:count]
        return [Guess(self.samples[scene][index], scene_from_frame) for index in nearest if distances[index] < 3]

    def check(self, guess: Guess, view: View, image: np.ndarray) -> Match | None:
        """Refine a guess on the view's contrast-normalised `image`. None where too little of the sample is found."""
        sample, fixed = guess.sample, self._anchor(guess.sample)
        frame_from_sample = np.linalg.solve(guess.scene_from_frame, sample.scene_from_frame)
        expected = transform_points(frame_from_sample, fixed.points)
        seen = np.flatnonzero(inside(expected, view.shape, WINDOW / 2))
        # A point behind a letterbox bar, or in what the user ignores, is no evidence either way.
        seen = seen[view.usable[tuple(expected[seen, ::-1].astype(int).T)] > 0]
        in_view = replace(fixed, points=fixed.points[seen], weights=fixed.weights[seen])
        found = register(in_view, image, np.linalg.inv(frame_from_sample), trusted=True)
        if found is None or found.inliers.sum() < FEWEST_INLIERS:
            return None
        sample_from_frame = found.anchor_from_frame
        zoom = float(magnification(sample_from_frame, view.shape))
        shared = (
            coverage(sample_from_frame, view.shape, self.shape),
            coverage(frame_from_sample, self.shape, view.shape),
        )
        if max(shared) < LEAST_SHARED or not np.isfinite(zoom):
            return None
        return Match(view, sample, sample.scene_from_frame @ sample_from_frame, found.inlier_ratio, found.error / zoom)


def landmark_image(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The sample in grey, and a uint8 mask of the parts that can serve as landmarks."""
    grey = cv2.cvtColor(np.asarray(sample.colour), cv2.COLOR_RGB2GRAY)
    return grey, resize_mask(sample.shows_background(MOST_DOUBT), grey.shape).view(np.uint8)


def _anchor(sample: Sample) -> Anchor:
    grey, usable = landmark_image(sample)
    return anchor(normalise_contrast(grey), usable)
