"""Painting a picture from the clean parts of samples, each resampled once from its full size."""

from collections.abc import Callable

import cv2
import numpy as np

from japols_jax.geometry.boxes import Box, cover
from japols_jax.geometry.homography import (
    Shape,
    coarse_shape,
    inside,
    length,
    resizing,
    translation,
)
from japols_jax.geometry.projections import Surface
from japols_jax.imaging.exposure import expose, match_exposure
from japols_jax.imaging.resampling import remap, resample, resize
from japols_jax.model import Sample

CELL = 8
"""Which sample paints where is decided on cells of this many pixels."""
FEATHER = 3
"""Cells of a sample's coarse grid over which it fades in from its border."""

DOUBTS = (1.0, 2.0, np.inf)
"""The limits on `Sample.doubt` that are tried in turn, until some sample shows a place."""

_SPARE_CELLS = 400
"""Cells that take about as long to paint as one more box."""
_UNIT_GRID = np.array([(x / 6, y / 6, 1) for y in range(7) for x in range(7)])


class Painting:
    """Front-to-back compositing: each sample paints what those before it left open.

    `surround` is the picture on the grid of cells. Only its `hole` is painted, at that picture's exposure.
    """

    def __init__(
        self, surface: Surface, full: Callable[[Sample], np.ndarray], surround: np.ndarray, hole: np.ndarray
    ) -> None:
        self.surface, self._full, self.cells = surface, full, cells(surface.shape)
        self.open = hole.astype(np.float32)
        self._sketch, self._sketched = surround, self.open == 0
        self._sum = np.zeros((self.cells[0] * CELL, self.cells[1] * CELL, 4), np.float32)

    def paint(self, sample: Sample, *, opacity: float = 1.0, least_share: float = 0.0, most_doubt: float = 1.0) -> bool:
        """Add the sample's background, up to the given doubt.

        Returns False, having added nothing, if they would fill less than `least_share` of the area that it covers.
        """
        box, coarse = self._box(sample), coarse_shape(sample.shape)
        if not self.open[box].size or self.open[box].max() < 0.05:
            return False
        x, y = (np.arange(span.start, span.stop) * CELL + (CELL - 1) / 2 for span in box[::-1])
        positions = self._positions(sample, coarse, x, y)
        rim = np.minimum(positions + 0.5, np.array(coarse[::-1], np.float32) - 0.5 - positions)
        rim = np.minimum(rim[..., 0], rim[..., 1])
        within = np.clip(rim / FEATHER, 0.06, 1) * (rim > -1)
        if (within * self.open[box]).sum() <= least_share * within.sum():
            return False
        alpha = within * remap(sample.shows_background(most_doubt).astype(np.float32), positions)
        take = opacity * alpha * self.open[box]
        take[take < 0.01] = 0
        if take.sum() <= least_share * within.sum() or take.max() < 0.1:
            return False

        small, sure = remap(resize(np.asarray(sample.colour), coarse), positions), alpha > 0.3
        sketch, shared = self._sketch[box], self._sketched[box] & sure
        exposure = match_exposure(small, sketch, shared)
        sketch[sure & ~shared] = expose(small, exposure)[sure & ~shared]
        self._sketched[box] |= sure
        self.open[box] -= take
        self._add(sample, exposure, take, box, _shrinkage(positions, coarse))
        return True

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """The uint8 picture, and the float32 weight that went into each of its pixels."""
        total = self._sum[: self.surface.shape[0], : self.surface.shape[1]]
        weight = cv2.extractChannel(total, 3)
        divisor = np.maximum(weight, 1e-6)
        planes = [cv2.divide(cv2.extractChannel(total, channel), divisor, dtype=cv2.CV_8U) for channel in range(3)]
        return cv2.merge(planes), weight

    def _add(self, sample: Sample, exposure: np.ndarray, take: np.ndarray, box: Box, pixels: float) -> None:
        """Add the sample at full size with the weights `take`, where its coarse cells are `pixels` wide."""
        shares = cv2.merge([take] * 4)
        image = self._full(sample)
        needed = tuple(max(round(side * pixels), 2) for side in coarse_shape(sample.shape))
        image = resize(image, needed) if needed[0] < 0.6 * len(image) else image
        # The sharper, slower kernel only pays where many well-aligned layers are averaged.
        kernel = cv2.INTER_LANCZOS4 if take.max() < 0.4 else cv2.INTER_CUBIC
        cells_from_pixels, background = resizing((CELL, CELL), (1, 1)), np.asarray(sample.background) * np.uint8(255)
        for rows, columns in cover(cv2.dilate((take > 0).view(np.uint8), None), _SPARE_CELLS):
            y = np.arange(rows.start * CELL, rows.stop * CELL) + box[0].start * CELL
            x = np.arange(columns.start * CELL, columns.stop * CELL) + box[1].start * CELL
            positions = self._positions(sample, image.shape[:2], x, y)
            warped = remap(image, positions, kernel)
            layer = cv2.cvtColor(expose(warped, exposure), cv2.COLOR_RGB2RGBA).astype(np.float32)
            layer[..., 3] = 1
            weights = resample(shares, translation(columns.start, rows.start) @ cells_from_pixels, (len(y), len(x)))
            seen = cv2.inRange(positions, (-0.6, -0.6), (image.shape[1] - 0.4, image.shape[0] - 0.4))
            # The weights' ramp is wider than the margin round foreground.
            seen &= remap(
                background, cv2.transform(positions, resizing(image.shape, background.shape)[:2]), cv2.INTER_NEAREST
            )
            cv2.accumulateProduct(layer, weights, self._sum[y[0] : y[-1] + 1, x[0] : x[-1] + 1], seen)

    def _positions(self, sample: Sample, shape: Shape, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Where the picture's pixels lie in the sample at `shape`."""
        return positions_in(self.surface, sample.scene_from_frame @ resizing(shape, sample.shape), x, y)

    def _box(self, sample: Sample) -> Box:
        pixels = self.surface.pixels(_outline(sample.scene_from_frame, sample.shape)) / CELL
        if np.isnan(pixels).any():
            return slice(0, self.cells[0]), slice(0, self.cells[1])
        low, high = (
            np.clip(bound, 0, self.cells[::-1]).astype(int) for bound in (pixels.min(0) - 2, pixels.max(0) + 3)
        )
        return slice(low[1], high[1]), slice(low[0], high[0])


def positions_in(surface: Surface, scene_from_frame: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Where a picture's columns `x` and rows `y` lie in a frame, for `remap`; far outside it if behind its camera."""
    rays = surface.rays(x.astype(np.float32), y.astype(np.float32)[:, None])
    across, down, depth = cv2.split(cv2.transform(rays, np.linalg.solve(scene_from_frame, surface.scene_from_rays)))
    behind = depth <= 1e-12
    depth[behind], across[behind] = 1, -1e4
    return cv2.merge([across / depth, down / depth])


def _shrinkage(positions: np.ndarray, coarse: Shape) -> float:
    """How many of the picture's pixels span one of the sample's coarse cells, which tells how much to filter it."""
    steps = length(np.diff(positions, axis=1).transpose(2, 0, 1))[inside(positions[:, 1:], coarse)]
    return CELL / float(np.median(steps)) if steps.size else CELL * 1e3


def cells(shape: Shape) -> Shape:
    return coarse_shape(shape, CELL)


def _outline(scene_from_frame: np.ndarray, shape: Shape) -> np.ndarray:
    """(..., n, 3) homogeneous points of the scene's plane, on a grid that reaches the frame's border."""
    return (_UNIT_GRID * [shape[1] - 1, shape[0] - 1, 1]) @ scene_from_frame.swapaxes(-1, -2)


def fill(image: np.ndarray, known: np.ndarray, cell: int = CELL) -> np.ndarray:
    """A smooth guess at `image` from its boolean `known` part: each gap takes the narrowest blur that spans it."""
    sums = resize(
        cv2.merge([*cv2.split(image * known[..., None]), known * np.uint8(255)]), coarse_shape(known.shape, cell)
    )
    pyramid: list[np.ndarray] = [sums.astype(np.float32)]
    while min(pyramid[-1].shape[:2]) > 1:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    top = pyramid.pop()
    guess: np.ndarray = np.broadcast_to(255 * top.sum((0, 1)) / max(top[..., 3].sum(), 1e-6), top.shape).copy()
    for level in pyramid[::-1]:
        level = level / np.maximum(level[..., 3:] / 255, 0.5)
        guess = level + (1 - level[..., 3:] / 255) * cv2.pyrUp(guess, dstsize=level.shape[1::-1])
    return resize(cv2.convertScaleAbs(guess[..., :3]), image.shape)
