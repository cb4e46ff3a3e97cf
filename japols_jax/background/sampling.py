"""The bounded set of frames that a scene is learnt from."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, overlap
from japols_jax.motion.features import MotionFeatures
from japols_jax.streams import Store, Stored
from japols_jax.tracking.keyframe import distance
from japols_jax.tracking.poses import FramePose, linked, other_from_frame

SAME_PLACE = 0.7
"""Frames that overlap this much compete for one place's samples."""
SLOW = 6.0
"""Pixels: a bridged frame that is further than this from the last is blurred, and too roughly placed."""
FLASH = 25
"""A frame this many grey levels brighter than the one before is no sample of how the scene looks."""


@dataclass(frozen=True)
class Kept:
    """What is kept of a frame until the clip's end tells where it lies."""

    index: int
    colour: Stored
    jpeg: Stored
    usable: Stored
    motion: Stored


@dataclass
class _Place:
    stride: int
    visits: int = 0
    kept: list[Kept] = field(default_factory=list)


class Sampler:
    """Keeps at most `per_place` frames of each place, spread evenly over all the time spent there."""

    def __init__(self, store: Store, stride: int, per_place: int) -> None:
        self._store, self._stride, self._per_place = store, stride, per_place
        self._places: list[_Place] = []
        self._ends: list[Kept] = []
        self._place_from_scene = np.zeros((0, 3, 3))
        self._current, self._level = 0, 0.0
        self._last: MotionFeatures | None = None
        self._before: FramePose | None = None

    def offer(self, frame: MotionFeatures) -> None:
        pose, shape = frame.tracked.pose, frame.tracked.view.shape
        last_level, self._level = self._level, cv2.mean(frame.tracked.view.grey)[0]
        flash = not pose.is_keyframe and self._level > last_level + FLASH
        before, self._before = self._before, pose
        if pose.scene_from_frame is None or flash or not (pose.status == "ok" or _resting(before, pose, shape)):
            return
        if self._last and self._last.tracked.pose.scene != pose.scene:
            self._end_scene()
        self._last = frame
        if (
            not self._places
            or overlap(self._place_from_scene[self._current] @ pose.scene_from_frame, shape) < SAME_PLACE
        ):
            shared = overlap(self._place_from_scene @ pose.scene_from_frame, shape)
            self._current = int(np.argmax(np.append(shared, SAME_PLACE)))
            if self._current == len(self._places):
                self._places.append(_Place(self._stride))
                self._place_from_scene = np.concatenate(
                    [self._place_from_scene, [np.linalg.inv(pose.scene_from_frame)]]
                )
        place = self._places[self._current]
        if place.visits % place.stride == 0:
            place.kept.append(self._keep(frame))
            if len(place.kept) > self._per_place:
                place.kept, place.stride = place.kept[::2], 2 * place.stride
        place.visits += 1

    def finish(self) -> dict[int, Kept]:
        """The samples by frame index, in order."""
        self._end_scene()
        return dict(sorted((candidate.index, candidate) for candidate in self._ends))

    def _end_scene(self) -> None:
        kept = [candidate for place in self._places for candidate in place.kept]
        if self._last and all(candidate.index != self._last.tracked.view.index for candidate in kept):
            kept.append(self._keep(self._last))
        self._ends += kept
        self._places, self._place_from_scene, self._last = [], np.zeros((0, 3, 3)), None

    def _keep(self, frame: MotionFeatures) -> Kept:
        view = frame.tracked.view
        return Kept(view.index, *map(self._store, (view.colour, as_jpeg(view.full), view.usable, frame.channels)))


def as_jpeg(full: np.ndarray) -> np.ndarray:
    """The bytes in which a sample keeps its RGB frame."""
    options = [cv2.IMWRITE_JPEG_QUALITY, 96, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", cv2.cvtColor(full, cv2.COLOR_RGB2BGR), options)[1]


def _resting(before: FramePose | None, pose: FramePose, shape: Shape) -> bool:
    """Whether a camera that could not be measured, as before plain sky or water, is taken to be about still."""
    return before is not None and linked(before, pose) and distance(other_from_frame(before, pose), shape) < SLOW
