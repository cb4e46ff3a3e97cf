"""The first pass over a clip: the camera's path, what moves, and the frames to learn from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from japols_jax.background.samples import Candidate, Sample, Sampler
from japols_jax.config import Config
from japols_jax.geometry.homography import Shape, coarse_shape, rescaled
from japols_jax.imaging.resampling import resize
from japols_jax.runtime.spill import Spilled, SpillFile
from japols_jax.segmentation import pauses
from japols_jax.segmentation.measuring import measure_motion
from japols_jax.tracking.camera_path import CameraPath
from japols_jax.tracking.overlays import OverlayFinder
from japols_jax.tracking.poses import FramePose, Tracked, other_from_frame

MOST_REMEMBERED = 12_000
"""A longer clip has its flow measured again in the second pass, which bounds the temporary file at about 2 GB."""


@dataclass(frozen=True)
class Survey:
    size: Shape
    """The input's."""
    shape: Shape
    """The working size."""
    fixes: list[FramePose]
    samples: list[Sample]
    """Their `clean` maps rest on motion alone."""
    sample_maps: dict[int, Spilled]
    """The samples' motion maps, by frame index."""
    maps: list[Spilled] | None
    """Every measured frame's motion maps, unless there are too many."""
    overlay: np.ndarray
    """A burnt-in caption or logo, as `OverlayFinder.overlay` gives it."""


def survey(frames: Iterable[Tracked], config: Config) -> Survey:
    spill, path, overlays = SpillFile(), CameraPath(config.alignment.close_loops), OverlayFinder()
    sampler = Sampler(spill, config.atlas.sample_stride, config.atlas.samples_per_place)
    maps: list[Spilled] = []
    summaries: dict[int, Spilled] = {}
    for frame in measure_motion(path.record(frames), config.foreground):
        sampler.offer(frame)
        overlays.watch(frame.tracked)
        summaries[frame.tracked.view.index] = spill.put(pauses.summarise(frame.maps))
        if len(maps) < MOST_REMEMBERED:
            maps.append(spill.put(frame.maps))
    fixes = path.finish()
    candidates, overlay = sampler.finish(), overlays.overlay()

    clean = {index: spill.put(_usable(candidate, overlay)) for index, candidate in candidates.items()}
    for order in (sorted(summaries), sorted(summaries, reverse=True)) if config.atlas.exclude_foreground else ():
        steps = (
            (summaries[index].get(), step) for index, step in zip(order, _steps(order, fixes, path.shape), strict=True)
        )
        for index, suspect in zip(order, pauses.suspicion(steps), strict=True):
            if index in clean:
                # Never quite zero: where every sample is suspect, the least suspect ones are still used.
                unsuspected = (255 - 254 * cv2.dilate(suspect, None)).astype(np.uint8)
                clean[index] = spill.put(np.minimum(clean[index].get(), unsuspected))
    samples = [
        Sample(index, fixes[index].scene, pose, candidate.colour, candidate.jpeg, clean[index])
        for index, candidate in candidates.items()
        if (pose := fixes[index].scene_from_frame) is not None
    ]
    sample_maps = {index: candidate.maps for index, candidate in candidates.items()}
    remembered = maps if len(maps) == len(summaries) else None
    return Survey(path.size, path.shape, fixes, samples, sample_maps, remembered, overlay)


def _usable(candidate: Candidate, overlay: np.ndarray) -> np.ndarray:
    usable = candidate.usable.get() * (overlay == 0)
    return (resize(usable, coarse_shape(usable.shape)) == 255) * np.uint8(255)


def _steps(order: list[int], fixes: list[FramePose], shape: Shape) -> Iterator[np.ndarray | None]:
    """The coarse `last_from_frame` along the frames in `order`, or None where there is no telling."""
    yield None
    for last, fix in pairwise(fixes[index] for index in order):
        joined = last.scene == fix.scene and "lost" not in (last.status, fix.status)
        yield rescaled(other_from_frame(last, fix), shape, coarse_shape(shape)) if joined else None
