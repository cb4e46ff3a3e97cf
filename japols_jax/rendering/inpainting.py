"""Inventing texture for what nobody saw, from patches of the same frame (after Criminisi, Pérez and Toyama, 2004)."""

import cv2
import numpy as np

from japols_jax.imaging.membrane import interpolate
from japols_jax.rendering.blending import RING, levelled, paste
from japols_jax.rendering.holes import Plate, Region, shows, widened

PATCHES = 24
"""About this many cover a hole: a larger hole takes larger ones."""
CANDIDATES = 400, 2500
"""The fewest and the most patches to choose from."""
_PROBES = 9
"""Patches are compared at this many cells a side."""


def inpaint(plate: Plate) -> None:
    """Fill all that is left of the plate's hole, in place."""
    for region in plate.regions():
        painted = widened(plate.hole[region.cells], RING)
        paste(plate, region, levelled(plate, region, _quilt(plate, region), painted), painted)


def _quilt(plate: Plate, region: Region) -> np.ndarray:
    """The region's pixels, with the hole covered from its rim inwards by the patches that best continue it."""
    known = shows(plate.cells)
    sketch, trust = plate.cells[..., :3].astype(np.float32), known.astype(np.float32)
    sketch = np.where(known[..., None], sketch, interpolate(sketch, trust))
    picture = cv2.convertScaleAbs(region.enlarged(sketch[region.cells]))
    waiting = np.zeros_like(known)
    waiting[region.cells] = widened(plate.hole[region.cells], RING)
    radius = int(np.clip(np.sqrt(waiting.sum() / PATCHES), 4, 16))
    most = int(np.clip(4 * waiting.sum(), *CANDIDATES))
    while radius > 1 and not len(centres := _candidates(known, radius, region, most)):
        radius //= 2
    if radius <= 1:
        return picture

    steps = np.unique(np.linspace(-radius, radius, _PROBES).round().astype(int))
    probes = np.stack(np.meshgrid(steps, steps, indexing="ij"), -1).reshape(-1, 2)
    strides = region.grid[1], 1
    library = sketch.reshape(-1, 3).take(np.add.outer(centres @ strides, probes @ strides), 0).reshape(len(centres), -1)
    squares, scales = library**2, np.divide(region.size, region.grid)
    side, core = 2 * radius + 1, max(2 * radius // 3, 1)
    while waiting.any():
        centre = np.array(np.unravel_index(((cv2.blur(trust, (side, side)) + 1) * waiting).argmax(), waiting.shape))
        at = tuple((centre + probes).clip(0, np.subtract(region.grid, 1)).T)
        # The smooth guess counts a little, which keeps the patches from wandering off to other colours.
        weights = np.repeat(trust[at] + 0.03, 3)
        costs = (squares @ weights - 2 * library @ (weights * sketch[at].ravel())) / weights.sum()
        offset = centres[np.argmin(costs + 0.5 * np.abs(centres - centre) @ [2, 1])] - centre

        low = np.maximum(centre - radius, [span.start for span in region.cells])
        high = np.minimum(centre + radius + 1, [span.stop for span in region.cells])
        box = np.s_[low[0] : high[0], low[1] : high[1]]
        away = np.abs(np.mgrid[box] - centre[:, None, None]).max(0)
        share = np.where(waiting[box], 1, np.clip((radius - away) / (2 * (radius - core)), 0, 0.5)).astype(np.float32)
        copied = sketch[low[0] + offset[0] : high[0] + offset[0], low[1] + offset[1] : high[1] + offset[1]]
        fresh = (waiting[box] > 0) & (known[box] == 0)
        sketch[box][fresh], trust[box][fresh & (away <= core)] = copied[fresh], 0.7
        waiting[box][away <= core] = 0

        corner = low - [span.start for span in region.cells]
        part, within = region.part(np.s_[corner[0] : corner[0] + len(away), corner[1] : corner[1] + away.shape[1]])
        rows, columns = (
            (np.arange(span.start, span.stop) + shift).clip(0, length - 1)
            for span, shift, length in zip(part.pixels, np.rint(offset * scales).astype(int), region.size, strict=True)
        )
        share = part.enlarged(cv2.blur(share, (3, 3)))
        picture[within] = cv2.blendLinear(plate.full[rows[:, None], columns], picture[within], share, 1 - share)
    return picture


def _candidates(known: np.ndarray, radius: int, region: Region, most: int) -> np.ndarray:
    """The (row, column) of the wholly known patches nearest to the region."""
    whole = cv2.erode(known, np.ones((2 * radius + 3,) * 2, np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=0)
    centres = np.argwhere(whole[:, ::2]) * [1, 2]
    distances = np.abs(centres - [(span.start + span.stop) / 2 for span in region.cells]) @ [2, 1]
    return centres[np.argsort(distances, kind="stable")[:most]]
