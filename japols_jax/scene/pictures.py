"""The clean pictures of a scene: a background for one frame, and the panorama."""

from collections.abc import Callable, Sequence
from itertools import product

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, centre, coverage, magnification, resize, translation
from japols_jax.results import Panorama
from japols_jax.scene.compositing import CELL, Painting, cells, fill
from japols_jax.scene.samples import DOUBTFUL, Sample
from japols_jax.scene.surfaces import Plane, surface_for

MOST_CANDIDATES, MOST_LAYERS = 48, 10
LAST_RESORTS = (50, 0)
"""The `clean` levels that are tried, in turn, where no sample is surely clean."""
SURROUNDINGS = 10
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
) -> np.ndarray:
    """`frame` with what `mask` marks, and a soft rim round it, replaced by what the samples show there."""
    if not mask.any():
        return frame
    rim = max(round(min(mask.shape) / 120), 2)
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    reach = SURROUNDINGS * CELL
    left, top, right, bottom = max(left - reach, 0), max(top - reach, 0), left + width + reach, top + height + reach
    plate = frame.copy()
    patch, covered = plate[top:bottom, left:right], mask[top:bottom, left:right] * np.uint8(255)
    alpha = cv2.blur(cv2.dilate(covered, np.ones((4 * rim + 1,) * 2, np.uint8)), (2 * rim + 1,) * 2)

    grid = cells(alpha.shape)
    padding = (0, grid[0] * CELL - alpha.shape[0], 0, grid[1] * CELL - alpha.shape[1], cv2.BORDER_REPLICATE)
    hole = cv2.dilate(resize(cv2.copyMakeBorder(alpha, *padding), grid), None) > 0
    surround = resize(cv2.copyMakeBorder(patch, *padding), grid)
    painting = Painting(Plane(alpha.shape, scene_from_pixels @ translation(left, top)), full, surround, hole)
    layers = 0
    for sample in samples:
        # Several half-transparent layers average the noise away.
        layers += painting.paint(sample, opacity=0.6, least_share=0.001)
        if layers == MOST_LAYERS or painting.open.max() < 0.2:
            break
    for level, sample in product((DOUBTFUL, *LAST_RESORTS), samples):
        painting.open[painting.open < 0.85] = 0
        if painting.open.any():
            painting.paint(sample, above=level)
    behind, weight = painting.result()
    if (weight[alpha > 0] < 0.1).any():
        seen = np.minimum(weight * 10, 1)
        guess = fill(cv2.copyTo(behind, alpha, patch.copy()), (seen == 1) | (alpha == 0))
        behind = cv2.blendLinear(behind, guess, seen, 1 - seen)
    share = alpha / np.float32(255)
    patch[:] = cv2.blendLinear(behind, patch, share, 1 - share)
    return plate


def panorama(samples: Sequence[Sample], scene_from_frames: np.ndarray, size: Shape) -> Panorama:
    """One scene at the input's `size`, with the path of the frames whose poses are given (NaN where unknown)."""
    shape = samples[0].shape
    surface = surface_for(np.stack([sample.scene_from_frame for sample in samples]), shape, size[0] / shape[0])
    painting = Painting(surface, Sample.full)
    # From the middle outwards and large pieces first, so that seams are few.
    waiting = [
        samples[index] for index in np.argsort(np.abs(np.arange(len(samples)) - len(samples) // 2), kind="stable")
    ]
    for least_share in (0.25, 0.04, 0.004):
        waiting = [sample for sample in waiting if not painting.paint(sample, least_share=least_share)]
    for level in LAST_RESORTS:
        painting.open[painting.open < 0.5] = 0
        for sample in samples:
            painting.paint(sample, least_share=0.004, above=level)
    image, weight = painting.result()
    known = weight > 0.005
    image[~known] = 0
    hidden = (resize(painting.looked * np.uint8(255), image.shape) > 127) & ~known
    if hidden.any():
        image[hidden] = fill(image, known)[hidden]
    path = surface.pixels(scene_from_frames @ np.append(centre(shape), 1))
    return Panorama(image, path, "plane" if isinstance(surface, Plane) else "sphere")
