"""The samples of a scene, each warped onto one coarse grid, where a panorama is planned."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from japols_jax.geometry.boxes import Box
from japols_jax.geometry.homography import coarse_shape, resizing
from japols_jax.geometry.projections import Sphere, Surface
from japols_jax.imaging.resampling import remap, resize
from japols_jax.model import Sample
from japols_jax.rendering.compositing import positions_in
from japols_jax.rendering.surfaces import Layout, outline, poles

LINES = 48
"""A typical frame's shorter side spans this many cells."""
MOST_CELLS, MOST_PATCH_CELLS = 1_000_000, 15_000
"""Cells are made larger where the grid, or the average patch, would exceed these."""


@dataclass(frozen=True, eq=False)
class Patch:
    """One sample within its `box` of the grid."""

    sample: Sample
    limit: np.ndarray
    """As in `Layout`."""
    box: Box
    colour: np.ndarray
    """(h, w, 3) uint8."""
    inset: np.ndarray
    """How far each cell lies inside the frame, as a share of its shorter side: negative outside its limits."""
    doubt: np.ndarray
    """`Sample.doubt`, and `FOREGROUND` on foreground."""
    enlargement: np.ndarray
    """The base-2 logarithm of how much the picture enlarges the frame."""

    @property
    def clean(self) -> np.ndarray:
        return (self.inset > 0) & (self.doubt < FOREGROUND)


FOREGROUND = 8


def cell_size(samples: Sequence[Sample], layout: Layout, detail: float) -> float:
    """The side of a cell, in pixels of the surface."""
    shape = samples[0].shape
    points = _outlines(samples, layout)
    areas = np.nan_to_num(np.fmax.reduce(points, 1) - np.fmin.reduce(points, 1)).prod(1)
    # OpenCV warps no image with a side of 32,767 or more.
    typical = max(min(shape) * detail / LINES, max(layout.surface.shape) / 30_000)
    return max(typical, np.sqrt(np.mean(areas) / MOST_PATCH_CELLS), np.sqrt(np.prod(layout.surface.shape) / MOST_CELLS))


def grid_of(surface: Surface, cell: float) -> Surface:
    """The same picture in cells."""
    shape = int(np.ceil(surface.shape[0] / cell)), int(np.ceil(surface.shape[1] / cell))
    return surface.window(shape, (cell - 1) / 2, (cell - 1) / 2, cell)


def patches(samples: Sequence[Sample], layout: Layout, cell: float, detail: float) -> Iterator[Patch]:
    """A patch for each sample that the picture shows any of."""
    grid, shape = grid_of(layout.surface, cell), samples[0].shape
    poses = np.stack([sample.scene_from_frame for sample in samples])
    polar = poles(grid, poses, shape) if isinstance(grid, Sphere) else np.zeros((len(poses), 2), bool)
    for sample, points, limit, (top, bottom) in zip(
        samples, _outlines(samples, Layout(grid, layout.limits)), layout.limits, polar, strict=True
    ):
        if np.isnan(points).all():
            continue
        low, high = np.nanmin(points, 0) - 1, np.nanmax(points, 0) + 3
        if top or bottom or (isinstance(grid, Sphere) and high[0] - low[0] > np.pi * grid.pixels_per_radian):
            low, high = np.array([0, 0 if top else low[1]]), np.array([np.inf, np.inf if bottom else high[1]])
        (left, upper), (right, lower) = (
            np.clip(bound, 0, grid.shape[::-1]).astype(int).tolist() for bound in (low, high)
        )
        if left < right and upper < lower:
            yield _patch(sample, grid, (slice(upper, lower), slice(left, right)), limit, cell / detail)


def _outlines(samples: Sequence[Sample], layout: Layout) -> np.ndarray:
    poses = np.stack([sample.scene_from_frame for sample in samples])
    return layout.surface.pixels(outline(poses, samples[0].shape, layout.limits))


def _patch(sample: Sample, grid: Surface, box: Box, limit: np.ndarray, cell: float) -> Patch:
    """`cell` is a cell's side in the sample's pixels, where the picture neither enlarges nor shrinks it."""
    (height, width), coarse = sample.shape, coarse_shape(sample.shape)
    positions = positions_in(
        grid, sample.scene_from_frame, *(np.arange(span.start, span.stop + 1) for span in box[::-1])
    )
    across, down = positions[:-1, 1:] - positions[:-1, :-1], positions[1:, :-1] - positions[:-1, :-1]
    area = np.abs(across[..., 0] * down[..., 1] - across[..., 1] * down[..., 0])
    x, y = cv2.split(positions[:-1, :-1])
    inset = np.minimum(np.minimum(x + 0.5, width - 0.5 - x), np.minimum(y + 0.5, height - 0.5 - y)) / min(height, width)
    inset[limit[0] * x + limit[1] * y + limit[2] < 0] = -1

    there = cv2.transform(cv2.merge([x, y]), resizing(sample.shape, coarse)[:2])
    doubt = np.where(sample.background, np.minimum(np.asarray(sample.doubt, np.float32), FOREGROUND / 2), FOREGROUND)
    return Patch(
        sample,
        limit,
        box,
        remap(resize(np.asarray(sample.colour), coarse), there),
        inset.clip(-1, 1),
        remap(doubt, there, cv2.INTER_NEAREST),
        np.log2(np.float32(cell**2) / area.clip(1e-6, 1e12)) / 2,
    )
