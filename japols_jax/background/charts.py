"""From a scene's samples to its charts: planning them, aligning each one's samples, and learning its subspaces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from japols_jax.alignment import joint, synchronising
from japols_jax.background import stacking
from japols_jax.background.layout import canvas_shape, choose_samples, place_charts
from japols_jax.background.survey import Candidate, Survey
from japols_jax.config import Config
from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape, corners, transform_points, translation
from japols_jax.model import Chart
from japols_jax.streams import Store, in_memory
from japols_jax.subspaces import pols

MOST_ALIGNED_PIXELS = 600_000_000
"""A single chart holds all its samples at its own size at once."""


@dataclass(frozen=True)
class ChartSamples:
    """The samples that one chart learns from, in order of time, and where they lie in its plane."""

    samples: Sequence[Candidate]
    chart_from_frames: np.ndarray
    anchor: int
    """The sample by which the chart is tied to the scene's plane, which is the tracker's."""
    canvas: Shape | None
    """None for a chart that is to hold all its samples, wherever they end up."""
    slots: int
    """The samples are padded to this many, so that all charts share their compiled programs."""
    certified: bool | None = None
    converged: bool | None = None


def plan_charts(survey: Survey, config: Config) -> Iterator[ChartSamples]:
    """Cover every scene with charts, and choose each one's samples."""
    by_scene = {scene: list(group) for scene, group in groupby(survey.samples, lambda sample: sample.scene)}
    canvas, slots = canvas_shape(survey.shape, config.atlas.margin), config.atlas.samples_per_chart
    for scene, group in groupby(survey.poses, lambda pose: pose.scene):
        samples = by_scene[scene]
        tracked = np.stack([sample.scene_from_frame for sample in samples])
        if config.atlas.single_chart:
            yield ChartSamples(samples, np.linalg.solve(tracked[len(samples) // 2], tracked), 0, None, len(samples))
            continue
        path = np.array([pose.scene_from_frame for pose in group if pose.recognised])
        for chart_from_scene in place_charts(path, survey.shape, canvas):
            chosen = choose_samples(samples, chart_from_scene @ tracked, canvas, slots)
            nearest, chosen = chosen[0], sorted(chosen)
            own = [samples[index] for index in chosen]
            yield ChartSamples(own, chart_from_scene @ tracked[chosen], chosen.index(nearest), canvas, slots)


def synchronise(chart: ChartSamples, config: Config) -> ChartSamples:
    """The start of the joint alignment: SE-Sync's poses, unless `alignment.start` names another."""
    poses = chart.chart_from_frames
    if config.alignment.start == "tracker":
        return chart
    if config.alignment.start == "identity":
        return replace(chart, chart_from_frames=poses[[len(poses) // 2] * len(poses)])
    greys, masks = zip(*(sample.grey_and_mask() for sample in chart.samples), strict=True)
    usable = [mask.view(np.uint8) for mask in masks]
    poses, certified = synchronising.synchronise(greys, usable, poses, config.alignment)
    return replace(chart, chart_from_frames=poses, certified=certified)


def align_samples(chart: ChartSamples, config: Config) -> ChartSamples:
    """The joint alignment of the samples, on their likely background."""
    if not config.alignment.jointly:
        return chart
    count, anchor = len(chart.samples), config.joint.anchor
    if anchor is not None and not -chart.slots <= anchor < chart.slots:
        raise InputError(f"joint.anchor is {anchor}, but a chart has {chart.slots} samples: choose a lower index")
    padding = [(0, chart.slots - count), (0, 0), (0, 0)]
    greys, masks = zip(*(sample.grey_and_mask() for sample in chart.samples), strict=True)
    start = np.pad(chart.chart_from_frames, padding, "edge")
    frames, weights = np.pad(greys, padding)[..., None], np.pad(masks, padding)
    aligned = joint.align_jointly(frames, start, weights=weights, shape=chart.canvas, config=config.joint)
    return replace(chart, chart_from_frames=aligned.scene_from_frame[:count], converged=aligned.converged)


def learn_subspaces(
    chart: ChartSamples, config: Config, store: Store = in_memory
) -> tuple[Chart, dict[int, np.ndarray]]:
    """The chart, and by frame index the `scene_from_frame` at which the alignment has put each of its samples."""
    samples, poses, canvas = chart.samples, chart.chart_from_frames, chart.canvas
    if canvas is None:
        poses, canvas = _on_canvas(poses, samples[0].shape)
    chart_from_scene = poses[chart.anchor] @ np.linalg.inv(samples[chart.anchor].scene_from_frame)
    canvases, seen, weights = stacking.stack(samples, poses, canvas, chart.slots, config.atlas)
    subspaces = pols.learn(canvases, seen, config.pols)
    quality = stacking.quality(canvases, seen, weights, np.asarray(subspaces.mean_image))
    parts = {name: store(np.asarray(part)) for name, part in subspaces._asdict().items()}
    placed = dict(
        zip((sample.frame.index for sample in samples), np.linalg.solve(chart_from_scene, poses), strict=True)
    )
    return Chart(samples[0].scene, chart_from_scene, parts, store(quality), chart.certified, chart.converged), placed


def _on_canvas(poses: np.ndarray, shape: Shape) -> tuple[np.ndarray, Shape]:
    points = transform_points(poses, corners(shape)).reshape(-1, 2)
    low = np.floor(points.min(0))
    width, height = np.ceil((points.max(0) + 1 - low) / 40) * 40
    if not width * height * len(poses) < MOST_ALIGNED_PIXELS:
        raise InputError(
            "the scene is too wide for the paper's single chart: use the default preset, or a shorter part"
        )
    return translation(*-low) @ poses, (int(height), int(width))
