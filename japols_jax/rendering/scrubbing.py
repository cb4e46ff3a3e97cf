"""Taking the foreground out of a model, so that its file shows nobody who passed through the scene."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import cv2
import numpy as np

from japols_jax.background.sampling import as_jpeg
from japols_jax.geometry.homography import coarse_shape, coverage, resizing
from japols_jax.imaging.exposure import expose, match_exposure
from japols_jax.imaging.membrane import interpolate
from japols_jax.imaging.resampling import resample, resize, resize_mask
from japols_jax.imaging.views import View
from japols_jax.model import OVERRULED, Chart, Model, Sample
from japols_jax.rendering.holes import widened
from japols_jax.rendering.plates import Samples, as_whole
from japols_jax.rendering.removal import Remover
from japols_jax.segmentation.masks import Masked
from japols_jax.streams import Store, in_memory
from japols_jax.tracking.poses import FramePose, Tracked

EARLIER = 4
"""A sample takes what nobody saw from this many before it, so that it is invented only once."""


def scrubbed(model: Model, store: Store = in_memory) -> Model:
    """The model with the foreground of its samples painted out, and with no trace of it in its charts."""
    if model.backgrounds_only:
        return model
    remover = Remover(model, False)
    scenes = [list(_scrubbed_samples(samples, remover, store)) for samples in model.samples]
    charts = [_scrubbed_chart(chart, scenes[chart.scene], store) for chart in model.atlas.charts]
    return replace(model, samples=scenes, atlas=replace(model.atlas, charts=charts), backgrounds_only=True)


def _foreground(sample: Sample) -> np.ndarray:
    """Also what a user's mask left out: it is still somebody."""
    return ~sample.shows_background(0.9 * OVERRULED)


def _scrubbed_samples(samples: Sequence[Sample], remover: Remover, store: Store) -> Iterator[Sample]:
    done: list[Sample] = []
    for sample in samples:
        if (foreground := _foreground(sample)).any():
            full, colour = sample.full(), np.asarray(sample.colour)
            grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
            view = View(sample.index, full, colour, grey, np.full_like(grey, 255))
            frame = Tracked(view, FramePose(sample.scene, "ok", sample.scene_from_frame))
            earlier = Samples([done] * (sample.scene + 1), False) if done else None
            plate = remover.from_atlas(
                Masked(frame, None, resize_mask(foreground, full.shape), None, None), earlier, quick=True
            )
            sample = replace(sample, jpeg=store(as_jpeg(plate)), colour=store(resize(plate, sample.shape)))
        done = [*done[1 - EARLIER :], as_whole(sample)]
        yield sample


def _scrubbed_chart(chart: Chart, samples: Sequence[Sample], store: Store) -> Chart:
    """Wherever a sample had foreground, the means become the clean samples' and the bases keep only their trend."""
    parts = {name: np.array(part) for name, part in chart.subspaces.items()}
    picture, passed = _seen_in(chart, samples, parts["mean_image"])
    passed &= parts["known"]
    parts["mean_image"][passed] = picture[passed]
    rows, values = parts["means"].shape[1:]
    for (left, top), mean, bases in zip(parts["corners"], parts["means"], parts["bases"], strict=True):
        window = np.s_[top : top + rows, left : left + values // 3]
        hole = passed[window]
        mean.reshape(rows, -1, 3)[hole] = picture[window][hole]
        coarse = coarse_shape(hole.shape, 8)
        kept = (parts["known"][window] & ~hole).astype(np.float32)
        for basis in bases.reshape(len(bases), *hole.shape, 3) if hole.any() else ():
            weights = resize(kept, coarse)
            trend = interpolate(resize(basis * kept[..., None], coarse) / (weights[..., None] + 1e-6), weights)
            basis[hole] = np.rint(resize(trend, hole.shape)[hole])
    return replace(chart, subspaces={name: store(part) for name, part in parts.items()})


def _seen_in(chart: Chart, samples: Sequence[Sample], mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The average of the clean samples in the chart, at the exposure of its `mean`, and where any had foreground."""
    shape, grid = samples[0].shape, coarse_shape(chart.shape)
    chart_from_samples = chart.chart_from_scene @ np.array([sample.in_chart for sample in samples])
    sample_from_charts, small = np.linalg.inv(chart_from_samples), resize(mean, grid)
    shared = coverage(chart_from_samples, shape, chart.shape) + coverage(sample_from_charts, chart.shape, shape)
    total, passed = np.zeros((*chart.shape, 4), np.float32), np.zeros(grid, np.uint8)
    for sample, matrix in compress(zip(samples, sample_from_charts, strict=True), shared > 0):
        in_cells = resizing(shape, sample.background.shape) @ matrix @ resizing(grid, chart.shape)
        foreground, clear, within = (
            resample(cells.astype(np.float32), in_cells, grid, extend=False)
            for cells in (_foreground(sample), sample.shows_background(), np.ones(sample.background.shape))
        )
        passed |= foreground > 0
        warped = resample(np.asarray(sample.colour), matrix, chart.shape, cubic=True)
        warped = expose(warped, match_exposure(resize(warped, grid), small, (clear > 0.99) & small.any(-1)))
        # What was painted in counts only where nothing was seen.
        weights = resize(clear**4 + widened(within) / 1000, chart.shape)
        total += cv2.multiply(cv2.cvtColor(warped, cv2.COLOR_RGB2RGBA), cv2.merge([weights] * 4), dtype=cv2.CV_32F)
    picture = cv2.convertScaleAbs(255 * total[..., :3] / np.maximum(total[..., 3:], 1e-9))
    return picture, resize_mask(widened(passed) > 0, chart.shape)
