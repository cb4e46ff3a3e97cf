"""A frame's clean plate, painted from a scene's samples."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, coverage, magnification, translation
from japols_jax.imaging.resampling import resize
from japols_jax.model import Sample
from japols_jax.rendering.compositing import CELL, DOUBTS, Painting, cells, fill
from japols_jax.rendering.surfaces import Plane

MOST_CANDIDATES = 40
WIDE_RIM = 7
SURROUNDINGS = 5
"""Cells round an object whose exposure the patch behind it is matched to."""


def nearby(
    samples: Sequence[Sample], poses: np.ndarray, scene_from_frame: np.ndarray, shape: Shape, time: int | None
) -> list[Sample]:
    """The samples that see part of a frame, best first: not enlarged, and near in `time` or, without one, in place."""
    sample_from_frame = np.linalg.solve(poses, scene_from_frame)
    zoom = magnification(sample_from_frame, shape)
    close = np.flatnonzero((zoom > 0.2) & (zoom < 5))
    shared = coverage(sample_from_frame[close], shape, samples[0].shape)
    close, shared = close[shared > 0.1], shared[shared > 0.1]
    apart = 50 * (1 - shared) if time is None else np.abs([samples[index].index - time for index in close.tolist()])
    cost = (apart + 5) / np.minimum(zoom[close], 1) ** 4
    return [samples[index] for index in close[np.argsort(cost)[:MOST_CANDIDATES]]]


def clean_plate(
    frame: np.ndarray,
    mask: np.ndarray,
    scene_from_pixels: np.ndarray,
    samples: Sequence[Sample],
    full: Callable[[Sample], np.ndarray],
    error: float,
) -> np.ndarray:
    """`frame` with what `mask` marks, and a soft rim round it, replaced by what the samples show there.

    `error` is that of the frame's alignment, in working pixels.
    """
    plate, rim = frame.copy(), max(round(min(mask.shape) / 120), 2)
    covered = mask * np.uint8(255)
    # Many faint layers average the noise away. They would blur what is not well aligned, and be slow on large holes.
    opacity = float(np.clip(max(2 * error, 15 * np.count_nonzero(mask) / mask.size), 0.22, 1))
    # A wide rim also removes faint limbs that the mask missed, but would tear the picture where there is parallax.
    reach = round(rim * np.interp(error, (0.2, 0.5), (WIDE_RIM, 2)))
    for left, top, width, height in _boxes(covered, reach + SURROUNDINGS * CELL):
        box = np.s_[top : top + height, left : left + width]
        alpha = cv2.blur(cv2.dilate(covered[box], np.ones((2 * reach + 1,) * 2, np.uint8)), (2 * rim + 1,) * 2)
        plane, share = Plane(alpha.shape, scene_from_pixels @ translation(left, top)), alpha / np.float32(255)
        behind = _behind(frame[box], alpha, opacity, plane, samples, full)
        plate[box] = cv2.blendLinear(behind, plate[box], share, 1 - share)
    return plate


def _boxes(covered: np.ndarray, margin: int) -> list[np.ndarray]:
    """(left, top, width, height) round each group of objects, with a margin; round all if the groups are many."""
    reach = 2 * -(-margin // CELL) + 1
    near = cv2.dilate(
        cv2.dilate(covered, np.ones((CELL, CELL), np.uint8))[CELL // 2 :: CELL, CELL // 2 :: CELL],
        np.ones((reach, reach), np.uint8),
    )
    boxes = cv2.connectedComponentsWithStats(near)[2][1:, :4]
    boxes = CELL * (boxes if len(boxes) <= 3 else np.array([cv2.boundingRect(near)]))
    return list(boxes + np.array([0, 0, CELL, CELL]))


def _behind(
    patch: np.ndarray,
    alpha: np.ndarray,
    opacity: float,
    plane: Plane,
    samples: Sequence[Sample],
    full: Callable[[Sample], np.ndarray],
) -> np.ndarray:
    """What the samples show of the `patch` where `alpha` is not zero, or a guess where none does."""
    grid = cells(alpha.shape)
    padding = (0, grid[0] * CELL - alpha.shape[0], 0, grid[1] * CELL - alpha.shape[1], cv2.BORDER_REPLICATE)
    hole, surround = (resize(cv2.copyMakeBorder(image, *padding), grid) for image in (alpha, patch))
    painting, layers = Painting(plane, full, surround, cv2.dilate(hole, None) > 0), 0
    for doubt in DOUBTS:
        for sample in samples:
            if painting.open.max() < 0.2:
                break
            layers += painting.paint(
                sample, opacity=opacity if layers * opacity < 1.7 else 1, least_share=0.01, most_doubt=doubt
            )
            if layers * opacity >= 1.7:
                painting.open[painting.open < 0.7] = 0
        painting.open[painting.open < 0.8] = 0
    behind, weight = painting.result()
    seen = np.minimum(weight * 10, 1)
    if seen[alpha > 0].min(initial=1) == 1:
        return behind
    guess = fill(cv2.copyTo(behind, alpha, patch.copy()), (seen == 1) | (alpha == 0))
    return cv2.blendLinear(behind, guess, seen, 1 - seen)
