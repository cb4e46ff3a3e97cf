"""What is to be filled is marked on a grid of cells, at half the working size. The fill has the input's size."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from japols_jax.geometry.boxes import Box
from japols_jax.geometry.homography import Shape, coarse_shape, resizing, translation
from japols_jax.imaging.resampling import resize

SURROUNDINGS = 8
"""Cells round a hole that its fill is matched to."""
MOST_REGIONS = 6
CLEAR, DOUBTFUL = 255, 250
"""Levels of a cell's fourth channel: background, and background that is close to an object. Less is hidden.

The levels between them tell how many cells away that object is. A cell that is interpolated between clear and hidden
ones thus comes out doubtful at best.
"""


def grid_of(shape: Shape) -> Shape:
    """The grid of frames of the working `shape`."""
    return coarse_shape(shape, 2)


def on_grid(mask: np.ndarray, grid: Shape) -> np.ndarray:
    """uint8: 1 on the cells that the boolean `mask` touches."""
    return (resize(mask * np.uint8(255), grid) > 0).view(np.uint8)


def widened(cells: np.ndarray, by: int = 1) -> np.ndarray:
    return cv2.dilate(cells, np.ones((2 * by + 1,) * 2, np.uint8))


def with_clear(colour: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """(h, w, 4) uint8 on the grid of `hidden`: a picture's colours, and `CLEAR` or 0."""
    return cv2.merge([*cv2.split(resize(colour, hidden.shape)), (1 - hidden) * np.uint8(CLEAR)])


def shows(cells: np.ndarray) -> np.ndarray:
    """uint8: 1 on the `cells` that are not hidden."""
    return (cv2.extractChannel(cells, 3) >= DOUBTFUL).view(np.uint8)


@dataclass(frozen=True)
class Plate:
    """A frame on its way to being a clean plate."""

    full: np.ndarray
    cells: np.ndarray
    """As `with_clear` gives them."""
    hole: np.ndarray
    """uint8: 1 on the cells that are still to be filled."""

    def copy(self) -> "Plate":
        """One that may be filled in place. Without a hole it shares the pixels, which nothing will then change."""
        return Plate(self.full.copy() if self.hole.any() else self.full, self.cells.copy(), self.hole.copy())

    def regions(self) -> Iterator["Region"]:
        """One round each group of holes, or round all if the groups are many."""
        near = widened(self.hole, SURROUNDINGS)
        boxes = cv2.connectedComponentsWithStats(near)[2][1:, :4].tolist()
        for left, top, width, height in boxes if len(boxes) <= MOST_REGIONS else [cv2.boundingRect(near)]:
            box = np.s_[top : top + height, left : left + width]
            # Boxes may overlap, and an earlier one may have been filled since.
            if self.hole[box].any():
                yield Region(box, self.hole.shape, self.full.shape[:2])


@dataclass
class Region:
    """A box of cells, within its `grid`, and the pixels that it stands for in a frame of `size`."""

    cells: Box
    grid: Shape
    size: Shape
    pixels: Box = field(init=False)

    def __post_init__(self) -> None:
        rows, columns = (
            slice(round(span.start * side / cells), round(span.stop * side / cells))
            for span, side, cells in zip(self.cells, self.size, self.grid, strict=True)
        )
        self.pixels = rows, columns

    @property
    def shape(self) -> Shape:
        """In pixels."""
        rows, columns = self.pixels
        return rows.stop - rows.start, columns.stop - columns.start

    def part(self, box: Box) -> tuple["Region", Box]:
        """The region of a `box` of this one's cells, and where its pixels lie among this one's."""
        part = Region(_moved(box, self.cells, 1), self.grid, self.size)
        return part, _moved(part.pixels, self.pixels, -1)

    def enlarged(self, values: np.ndarray, part: "Region | None" = None) -> np.ndarray:
        """The `values` of this region's cells, interpolated at its pixels or at those of a `part` of it."""
        part = part or self
        matrix = (
            translation(-self.cells[1].start, -self.cells[0].start)
            @ resizing(self.size, self.grid)
            @ translation(part.pixels[1].start, part.pixels[0].start)
        )
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        return cv2.warpAffine(values, matrix[:2], part.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def reduced(self, pixels: np.ndarray) -> np.ndarray:
        """The reverse of `enlarged`."""
        return resize(pixels, tuple(span.stop - span.start for span in self.cells))


def _moved(box: Box, by: Box, sign: int) -> Box:
    rows, columns = (
        slice(span.start + sign * other.start, span.stop + sign * other.start)
        for span, other in zip(box, by, strict=True)
    )
    return rows, columns
