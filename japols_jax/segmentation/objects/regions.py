"""A frame's foreground at the working size, which is all that the object tracker sees of it."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape
from japols_jax.segmentation.masks import Masked
from japols_jax.streams import Stored
from japols_jax.tracking.poses import FramePose

LEVELS = 6
"""Of each colour channel."""
COLOURS = LEVELS**3 + 1
MOST_REGIONS = 500
_STEPS = 32
"""Steps of the stored logits in one unit."""
_LEVEL = (np.sqrt(np.arange(256) / 256) * (LEVELS + 1) - 1).clip(0).astype(np.uint8)

Box = tuple[float, float, float, float]
"""(left, top, right, bottom) at the working size. The last two lie just past the last pixel."""


@dataclass(frozen=True, slots=True)
class Foreground:
    """The bounding box of one frame's foreground."""

    pose: FramePose
    shape: Shape
    """The working size."""
    left: int
    top: int
    planes: Stored
    """(2, h, w) uint8: each pixel's colour bin, which is 0 on background, and its logit."""

    def slices(self, box: Box) -> tuple[slice, slice]:
        """Where a box of whole pixels lies in the planes."""
        left, top, right, bottom = map(int, box)
        return slice(top - self.top, bottom - self.top), slice(left - self.left, right - self.left)


@dataclass(slots=True)
class Region:
    """The pixels that share a label."""

    label: int
    box: Box
    area: int
    logit: float
    """Their mean."""


@cache
def cell_edges(pixels: int, cells: int) -> np.ndarray:
    """The first input pixel of each working pixel along one side, and then the side's length."""
    return np.arange(cells + 1) * pixels // cells


def foreground(frame: Masked, bias: float = 0.0) -> Foreground:
    """A working pixel is foreground if any of its input pixels is. `bias` is what the threshold added to the logits."""
    view, mask = frame.tracked.view, frame.mask.view(np.uint8)
    x, y, width, height = cv2.boundingRect(mask)
    if not width:
        return Foreground(frame.tracked.pose, view.shape, 0, 0, np.zeros((2, 0, 0), np.uint8))
    down, across = map(cell_edges, mask.shape, view.shape)
    (top, bottom), (left, right) = (
        (int(edges.searchsorted(start, "right")) - 1, int(edges.searchsorted(start + length)))
        for edges, start, length in ((down, y, height), (across, x, width))
    )
    rows = _any(mask[:, across[left] : across[right]], down[top : bottom + 1])
    covered = cv2.transpose(_any(cv2.transpose(rows), across[left : right + 1] - across[left]))
    box = np.s_[top:bottom, left:right]
    planes = np.full((2, *covered.shape), 255, np.uint8)
    red, green, blue = cv2.split(cv2.LUT(view.colour[box], _LEVEL))
    np.multiply((red * LEVELS + green) * LEVELS + blue + 1, covered, out=planes[0])
    if frame.logits is not None:
        planes[1] = cv2.convertScaleAbs(np.maximum(frame.logits[box], -bias), alpha=_STEPS, beta=_STEPS * bias)
    planes[1] *= covered
    return Foreground(frame.tracked.pose, view.shape, left, top, planes)


def _any(image: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The rows between each two `edges`, joined. This is several times as fast as `reduceat`."""
    joined, last = image[edges[:-1]], edges[1:] - 1
    for offset in range(1, int((last - edges[:-1]).max()) + 1):
        joined |= image[np.minimum(edges[:-1] + offset, last)]
    return joined


def connected_regions(frame: Foreground, planes: np.ndarray) -> tuple[np.ndarray, list[Region]]:
    """uint16 labels from 1, and their regions. Where those would be too many, neighbours are joined."""
    if not planes.size:
        return np.zeros((0, 0), np.uint16), []
    codes = spread = planes[0]
    while (found := cv2.connectedComponents(spread))[0] > MOST_REGIONS + 1:
        spread = cv2.dilate(spread, None)
    labels = (found[1] if spread is codes else found[1] * (codes > 0)).astype(np.uint16)
    # Outlines give the boxes in a fraction of the time of OpenCV's statistics.
    outlines, links = cv2.findContours(spread, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    outer = [outline for index, outline in enumerate(outlines) if links[0, index, 3] < 0]
    boxes = {int(found[1][outline[0, 0, 1], outline[0, 0, 0]]): cv2.boundingRect(outline) for outline in outer}
    regions = []
    for label, (x, y, width, height) in sorted(boxes.items()):
        box = np.s_[y : y + height, x : x + width]
        regions.append(region_of(label, labels[box] == label, planes[1][box], frame.left + x, frame.top + y))
    return labels, regions


def region_of(label: int, pixels: np.ndarray, logits: np.ndarray, left: int, top: int) -> Region:
    """The region of the true `pixels` of a window whose corner is at (`left`, `top`)."""
    mask = pixels.view(np.uint8)
    x, y, width, height = cv2.boundingRect(mask)
    box = left + x, top + y, left + x + width, top + y + height
    return Region(label, box, cv2.countNonZero(mask), cv2.mean(logits, mask)[0] / _STEPS)


def centre(box: Box) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def overlap(a: Box, b: Box, margin: float = 0.0) -> float:
    """Intersection over union, once both boxes have grown by a margin."""

    def area(left: float, top: float, right: float, bottom: float) -> float:
        return max(right - left + 2 * margin, 0) * max(bottom - top + 2 * margin, 0)

    shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared / (area(*a) + area(*b) - shared)
