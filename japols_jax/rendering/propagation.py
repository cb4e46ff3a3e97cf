"""Filling a frame's holes from other frames that saw each place, along the background's flow."""

from collections.abc import Iterator, Sequence
from heapq import merge
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.boxes import cover
from japols_jax.geometry.homography import pixel_grid
from japols_jax.rendering.background_flow import follow
from japols_jax.rendering.blending import RING, levelling, matched, paste
from japols_jax.rendering.holes import CLEAR, Plate, Region, shows, widened

MINOR = 0.14
"""A frame adds nothing to a place where it would have less than this share of the weight gathered so far."""
LAST_RESORT = 0.01
"""The weight of a doubtful cell against a clear one."""
_SPARE_CELLS = 800
"""Cells that take about as long to warp as one more box."""


class Link(NamedTuple):
    """One frame further along in time, either way."""

    flow: np.ndarray
    """To that frame from the one before it in the chain."""
    source: Plate | None
    """None for a frame that is only passed through."""
    weight: float = 1.0


def reached(cells: np.ndarray, chains: Sequence[Sequence[Link]]) -> Iterator[tuple[Plate, float, np.ndarray]]:
    """Each source with its weight and the positions of `cells` in it. Each chain's weights fall, and so do these."""

    def along(chain: Sequence[Link]) -> Iterator[tuple[Plate, float, np.ndarray]]:
        for link, positions in zip(chain, follow(cells, (link.flow for link in chain)), strict=True):
            if link.source:
                yield link.source, link.weight, positions

    return merge(*map(along, chains), key=lambda found: -found[1])


def seen_at(source: Plate, positions: np.ndarray) -> np.ndarray:
    """The source's cells at `positions`. Beyond its border nothing is clear."""
    return cv2.remap(source.cells, positions, None, cv2.INTER_LINEAR)


def propagate(plate: Plate, chains: Sequence[Sequence[Link]], kernel: int = cv2.INTER_CUBIC) -> None:
    """Fill what the sources show of the plate's hole with their weighted mean, in place. Each is resampled once.

    With `INTER_NEAREST`, whole pixels are copied, so that what is handed on again and again keeps its texture.
    """
    for region in plate.regions():
        patch, painted = _gather(plate, region, chains, kernel)
        paste(plate, region, patch if kernel == cv2.INTER_NEAREST else matched(plate, region, patch, painted), painted)


def _gather(
    plate: Plate, region: Region, chains: Sequence[Sequence[Link]], kernel: int
) -> tuple[np.ndarray, np.ndarray]:
    """The region's pixels as the sources show them, and the cells that they do show."""
    own, cells = plate.cells[region.cells], pixel_grid(region.grid)[region.cells]
    pixels, scales = pixel_grid(region.size), np.divide(region.size, region.grid)[::-1].tolist()
    wanted = widened(plate.hole[region.cells], RING)
    gathered, offsets = np.zeros(wanted.shape, np.float32), np.zeros(own.shape, np.float32)
    patch, weights = np.zeros((*region.shape, 3), np.uint8), np.zeros(region.shape, np.float32)
    for source, weight, positions in reached(cells, chains):
        spare = 1 - MINOR / weight * gathered
        wanted &= spare > 0.25
        if not wanted.any():
            break
        seen = seen_at(source, positions)
        clear = shows(seen)
        # A source fades in from its holes, so that no seam shows between sources whose light differs.
        trust = cv2.blur((cv2.extractChannel(seen, 3) == CLEAR).astype(np.float32), (3, 3)) ** 4 + LAST_RESORT
        take = weight * spare * trust
        taken = wanted & clear & (take > 0.05 * gathered)
        if not taken.any():
            continue
        take *= taken
        gathered += take
        cv2.accumulateProduct(levelling(own, seen, clear & shows(own)), cv2.merge([take] * 4), offsets)
        # OpenCV warps two planes much faster than one image of two channels.
        moved = [plane * scale for plane, scale in zip(cv2.split(positions - cells), scales, strict=True)]
        for box in cover(widened(taken), _SPARE_CELLS):
            part, within = region.part(box)
            x, y = (region.enlarged(plane, part) + pixels[part.pixels][..., axis] for axis, plane in enumerate(moved))
            warped = cv2.remap(source.full, x, y, kernel, borderMode=cv2.BORDER_REPLICATE)
            # OpenCV adds 1e-5 to the sum of the two weights.
            share = region.enlarged(1e4 * take, part)
            patch[within] = cv2.blendLinear(warped, patch[within], share, weights[within])
            weights[within] += share
    painted = (gathered > 0).view(np.uint8)
    offsets = cv2.blur(offsets, (3, 3)) / (cv2.blur(gathered, (3, 3))[..., None] + 1e-6)
    return cv2.add(patch, region.enlarged(offsets[..., :3].copy()), dtype=cv2.CV_8U), painted
