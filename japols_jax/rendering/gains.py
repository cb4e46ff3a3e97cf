"""Gain compensation: one exposure for a whole panorama, solved over all its samples together."""

from collections.abc import Sequence

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape
from japols_jax.imaging.robust import geman_mcclure
from japols_jax.rendering.patches import Patch

_PROBE = 5
"""Samples are compared by their mean colour in squares of this many cells."""
_RIDGE = 0.003
"""Glare that follows the camera looks like an ever-rising exposure. This levels it off within five frames' widths."""
_DARKEST, _CLIPPED = 6, 248


def solve_gains(patches: Sequence[Patch], grid: Shape) -> np.ndarray:
    """(n, 3): the gain of each colour that makes each patch agree with the others, and is 1 for a typical patch.

    In logarithms, a probe's level is the scene's less the patch's gain. That is solved by reweighted least squares.
    """
    found = [_probes(patch, grid) for patch in patches]
    patch = np.repeat(np.arange(len(found)), [len(places) for places, _ in found])
    places, colours = (np.concatenate(part) for part in zip(*found, strict=True))
    place, levels = np.unique(places, return_inverse=True)[1], np.log(colours.T + 0.5)
    # Noise, and any error in the black level, weigh more in the dark.
    trust = np.minimum(colours.mean(1) / 60, 1) ** 2

    gains, weights = np.zeros((3, len(found))), trust
    for scale in (0.2, 0.08, 0.08):
        fits = [_fit(gain, level, patch, place, weights) for gain, level in zip(gains, levels, strict=True)]
        gains = np.array([gain for gain, _ in fits])
        weights = trust * geman_mcclure((np.mean([np.abs(residuals) for _, residuals in fits], 0) / scale) ** 2)
    return np.exp(gains - np.median(gains, 1, keepdims=True)).T


def compress_highlights(patches: Sequence[Patch], gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gains so low that hardly anything clips, and a uint8 table that restores all levels but the brightest.

    A sunlit wall beside a shaded street, at one exposure, does not fit into 8 bits otherwise.
    """
    brightest = [
        (patch.colour[::3, ::3][patch.clean[::3, ::3]] * gain).max(1)
        for patch, gain in zip(patches, gains, strict=True)
    ]
    white = min(max([255, *(np.percentile(levels, 95) for levels in brightest if len(levels) > 50)]), 640)
    knee, levels = max(255 - 1.5 * (white - 255), 100), np.arange(256) * white / 255
    over = np.maximum(levels - knee, 0)
    bend = (white - 255) / max((white - knee) * (255 - knee), 1e-9)
    return gains * 255 / white, np.rint(levels - over + over / (1 + bend * over)).astype(np.uint8)


def _fit(
    gain: np.ndarray, level: np.ndarray, patch: np.ndarray, place: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One colour's log gains and the probes' residuals, by conjugate gradients with the scene's levels eliminated."""
    totals, ridge = np.bincount(place, weights) + 1e-12, _RIDGE * np.bincount(patch, weights, len(gain)) + 1e-3

    def residuals(levels: np.ndarray) -> np.ndarray:
        return levels - (np.bincount(place, weights * levels) / totals)[place]

    def gradient(gain: np.ndarray, level: np.ndarray | float) -> np.ndarray:
        return np.bincount(patch, weights * residuals(level + gain[patch]), len(gain)) + ridge * gain

    downhill = -gradient(gain, level)
    direction = downhill / ridge
    size = downhill @ direction
    for _ in range(200):
        if size < 1e-6 * ridge.sum():
            break
        change = gradient(direction, 0)
        step = size / (direction @ change)
        gain, downhill = gain + step * direction, downhill - step * change
        last, size = size, downhill @ (downhill / ridge)
        direction = downhill / ridge + size / last * direction
    return gain, residuals(level + gain[patch])


def _probes(patch: Patch, grid: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the probes in which a patch shows only well-exposed background, and its (m, 3) colours there."""
    usable = cv2.inRange(patch.colour, (0, 0, 0), (_CLIPPED,) * 3) & patch.clean
    picked = tuple(slice(-span.start % _PROBE, None, _PROBE) for span in patch.box)
    whole = cv2.erode(usable, np.ones((_PROBE, _PROBE), np.uint8), borderValue=0)[picked]
    colours = cv2.boxFilter(patch.colour, cv2.CV_32F, (_PROBE, _PROBE))[picked]
    rows, columns = np.nonzero(whole & (colours.max(-1) > _DARKEST))
    top, left = (-(-span.start // _PROBE) for span in patch.box)
    return (rows + top) * grid[1] + columns + left, colours[rows, columns].astype(float)
