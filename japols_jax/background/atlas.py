"""The charts of all scenes: learning them, and asking what a frame should look like."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import groupby

import cv2
import numpy as np

from japols_jax import cluster
from japols_jax.background.charts import Chart, learn_chart
from japols_jax.background.layout import canvas_shape, fitness, place_charts
from japols_jax.background.samples import Sample
from japols_jax.background.stacking import UNPROVEN
from japols_jax.config import Config
from japols_jax.geometry.homography import Shape, centre, corners, magnification, resizing, transform_points
from japols_jax.imaging.contrast import normalise_contrast
from japols_jax.imaging.exposure import UNCHANGED, expose, match_exposure, tone_matched, undo
from japols_jax.imaging.features import Features, describe, homography_from_matches, match
from japols_jax.imaging.resampling import resample, resize, rimmed
from japols_jax.progress import Progress
from japols_jax.runtime.devices import on_devices, once_per_device
from japols_jax.runtime.spill import SpillFile
from japols_jax.runtime.threads import in_parallel
from japols_jax.subspaces import pols
from japols_jax.tracking.poses import FramePose
from japols_jax.tracking.registration import Anchor, anchor, register
from japols_jax.tracking.tracker import SURE

SETTLED = 12
"""The tracker drifts too little within this many frames of an aligned sample for a refinement to help."""
_UNBLUR = np.array([-1, 14, -1], np.float32) / 12
"""Undoes the average blur of a bilinear warp, in a quarter of the time of a cubic one."""


@dataclass(frozen=True)
class Expectation:
    """What the model says of one frame, in that frame's own pixels."""

    background: np.ndarray
    quality: np.ndarray
    """On the coarse grid, as `Chart.quality`."""
    scene_from_frame: np.ndarray
    """The frame's pose, refined."""


class _OpenChart:
    def __init__(self, chart: Chart) -> None:
        self.subspaces, self.quality = once_per_device(chart.open), chart.quality.get()
        mean = np.asarray(self.subspaces().mean_image)
        self.sketch, self.grey = resize(mean, self.quality.shape), cv2.cvtColor(mean, cv2.COLOR_RGB2GRAY)
        self.modelled = cv2.compare(self.quality[..., 1], 0, cv2.CMP_GT)
        self.known = np.asarray(self.subspaces().known).view(np.uint8)
        self.features_around = lru_cache(8)(partial(_features_around, self.grey, self.known))

    @cached_property
    def anchor(self) -> Anchor:
        level = np.full_like(self.grey, cv2.mean(self.grey, self.known)[0])
        trusted = resize(self.quality[..., 1], self.grey.shape) > 2 * UNPROVEN
        return anchor(normalise_contrast(cv2.copyTo(self.grey, self.known, level), self.known), trusted.view(np.uint8))


class Atlas:
    """Only the few charts in use are held in memory."""

    def __init__(self, charts: Sequence[Chart]) -> None:
        self.charts = list(charts)
        self._scenes = np.array([chart.scene for chart in charts])
        self._chart_from_scene = np.array([chart.chart_from_scene for chart in charts])
        self._open = lru_cache(4)(lambda index: _OpenChart(charts[index]))

    def chart_for(self, scene: int, scene_from_frame: np.ndarray, shape: Shape) -> int:
        choices = np.flatnonzero(self._scenes == scene)
        scores = fitness(self._chart_from_scene[choices] @ scene_from_frame, shape, self.charts[choices[0]].shape)
        return int(choices[np.argmax(scores)])

    def refine(self, grey: np.ndarray, scene: int, scene_from_frame: np.ndarray) -> np.ndarray:
        """A rough pose corrected by SIFT matches with the mean image around it, or unchanged if those fail."""
        index = self.chart_for(scene, scene_from_frame, grey.shape)
        chart_from_scene = self._chart_from_scene[index]
        return np.linalg.solve(
            chart_from_scene, _refine_by_sift(self._open(index), grey, chart_from_scene @ scene_from_frame)
        )

    def expect(self, colour: np.ndarray, clean: np.ndarray, fix: FramePose, config: Config) -> Expectation:
        """Project a frame on the subspaces that it overlaps, fitting where the coarse uint8 map `clean` is high.

        The pose is refined first, unless it is `settled`.
        """
        shape, scene_from_frame = colour.shape[:2], fix.scene_from_frame
        assert scene_from_frame is not None
        index = self.chart_for(fix.scene, scene_from_frame, shape) if fix.chart is None else fix.chart
        chart, canvas = self._open(index), self.charts[index].shape
        chart_from_frame = self._chart_from_scene[index] @ scene_from_frame
        if config.alignment.refine and not fix.settled:
            refine = _refine_by_sift if config.alignment.matcher == "sift" else _refine_by_tracks
            chart_from_frame = refine(chart, cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), chart_from_frame)
        frame_from_chart = np.linalg.inv(chart_from_frame)

        grid_from_cells = resizing(canvas, chart.quality.shape) @ chart_from_frame @ resizing(clean.shape, shape)
        quality, exposure = resample(chart.quality, grid_from_cells, clean.shape, extend=False), UNCHANGED
        quality[resample(chart.modelled, grid_from_cells, clean.shape, extend=False) < 200] = 0
        small, shared = resize(colour, clean.shape), (clean > 127) & (quality[..., 1] > 0)
        if config.atlas.match_exposure:
            exposure = match_exposure(small, resample(chart.sketch, grid_from_cells, clean.shape), shared)
        seen = resample(clean, resizing(shape, clean.shape) @ frame_from_chart, canvas, extend=False) > 127
        projected = pols.project(
            chart.subspaces(), rimmed(expose(colour, exposure), frame_from_chart, canvas), seen, config.pols
        )
        background = resample(np.asarray(projected), chart_from_frame, shape)
        background = expose(cv2.sepFilter2D(background, -1, _UNBLUR, _UNBLUR), undo(exposure))
        if config.atlas.match_exposure:
            background = tone_matched(background, resize(background, clean.shape), small, shared)
        return Expectation(background, quality, np.linalg.solve(self._chart_from_scene[index], chart_from_frame))


def _refine_by_tracks(chart: _OpenChart, grey: np.ndarray, chart_from_frame: np.ndarray) -> np.ndarray:
    found = register(chart.anchor, normalise_contrast(grey), chart_from_frame, trusted=True)
    return found.anchor_from_frame if found and found.inlier_ratio > SURE else chart_from_frame


def _refine_by_sift(chart: _OpenChart, grey: np.ndarray, chart_from_frame: np.ndarray) -> np.ndarray:
    """The supplement's section 2: the homography to the mean image in a window that encloses the frame.

    The window snaps to a coarse grid. RANSAC on a blurred mean turns the least change of input into several pixels,
    and this way nearby starts end at the very same pose.
    """
    shape, cell = grey.shape, max(grey.shape) // 4
    middle, zoom = transform_points(chart_from_frame, centre(shape)[None])[0], magnification(chart_from_frame, shape)
    if not np.isfinite([*middle, zoom]).all():
        return chart_from_frame
    x, y = (round(position / cell) * cell for position in middle)
    reach = int((max(np.ceil(zoom - 0.3), 1) * np.hypot(*shape) + cell) / 2)
    found = homography_from_matches(*match(describe(grey), chart.features_around(x, y, reach)))
    if found is None:
        return chart_from_frame
    moved = np.abs(transform_points(np.linalg.solve(chart_from_frame, found), corners(shape)) - corners(shape)).max()
    return found if moved < max(shape) / 2 else chart_from_frame


def _features_around(grey: np.ndarray, known: np.ndarray, x: int, y: int, reach: int) -> Features:
    left, top = np.clip([x - reach, y - reach], 0, np.subtract(grey.shape[::-1], 1))
    window = np.s_[top : max(y + reach, top + 1), left : max(x + reach, left + 1)]
    features = describe(grey[window], known[window], 2000)
    return features._replace(points=features.points + np.array([left, top], np.float32))


def learn_atlas(
    samples: Sequence[Sample], fixes: Sequence[FramePose], config: Config, progress: Progress
) -> tuple[Atlas, list[FramePose]]:
    """Cover every scene with charts, and move each frame as the alignment moved the sample nearest to it in time."""
    shape, spill = samples[0].shape, SpillFile()
    by_scene = {scene: list(group) for scene, group in groupby(samples, lambda sample: sample.scene)}
    jobs: list[tuple[int, np.ndarray | None]] = []
    for scene, group in groupby(fixes, lambda fix: fix.scene):
        poses = np.array([fix.scene_from_frame for fix in group if fix.recognised])
        planes = (
            [None]
            if config.atlas.single_chart
            else place_charts(poses, shape, canvas_shape(shape, config.atlas.margin))
        )
        jobs += [(scene, plane) for plane in planes]
    own = cluster.own_jobs(jobs, samples, fixes)
    learning = in_parallel(on_devices(lambda job: learn_chart(by_scene[job[0]], job[1], config, spill)), own)
    learnt = cluster.all_charts(progress(learning, "learning the scene", len(own)), len(jobs), spill)
    charts, placements = zip(*learnt, strict=True)

    atlas, moved = Atlas(charts), []
    aligned = config.alignment.jointly or config.alignment.start != "tracker" or config.atlas.single_chart
    for index, fix in enumerate(fixes):
        if aligned and fix.scene_from_frame is not None:
            chart = atlas.chart_for(fix.scene, fix.scene_from_frame, shape)
            placed = placements[chart]
            nearest = min(placed, key=lambda other: abs(other - index))
            sample_from_frame = np.linalg.solve(fixes[nearest].scene_from_frame, fix.scene_from_frame)
            settled = abs(nearest - index) <= SETTLED and config.alignment.matcher == "tracks"
            fix = replace(fix, scene_from_frame=placed[nearest] @ sample_from_frame, settled=settled, chart=chart)
        moved.append(fix)
    return atlas, moved
