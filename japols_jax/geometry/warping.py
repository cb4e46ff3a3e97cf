"""Bilinear sampling and warping."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from japols_jax.geometry.matrices import as_floats

_EDGE_TOLERANCE = 1e-3  # pixels: rounding must not cost an image its last row


def project(transform: jax.Array, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Map points by one 3x3 homography. A point behind the camera (w <= 0) goes to (-1, -1), outside every image."""
    u, v, w = (transform[row, 0] * x + transform[row, 1] * y + transform[row, 2] for row in range(3))
    in_front = w > 0
    w = jnp.where(in_front, w, 1)
    return jnp.where(in_front, u / w, -1), jnp.where(in_front, v / w, -1)


def within(x: jax.Array, y: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Which points lie between the outermost pixel centres of an image whose shape starts with (height, width)."""
    low, right, bottom = -_EDGE_TOLERANCE, shape[1] - 1 + _EDGE_TOLERANCE, shape[0] - 1 + _EDGE_TOLERANCE
    return (x >= low) & (x <= right) & (y >= low) & (y <= bottom)


def _cell(position: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """The first of the two pixels around a position, and the second one's share."""
    position = jax.lax.select(position >= 0, position, jnp.zeros_like(position))  # also catches NaN
    position = jax.lax.select(position <= size - 1, position, jnp.full_like(position, size - 1))
    first = jax.lax.min(position.astype(np.int32), np.int32(max(size - 2, 0)))
    return first, position - first.astype(position.dtype)


def sample(image: ArrayLike, x: ArrayLike, y: ArrayLike) -> jax.Array:
    """An (H, W, C) image at the points (x, y), bilinearly: (..., C) floats in the image's own units.

    `x` and `y` broadcast. Beyond the border the edge repeats; `within` tells which points those are.
    """
    image = jnp.asarray(image)
    height, width, channels = image.shape
    dtype = np.float64 if any(jnp.result_type(a) == np.float64 for a in (image, x, y)) else np.float32
    x, y = jnp.broadcast_arrays(jnp.asarray(x, dtype), jnp.asarray(y, dtype))
    (column, right), (row, down) = _cell(x, width), _cell(y, height)
    pixels, index = image.reshape(-1, channels), (row * width + column)[..., None]
    rows = jax.lax.GatherDimensionNumbers(offset_dims=(x.ndim,), collapsed_slice_dims=(0,), start_index_map=(0,))
    across, below = min(width - 1, 1), min(height - 1, 1) * width
    a, b, c, d = (
        jax.lax.gather(pixels, index + offset, rows, (1, channels), mode="promise_in_bounds").astype(dtype)
        for offset in (0, across, below, below + across)
    )
    right, down = right[..., None], down[..., None]
    return (a * (1 - right) + b * right) * (1 - down) + (c * (1 - right) + d * right) * down


def _warp_one(image: jax.Array, image_from_output: jax.Array, shape: tuple[int, int]) -> tuple[jax.Array, jax.Array]:
    y, x = (jax.lax.broadcasted_iota(image_from_output.dtype, shape, axis) for axis in range(2))
    x, y = project(image_from_output, x, y)
    valid = within(x, y, image.shape)
    warped = jnp.where(valid[..., None], sample(image, x, y), 0)
    return (warped if jnp.issubdtype(image.dtype, jnp.floating) else jnp.round(warped)).astype(image.dtype), valid


@partial(jax.jit, static_argnames="shape")
def warp(images: ArrayLike, image_from_output: ArrayLike, shape: tuple[int, int]) -> tuple[jax.Array, jax.Array]:
    """Resample (..., H, W, C) images: `warped[y, x] = image(image_from_output · (x, y, 1))`, bilinearly.

    Leading axes of the images and the (..., 3, 3) homographies broadcast. Returns `warped`, (..., h, w, C) for
    `shape` = (h, w), in the images' dtype with integers rounded, and `valid`, (..., h, w) bool. A pixel is invalid, and
    zero, if it maps outside the image's outermost pixel centres or behind the camera (w <= 0). A positive factor on a
    homography changes nothing.
    """
    images, image_from_output = jnp.asarray(images), as_floats(image_from_output, "image_from_output", 3, 3)
    if images.ndim < 3 or 0 in images.shape[-3:]:
        raise ValueError(f"images must have shape (..., height, width, channels), not {images.shape}")
    if len(shape) != 2:
        raise ValueError(f"shape must be (height, width), not {shape}")
    if images.dtype == np.float64:
        image_from_output = image_from_output.astype(np.float64)
    batch = np.broadcast_shapes(images.shape[:-3], image_from_output.shape[:-2])
    count = math.prod(batch)
    images = jnp.broadcast_to(images, batch + images.shape[-3:]).reshape(count, *images.shape[-3:])
    transforms = jnp.broadcast_to(image_from_output, (*batch, 3, 3)).reshape(count, 3, 3)
    warped, valid = jax.lax.map(lambda pair: _warp_one(*pair, shape), (images, transforms))
    return warped.reshape(batch + warped.shape[1:]), valid.reshape(batch + shape)
