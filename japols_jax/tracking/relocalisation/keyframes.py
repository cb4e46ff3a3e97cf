"""Guessing a frame's pose with no training: on from the last frame, or from SIFT matches with keyframes."""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import chain

import numpy as np

from japols_jax.geometry.homography import resizing, transform_points
from japols_jax.imaging.features import Features, describe, homography_from_matches, match_exactly
from japols_jax.imaging.resampling import resize
from japols_jax.imaging.views import View, working_shape
from japols_jax.model import Sample
from japols_jax.tracking.relocalisation.landmarks import Guess, Landmarks, Match, landmark_image, remoteness

SPACING = 0.25
"""Every sample has a keyframe within this `remoteness`."""
FEATURES = 500
COARSE_LINES = 128
BATCH, TRIED = 6, 2
"""Keyframes are described and matched this many at a time, and the best of each batch are tried."""


class Keyframes:
    """A well-spaced subset of the samples, each described when a search first reaches it."""

    def __init__(self, landmarks: Landmarks) -> None:
        self._landmarks = landmarks
        self._features = cache(_describe)

    def propose(self, view: View, last: Match | None, step: np.ndarray | None) -> Iterator[Guess]:
        """Guesses, the cheapest first, given the `last` frame that was placed and the camera's `step` up to it."""
        if last is not None:
            scene, pose = last.sample.scene, last.scene_from_frame
            if step is not None:
                yield from self._landmarks.near(scene, pose @ step, view.shape)
            yield from self._landmarks.near(scene, pose, view.shape)
        features, keyframes = _coarse_features(view), self._in_order(last)
        for start in range(0, len(keyframes) if len(features.points) else 0, BATCH):
            batch = [(key, match_exactly(features, self._features(key))) for key in keyframes[start : start + BATCH]]
            for key, matches in sorted(batch, key=lambda entry: -len(entry[1][0]))[:TRIED]:
                if (key_from_frame := homography_from_matches(*matches)) is not None:
                    yield Guess(key, key.scene_from_frame @ key_from_frame)

    def _in_order(self, last: Match | None) -> list[Sample]:
        """All keyframes, those nearest in time to the last matched sample first."""
        time = last.sample.index if last else 0
        return sorted(self._keyframes, key=lambda key: abs(key.index - time))

    @cached_property
    def _keyframes(self) -> list[Sample]:
        return list(chain.from_iterable(map(self._spaced, range(len(self._landmarks.samples)))))

    def _spaced(self, scene: int) -> Iterator[Sample]:
        samples, shape = self._landmarks.samples[scene], self._landmarks.shape
        poses, served = np.stack([sample.scene_from_frame for sample in samples]), np.zeros(len(samples), bool)
        # The clip's two ends come first, since no other sample sees as far that way.
        for index in (0, len(samples) - 1, *range(len(samples))):
            if not served[index]:
                served |= remoteness(np.linalg.inv(poses[index]) @ poses, shape, shape) < SPACING
                yield samples[index]


def _coarse_features(view: View) -> Features:
    """A view's coarser features, which cost a quarter as much and are enough for a guess."""
    small = working_shape(view.shape, COARSE_LINES)
    features = describe(resize(view.grey, small), resize(view.usable, small), FEATURES)
    return features._replace(points=transform_points(resizing(small, view.shape), features.points))


def _describe(sample: Sample) -> Features:
    return describe(*landmark_image(sample), FEATURES)
