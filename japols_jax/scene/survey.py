"""The first pass over a clip: the camera's path, what moves, and the frames to learn from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from japols_jax.alignment.camera_path import CameraPath
from japols_jax.alignment.tracking import Fix, Tracked
from japols_jax.config import Config
from japols_jax.foreground import pauses
from japols_jax.foreground.motion import coarse_shape, measure_motion
from japols_jax.foreground.overlays import OverlayFinder
from japols_jax.geometry.homography import Shape, rescaled, resize
from japols_jax.scene.samples import Candidate, Sample, Sampler
from japols_jax.shelf import Shelf, Stored
from japols_jax.streams import ahead

MOST_REMEMBERED = 12_000
"""A longer clip has its flow measured again in the second pass, which bounds the temporary file at about 2 GB."""


@dataclass(frozen=True)
class Survey:
    size: Shape
    """The input's."""
    shape: Shape
    """The working size."""
    fixes: list[Fix]
    samples: list[Sample]
    """Their `clean` maps rest on motion alone."""
    sample_maps: dict[int, Stored]
    """The samples' motion maps, by frame index."""
    maps: list[Stored] | None
    """Every frame's motion maps, unless there are too many."""
    overlay: np.ndarray
    """A burnt-in caption or logo, as `OverlayFinder.overlay` gives it."""


def survey(frames: Iterable[Tracked], config: Config) -> Survey:
    shelf, path, overlays = Shelf(), CameraPath(config.alignment.close_loops), OverlayFinder()
    sampler = Sampler(shelf, config.atlas.sample_stride, config.atlas.samples_per_place)
    maps, summaries = [], []
    for frame in measure_motion(ahead(path.record(frames)), config.foreground):
        sampler.offer(frame)
        overlays.watch(frame.tracked)
        summaries.append(shelf.put(pauses.summarise(frame.maps)))
        if len(maps) < MOST_REMEMBERED:
            maps.append(shelf.put(frame.maps))
    fixes = path.finish()
    candidates, overlay = sampler.finish(), overlays.overlay()

    clean = {candidate.index: _usable(candidate, overlay, shelf) for candidate in candidates}
    if config.atlas.exclude_foreground:
        for order in (range(len(fixes)), range(len(fixes))[::-1]):
            for index, suspect in zip(
                order, pauses.suspicion(_steps(order, fixes, summaries, path.shape)), strict=True
            ):
                if index in clean:
                    # Never quite zero: where every sample is suspect, the least suspect ones are still used.
                    unsuspected = (255 - 254 * cv2.dilate(suspect, None)).astype(np.uint8)
                    clean[index] = shelf.put(np.minimum(clean[index].get(), unsuspected))
    samples = [
        Sample(
            candidate.index, fix.scene, fix.scene_from_frame, candidate.colour, candidate.jpeg, clean[candidate.index]
        )
        for candidate in candidates
        if (fix := fixes[candidate.index]).scene_from_frame is not None
    ]
    sample_maps = {candidate.index: candidate.maps for candidate in candidates}
    return Survey(
        path.size, path.shape, fixes, samples, sample_maps, maps if len(maps) == len(fixes) else None, overlay
    )


def _usable(candidate: Candidate, overlay: np.ndarray, shelf: Shelf) -> Stored:
    usable = candidate.usable.get() * (overlay == 0)
    return shelf.put((resize(usable, coarse_shape(usable.shape)) == 255) * np.uint8(255))


def _steps(
    order: range, fixes: list[Fix], summaries: list[Stored], shape: Shape
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    last = None
    for index in order:
        fix, step = fixes[index], None
        if last and last.scene == fix.scene and last.scene_from_frame is not None and fix.scene_from_frame is not None:
            step = rescaled(np.linalg.solve(last.scene_from_frame, fix.scene_from_frame), shape, coarse_shape(shape))
        yield summaries[index].get(), step
        last = fix
