"""Where the partially overlapping domains lie on a canvas, and how they fade into each other."""

import numpy as np

from japols_jax.config import PolsConfig

_GOLDEN_RATIO = (1 + 5**0.5) / 2


def domain_shape(canvas: tuple[int, ...], config: PolsConfig) -> tuple[int, int]:
    """(height, width) of every domain on a canvas of shape (H, W)."""
    return min(config.domain[0], canvas[0]), min(config.domain[1], canvas[1])


def domain_corners(canvas: tuple[int, ...], config: PolsConfig) -> np.ndarray:
    """(domains, 2) top left corners (x, y), row by row. Together the domains cover the canvas."""
    tops, lefts = (
        [*range(0, whole - size, step), whole - size]
        for whole, size, step in zip(canvas, domain_shape(canvas, config), config.stride, strict=True)
    )
    return np.array([(left, top) for top in tops for left in lefts], np.int32)


def fades(shape: tuple[int, int], config: PolsConfig) -> tuple[np.ndarray, np.ndarray]:
    """A domain's positive blending weights down its rows and across its columns; a pixel's is their product."""

    def fade(size: int, overlap: int) -> np.ndarray:
        inset = np.minimum(np.arange(size), np.arange(size)[::-1]) + 1
        return np.minimum(inset / (overlap + 1 if config.feather else 1), 1).astype(np.float32)

    return fade(shape[0], config.domain[0] - config.stride[0]), fade(shape[1], config.domain[1] - config.stride[1])


def sample_pixels(shape: tuple[int, int], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of `count` evenly spread pixels, or of all if there are no more.

    They form a Fibonacci lattice, which cannot lock on to a fence or a codec's blocks as a grid can.
    """
    height, width = shape
    if height * width <= count:
        return np.divmod(np.arange(height * width, dtype=np.int32), width)
    index = np.arange(count) + 0.5
    return (index / count * height).astype(np.int32), (index * _GOLDEN_RATIO % 1 * width).astype(np.int32)
