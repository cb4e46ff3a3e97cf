"""Marking what is to go from a frame: its objects, their effects, and a margin for what the mask may have missed."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape
from japols_jax.rendering.comparison import Evidence, compare
from japols_jax.rendering.effects import changed, extend_shadows, find_changes, find_limbs, find_shadows
from japols_jax.rendering.holes import DOUBTFUL, Plate, grid_of, on_grid, shows, widened, with_clear
from japols_jax.segmentation.masks import Masked
from japols_jax.tracking.overlays import shown

BELOW = 8
"""The cells by which the margin reaches down: what a mask misses is mostly feet, which stand still at each step."""


def mark_objects(frame: Masked, overlay: np.ndarray) -> Plate:
    """The frame with a hole for its mask and a thin rim. What stays in it but is no scenery is hidden too."""
    view = frame.tracked.view
    grid = grid_of(view.shape)
    objects, fixed = on_grid(frame.mask, grid), on_grid((view.usable == 0) | shown(overlay, view.grey), grid)
    hole = objects | (widened(objects) > fixed)
    return Plate(view.full, with_clear(view.colour, hole | fixed | _kept(frame, grid)), hole)


class Suspected(NamedTuple):
    """What one frame alone tells of its objects' effects."""

    evidence: Evidence
    staying: np.ndarray
    """The cells of the movers that are not to be removed."""
    shadows: np.ndarray
    limbs: np.ndarray
    """None are sought for a mask that the user gave."""


def suspect(frame: Masked, plate: Plate, references: Sequence[np.ndarray]) -> Suspected:
    """Compare the frame with `references` on its grid."""
    evidence, staying = compare(plate.cells, references), _kept(frame, plate.hole.shape)
    if frame.unmarked is not None:
        # A near pole, which the masks that were found may take for a mover, follows the flow.
        staying |= widened(changed(evidence, on_grid(frame.unmarked, staying.shape)))
    objects = plate.hole | staying
    limbs = find_limbs(evidence, objects) if frame.unmarked is None else np.zeros_like(objects)
    return Suspected(evidence, staying, find_shadows(evidence, objects), limbs)


def mark_effects(frame: Masked, plate: Plate, suspected: Suspected, nearby: Sequence[np.ndarray] = ()) -> Plate:
    """The plate with the objects' effects added to its hole. Those that are nearer to an object that stays, stay.

    `nearby` are the shadows of frames just before and after, on this one's grid.
    """
    evidence, staying, shadows, limbs = suspected
    objects = plate.hole | staying
    effects = extend_shadows(evidence, objects, shadows, reduce(np.bitwise_or, nearby, shadows))
    effects = leaving = (effects | find_changes(evidence, objects, limbs, whole=frame.unmarked is not None)) & (
        1 - staying
    )
    if staying.any():
        distances = [cv2.distanceTransform(1 - cells, cv2.DIST_L2, 3) for cells in (plate.hole, staying)]
        leaving = effects & (distances[0] < distances[1]) & plate.hole.any()
    hidden = (1 - shows(plate.cells)) | widened(effects) | staying
    return Plate(plate.full, with_clear(frame.tracked.view.colour, hidden), plate.hole | widened(leaving))


def mark_margin(frame: Masked, plate: Plate, limbs: np.ndarray, rigid: float) -> Plate:
    """The plate with a margin round the mask and `limbs`. It is replaced if it can be, and read only if it must.

    The margin is wider the more `rigid`, from 0 to 1, the scene is: under parallax it would tear the picture. A mask
    that the user gave is taken at its word.
    """
    hole, cells = plate.hole, plate.cells.copy()
    if frame.unmarked is None:
        margin = _margin(on_grid(frame.mask, hole.shape) | (limbs & hole), 3 + round(2 * rigid))
        hole = hole | (margin & shows(cells))
    # A source fades in from its holes, so that no seam shows between sources whose light differs.
    away = cv2.distanceTransform(1 - (hole | (1 - shows(cells))), cv2.DIST_C, 3)
    cells[..., 3] &= cv2.convertScaleAbs(away, beta=DOUBTFUL)
    return Plate(plate.full, cells, hole)


def with_kept(frame: Masked, plate: Plate) -> np.ndarray:
    """The plate's pixels, and the frame's own on the objects that are kept."""
    result = plate.full.copy() if frame.kept else plate.full
    for kept in frame.kept:
        result[kept.slices][kept.mask] = frame.tracked.view.full[kept.slices][kept.mask]
    return result


def _margin(objects: np.ndarray, side: int) -> np.ndarray:
    """The `objects` grown by `side` cells, further below, and at their lower ends also sideways, for the toes."""
    margin = cv2.dilate(objects, np.ones((side + BELOW + 2, 2 * side + 1), np.uint8), anchor=(side, BELOW + 1))
    under = np.ones((BELOW, 5), np.uint8)
    under[0] = 0
    ends = (objects > cv2.dilate(objects, under, anchor=(2, 0))).view(np.uint8)
    return margin | cv2.dilate(ends, np.ones((BELOW + 1, 2 * BELOW + 1), np.uint8), anchor=(BELOW, BELOW - 2))


def _kept(frame: Masked, grid: Shape) -> np.ndarray:
    """The cells of the objects that the user keeps."""
    cells = np.zeros(grid, np.uint8)
    if frame.kept:
        mask = np.zeros(frame.mask.shape, bool)
        for kept in frame.kept:
            mask[kept.slices] |= kept.mask
        cells = cells | on_grid(mask, grid)
    return widened(cells)
