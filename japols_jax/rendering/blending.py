"""Setting a patch into a frame so that it does not show: at the frame's level, blur and grain, with a soft seam."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from japols_jax.geometry.homography import Shape, coarse_shape
from japols_jax.imaging.membrane import interpolate
from japols_jax.imaging.resampling import resize
from japols_jax.rendering.holes import Plate, Region, shows, widened

RING = 2
"""A patch reaches this many cells beyond its hole, where it can be compared with the frame."""
ALIKE = 10.0
"""The difference in grey levels at which a cell counts half in levelling."""
_FEWEST_PIXELS, _MOST_PIXELS = 200, 3000
_TAPS = np.eye(25, dtype=np.float32)
_TERMS = np.vstack([_TAPS[:12] + _TAPS[:12:-1] - 2 * _TAPS[12], _TAPS[13] - _TAPS[11], _TAPS[17] - _TAPS[7]])
"""What a 5x5 kernel may add to a pixel: second differences, which blur or sharpen, and two first ones, which shift."""


def levelled(plate: Plate, region: Region, patch: np.ndarray, painted: np.ndarray) -> np.ndarray:
    """A `patch` of the region's pixels, levelled to the plate on those of its `painted` cells that are clear there."""
    own, coarse = plate.cells[region.cells], coarse_shape(painted.shape, 4)
    difference = cv2.subtract(own[..., :3], region.reduced(patch), dtype=cv2.CV_32F)
    weights = cv2.erode(painted, None) * shows(own) / (1 + (difference[..., 1] / ALIKE) ** 2)
    sums, weights = resize(difference * weights[..., None], coarse), resize(weights, coarse)
    offsets = resize(interpolate(sums / (weights[..., None] + 1e-6), weights, 0.15), painted.shape)
    return cv2.addWeighted(patch, 1, region.enlarged(cv2.convertScaleAbs(offsets.clip(-128), beta=128)), 1, -128)


def matched(plate: Plate, region: Region, patch: np.ndarray, painted: np.ndarray) -> np.ndarray:
    """The patch with the frame's blur and grain, which are measured where both show the background."""
    frame, clear, hole = plate.full[region.pixels], shows(plate.cells[region.cells]), plate.hole[region.cells]
    ring = np.flatnonzero(region.enlarged((painted & clear & (1 - hole)) * 255)[2:-2, 2:-2] == 255)
    if len(ring) < _FEWEST_PIXELS:
        return patch
    rows, columns = np.divmod(ring[:: 1 + len(ring) // _MOST_PIXELS], patch.shape[1] - 4)
    own = frame[rows + 2, columns + 2, 1].astype(np.float32)
    around = sliding_window_view(patch[..., 1], (5, 5))[rows, columns].reshape(-1, 25).astype(np.float32)
    # The kernel that brings the patch nearest to the frame.
    terms = _TERMS @ around.T
    amounts = np.linalg.solve(terms @ terms.T + 4 * len(rows) * np.eye(len(terms)), terms @ (own - around[:, 12]))
    patch = cv2.filter2D(patch, -1, (_TAPS[12] + amounts @ _TERMS).reshape(5, 5))

    # Grain is missed only where the patch has less fine detail than the frame has anywhere.
    missing = np.sqrt(np.maximum(_grain(frame, clear) ** 2 - _fine_detail(patch, hole.shape) ** 2, 0)) * (
        hole & painted
    )
    if missing.max() < 1:
        return patch
    # The whole frame has plainer parts than the region, in which less texture passes for grain.
    deviations = region.enlarged(np.minimum(missing, _grain(plate.full, shows(plate.cells))))
    grainy, grain = deviations > 0.3, np.zeros_like(deviations)
    # Seeded by the frame, so that the grain is fresh in each and the same in every run.
    grain[grainy] = np.random.default_rng(int(own.sum())).normal(0, deviations[grainy])
    return cv2.add(patch, cv2.merge([np.rint(grain).astype(np.int8)] * 3), dtype=cv2.CV_8U)


def sharpness(image: np.ndarray) -> float:
    """How much of the finest detail an image has. Blur lowers it, and so does the compression of a B-frame."""
    return cv2.norm(_second_difference(image), cv2.NORM_L1)


def _second_difference(image: np.ndarray) -> np.ndarray:
    """It takes out most of a picture, and has a mean size of 4.8 deviations of white noise (Immerkær, 1996)."""
    return cv2.Sobel(cv2.extractChannel(image, 1), cv2.CV_16S, 2, 2)


def _fine_detail(image: np.ndarray, grid: Shape) -> np.ndarray:
    """On each cell, about the deviation of the noise that would give as much, in grey levels."""
    return cv2.boxFilter(resize(cv2.convertScaleAbs(_second_difference(image)), grid), cv2.CV_32F, (3, 3)) / 4


def _grain(image: np.ndarray, shown: np.ndarray) -> float:
    """The fine detail on the plainest of the `shown` cells that are not clipped."""
    levels = _fine_detail(image, shown.shape)[shown > 0]
    levels = levels[levels > 0]
    return float(np.partition(levels, len(levels) // 10)[len(levels) // 10]) if len(levels) else 0.0


def paste(plate: Plate, region: Region, patch: np.ndarray, painted: np.ndarray) -> None:
    """Fill what the patch has `painted` of the plate's hole, in place."""
    frame, cells, hole = plate.full[region.pixels], plate.cells[region.cells], plate.hole[region.cells]
    share = region.enlarged((hole & painted).astype(np.float32))
    frame[:] = cv2.blendLinear(patch, frame, share, 1 - share)
    # Where the patch ends inside the hole, it fades into the object. The next patch has to cover that too.
    left = widened(hole & (1 - painted)) & hole
    cv2.copyTo(cv2.cvtColor(region.reduced(frame), cv2.COLOR_RGB2RGBA), hole - left, cells)
    hole[:] = left
