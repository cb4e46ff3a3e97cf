"""An action picture: each object's poses along its path, on the panorama."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import cv2
import numpy as np

from japols_jax.geometry.boxes import Box, grown
from japols_jax.geometry.homography import corners, transform_points
from japols_jax.imaging.resampling import remap
from japols_jax.results import Panorama, Pose, Separation, TrackedObject
from japols_jax.streams import Store, Stored, in_memory

STRIDE = 0.2
"""An object is cut out again once it has moved by this share of its box's shorter side."""
GAP = 0.08
"""The space between poses, as a share of the square root of their area."""
_MARGIN = 6
"""Pixels of background round a cut-out, by which its exposure is matched."""


@dataclass(frozen=True)
class Cutout:
    """One object in one frame."""

    id: int
    pose: Pose
    centre: np.ndarray
    corner: tuple[int, int]
    """The frame's (x, y) of the first pixel."""
    pixels: Stored
    """(h, w, 4) uint8 RGBA."""
    area: int
    whole: bool
    """False where the frame's border cuts the object, or its mask is in pieces."""


class Cutouts:
    """Collects objects while the frames stream past. One that stands still adds nothing."""

    def __init__(self, store: Store = in_memory) -> None:
        self.found: list[Cutout] = []
        self._store, self._last = store, dict[int, Cutout]()

    def add(self, result: Separation) -> None:
        for found in result.objects if result.pose.scene_from_frame is not None else ():
            if self._has_moved(found, result):
                self._last[found.id] = self._cut(found, result)
                self.found.append(self._last[found.id])

    def in_scene(self, scene: int) -> list[Cutout]:
        return [cutout for cutout in self.found if cutout.pose.scene == scene]

    def _has_moved(self, found: TrackedObject, result: Separation) -> bool:
        last = self._last.get(found.id)
        if last is None or last.pose.scene != result.pose.scene:
            return True
        frame_from_last = np.linalg.solve(
            np.asarray(result.pose.scene_from_frame), np.asarray(last.pose.scene_from_frame)
        )
        moved = np.linalg.norm(transform_points(frame_from_last, last.centre[None])[0] - found.centre)
        return not moved < max(STRIDE * min(found.mask.shape), 4)

    def _cut(self, found: TrackedObject, result: Separation) -> Cutout:
        (left, top, width, height), box = found.box, grown(found.slices, _MARGIN)
        pixels = cv2.cvtColor(result.frame[box], cv2.COLOR_RGB2RGBA)
        pixels[..., 3] = 0
        pixels[top - box[0].start :, left - box[1].start :][:height, :width, 3][found.mask] = 255
        whole = min(left, top, result.mask.shape[1] - left - width, result.mask.shape[0] - top - height) > 1
        pieces = cv2.connectedComponentsWithStats(found.mask.astype(np.uint8))[2][1:, cv2.CC_STAT_AREA]
        whole = whole and bool(pieces.max() > 0.9 * found.area)
        corner = box[1].start, box[0].start
        return Cutout(found.id, result.pose, found.centre, corner, self._store(pixels), found.area, whole)


def action_picture(panorama: Panorama, cutouts: Iterable[Cutout], colour: Callable[[int], Sequence[int]]) -> np.ndarray:
    """The panorama's image with its scene's `cutouts`, in order of time, and their paths in each id's `colour`."""
    tracks = [
        list(track) for _, track in groupby(sorted(cutouts, key=lambda cutout: cutout.id), lambda cutout: cutout.id)
    ]
    tracks.sort(key=lambda track: -sum(cutout.area for cutout in track))
    image, taken = panorama.image.copy(), np.zeros(panorama.seen.shape, np.uint8)
    for track in tracks:
        _draw_path(
            image, np.array([panorama.from_frame(cutout.centre, cutout.pose) for cutout in track]), colour(track[0].id)
        )
    # The objects take turns, so that those who follow one path all appear along it.
    waiting = [_presentable(track) for track in tracks]
    while waiting:
        waiting = [track for track in waiting if any(_paste(image, taken, panorama, cutout) for cutout in track)]
    return cv2.copyTo(image, panorama.seen.view(np.uint8))


def with_objects_once(panorama: Panorama, cutouts: Iterable[Cutout]) -> np.ndarray:
    """The panorama's image with each object of its scene's `cutouts` in its largest pose that covers no other."""
    image, taken, drawn = panorama.image.copy(), np.zeros(panorama.seen.shape, np.uint8), set()
    for cutout in sorted(cutouts, key=lambda cutout: (not cutout.whole, -cutout.area)):
        if cutout.id not in drawn and _paste(image, taken, panorama, cutout):
            drawn.add(cutout.id)
    return cv2.copyTo(image, panorama.seen.view(np.uint8))


def _presentable(track: Sequence[Cutout]) -> Iterator[Cutout]:
    """Those that are whole, and not much smaller than those before and after; failing that, the largest."""
    areas = np.array([cutout.area for cutout in track])
    usual = [np.percentile(areas[max(at - 6, 0) : at + 7], 75) for at in range(len(track))]
    good = [cutout for cutout, area in zip(track, usual, strict=True) if cutout.whole and cutout.area >= 0.7 * area]
    return iter(good or [track[int(areas.argmax())]])


def _draw_path(image: np.ndarray, points: np.ndarray, colour: Sequence[int]) -> None:
    """It is broken where the points are unknown, and where they leap across a full turn's join."""
    joined = np.linalg.norm(np.diff(points, axis=0), axis=1) < max(image.shape) / 2
    # A mask's centre jumps as limbs come and go.
    for _ in range(3):
        between = (points[:-2] + 2 * points[1:-1] + points[2:]) / 4
        points[1:-1] = np.where((joined[:-1] & joined[1:])[:, None], between, points[1:-1])
    steps = np.stack([points[:-1], points[1:]], 1)[joined].clip(-1e6, 1e6)
    thickness = max(round(min(image.shape[:2]) / 300), 1)
    cv2.polylines(image, list(np.rint(16 * steps).astype(np.int32)), False, tuple(colour), thickness, cv2.LINE_AA, 4)


def _paste(image: np.ndarray, taken: np.ndarray, panorama: Panorama, cutout: Cutout) -> bool:
    """Draw the cut-out, unless it would touch what is `taken` or leave the picture."""
    box = _box(panorama, cutout)
    if box is None or taken[box].mean() > 0.7:
        return False
    pixels = np.asarray(cutout.pixels)
    positions = panorama.to_frame(np.mgrid[box][::-1].transpose(1, 2, 0), cutout.pose) - cutout.corner
    warped = remap(
        cv2.copyMakeBorder(pixels, 1, 1, 1, 1, cv2.BORDER_CONSTANT), np.nan_to_num(positions + 1).astype(np.float32)
    )
    alpha = cv2.GaussianBlur(warped[..., 3], (3, 3), 0) / np.float32(255)
    solid = alpha > 0.5
    if not solid.any() or taken[box][solid].any() or panorama.seen[box][solid].mean() < 0.98:
        return False
    round_it = (alpha == 0) & warped.any(-1) & panorama.seen[box]
    levels = [
        np.median(picture[round_it][:, :3]) + 8 if round_it.any() else 1 for picture in (panorama.image[box], warped)
    ]
    colours = cv2.convertScaleAbs(warped[..., :3], alpha=float(np.clip(levels[0] / levels[1], 0.75, 1.33)))
    image[box] = cv2.blendLinear(colours, image[box], alpha, 1 - alpha)
    gap = max(round(GAP * np.sqrt(solid.sum())), 2)
    taken[grown(box, gap)] |= _widened(solid, box, gap, taken.shape)
    return True


def _widened(solid: np.ndarray, box: Box, gap: int, shape: tuple[int, ...]) -> np.ndarray:
    """`solid` and the `gap` round it, within the box grown by that gap."""
    padding = [(min(span.start, gap), min(side - span.stop, gap)) for span, side in zip(box, shape, strict=True)]
    return cv2.dilate(np.pad(solid, padding).view(np.uint8), np.ones((2 * gap + 1,) * 2, np.uint8))


def _box(panorama: Panorama, cutout: Cutout) -> Box | None:
    """Where the cut-out lies in the image. None beyond a plane's horizon, and across a full turn's join."""
    ends = corners((cutout.pixels.shape[0], cutout.pixels.shape[1])) + cutout.corner
    points = panorama.from_frame(np.concatenate([ends, (ends + np.roll(ends, 1, 0)) / 2]), cutout.pose)
    height, width = panorama.seen.shape
    if np.isnan(points).any() or (panorama.projection == "sphere" and np.ptp(points[:, 0]) > 0.9 * width):
        return None
    (left, top), (right, bottom) = np.clip([points.min(0), points.max(0) + 2], 0, (width, height)).astype(int).tolist()
    return (slice(top, bottom), slice(left, right)) if left < right and top < bottom else None
