"""Warping and blending many frames on just the tiles that each is needed for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, coarse_shape, resizing, translation
from japols_jax.imaging.resampling import resample
from japols_jax.rendering.holes import Region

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

    def blend(
        self,
        own: np.ndarray,
        tiles: np.ndarray,
        corners: np.ndarray,
        layers: Iterable[tuple[np.ndarray, ...]],
        kernel: int,
    ) -> np.ndarray:
        """The region's `own` pixels, with a weighted sum of warped images in place of the `tiles`.

        `tiles` is (n, 2) rows and columns, and `corners` the (n, 4) numbers of their nodes, in reading order. Each
        layer is an image, with each node's (x, y) in it and its weight, and a gain for each colour.
        """
        side, basis = self.side, _bilinear(self.side)
        total = np.zeros((len(tiles), side * side * 3), np.float32)
        for image, positions, weights, gains in layers:
            shares, spread = weights.take(corners), (basis[..., None] * gains).reshape(4, -1)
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
        tiled[tiles[:, 0], :, tiles[:, 1]] = (total + 0.5).clip(0, 255).reshape(-1, side, side * 3)
        return picture[:height, :width]

    def covered(self, tiles: np.ndarray) -> np.ndarray:
        """uint8: 1 on the region's cells that lie wholly within the `tiles`."""
        present = np.zeros(np.subtract(self.shape, 1), np.uint8)
        present[tuple(tiles.T)] = 255
        tiles_from_cells = np.linalg.inv(self.cells_from_nodes @ translation(0.5, 0.5))
        shape = [span.stop - span.start for span in self.region.cells]
        return (resample(present, tiles_from_cells, (shape[0], shape[1])) == 255).view(np.uint8)


@cache
def _bilinear(side: int) -> np.ndarray:
    """(4, side²): the weight of each of a tile's corners at each of its pixels."""
    ramp = (np.arange(side, dtype=np.float32) + 0.5) / side
    return np.kron([1 - ramp, ramp], [1 - ramp, ramp])
