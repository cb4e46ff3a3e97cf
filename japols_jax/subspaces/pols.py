"""Partially overlapping local subspaces: learn one in each domain of a canvas, and project frames on them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from japols_jax.config import PolsConfig
from japols_jax.runtime.devices import each
from japols_jax.runtime.executables import StoredJit
from japols_jax.subspaces.domains import domain_corners, domain_shape, fades, sample_pixels
from japols_jax.subspaces.fitting import least_squares, robust_fit, spread_and_noise
from japols_jax.subspaces.pcp import pcp
from japols_jax.subspaces.rpca import denoising_rpca
from japols_jax.subspaces.subspace import divide, matmul
from japols_jax.subspaces.tga import tga

_LEAST_FRAMES_FOR_TGA = 80
_FRAME_BUCKETS = (24, 48, 80, 128, 200, 320, 500)
_VALUES_IN_BATCH = 1 << 23
_LEARNING_PIXELS = 1024
_FITTING_PIXELS = 512
_CHANNELS = np.arange(3, dtype=np.int32)[:, None]


class LocalSubspaces(NamedTuple):
    """The background of one canvas. A domain of (h, w) pixels is stored as h rows of 3w interleaved values."""

    mean_image: Array
    """(H, W, 3) uint8, the domains' means blended; black where nothing was seen."""
    known: Array
    """(H, W) bool, true where some frame saw the canvas."""
    corners: Array
    """(domains, 2) int32, each domain's top left (x, y)."""
    means: Array
    """(domains, h, 3w) uint8; `mean_image` where the domain's own frames saw nothing."""
    bases: Array
    """(domains, k, h, 3w) int8; zero where the domain's frames saw nothing."""
    scales: Array
    """(domains, k), the factors that bring `bases` to a root mean square of 1."""
    spreads: Array
    """(domains, k), the root mean square of the training frames' coefficients, in grey levels."""
    noise: Array
    """(domains,), the deviation of what the subspace leaves of its training frames, in grey levels; at least 1."""


def learn(canvases: np.ndarray, seen: np.ndarray, config: PolsConfig) -> LocalSubspaces:
    """Learn a subspace in each domain from aligned (n, H, W, 3) uint8 frames, where (n, H, W) `seen` is true.

    Wholly unseen frames are padding. With no `training_coverage`, all shapes follow from those of the input; with
    one, domains that lack frames are left out. Runs on the host, so not under `jit`.
    """
    canvases, seen = np.asarray(canvases), np.asarray(seen)
    _check(canvases, seen)
    shape, corners = domain_shape(seen.shape[1:], config), domain_corners(seen.shape[1:], config)
    if config.learner == "auto":
        config = replace(config, learner="rpca" if seen.any((1, 2)).sum() < _LEAST_FRAMES_FOR_TGA else "tga")
    if config.learner == "rpca":
        config = replace(config, k=min(config.k, config.rpca_rank))
    frames = _training_frames(seen, corners, shape, config)
    if config.training_coverage:
        kept = [index for index, chosen in enumerate(frames) if len(chosen)] or [0]
        corners, frames = corners[kept], [frames[index] for index in kept]
    windows = [np.s_[top : top + shape[0], left : left + shape[1]] for left, top in corners]

    count, rows = len(corners), (shape[0], 3 * shape[1])
    means, bases = np.zeros((count, *rows), np.uint8), np.zeros((count, config.k, *rows), np.int8)
    scales, spreads = np.zeros((2, count, config.k), np.float32)
    parts: list[np.ndarray] = [means, bases, scales, spreads, np.ones(count, np.float32)]
    learnt = np.zeros((count, *shape), bool)
    for indices, pixels, mask in _batches(canvases, seen, windows, frames, shape):
        results = _learn_domains(pixels, mask, config)
        learnt[indices] = mask[: len(indices)].any(1)
        for part, result in zip(parts, results, strict=True):
            part[indices] = np.asarray(result)[: len(indices)]

    images, known = means.reshape(count, *shape, 3), seen.any(0)
    mean_image, blended = _blend_means(images, learnt, windows, known.shape, config)
    _fill_with_average(mean_image, known & ~blended, canvases, seen)
    for image, mask, window in zip(images, learnt, windows, strict=True):
        cv2.copyTo(mean_image[window], (~mask).view(np.uint8), image)
    return LocalSubspaces(*jax.device_put([mean_image, known, corners, *parts]))


def fitting_points(subspaces: LocalSubspaces) -> tuple[Array, Array]:
    """x and y, each (domains, m) int32: the pixels of the canvas on which `project` fits a frame."""
    _, h, w3 = subspaces.means.shape
    ys, xs = sample_pixels((h, w3 // 3), _FITTING_PIXELS)
    return subspaces.corners[:, :1] + xs, subspaces.corners[:, 1:] + ys


@partial(jax.jit, static_argnames="config")
def project(subspaces: LocalSubspaces, pixels: Array, seen: Array, config: PolsConfig) -> Array:
    """The (H, W, 3) uint8 background of a frame, from its (domains, m, 3) grey levels at the `fitting_points`.

    Each domain that the frame covers is fitted alone, where (domains, m) `seen` is true, and the fits are blended.
    Elsewhere the result is the mean image.
    """
    (height, width), (_, k, h, w3) = subspaces.known.shape, subspaces.bases.shape
    x, y = fitting_points(subspaces)
    if (pixels.shape, seen.shape) != ((*x.shape, 3), x.shape):
        raise ValueError(
            f"expected pixels and a mask at the {x.shape} fitting points, got {pixels.shape}, {seen.shape}"
        )
    ys, xs = sample_pixels((h, w3 // 3), _FITTING_PIXELS)
    in_domain = ys * w3 + 3 * xs + _CHANNELS
    weights = (seen & _take(subspaces.known.ravel(), y * width + x)).astype(jnp.float32)
    down, across = fades((h, w3 // 3), config)
    fade = jnp.multiply(down[:, None], across.repeat(3))

    def fit(index: Array) -> Array:
        frame = pixels[index].T.astype(jnp.float32)
        difference = frame - _take(subspaces.means[index].ravel(), in_domain).astype(jnp.float32)
        basis = _take(subspaces.bases[index].reshape(k, -1), in_domain).astype(jnp.float32)
        basis *= subspaces.scales[index][:, None, None]
        if config.robust:
            return robust_fit(difference, basis, weights[index], subspaces.spreads[index], subspaces.noise[index])
        return least_squares(difference, basis, weights[index])

    def add_domain(state: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, total = state
        index = jnp.argmax(waiting)
        background = subspaces.means[index].astype(jnp.float32)
        if k:
            for component, amount in enumerate(fit(index) * subspaces.scales[index]):
                background += amount * subspaces.bases[index, component].astype(jnp.float32)
        corner = subspaces.corners[index, 1], 3 * subspaces.corners[index, 0]
        return waiting.at[index].set(False), _add_at(total, fade * background, corner)

    # Without a threshold even a wholly hidden domain takes part, with its mean, so that it leaves no seam.
    qualifies = (seen.mean(1, dtype=jnp.float32) > config.projection_coverage) | (config.projection_coverage == 0)
    empty = jnp.zeros((height, 3 * width), jnp.float32)
    total = lax.while_loop(lambda state: state[0].any(), add_domain, (qualifies, empty))[1]
    left, top = subspaces.corners.T
    weight = matmul(_placed(down, top, height).T * qualifies, _placed(across, left, width).repeat(3, 1))
    blended = jnp.where(weight > 0, _bytes(total / weight), subspaces.mean_image.reshape(height, -1))
    return blended.reshape(height, width, 3)


@StoredJit
def _learn_domains(pixels: Array, seen: Array, config: PolsConfig) -> tuple[Array, ...]:
    """The last five fields of `LocalSubspaces` for (domains, n, h, w, 3) `pixels`."""
    _, n, h, w, _ = pixels.shape
    ys, xs = sample_pixels((h, w), _LEARNING_PIXELS)
    sample = 3 * (ys * w + xs) + _CHANNELS
    learners: dict[str, Callable] = {
        "tga": partial(tga, trim=config.trim),
        "rpca": partial(denoising_rpca, white=255.0),
        "pcp": pcp,
    }

    def learn_domain(domain: tuple[Array, Array]) -> tuple[Array, ...]:
        data, mask = domain[0].reshape(n, -1), domain[1].reshape(n, -1)
        mean, basis = learners[config.learner](data, config.k, seen=jnp.repeat(mask, 3, 1), sample=sample.ravel())
        step = jnp.abs(basis).max(1) / 127
        packed = jnp.round(divide(basis, step[:, None])).astype(jnp.int8).reshape(-1, h, 3 * w)
        gain = mean.size**0.5
        spread, noise = step, jnp.ones((), jnp.float32)
        if config.k:
            differences = _take(data, sample).astype(jnp.float32) - _take(mean, sample)
            weights = _take(mask, ys * w + xs).astype(jnp.float32)
            spread, noise = spread_and_noise(differences, _take(basis, sample) * gain, weights)
        return _bytes(mean).reshape(h, 3 * w), packed, step * gain, spread, noise

    return each(learn_domain, (pixels, seen))


def _training_frames(seen: np.ndarray, corners: np.ndarray, shape: tuple[int, int], config: PolsConfig) -> list:
    """For each domain, the indices of the frames that train it; none if they are too few."""
    (left, top), (right, bottom) = corners.T, (corners + shape[::-1]).T
    sums = (cv2.integral(np.ascontiguousarray(mask).view(np.uint8)) for mask in seen)
    areas = np.array(
        [table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left] for table in sums]
    )
    frames = []
    for area in areas.T:
        chosen = np.flatnonzero(area > config.training_coverage * shape[0] * shape[1])
        count = min(len(chosen), config.max_frames) if len(chosen) >= config.min_frames else 0
        frames.append(chosen[np.linspace(0, len(chosen) - 1, count).round().astype(int)])
    return frames


def _batches(
    canvases: np.ndarray, seen: np.ndarray, windows: list, frames: list, shape: tuple[int, int]
) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
    """Indices of domains with their frames' pixels and masks, padded to a few shapes of bounded size."""
    groups: dict[int, list[int]] = {}
    for index, chosen in enumerate(frames):
        if len(chosen):
            bucket = next((size for size in _FRAME_BUCKETS if size >= len(chosen)), len(seen))
            groups.setdefault(len(seen) if len(seen) <= _FRAME_BUCKETS[0] else bucket, []).append(index)
    for length, group in groups.items():
        most = max(_VALUES_IN_BATCH // (length * shape[0] * shape[1] * 3), 1)
        # Even batches, since a padded domain costs as much as a real one.
        size = math.ceil(len(windows) / math.ceil(len(windows) / most))
        for start in range(0, len(group), size):
            indices = group[start : start + size]
            pixels, mask = np.zeros((size, length, *shape, 3), np.uint8), np.zeros((size, length, *shape), bool)
            for slot, index in enumerate(indices):
                for row, frame in enumerate(frames[index]):
                    pixels[slot, row], mask[slot, row] = canvases[frame][windows[index]], seen[frame][windows[index]]
            yield indices, pixels, mask


def _blend_means(
    means: np.ndarray, learnt: np.ndarray, windows: list, canvas: tuple[int, ...], config: PolsConfig
) -> tuple[np.ndarray, np.ndarray]:
    """The blend of the (domains, h, w, 3) means where they were `learnt`, and the pixels that it reaches."""
    fade = np.outer(*fades(learnt.shape[1:], config))
    total, weight = np.zeros((*canvas, 3), np.float32), np.zeros(canvas, np.float32)
    for mean, mask, window in zip(means, learnt, windows, strict=True):
        share = fade * mask
        total[window] += mean * cv2.merge([share] * 3)
        weight[window] += share
    return np.rint(total / cv2.merge([np.maximum(weight, 1e-12)] * 3)).astype(np.uint8), weight > 0


def _fill_with_average(image: np.ndarray, missing: np.ndarray, canvases: np.ndarray, seen: np.ndarray) -> None:
    """Give the `missing` pixels, which were seen but trained no domain, the plain mean of their frames."""
    at = np.unravel_index(np.flatnonzero(missing), missing.shape)
    total, count = np.zeros((len(at[0]), 3)), np.zeros((len(at[0]), 1))
    for canvas, mask in zip(canvases, seen, strict=True):
        visible = mask[at][:, None]
        total += canvas[at] * visible
        count += visible
    image[at] = np.rint(total / count)


def _check(pixels: np.ndarray, seen: np.ndarray) -> None:
    if pixels.dtype != np.uint8 or seen.dtype != bool:
        raise TypeError(f"expected uint8 pixels and a bool mask, got {pixels.dtype} and {seen.dtype}")
    if pixels.ndim != 4 or pixels.shape != (*seen.shape, 3) or not pixels.size:
        raise ValueError(f"expected pixels (n, H, W, 3) and a mask without the 3, got {pixels.shape} and {seen.shape}")


def _take(values: Array, indices: Array | np.ndarray) -> Array:
    return values.at[..., indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _placed(values: np.ndarray, starts: Array, length: int) -> Array:
    """For each of the `starts`, a row of `length` zeros with the `values` from there on."""
    return jax.vmap(lambda start: lax.dynamic_update_slice(jnp.zeros(length, np.float32), values, (start,)))(starts)


def _add_at(image: Array, patch: Array, corner: tuple[Array, Array]) -> Array:
    return lax.dynamic_update_slice(image, lax.dynamic_slice(image, corner, patch.shape) + patch, corner)


def _bytes(values: Array) -> Array:
    return jnp.clip(values + 0.5, 0, 255).astype(jnp.uint8)
