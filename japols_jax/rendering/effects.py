"""Finding what objects do to the picture outside their masks: cast shadows, reflections and motion blur."""

import cv2
import numpy as np

from japols_jax.rendering.comparison import STARK, UNIT, Evidence
from japols_jax.rendering.holes import widened

# Differences are logarithms of ratios of grey levels. A strong one starts an effect, and a faint one extends it.
SHADOW, FAINT_SHADOW = 0.17, 0.04
CHANGE, FAINT_CHANGE = 0.15, 0.08
DEEP_SHADOW = 0.25
"""A shadow goes on through what is this much darker than even a few references: a slow one lies in most of them."""
SHADOW_GAP, CHANGE_GAP = 0.1, 0.025
"""How far from its object an effect may begin, as a share of the frame's shorter side."""
LARGEST_SHADOW = 6
"""In areas of all the objects. Anything larger is a change of the light."""
THIN_SHADOW = 0.1
"""What starts a shadow on plain ground, next to one that is known."""
LONGEST_LIMB = 0.3
"""A missed limb reaches up to this share of the shorter side from the mask."""


def find_shadows(evidence: Evidence, objects: np.ndarray) -> np.ndarray:
    """uint8: 1 on the shadows that this frame alone shows the `objects` to cast."""
    darker, side = evidence.darker, min(objects.shape)
    shadows = _attached(darker, SHADOW, FAINT_SHADOW, objects, round(SHADOW_GAP * side), 3)
    # A shadow may go on up a wall or over a bench, after a gap. Amid clutter, anything would pass for that.
    if shadows.any() and _clutter(darker) < FAINT_SHADOW / 2:
        shadows |= _attached(darker, SHADOW, FAINT_SHADOW, objects | shadows, round(SHADOW_GAP * side / 2), 12)
    return shadows


def extend_shadows(evidence: Evidence, objects: np.ndarray, shadows: np.ndarray, nearby: np.ndarray) -> np.ndarray:
    """The `shadows` with their thin and slow parts, and with those that go on from the shadows of `nearby` frames."""
    if _clutter(evidence.darker) < FAINT_SHADOW / 2:
        # What is faint and wide is the lens's vignetting.
        thin = cv2.morphologyEx(evidence.dimmed, cv2.MORPH_TOPHAT, np.ones((11, 11), np.uint8))
        shadows = shadows | _attached(thin, THIN_SHADOW, FAINT_SHADOW, objects | shadows | nearby, 4, 3, 1.5)
    for _ in range(8):
        shadows = shadows | (widened(shadows) & (evidence.darker_than_few > DEEP_SHADOW * UNIT))
    return shadows


def find_limbs(evidence: Evidence, objects: np.ndarray) -> np.ndarray:
    """uint8: 1 on what the mask of the `objects` has missed of them: thick, joined to them, and very unlike."""
    thick, steps = np.ones((3, 3), np.uint8), round(LONGEST_LIMB * min(objects.shape) / 2)
    solid = cv2.morphologyEx((evidence.unlike > STARK * UNIT).view(np.uint8), cv2.MORPH_OPEN, thick)
    # A foot stands still at each step, so the nearest references have it too. It is sought only downwards.
    planted = cv2.morphologyEx(evidence.outvoted, cv2.MORPH_OPEN, thick)
    limbs = np.zeros_like(objects)
    for _ in range(steps):
        known = objects | limbs
        grown = (widened(known, 2) & solid) | (cv2.dilate(known, np.ones((5, 3), np.uint8), anchor=(1, 4)) & planted)
        if np.array_equal(grown, limbs):
            break
        limbs = grown
    return limbs


def find_changes(evidence: Evidence, objects: np.ndarray, limbs: np.ndarray, *, whole: bool) -> np.ndarray:
    """uint8: 1 on the `objects`' blur and reflections, and on their missed parts, unless their mask is `whole`."""
    unlike, side = evidence.unlike, min(objects.shape)
    # Blur lies close to an object, and its reflection lies below it. Where nothing else differs, a part that the mask
    # dropped can be told further off.
    gap = round((CHANGE_GAP if whole or _clutter(unlike) else SHADOW_GAP) * side)
    zone = widened(objects, gap) | widened(limbs, 4)
    for left, top, width, height, _ in cv2.connectedComponentsWithStats(objects)[2][1:].tolist():
        zone[top + height : top + 2 * height, left : left + width] = 1
    return limbs | _attached(unlike * zone, CHANGE, FAINT_CHANGE, objects, gap, 0)


def changed(evidence: Evidence, pieces: np.ndarray) -> np.ndarray:
    """uint8: those of the `pieces` of which much is unlike the references."""
    count, labels = cv2.connectedComponents(pieces)
    labels, unlike = labels[pieces > 0], evidence.unlike[pieces > 0] > CHANGE * UNIT
    result = pieces.copy()
    result[pieces > 0] = (np.bincount(labels, unlike, count) > 0.3 * np.bincount(labels, minlength=count))[labels]
    return result


def _clutter(evidence: np.ndarray) -> float:
    """How much the picture differs in general."""
    return (
        float(np.searchsorted(cv2.calcHist([evidence], [0], None, [256], [0, 256]).cumsum(), 0.95 * evidence.size))
        / UNIT
    )


def _attached(
    evidence: np.ndarray, high: float, low: float, objects: np.ndarray, gap: int, core: int, caution: float = 3
) -> np.ndarray:
    """The patches of `high` evidence that touch an object, with the `low` evidence round them.

    One that has at least `core` inner cells may lie up to `gap` cells away. Evidence of `caution` times the
    clutter joins patches.
    """
    # Where little else differs, weaker evidence can be trusted to join the patches, as the legs of a long shadow do.
    # Where much does, as under parallax, it takes more to start one.
    clutter = _clutter(evidence)
    high = np.clip(2.5 * clutter, high, 1.5 * high)
    limits = high, np.clip(caution * clutter, 1.25 * low, high), low
    strong, fair, faint = ((evidence > limit * UNIT).view(np.uint8) for limit in limits)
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
