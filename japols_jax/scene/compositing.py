"""Painting a picture from the clean parts of samples, each resampled once from its full size."""

from collections.abc import Callable
from typing import Protocol

import cv2
import numpy as np

from japols_jax.foreground.motion import coarse_shape, pull
from japols_jax.geometry.homography import Shape, resize, resizing
from japols_jax.scene.exposure import expose, match_exposure
from japols_jax.scene.samples import Sample

CELL = 8
"""Which sample paints where is decided on cells of this many pixels."""
FEATHER = 3
"""Cells of a sample's coarse grid over which it fades in from its border."""


class Surface(Protocol):
    """A picture's geometry: the ray of the scene's plane that each of its pixels shows."""

    @property
    def shape(self) -> Shape: ...

    def rays(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(len(y), len(x), 3) float32 homogeneous points."""

    def pixels(self, rays: np.ndarray) -> np.ndarray:
        """(n, 2) positions in the picture, NaN behind it."""

    @property
    def scene_from_rays(self) -> np.ndarray: ...


class Painting:
    """Front-to-back compositing: each sample paints what those before it left open."""

    def __init__(self, surface: Surface, wanted: np.ndarray | None, full: Callable[[Sample], np.ndarray]) -> None:
        self.surface, self._full = surface, full
        self.cells = cells(surface.shape)
        self.open = np.ones(self.cells, np.float32) if wanted is None else wanted.astype(np.float32)
        self.sketch = np.zeros((*self.cells, 3), np.uint8)
        """The picture so far on the grid of cells, which further samples match their exposure to."""
        self.sketched = np.zeros(self.cells, bool)
        self.looked = np.zeros(self.cells, bool)
        """The cells that some sample covers, if only with foreground."""
        self._sum = np.zeros((self.cells[0] * CELL, self.cells[1] * CELL, 4), np.float32)

    def paint(self, sample: Sample, *, opacity: float = 1.0, least_share: float = 0.0) -> bool:
        """Add the sample, unless it would fill less than `least_share` of the area that it covers."""
        shape = sample.shape
        box = self._box(sample, shape)
        if not self.open[box].size or self.open[box].max() < 0.05:
            return False
        x, y = (np.arange(span.start, span.stop) * CELL + (CELL - 1) / 2 for span in box[::-1])
        coarse = coarse_shape(shape)
        positions = self._positions(sample, coarse, x, y)
        rim = np.minimum(positions + 0.5, np.array(coarse[::-1], np.float32) - 0.5 - positions)
        within = np.clip(np.minimum(rim[..., 0], rim[..., 1]) / FEATHER, 0, 1)
        self.looked[box] |= within > 0.5
        if (within * self.open[box]).sum() <= least_share * within.sum():
            return False
        alpha = within * pull(sample.clean.get(), positions) / np.float32(255)
        take = opacity * alpha * self.open[box]
        take[take < 0.01] = 0
        if take.sum() <= least_share * within.sum() or take.max() < 0.05:
            return False

        small = pull(resize(sample.colour.get(), coarse), positions)
        exposure = match_exposure(small, self.sketch[box], self.sketched[box] & (alpha > 0.6))
        fresh = (alpha > 0.6) & ~self.sketched[box]
        self.sketch[box][fresh], self.sketched[box][fresh] = expose(small, exposure)[fresh], True
        self.open[box] -= take
        self._add(sample, exposure, take, box, positions, coarse)
        return True

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """The uint8 picture, and the float32 weight that went into each of its pixels."""
        total = self._sum[: self.surface.shape[0], : self.surface.shape[1]]
        weight = np.ascontiguousarray(total[..., 3])
        divisor = cv2.merge([np.maximum(weight, 1e-6)] * 4)
        return cv2.cvtColor(cv2.divide(total, divisor, dtype=cv2.CV_8U), cv2.COLOR_RGBA2RGB), weight

    def _add(
        self,
        sample: Sample,
        exposure: np.ndarray,
        take: np.ndarray,
        box: tuple[slice, slice],
        positions: np.ndarray,
        coarse: Shape,
    ) -> None:
        left, top, width, height = cv2.boundingRect(cv2.dilate((take > 0).view(np.uint8), None))
        weight = cv2.resize(take[top : top + height, left : left + width], None, fx=CELL, fy=CELL)
        y, x = (
            np.arange(count * CELL) + (span.start + start) * CELL
            for span, start, count in zip(box, (top, left), (height, width), strict=True)
        )
        image = self._full(sample)
        # The area that the sample covers tells how much it shrinks, and so how much to filter it first.
        covered = ((positions >= -0.5) & (positions < np.array(coarse[::-1]) - 0.5)).all(-1)
        whole = not (covered[0].any() or covered[-1].any() or covered[:, 0].any() or covered[:, -1].any())
        shrink = np.sqrt(covered.sum() * CELL**2 / (image.shape[0] * image.shape[1]))
        if whole and shrink < 0.6:
            image = resize(image, (max(round(image.shape[0] * shrink), 2), max(round(image.shape[1] * shrink), 2)))
        warped = cv2.remap(
            image,
            self._positions(sample, image.shape[:2], x, y),
            None,
            cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REPLICATE,
        )
        layer = cv2.cvtColor(expose(warped, exposure), cv2.COLOR_RGB2RGBA)
        layer[..., 3] = 1
        self._sum[y[0] : y[-1] + 1, x[0] : x[-1] + 1] += cv2.multiply(layer, cv2.merge([weight] * 4), dtype=cv2.CV_32F)

    def _positions(self, sample: Sample, shape: Shape, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Where the picture's pixels lie in the sample at `shape`; far outside it for those behind its camera."""
        matrix = resizing(sample.colour.shape, shape) @ np.linalg.solve(
            sample.scene_from_frame, self.surface.scene_from_rays
        )
        across, down, depth = cv2.split(cv2.transform(self.surface.rays(x, y), matrix))
        behind = depth <= 1e-12
        depth[behind], across[behind] = 1, -1e4
        return cv2.merge([across / depth, down / depth])

    def _box(self, sample: Sample, shape: Shape) -> tuple[slice, slice]:
        pixels = self.surface.pixels(outline(sample.scene_from_frame, shape)) / CELL
        if np.isnan(pixels).any():
            return slice(0, self.cells[0]), slice(0, self.cells[1])
        low, high = (
            np.clip(bound, 0, self.cells[::-1]).astype(int) for bound in (pixels.min(0) - 2, pixels.max(0) + 3)
        )
        return slice(low[1], high[1]), slice(low[0], high[0])


def cells(shape: Shape) -> Shape:
    return -(-shape[0] // CELL), -(-shape[1] // CELL)


def outline(scene_from_frame: np.ndarray, shape: Shape) -> np.ndarray:
    """(..., n, 3) homogeneous points of the scene's plane, on a grid that reaches the frame's border."""
    x, y = np.meshgrid(np.linspace(0, shape[1] - 1, 7), np.linspace(0, shape[0] - 1, 7))
    return np.column_stack([x.ravel(), y.ravel(), np.ones(x.size)]) @ scene_from_frame.swapaxes(-1, -2)


def fill(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A smooth guess at `image` from its boolean `known` part: each gap takes the narrowest blur that spans it."""
    sums = resize(cv2.merge([*cv2.split(image * known[..., None]), known * np.uint8(255)]), cells(known.shape))
    pyramid = [sums.astype(np.float32)]
    while min(pyramid[-1].shape[:2]) > 1:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    guess: np.ndarray = pyramid.pop()
    guess = np.broadcast_to(255 * guess.sum((0, 1)) / max(guess[..., 3].sum(), 1e-6), guess.shape).copy()
    for level in pyramid[::-1]:
        level = level / np.maximum(level[..., 3:] / 255, 0.5)
        guess = level + (1 - level[..., 3:] / 255) * cv2.pyrUp(guess, dstsize=level.shape[1::-1])
    return resize(cv2.convertScaleAbs(guess[..., :3]), image.shape)
