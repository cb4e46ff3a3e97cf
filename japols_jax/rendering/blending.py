"""Setting a patch into a frame so that it does not show: at the frame's level, blur and grain, with a soft seam."""

import cv2
import numpy as np

from japols_jax.geometry.homography import coarse_shape
from japols_jax.imaging.membrane import interpolate
from japols_jax.imaging.resampling import resize
from japols_jax.rendering.holes import Plate, Region, shows, widened

RING = 2
"""A patch reaches this many cells beyond its hole, where it can be compared with the frame."""
ALIKE = 10.0
"""The difference in grey levels at which a cell counts half in levelling."""
_FEWEST_PIXELS, _MOST_PIXELS = 200, 3000
_DIRECTIONS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])
_SECOND_DIFFERENCE = np.outer([1, -2, 1], [1, -2, 1]).astype(np.float32) / 6
"""It leaves the deviation of white noise as it is, and takes out most of a picture (Immerkær, 1996)."""


def levelling(own: np.ndarray, other: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Smooth float32 offsets that bring the cells `other` to the colours of `own`, judged where they are `shared`."""
    difference, coarse = cv2.subtract(own, other, dtype=cv2.CV_32F), coarse_shape(shared.shape, 4)
    weights = shared / (1 + (difference[..., 1] / ALIKE) ** 2)
    sums, weights = resize(difference * weights[..., None], coarse), resize(weights, coarse)
    return resize(interpolate(sums / (weights[..., None] + 1e-6), weights, 0.15), shared.shape)


def levelled(plate: Plate, region: Region, patch: np.ndarray, painted: np.ndarray) -> np.ndarray:
    """A `patch` of the region's pixels, levelled to the plate on those of its `painted` cells that are clear there."""
    own = plate.cells[region.cells]
    shared = cv2.erode(painted, None) * shows(own)
    offsets = levelling(own[..., :3], region.reduced(patch), shared)
    return cv2.add(patch, region.enlarged(offsets), dtype=cv2.CV_8U)


def matched(plate: Plate, region: Region, patch: np.ndarray, painted: np.ndarray) -> np.ndarray:
    """The patch with the frame's blur and grain, which are measured where both show the background."""
    frame, clear = plate.full[region.pixels], shows(plate.cells[region.cells])
    shared = painted & clear & (1 - plate.hole[region.cells])
    ring = np.flatnonzero(region.enlarged(shared * 255)[1:-1, 1:-1] == 255)
    if len(ring) < _FEWEST_PIXELS:
        return patch
    rows, columns = np.divmod(ring[:: 1 + len(ring) // _MOST_PIXELS], patch.shape[1] - 2)
    own, other = (
        np.array([[image[rows + y, columns + x, 1] for x in range(3)] for y in range(3)], np.float32)
        for image in (frame, patch)
    )
    # The symmetric 3x3 kernel that brings the patch nearest to the frame. It blurs or sharpens along four directions.
    bends = np.array([other[1 + y, 1 + x] + other[1 - y, 1 - x] - 2 * other[1, 1] for y, x in _DIRECTIONS])
    amounts = np.linalg.solve(bends @ bends.T + 4 * len(rows) * np.eye(4), bends @ (own[1, 1] - other[1, 1]))
    kernel = np.zeros((3, 3), np.float32)
    kernel[tuple(1 + _DIRECTIONS.T)] = kernel[tuple(1 - _DIRECTIONS.T)] = amounts.clip(-0.25, 0.25)
    kernel[1, 1] = 1 - kernel.sum()
    patch = cv2.filter2D(patch, -1, kernel)

    wanted, present = _grain(frame, clear), _grain(patch, cv2.erode(painted, None))
    # The whole frame has plainer parts than the region, in which less texture passes for grain.
    missing = wanted > present and min(np.sqrt(wanted**2 - present**2), 0.75 * _grain(plate.full, shows(plate.cells)))
    if missing < 0.3:
        return patch
    # Seeded by the frame, so that the grain is fresh in each and the same in every run.
    grain = np.random.default_rng(int(own.sum())).standard_normal(patch.shape[:2], np.float32) * np.float32(missing)
    return cv2.add(patch, cv2.merge([grain] * 3), dtype=cv2.CV_8U)


def _grain(image: np.ndarray, shown: np.ndarray) -> float:
    """The deviation of the noise, in grey levels, on the plainest of the `shown` cells that are not clipped."""
    detail = np.abs(cv2.filter2D(cv2.extractChannel(image, 1), cv2.CV_32F, _SECOND_DIFFERENCE))
    levels = cv2.blur(resize(detail, shown.shape), (3, 3))[shown > 0]
    levels = levels[levels > 0]
    return 1.5 * float(np.partition(levels, len(levels) // 10)[len(levels) // 10]) if len(levels) else 0.0


def paste(plate: Plate, region: Region, patch: np.ndarray, painted: np.ndarray) -> None:
    """Fill what the patch has `painted` of the plate's hole, in place."""
    frame, cells, hole = plate.full[region.pixels], plate.cells[region.cells], plate.hole[region.cells]
    share = region.enlarged((hole & painted).astype(np.float32))
    frame[:] = cv2.blendLinear(patch, frame, share, 1 - share)
    # Where the patch ends inside the hole, it fades into the object. The next patch has to cover that too.
    left = widened(hole & (1 - painted)) & hole
    cv2.copyTo(cv2.cvtColor(region.reduced(frame), cv2.COLOR_RGB2RGBA), hole - left, cells)
    hole[:] = left
