"""Warping and blending many frames on just the tiles that each is needed for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, coarse_shape, resizing, translation
from japols_jax.imaging.resampling import resample
from japols_jax.rendering.holes import Region

Layer = tuple[np.ndarray, np.ndarray, np.ndarray]
"""An image, each node's (x, y) in it, and its weight at each node."""
_BATCH = 4096
"""Tiles in one warp. OpenCV takes under 32,767 rows."""


@dataclass(frozen=True)
class Tiling:
    """Square tiles of about a cell over a region's pixels. Their corners are the nodes of a mesh."""

    region: Region

    @property
    def side(self) -> int:
        """In pixels."""
        return round(self.region.size[0] / self.region.grid[0])

    @property
    def shape(self) -> Shape:
        """In nodes."""
        rows, columns = coarse_shape(self.region.shape, self.side)
        return rows + 1, columns + 1

    @property
    def cells_from_nodes(self) -> np.ndarray:
        """To the region's own cells."""
        (rows, columns), (top, left) = self.region.pixels, (span.start for span in self.region.cells)
        pixels_from_nodes = translation(columns.start - 0.5, rows.start - 0.5) @ np.diag([self.side, self.side, 1])
        return translation(-left, -top) @ resizing(self.region.size, self.region.grid) @ pixels_from_nodes

    def touching(self, cells: np.ndarray) -> np.ndarray:
        """bool: the nodes next to any of the region's non-zero `cells`."""
        return resample(cells * np.uint8(255), self.cells_from_nodes, self.shape) > 0

    def in_cells(self, nodes: np.ndarray) -> np.ndarray:
        """Where on the frame's grid the (h, w) `nodes` lie, which are counted in reading order."""
        rows, columns = self.region.cells
        points = np.dstack(np.divmod(nodes, self.shape[1])[::-1]).astype(np.float32)
        return cv2.transform(points, (translation(columns.start, rows.start) @ self.cells_from_nodes)[:2])

    def blend(
        self, own: np.ndarray, numbers: np.ndarray, layers: Iterable[Layer], offsets: np.ndarray, kernel: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The region's `own` pixels, with the sum of the `layers` in place of some tiles, and the cells they cover.

        `numbers` has each node's row in the layers and in the colours' `offsets`, or -1. A tile needs all four.
        """
        side, basis, known = self.side, _bilinear(self.side), numbers >= 0
        whole = known[:-1, :-1] & known[:-1, 1:] & known[1:, :-1] & known[1:, 1:]
        rows, columns = np.nonzero(whole)
        corners = numbers[rows[:, None] + (0, 0, 1, 1), columns[:, None] + (0, 1, 0, 1)]
        total = offsets[corners].reshape(-1, 12) @ np.kron(basis, np.eye(3, dtype=np.float32))
        spread = basis.repeat(3, 1)
        for image, positions, weights in layers:
            shares = weights.take(corners)
            used = np.flatnonzero(shares @ np.ones(4, np.float32))
            for start in range(0, len(used), _BATCH):
                batch = used[start : start + _BATCH]
                nodes = corners.take(batch, 0)
                x, y = (plane.take(nodes) @ basis for plane in positions.T)
                part = shares.take(batch, 0) @ spread
                part *= cv2.remap(image, x, y, kernel, borderMode=cv2.BORDER_REPLICATE).reshape(part.shape)
                part += total.take(batch, 0)
                total[batch] = part
        height, width = self.region.shape
        picture = cv2.copyMakeBorder(own, 0, -height % side, 0, -width % side, cv2.BORDER_REPLICATE)
        tiled = picture.reshape(len(picture) // side, side, -1, side * 3)
        tiled[rows, :, columns] = (total + 0.5).clip(0, 255).reshape(-1, side, side * 3)
        tiles_from_cells = np.linalg.inv(self.cells_from_nodes @ translation(0.5, 0.5))
        down, across = (span.stop - span.start for span in self.region.cells)
        covered = resample(whole * np.uint8(255), tiles_from_cells, (down, across)) == 255
        return picture[:height, :width], covered.view(np.uint8)


@cache
def _bilinear(side: int) -> np.ndarray:
    """(4, side²): the weight of each of a tile's corners at each of its pixels."""
    ramp = (np.arange(side, dtype=np.float32) + 0.5) / side
    return np.kron([1 - ramp, ramp], [1 - ramp, ramp])
