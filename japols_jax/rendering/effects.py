"""Finding what objects do to the picture outside their masks: cast shadows, reflections and motion blur."""

from collections.abc import Callable, Sequence
from functools import reduce

import cv2
import numpy as np

from japols_jax.geometry.homography import coarse_shape
from japols_jax.imaging.resampling import resize
from japols_jax.imaging.robust import median
from japols_jax.rendering.holes import CLEAR, widened

# Differences are logarithms of ratios of grey levels. A strong one starts an effect, and a faint one extends it.
SHADOW, FAINT_SHADOW = 0.17, 0.04
CHANGE, FAINT_CHANGE = 0.15, 0.08
DEEP_SHADOW = 0.25
"""A shadow goes on through what is this much darker than even a few references: a slow one lies in most of them."""
SHADOW_GAP, CHANGE_GAP = 0.1, 0.05
"""How far from its object an effect may begin, as a share of the frame's shorter side."""
LARGEST_SHADOW = 6
"""In areas of all the objects. Anything larger is a change of the light."""

_UNIT = 64
_LOG = np.rint(_UNIT * np.log1p(np.arange(256) / 10)).astype(np.uint8)
_SOFT = np.array([3, 10, 3]) / 16


def find_effects(cells: np.ndarray, objects: np.ndarray, references: Sequence[np.ndarray]) -> np.ndarray:
    """uint8: 1 on the cells that differ from the `references` because of the `objects`.

    `cells` and the references are as `with_clear` gives them, and all lie on the frame's grid.
    """
    darker, darker_than_few, unlike = _evidence(cells, references)
    side = min(objects.shape)
    gap = round(CHANGE_GAP * side)
    shadows = _attached(darker, SHADOW, FAINT_SHADOW, objects, round(SHADOW_GAP * side), 3)
    # A shadow may go on up a wall or over a bench, after a gap. Amid clutter, anything would pass for that.
    if shadows.any() and _clutter(darker) < FAINT_SHADOW / 2:
        shadows |= _attached(darker, SHADOW, FAINT_SHADOW, objects | shadows, gap, 12)
    for _ in range(8):
        shadows |= widened(shadows) & (darker_than_few > DEEP_SHADOW * _UNIT)
    # Blur and missed limbs lie close to an object, and its reflection lies below it.
    zone = widened(objects, gap)
    for left, top, width, height, _ in cv2.connectedComponentsWithStats(objects)[2][1:].tolist():
        zone[top + height : top + 2 * height, left : left + width] = 1
    return shadows | _attached(unlike * zone, CHANGE, FAINT_CHANGE, objects, gap, 0)


def _evidence(cells: np.ndarray, references: Sequence[np.ndarray]) -> list[np.ndarray]:
    """By how much each cell is darker than several references, darker than a few, and unlike nearly all."""
    *own, clear = cv2.split(cells)
    # As soft as the references, which have been resampled.
    own = [cv2.LUT(cv2.sepFilter2D(plane, -1, _SOFT, _SOFT), _LOG) for plane in own]
    views, darkest, likest = np.zeros_like(clear), [np.zeros_like(clear)] * 3, [np.full_like(clear, 255)] * 3
    for reference in references:
        *other, shown = cv2.split(reference)
        shown = cv2.compare(shown & clear, CLEAR, cv2.CMP_EQ)
        if cv2.countNonZero(shown[::5, ::5]):
            darker, unlike = _differences(own, [cv2.LUT(plane, _LOG) for plane in other], shown)
            darkest = _ranked(darkest, darker & shown, cv2.max, cv2.min)
            likest = _ranked(likest, unlike | ~shown, cv2.min, cv2.max)
            views += shown & 1
    return [
        np.select([views > 6, views > 2], darkest[:0:-1], darkest[0]),
        np.where(views > 3, darkest[1], darkest[0]),
        np.select([views > 6, views > 3, views > 1], likest[::-1], 0),
    ]


def _differences(own: list[np.ndarray], other: list[np.ndarray], shown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much darker the frame is than a reference, and how unlike it, beyond what misalignment would explain."""
    # They are uint8, with 128 for none.
    changes = [cv2.addWeighted(theirs, 1, ours, -1, 128) for theirs, ours in zip(other, own, strict=True)]
    chosen = shown[::5, ::5] > 0
    changes = [cv2.add(plane, 128.0 - median(plane[::5, ::5][chosen])) for plane in changes]
    # What is left of the exposure, and the lens's vignetting, are slight and wide.
    slight, coarse = cv2.inRange(changes[1], 128 - 12, 128 + 12) & shown, coarse_shape(shown.shape, 4)
    sums, weights = (cv2.boxFilter(resize(part, coarse), cv2.CV_32F, (9, 9)) for part in (changes[1] & slight, slight))
    level = resize(cv2.convertScaleAbs((255 * sums + 128 * 10) / (weights + 10)), shown.shape)

    most, least = reduce(cv2.max, changes), reduce(cv2.min, changes)
    edge = cv2.subtract(other[1], cv2.erode(other[1], None))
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
        cv2.addWeighted(unlike, 1, cv2.dilate(edge, None), -0.3, 0),
    )


def _ranked(best: list[np.ndarray], new: np.ndarray, better: Callable, worse: Callable) -> list[np.ndarray]:
    """Each cell's few `best` values, in order, with the `new` one sorted in."""
    ranked = []
    for held in best:
        ranked.append(better(held, new))
        new = worse(held, new)
    return ranked


def _clutter(evidence: np.ndarray) -> float:
    """How much the picture differs in general."""
    return float(np.percentile(evidence[::2, ::2], 95)) / _UNIT


def _attached(evidence: np.ndarray, high: float, low: float, objects: np.ndarray, gap: int, core: int) -> np.ndarray:
    """The patches of `high` evidence that touch an object, with the `low` evidence round them.

    One that has at least `core` inner cells may lie up to `gap` cells away.
    """
    # Where little else differs, weaker evidence can be trusted to join the patches, as the legs of a long shadow do.
    # Where much does, as under parallax, it takes more to start one.
    clutter = _clutter(evidence)
    high = np.clip(2.5 * clutter, high, 1.5 * high)
    limits = high, np.clip(3 * clutter, 1.25 * low, high), low
    strong, fair, faint = ((evidence > limit * _UNIT).view(np.uint8) for limit in limits)
    count, labels = cv2.connectedComponents(widened(fair))
    marked = fair > 0
    labels, inner = labels[marked], cv2.erode(fair, np.ones((2, 2), np.uint8)) & strong
    areas, strengths, cores, near, touching = (
        np.bincount(labels, cells[marked], count)
        for cells in (fair, strong, inner, widened(objects, gap), widened(objects))
    )
    attached = (touching > 0) | ((near > 0) & (cores >= core))
    found = np.zeros_like(strong)
    found[marked] = (attached & (strengths > 0.05 * areas) & (areas <= LARGEST_SHADOW * objects.sum()))[labels]
    for _ in range(4):
        found = widened(found) & faint
    return cv2.morphologyEx(found, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
