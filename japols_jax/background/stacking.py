"""A chart's samples stacked in its plane: their pixels, which to learn from, and how far to trust each place."""

from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np

from japols_jax.background.standing import standing
from japols_jax.background.survey import RESTING_WEIGHT, Candidate
from japols_jax.config import AtlasConfig
from japols_jax.geometry.homography import Shape, coarse_shape, resizing
from japols_jax.imaging.exposure import UNCHANGED, expose, match_exposure
from japols_jax.imaging.resampling import resample, resize, resize_mask, rimmed
from japols_jax.model import UNPROVEN

SURE = 0.59
"""Above this weight a sample's cell is background."""
NEAR_BEST = 0.16
"""Where no sample is sure, those within this much of the greatest weight train the place."""
ALIKE = 10
"""Grey levels within which two samples show the same thing in a cell."""


def stack(
    samples: Sequence[Candidate], poses: np.ndarray, canvas: Shape, count: int, config: AtlasConfig
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The samples in the chart at one exposure, padded to `count`; where each trains it; their coarse weights."""
    shape, grid = samples[0].shape, coarse_shape(canvas)
    colours, own_weights = (
        [np.asarray(sample.frame.colour) for sample in samples],
        [sample.weights() for sample in samples],
    )
    frame_from_charts = np.linalg.inv(poses)
    cells_from_grid = resizing(shape, coarse_shape(shape)) @ frame_from_charts @ resizing(grid, canvas)

    def on_grid(images: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([resample(image, matrix, grid) for image, matrix in zip(images, cells_from_grid, strict=True)])

    whole = np.full(coarse_shape(shape), 255, np.uint8)
    covered = np.stack([resample(whole, matrix, grid, extend=False) for matrix in cells_from_grid])
    weights, smalls = on_grid(own_weights) * (covered > 0), on_grid([resize(colour, whole.shape) for colour in colours])
    exposures = (
        _exposures(smalls, (weights > SURE) & (covered == 255)) if config.match_exposure else [UNCHANGED] * len(samples)
    )
    if config.exclude_foreground:
        exposed, times = list(map(expose, smalls, exposures)), np.array([sample.frame.index for sample in samples])
        weights = _vetted(weights, exposed)
        stood = standing(np.array(exposed), (weights > SURE) & (covered == 255), times)
        weights = np.where(stood, np.minimum(weights, np.float32(RESTING_WEIGHT)), weights)
    # A sample trains the places where it is sure or, if none is, where it is among the surest.
    enough = np.clip((weights * (covered == 255)).max(0) - NEAR_BEST, 1e-3, SURE)

    canvases, seen = np.zeros((count, *canvas, 3), np.uint8), np.zeros((count, *canvas), bool)
    for index, matrix in enumerate(frame_from_charts):
        canvases[index] = rimmed(expose(colours[index], exposures[index]), matrix, canvas, cubic=True)
        usable = resample(resize((own_weights[index] > 0) * np.uint8(255), shape), matrix, canvas, extend=False)
        seen[index] = (resize_mask(weights[index] >= enough, canvas)) & (usable > 250)
    return canvases, seen, np.minimum(weights, covered / np.float32(255))


def _exposures(smalls: np.ndarray, sure: np.ndarray) -> list[np.ndarray]:
    """What brings each sample to the exposure of the one of middling brightness, by way of its neighbours in time."""
    first = np.argsort([cv2.mean(small, mask.view(np.uint8))[1] for small, mask in zip(smalls, sure, strict=True)])[
        len(smalls) // 2
    ]
    exposures, sketch, sketched = [UNCHANGED] * len(smalls), np.zeros_like(smalls[0]), np.zeros_like(sure[0])
    for index in np.argsort(np.abs(np.arange(len(smalls)) - first), kind="stable").tolist():
        exposures[index] = match_exposure(smalls[index], sketch, sure[index] & sketched)
        cv2.copyTo(expose(smalls[index], exposures[index]), (sure[index] & ~sketched).view(np.uint8), sketch)
        sketched |= sure[index]
    return exposures


def _vetted(weights: np.ndarray, smalls: list[np.ndarray]) -> np.ndarray:
    """Correct what motion said of each sample by what the others show.

    A fast mover can escape the flow and pass for background, and its trail can pass for something at rest.
    """
    sure, counted = weights > SURE, weights >= 0.85 * RESTING_WEIGHT
    agreeing, like_a_sure_one = np.zeros(weights.shape, np.uint8), np.zeros_like(sure)
    for i, j in combinations(range(len(weights)), 2):
        alike = (cv2.inRange(cv2.absdiff(smalls[i], smalls[j]), (0,) * 3, (ALIKE,) * 3) > 0) & counted[i] & counted[j]
        for one, other in ((i, j), (j, i)):
            agreeing[one] += alike
            like_a_sure_one[one] |= alike & sure[other]
    outvoted = (weights > RESTING_WEIGHT) & (agreeing == 0) & (agreeing.max(0) >= 2) & ~like_a_sure_one.any(0)
    return np.where(
        outvoted, np.float32(0.85 * RESTING_WEIGHT), np.maximum(weights, like_a_sure_one * np.float32(0.86))
    )


def quality(canvases: np.ndarray, seen: np.ndarray, weights: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """`Chart.quality`, from what `stack` returned and the mean that was learnt from it."""
    grid = weights.shape[1:]
    total, count = np.zeros(grid, np.float32), np.zeros(grid, np.float32)
    for canvas, mask in zip(canvases[: len(weights)], seen, strict=False):
        share = resize(mask * np.uint8(255), grid) / np.float32(255)
        error = resize(cv2.cvtColor(cv2.absdiff(canvas, mean), cv2.COLOR_RGB2GRAY), grid)
        # A geometric mean, so that an object left in one sample does not pass for noise.
        total += share**4 * np.log(error + np.float32(1))
        count += share**4
    noise = np.expm1(cv2.blur(total, (3, 3)) / np.maximum(cv2.blur(count, (3, 3)) - 0.5, 0.5))
    witnesses = (weights**2).sum(0)
    trust = (UNPROVEN + (255 - UNPROVEN) * -np.expm1(-witnesses / 3)) * (
        resize(seen.view(np.uint8).max(0) * 255, grid) == 255
    )
    return np.stack([4 * noise, trust], -1).clip(0, 255).round().astype(np.uint8)
