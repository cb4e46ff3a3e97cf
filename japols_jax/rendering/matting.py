"""A soft cut-out: the alpha and the colour of an object's edge, solved against the known background."""

import cv2
import numpy as np

from japols_jax.geometry.boxes import cover, grown

SHARP_EDGE, WIDEST_BLUR = 1 / 240, 1 / 40
"""How far from the mask's outline alpha is solved, at least and at most, as shares of the frame's shorter side."""
NOISE = 6.0
"""The distance between two colours, in grey levels, below which they say nothing of alpha."""
_SPARE = 60_000


def matte(frame: np.ndarray, mask: np.ndarray, background: np.ndarray) -> np.ndarray:
    """(H, W, 4) uint8 with straight alpha, black where transparent, such that `frame` is about it over `background`."""
    result = np.zeros((*mask.shape, 4), np.uint8)
    near, far = max(SHARP_EDGE * min(mask.shape), 1.5), max(round(WIDEST_BLUR * min(mask.shape)), 4)
    marked = mask.astype(np.uint8)
    for box in cover(cv2.dilate(marked, np.ones((2 * far + 1,) * 2, np.uint8)), _SPARE):
        wider = grown(box, 2 * far)
        rows, columns = (
            slice(span.start - out.start, span.stop - out.start) for span, out in zip(box, wider, strict=True)
        )
        result[box] = _solve(frame[wider], marked[wider], background[wider], near, far)[rows, columns]
    return result


def _solve(frame: np.ndarray, mask: np.ndarray, background: np.ndarray, near: float, far: int) -> np.ndarray:
    inside, outside = (cv2.distanceTransform(part, cv2.DIST_L2, 3) for part in (mask, 1 - mask))
    depth = np.where(mask, inside - 0.5, 0.5 - outside).clip(-2 * far, 2 * far)
    band = np.nonzero(np.abs(depth) < far)
    seen, behind, deep = frame[band].astype(np.float32), background[band].astype(np.float32), depth[band]

    def mean(values: np.ndarray, side: int) -> np.ndarray:
        """Of `values` on the band, over a square round each of its pixels."""
        image = np.zeros((*mask.shape, *values.shape[1:]), np.float32)
        image[band] = values
        return cv2.blur(image, (side, side))[band]

    def solved(width: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Alpha, and the object's colour as the nearest pixels that lie deeper than `width` have it."""
        # A thin limb has no such pixels, and its middle stands in.
        weights = (np.clip((deep + 0.5) / (width + 1), 0, 1) ** 6)[:, None]
        weighted = np.hstack([seen * weights, weights])
        sums = mean(weighted, 5) + 0.1 * mean(weighted, far | 1) + 0.01 * mean(weighted, 2 * far + 5)
        colour = sums[:, :3] / np.maximum(sums[:, 3:], 1e-9)
        line, change = colour - behind, seen - behind
        contrast, along = (line * line).sum(1), (line * change).sum(1)
        # A colour that is no blend of the two is the object's own detail, or a shadow: there the mask decides.
        astray = (change * change).sum(1) - along**2 / (contrast + 1)
        doubt, prior = NOISE**2 + 2 * astray.clip(0), np.clip(0.5 + deep / 1.5, 0, 1)
        return np.clip((along + doubt * prior) / (contrast + doubt), 0, 1), colour

    # A blurred edge reaches as far into the mask as out of it. A ramp of half-width w leaves w / 4 of alpha outside.
    beyond = (solved(near)[0] - 0.05).clip(0) * (deep < 0)
    edge = mean(((deep < 0) & (deep > -1)).astype(np.float32), 2 * far + 1)
    width = np.clip(5 * mean(beyond, 2 * far + 1) / (edge + 1e-3), near, far - 1)
    alpha, colour = solved(width)
    alpha += np.clip(np.abs(deep) - width, 0, 1) * ((deep > 0) - alpha)
    alpha = np.clip((alpha - 0.02) / 0.96, 0, 1)[:, None]
    # What the blend leaves unexplained belongs to the object, as far as the object is there.
    colour += alpha / (alpha**2 + 0.05 * (1 - alpha)) * (seen - behind - alpha * (colour - behind))

    result = cv2.copyTo(cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA), mask)
    levels = np.rint(255 * alpha)
    result[band] = np.hstack([np.rint(colour).clip(0, 255) * (levels > 0), levels])
    return result
