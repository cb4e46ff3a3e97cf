"""How a frame differs from other views of the same place, beyond what exposure and misalignment would explain."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import coarse_shape
from japols_jax.imaging.resampling import resize
from japols_jax.imaging.robust import median
from japols_jax.rendering.holes import CLEAR

UNIT = 64
"""Levels of evidence for a logarithm of 1, of the ratio of two grey levels."""
PLAIN = 6
"""Ground is plain where neighbouring cells differ by no more than this many of those levels, on average."""
STARK = 0.25
"""A logarithm."""
_LOG = np.rint(UNIT * np.log1p(np.arange(256) / 10)).astype(np.uint8)
_SOFT = np.array([3, 10, 3]) / 16


class Evidence(NamedTuple):
    """uint8 on the frame's grid, in `UNIT`s: by how much each cell differs from the references."""

    darker: np.ndarray
    """Than several."""
    darker_than_few: np.ndarray
    dimmed: np.ndarray
    """Darker than one or two, on plain ground, where a line that has shifted is no sign of misalignment."""
    unlike: np.ndarray
    """Nearly all, in any way."""
    outvoted: np.ndarray
    """1 where it is unlike most of them by over `STARK`, and else 0."""


def compare(cells: np.ndarray, references: Sequence[np.ndarray]) -> Evidence:
    """The frame's `cells` and the `references` are as `with_clear` gives them, and all lie on the frame's grid."""
    *own, clear = cv2.split(cells)
    # As soft as the references, which have been resampled.
    own = [cv2.LUT(cv2.sepFilter2D(plane, -1, _SOFT, _SOFT), _LOG) for plane in own]
    views, votes, texture = np.zeros_like(clear), np.zeros_like(clear), np.full_like(clear, 255)
    darkest, dimmest, likest = [views] * 3, [views] * 2, [texture] * 3
    for reference in references:
        *colours, shown = cv2.split(reference)
        shown = cv2.compare(shown & clear, CLEAR, cv2.CMP_EQ)
        if cv2.countNonZero(shown[::5, ::5]):
            other = [cv2.LUT(plane, _LOG) for plane in colours]
            edge = cv2.subtract(other[1], cv2.erode(other[1], None))
            darker, dimmed, unlike = _differences(own, other, edge, shown)
            darkest = _ranked(darkest, darker & shown, cv2.max, cv2.min)
            dimmest = _ranked(dimmest, dimmed & shown, cv2.max, cv2.min)
            likest = _ranked(likest, unlike | ~shown, cv2.min, cv2.max)
            votes += (unlike > STARK * UNIT) & shown
            views, texture = views + (shown & 1), cv2.min(texture, cv2.blur(edge, (21, 21)) | ~shown)
    return Evidence(
        np.select([views > 6, views > 2], darkest[:0:-1], darkest[0]),
        np.where(views > 3, darkest[1], darkest[0]),
        np.where(views > 7, dimmest[1], dimmest[0]) * (texture <= PLAIN),
        np.select([views > 6, views > 3, views > 1], likest[::-1], 0),
        (2 * votes > views + 1).view(np.uint8),
    )


def _differences(
    own: list[np.ndarray], other: list[np.ndarray], edge: np.ndarray, shown: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`darker`, `dimmed` and `unlike` for one reference, which has steps of the height `edge` between its cells."""
    # They are uint8, with 128 for none.
    changes = [cv2.addWeighted(theirs, 1, ours, -1, 128) for theirs, ours in zip(other, own, strict=True)]
    chosen = shown[::5, ::5] > 0
    changes = [cv2.add(plane, 128.0 - median(plane[::5, ::5][chosen])) for plane in changes]
    # What is left of the exposure, and the lens's vignetting, are slight and wide.
    slight, coarse = cv2.inRange(changes[1], 128 - 12, 128 + 12) & shown, coarse_shape(shown.shape, 4)
    sums, weights = (cv2.boxFilter(resize(part, coarse), cv2.CV_32F, (9, 9)) for part in (changes[1] & slight, slight))
    level = resize(cv2.convertScaleAbs((255 * sums + 128 * 10) / (weights + 10)), shown.shape)

    most, least = reduce(cv2.max, changes), reduce(cv2.min, changes)
    # A shadow dims all three colours about alike, but for blue, which the sky may keep up.
    low, high = cv2.min(changes[0], changes[1]), cv2.addWeighted(changes[1], 0.5, most, 0.5, 0)
    low = cv2.min(low, cv2.addWeighted(changes[2], 3, level, -2, 8))
    dimmed = cv2.subtract(cv2.addWeighted(low, 1.5, high, -0.5, 0), level)
    # It only darkens, where misalignment brightens just as often.
    misfit = cv2.blur(cv2.min(cv2.subtract(level, changes[1]), 20) & shown, (7, 7))
    # Texture is mostly in the brightness, so a change of hue says more.
    hue = cv2.addWeighted(most, 2, least, -2, -4)
    unlike = cv2.max(cv2.max(cv2.subtract(most, level), cv2.subtract(level, least)), hue)
    return (
        cv2.subtract(dimmed, cv2.addWeighted(misfit, 1.5, edge, 0.25, 0)),
        cv2.addWeighted(dimmed, 1, edge, -0.1, 0),
        cv2.addWeighted(unlike, 1, cv2.dilate(edge, None), -0.3, 0),
    )


def _ranked(best: list[np.ndarray], new: np.ndarray, better: Callable, worse: Callable) -> list[np.ndarray]:
    """Each cell's few `best` values, in order, with the `new` one sorted in."""
    ranked = []
    for held in best:
        ranked.append(better(held, new))
        new = worse(held, new)
    return ranked
