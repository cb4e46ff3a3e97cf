"""Bilinear sampling and warping."""

import math
import operator
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from japols_jax.geometry.matrices import as_floats
from japols_jax.runtime.devices import each, on_cpu, unfused

_EDGE_TOLERANCE = 1e-3  # pixels: rounding must not cost an image its last row
_SHIFTS = np.array([0, 8, 16], np.int32)
_BAND_PIXELS = 1 << 18
_LONGEST_RGB_SIDE = 1 << 14  # float32 positions are good to a quarter of a grey level up to here
_RUNS = jax.lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,))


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
    steps = 0, across, below, below + across
    return [_runs(image.ravel(), (index + step) * channels, channels) for step in steps], right, down


def _runs(values: jax.Array, starts: jax.Array, length: int) -> jax.Array:
    """(m, length) consecutive values from each of (m, 1) `starts`. XLA itself moves a stray start into the array."""
    return jax.lax.gather(values, starts, _RUNS, (length,), mode="promise_in_bounds")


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


def sample_planes(image: jax.Array, x: jax.Array, y: jax.Array) -> list[jax.Array]:
    """The channels of `sample`, for `x` and `y` of one shape. XLA is slow to sum along an axis of three."""
    if (image.dtype, image.shape[2]) != (np.uint8, 3):
        return [sample(plane, x, y)[..., 0] for plane in jnp.split(image, image.shape[2], 2)]
    height, width = image.shape[:2]
    (column, right), (row, down) = _cell(x, width), _cell(y, height)
    words, index = unfused(as_words(image)).ravel(), unfused(row * width + column).reshape(-1, 1)
    across, below = min(width - 1, 1), min(height - 1, 1) * width
    corners = [unfused(_runs(words, index + step, 1)).reshape(x.shape) for step in (0, across, below, below + across)]
    return [_blend([corner >> shift & 255 for corner in corners], right, down) for shift in _SHIFTS.tolist()]


def as_words(image: jax.Array) -> jax.Array:
    """One int32 for each RGB pixel. XLA has vector code for whole words in rows, but not for interleaved bytes."""
    red, green, blue = (image[..., channel].astype(np.int32) for channel in range(3))
    return red | green << 8 | blue << 16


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
    height, width = image.shape[:2]
    bands = math.ceil(math.prod(shape) / _BAND_PIXELS)
    rows, broken = math.ceil(shape[0] / bands), jnp.isnan(image_from_output).any()

    def kept(value: jax.Array) -> jax.Array:
        # XLA would fuse the stages into one scalar loop. It cannot see through a loop that almost never runs.
        return jax.lax.fori_loop(0, broken.astype(np.int32), lambda _, value: value * 0, value)

    def band(words: jax.Array, top: jax.Array) -> jax.Array:
        y, x = (jax.lax.broadcasted_iota(np.float32, (rows, shape[1]), axis) for axis in range(2))
        x, y = (axis.reshape(-1, 1) for axis in project(image_from_output, x, y + top))
        (column, right), (row, down) = _inner_cell(x, width), _inner_cell(y, height)
        corners = jnp.split(kept(_runs(words, kept(2 * (row * width + column)), 4)), 4, axis=1)
        shares = [horizontal * vertical for horizontal in (1 - right, right) for vertical in (1 - down, down)]
        word = jnp.int32(1 << 24)
        for shift in _SHIFTS.tolist():
            levels = [(corner & 255 << shift).astype(np.float32) for corner in corners]
            word |= _rounded(reduce(operator.add, map(operator.mul, levels, shares)), shift) << shift
        return jnp.where(within(x, y, image.shape), word, 0)

    def packed() -> jax.Array:
        words = kept(as_words(image.reshape(-1, 3)))[:, None]
        # With each pixel beside the one below it, the four around a point lie in one run.
        return jnp.where(jnp.arange(2) == 0, words[:-width], words[width:])

    def step(words: jax.Array, top: jax.Array) -> tuple[jax.Array, jax.Array]:
        # A branch, too, is compiled apart. Bands keep what lies between the stages small.
        return words, jax.lax.cond(broken, lambda *_: jnp.zeros((rows * shape[1], 1), np.int32), band, words, top)

    words = jax.lax.cond(broken, partial(jnp.zeros, ((height - 1) * width, 2), np.int32), packed).ravel()
    warped = jax.lax.scan(step, words, rows * jnp.arange(bands, dtype=np.float32), unroll=2)[1]
    warped = warped.reshape(-1, 1)[: math.prod(shape)]
    return (warped >> _SHIFTS[None]).astype(np.uint8), warped[:, 0] != 0


def _inner_cell(position: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """A quicker `_cell` for float32, which stops a hair short of the last pixel."""
    position = jax.lax.clamp(np.float32(0), position, np.nextafter(np.float32(size - 1), np.float32(0)))
    first = jax.lax.floor(position)
    return _rounded(first), position - first


def _rounded(value: jax.Array, shift: int = 0) -> jax.Array:
    """A small positive float32 over 2^shift, as the nearest int32: adding 2^23 leaves that in the low bits."""
    return (value + 2.0 ** (23 + shift)).view(np.int32) & (2**23 - 1)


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
    fits = all(1 < side <= _LONGEST_RGB_SIDE for side in images.shape[1:3]) and 0 not in shape
    warp_one = _warp_rgb if is_rgb and fits and on_cpu() else _warp_any
    warped, valid = each(lambda pair: warp_one(pair[0], pair[1], shape), (images, transforms))
    return warped.reshape(*batch, *shape, images.shape[-1]), valid.reshape(batch + shape)
