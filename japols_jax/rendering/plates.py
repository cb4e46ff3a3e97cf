"""Filling a frame's holes from a scene's samples, by the camera's homographies alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, coverage, magnification, resizing, translation
from japols_jax.geometry.projections import Plane
from japols_jax.imaging.resampling import resample, resize
from japols_jax.model import OVERRULED, Sample
from japols_jax.rendering.blending import RING, levelled, matched, paste
from japols_jax.rendering.compositing import CELL, DOUBTS, Painting, cells
from japols_jax.rendering.holes import Plate, grid_of, on_grid, widened, with_clear
from japols_jax.tracking.poses import Tracked

MOST_CANDIDATES, NEAREST = 40, 8
DECODED = 16
"""How many samples stay in memory at the input's size."""


class Samples:
    """Each scene's samples, as they bear on a frame. `new_footage` is any but the clip that they are from.

    Those within `beyond` frames of a frame of that clip are passed over.
    """

    def __init__(self, scenes: Sequence[Sequence[Sample]], new_footage: bool, decoded: int = DECODED) -> None:
        self._scenes, self._new_footage = scenes, new_footage
        self._poses = [np.array([sample.scene_from_frame for sample in samples]) for samples in scenes]
        self._full, self._cells = lru_cache(decoded)(Sample.full), lru_cache(64)(_cells)

    def references(self, frame: Tracked, count: int, beyond: int) -> list[np.ndarray]:
        """Up to `count` samples on the frame's grid, as `with_clear` gives them."""
        found, grid = self._near(frame, beyond), grid_of(frame.view.shape)
        references = []
        # Not neighbours in time, in all of which a shadow would lie alike.
        for sample in found[:: int(np.clip(len(found) // count, 1, 3))][:count]:
            own, sample_from_scene = self._cells(sample), np.linalg.inv(sample.scene_from_frame)
            matrix = resizing(sample.shape, own.shape) @ sample_from_scene @ _scene_from(frame, grid)
            references.append(resample(own, matrix, grid, extend=False))
        return references

    def paint(self, frame: Tracked, plate: Plate, beyond: int = 0, quick: bool = False) -> None:
        """Fill what the samples show of the plate's hole, in place. If `quick`, each place is painted from one."""
        if plate.hole.any() and (found := self._near(frame, beyond)):
            # Many faint layers average the noise away. They would blur what is not well aligned, and be slow on large
            # holes.
            opacity = float(np.clip(max(quick, 2 * (frame.pose.error or 0), 10 * plate.hole.mean()), 0.22, 1))
            _paint(plate, _scene_from(frame, plate.full.shape), found, self._full, opacity)

    def _near(self, frame: Tracked, beyond: int) -> list[Sample]:
        view, pose = frame.view, frame.pose
        if not pose.recognised or pose.scene_from_frame is None:
            return []
        time = None if self._new_footage else view.index
        found = _nearby(self._scenes[pose.scene], self._poses[pose.scene], pose.scene_from_frame, view.shape, time)
        return [sample for sample in found if time is None or abs(sample.index - time) > beyond][:MOST_CANDIDATES]


def _scene_from(frame: Tracked, shape: tuple[int, ...]) -> np.ndarray:
    """From the pixels of the frame at that `shape`."""
    return np.asarray(frame.pose.scene_from_frame) @ resizing(shape, frame.view.shape)


def _nearby(
    samples: Sequence[Sample], poses: np.ndarray, scene_from_frame: np.ndarray, shape: Shape, time: int | None
) -> list[Sample]:
    """The samples that see part of a frame, best first: not enlarged, and near in `time` or, without one, in place."""
    sample_from_frame = np.linalg.solve(poses, scene_from_frame)
    zoom = magnification(sample_from_frame, shape)
    close = np.flatnonzero((zoom > 0.2) & (zoom < 5))
    shared = coverage(sample_from_frame[close], shape, samples[0].shape)
    close, shared = close[shared > 0.1], shared[shared > 0.1]
    apart = 50 * (1 - shared) if time is None else np.abs([samples[index].index - time for index in close.tolist()])
    cost = (apart + 5) / np.minimum(zoom[close], 1) ** 4
    return [samples[index] for index in close[np.argsort(cost)]]


def _cells(sample: Sample) -> np.ndarray:
    return with_clear(np.asarray(sample.colour), on_grid(~np.asarray(sample.background), grid_of(sample.shape)))


def as_whole(sample: Sample) -> Sample:
    """A sample whose foreground has been painted out, to be read everywhere."""
    shape = sample.background.shape
    return replace(sample, background=np.broadcast_to(True, shape), doubt=np.broadcast_to(np.float16(0), shape))


def _paint(
    plate: Plate,
    scene_from_pixels: np.ndarray,
    samples: Sequence[Sample],
    full: Callable[[Sample], np.ndarray],
    opacity: float,
) -> None:
    for region in plate.regions():
        rows, columns = region.pixels
        plane = Plane(region.shape, scene_from_pixels @ translation(columns.start, rows.start))
        wanted = region.enlarged(widened(plate.hole[region.cells], RING) * 255)
        patch, weight = _behind(plate.full[region.pixels], wanted, opacity, plane, samples, full)
        painted = 1 - widened((region.reduced(widened((weight < 0.05) * np.uint8(255))) > 0).view(np.uint8))
        paste(plate, region, matched(plate, region, levelled(plate, region, patch, painted), painted), painted)


def _behind(
    patch: np.ndarray,
    alpha: np.ndarray,
    opacity: float,
    plane: Plane,
    samples: Sequence[Sample],
    full: Callable[[Sample], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """What the samples show of the `patch` where `alpha` is not zero, and with what weight."""
    grid = cells(alpha.shape)
    padding = (0, grid[0] * CELL - alpha.shape[0], 0, grid[1] * CELL - alpha.shape[1], cv2.BORDER_REPLICATE)
    hole, surround = (resize(cv2.copyMakeBorder(image, *padding), grid) for image in (alpha, patch))
    painting, layers = Painting(plane, full, surround, cv2.dilate(hole, None) > 0), 0
    for doubt in np.minimum(DOUBTS, 0.9 * OVERRULED).tolist():
        # Beyond the nearest few, neighbours in time show much the same.
        for sample in [*samples[:NEAREST], *samples[NEAREST :: max(len(samples) // NEAREST, 1)]]:
            if painting.open.max() < 0.2:
                break
            layers += painting.paint(
                sample,
                opacity=opacity if layers * opacity < 1.7 else 1,
                least_share=0.01 * (doubt == DOUBTS[0]),
                most_doubt=doubt,
            )
            if opacity == 1 or layers * opacity >= 1.7:
                painting.open[painting.open < 0.75] = 0
        painting.open[painting.open < 0.8] = 0
    return painting.result()
