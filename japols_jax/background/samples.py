"""The bounded set of frames that a scene is learnt from."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, overlap
from japols_jax.imaging.resampling import resize
from japols_jax.runtime.spill import Deferred, Spilled, SpillFile
from japols_jax.segmentation.motion import Moving

DOUBTFUL = 100
"""`clean` is at most this on what is not foreground, yet unlike the model or moving: a shadow, water, a missed limb."""
SAME_PLACE = 0.7
"""Frames that overlap this much compete for one place's samples."""
FLASH = 25
"""A frame this many grey levels brighter than the one before is no sample of how the scene looks."""


@dataclass(frozen=True, eq=False)
class Sample:
    """A frame that the model keeps."""

    index: int
    scene: int
    scene_from_frame: np.ndarray
    """At the working size."""
    colour: Spilled
    """(h, w, 3) uint8 at the working size."""
    jpeg: Spilled
    """The frame at the input's size."""
    clean: Spilled | Deferred
    """uint8 on the coarse grid: 255 where the frame surely shows background, 0 where it must not be used."""

    @property
    def shape(self) -> Shape:
        return self.colour.shape[0], self.colour.shape[1]

    def grey_and_clean(self, above: int) -> tuple[np.ndarray, np.ndarray]:
        """The sample in grey, and a uint8 mask that is 1 where its `clean` level is `above` the given one."""
        grey = cv2.cvtColor(self.colour.get(), cv2.COLOR_RGB2GRAY)
        return grey, (resize(self.clean.get(), grey.shape) > above).view(np.uint8)

    def full(self) -> np.ndarray:
        return cv2.imdecode(self.jpeg.get(), cv2.IMREAD_COLOR_RGB)


@dataclass(frozen=True)
class Candidate:
    """A sample before the clip's end has told where it lies and which parts of it are clean."""

    index: int
    colour: Spilled
    jpeg: Spilled
    usable: Spilled
    maps: Spilled


@dataclass
class _Place:
    stride: int
    visits: int = 0
    kept: list[Candidate] = field(default_factory=list)


class Sampler:
    """Keeps at most `per_place` frames of each place, spread evenly over all the time spent there."""

    def __init__(self, spill: SpillFile, stride: int, per_place: int) -> None:
        self._shelf, self._stride, self._per_place = spill, stride, per_place
        self._places: list[_Place] = []
        self._ends: list[Candidate] = []
        self._place_from_scene = np.zeros((0, 3, 3))
        self._current, self._level = 0, 0.0
        self._last: Moving | None = None

    def offer(self, frame: Moving) -> None:
        fix, shape = frame.tracked.pose, frame.tracked.view.shape
        last_level, self._level = self._level, cv2.mean(frame.tracked.view.grey)[0]
        flash = not fix.is_keyframe and self._level > last_level + FLASH
        if fix.status != "ok" or fix.scene_from_frame is None or flash:
            return
        if self._last and self._last.tracked.pose.scene != fix.scene:
            self._end_scene()
        self._last = frame
        if (
            not self._places
            or overlap(self._place_from_scene[self._current] @ fix.scene_from_frame, shape) < SAME_PLACE
        ):
            shared = overlap(self._place_from_scene @ fix.scene_from_frame, shape)
            self._current = int(np.argmax(np.append(shared, SAME_PLACE)))
            if self._current == len(self._places):
                self._places.append(_Place(self._stride))
                self._place_from_scene = np.concatenate([self._place_from_scene, [np.linalg.inv(fix.scene_from_frame)]])
        place = self._places[self._current]
        if place.visits % place.stride == 0:
            place.kept.append(self._keep(frame))
            if len(place.kept) > self._per_place:
                place.kept, place.stride = place.kept[::2], 2 * place.stride
        place.visits += 1

    def finish(self) -> dict[int, Candidate]:
        """The samples by frame index, in order."""
        self._end_scene()
        return dict(sorted((candidate.index, candidate) for candidate in self._ends))

    def _end_scene(self) -> None:
        kept = [candidate for place in self._places for candidate in place.kept]
        if self._last and all(candidate.index != self._last.tracked.view.index for candidate in kept):
            kept.append(self._keep(self._last))
        self._ends += kept
        self._places, self._place_from_scene, self._last = [], np.zeros((0, 3, 3)), None

    def _keep(self, frame: Moving) -> Candidate:
        view = frame.tracked.view
        options = [cv2.IMWRITE_JPEG_QUALITY, 96, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(view.full, cv2.COLOR_RGB2BGR), options)[1]
        return Candidate(view.index, *map(self._shelf.put, (view.colour, jpeg, view.usable, frame.maps)))
