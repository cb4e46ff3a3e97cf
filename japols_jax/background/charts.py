"""One chart of the atlas: its samples aligned in a plane, and the local subspaces learnt there."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from japols_jax.alignment.joint import align_jointly
from japols_jax.alignment.synchronising import synchronise
from japols_jax.background import stacking
from japols_jax.background.layout import canvas_shape, choose_samples
from japols_jax.background.samples import Sample
from japols_jax.config import Config
from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape, corners, transform_points, translation
from japols_jax.runtime.spill import Spilled, SpillFile
from japols_jax.subspaces import pols

MOST_ALIGNED_PIXELS = 600_000_000
"""A single chart holds all its samples at its own size at once."""


@dataclass(frozen=True)
class Chart:
    scene: int
    chart_from_scene: np.ndarray
    subspaces: dict[str, Spilled]
    """The fields of `LocalSubspaces`."""
    quality: Spilled
    """(H/4, W/4, 2) uint8: each place's noise in quarters of a grey level, and the trust in it, 0 where never seen."""

    @property
    def shape(self) -> Shape:
        height, width = self.subspaces["known"].shape
        return height, width

    def open(self) -> pols.LocalSubspaces:
        return pols.LocalSubspaces(**jax.device_put({name: part.get() for name, part in self.subspaces.items()}))


def learn_chart(
    samples: Sequence[Sample], chart_from_scene: np.ndarray | None, config: Config, spill: SpillFile
) -> tuple[Chart, dict[int, np.ndarray]]:
    """Learn the chart at `chart_from_scene` or, given None, one that holds all the samples.

    Also returns, by frame index, where the alignment has put each sample that it used, as `scene_from_frame`.
    """
    shape = samples[0].shape
    tracked = np.stack([sample.scene_from_frame for sample in samples])
    if chart_from_scene is None:
        start = np.linalg.solve(tracked[len(samples) // 2], tracked)
        poses, canvas = _on_canvas(_align(samples, start, None, len(samples), config), shape)
        chart_from_scene, count = poses[0], len(samples)
    else:
        canvas, count = canvas_shape(shape, config.atlas.margin), config.atlas.samples_per_chart
        chosen = choose_samples(samples, chart_from_scene @ tracked, canvas, count)
        nearest, chosen = chosen[0], sorted(chosen)
        samples, anchor = [samples[index] for index in chosen], chosen.index(nearest)
        poses = _align(samples, chart_from_scene @ tracked[chosen], canvas, count, config)
        # The scene's plane is the tracker's, so the chart moves with its nearest sample.
        chart_from_scene = poses[anchor] @ np.linalg.inv(tracked[nearest])

    canvases, seen, clean = stacking.stack(samples, poses, canvas, count, config.atlas)
    subspaces = pols.learn(canvases, seen, config.pols)
    quality = stacking.quality(canvases, seen, clean, np.asarray(subspaces.mean_image))
    parts = {name: spill.put(np.asarray(part)) for name, part in subspaces._asdict().items()}
    placed = {
        sample.index: np.linalg.solve(chart_from_scene, pose) for sample, pose in zip(samples, poses, strict=True)
    }
    return Chart(samples[0].scene, chart_from_scene, parts, spill.put(quality)), placed


def _align(
    samples: Sequence[Sample], tracked: np.ndarray, canvas: Shape | None, count: int, config: Config
) -> np.ndarray:
    """Each sample's `chart_from_frame`, by SE-Sync and the joint alignment, from the tracker's estimate."""
    start = tracked[[len(samples) // 2] * len(samples)] if config.alignment.start == "identity" else tracked
    if config.alignment.start != "se-sync" and not config.alignment.jointly:
        return start
    greys, cleans = zip(*(sample.grey_and_clean(127) for sample in samples), strict=True)
    if config.alignment.start == "se-sync":
        start = synchronise(greys, cleans, tracked, config.alignment)
    if not config.alignment.jointly:
        return start
    frames, weights = (_padded(np.stack(images), count) for images in (greys, cleans))
    start = np.concatenate([start, start[[0] * (count - len(start))]])
    aligned = align_jointly(frames[..., None], start, weights=weights.view(bool), shape=canvas, config=config.joint)
    return np.asarray(aligned.scene_from_frame)[: len(samples)]


def _padded(stack: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([stack, np.zeros((count - len(stack), *stack.shape[1:]), stack.dtype)])


def _on_canvas(poses: np.ndarray, shape: Shape) -> tuple[np.ndarray, Shape]:
    points = transform_points(poses, corners(shape)).reshape(-1, 2)
    low = np.floor(points.min(0))
    width, height = np.ceil((points.max(0) + 1 - low) / 40) * 40
    if not width * height * len(poses) < MOST_ALIGNED_PIXELS:
        raise InputError(
            "the scene is too wide for the paper's single chart: use the default preset, or a shorter part"
        )
    return translation(*-low) @ poses, (int(height), int(width))
