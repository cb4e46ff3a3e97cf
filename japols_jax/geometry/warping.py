"""Bilinear sampling and warping."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from japols_jax.geometry.matrices import as_floats

_EDGE_TOLERANCE = 1e-3  # pixels: rounding must not cost an image its last row
_SHIFTS = np.array([0, 8, 16], np.int32)


def project(transform: jax.Array | np.ndarray, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Map points by one 3x3 homography. A point behind the camera (w <= 0) goes to (-1, -1), outside every image."""
    u, v, w = (transform[row, 0] * x + transform[row, 1] * y + transform[row, 2] for row in range(3))
    in_front = w > 0
    w = jnp.where(in_front, w, 1)
    return jnp.where(in_front, u, -1) / w, jnp.where(in_front, v, -1) / w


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


def _surrounding(image: jax.Array, x: jax.Array, y: jax.Array) -> tuple[list[jax.Array], jax.Array, jax.Array]:
    """For (m, 1) points, the four (m, C) pixels around them, and the shares of the right and of the lower ones."""
    height, width, channels = image.shape
    (column, right), (row, down) = _cell(x, width), _cell(y, height)
    index, across, below = row * width + column, min(width - 1, 1), min(height - 1, 1) * width
    runs = jax.lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,))
    gather = partial(jax.lax.gather, dimension_numbers=runs, slice_sizes=(channels,), mode="promise_in_bounds")
    return (
        [gather(image.ravel(), (index + step) * channels) for step in (0, across, below, below + across)],
        right,
        down,
    )


def _blend(corners: list[jax.Array], right: jax.Array, down: jax.Array) -> jax.Array:
    a, b, c, d = (corner.astype(right.dtype) for corner in corners)
    return (a * (1 - right) + b * right) * (1 - down) + (c * (1 - right) + d * right) * down


def sample(image: ArrayLike, x: ArrayLike, y: ArrayLike) -> jax.Array:
    """An (H, W, C) image at the points (x, y), bilinearly: (..., C) floats in the image's own units.

    `x` and `y` broadcast. Beyond the border the edge repeats; `within` tells which points those are.
    """
    image = jnp.asarray(image)
    dtype = np.float64 if any(jnp.result_type(a) == np.float64 for a in (image, x, y)) else np.float32
    x, y = jnp.broadcast_arrays(jnp.asarray(x, dtype), jnp.asarray(y, dtype))
    around = _surrounding(image, x.reshape(-1, 1), y.reshape(-1, 1))
    return _blend(*around).reshape(*x.shape, image.shape[2])


def source_points(image_from_output: jax.Array, shape: tuple[int, int]) -> tuple[jax.Array, jax.Array]:
    """Where each pixel of an output of this (height, width) lies in the image: x and y, each of that shape."""
    y, x = (jax.lax.broadcasted_iota(image_from_output.dtype, shape, axis) for axis in range(2))
    return project(image_from_output, x, y)


def _warp_any(image: jax.Array, image_from_output: jax.Array, shape: tuple[int, int]) -> tuple[jax.Array, jax.Array]:
    x, y = source_points(image_from_output, shape)
    valid = within(x, y, image.shape)
    warped = jnp.where(valid[..., None], sample(image, x, y), 0)
    return (warped if jnp.issubdtype(image.dtype, jnp.floating) else jnp.round(warped)).astype(image.dtype), valid


def _warp_rgb(image: jax.Array, image_from_output: jax.Array, shape: tuple[int, int]) -> tuple[jax.Array, jax.Array]:
    """`_warp_any` for uint8 RGB, several times as fast on a CPU: a pixel travels as one word, with validity on top."""

    def resample(words: jax.Array) -> jax.Array:
        x, y = (axis.reshape(-1, 1) for axis in source_points(image_from_output, shape))
        corners, right, down = _surrounding(words[..., None], x, y)
        blended = (_blend([corner >> shift & 255 for corner in corners], right, down) for shift in _SHIFTS)
        # Adding 2^23 rounds a float32 and leaves the integer in its low bits.
        red, green, blue = ((level + 2**23).view(np.int32) & 255 for level in blended)
        return jnp.where(within(x, y, image.shape), red | green << 8 | blue << 16 | 1 << 24, 0)

    red, green, blue = (image[..., channel].astype(np.int32) for channel in range(3))
    words = red | green << 8 | blue << 16
    # The branch is there for XLA, which would otherwise fuse the packing into each gather and lose its vector code.
    nothing = partial(jnp.zeros_like, shape=(math.prod(shape), 1))
    warped = jax.lax.cond(jnp.isnan(image_from_output).any(), nothing, resample, words)
    return (warped >> _SHIFTS[None]).astype(np.uint8), warped[:, 0] != 0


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
    is_rgb = (images.dtype, images.shape[-1], transforms.dtype) == (np.uint8, 3, np.float32)
    warp_one = _warp_rgb if is_rgb else _warp_any
    warped, valid = jax.lax.map(lambda pair: warp_one(pair[0], pair[1], shape), (images, transforms))
    return warped.reshape(*batch, *shape, images.shape[-1]), valid.reshape(batch + shape)
