"""The small U-Net that fuses a frame's evidence into foreground log-odds.

It is plain JAX over a dictionary of matrices, because importing Flax would slow every run's start.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from japols_jax.geometry.homography import CELL
from japols_jax.segmentation import motion

Weights = dict[str, Array]

WIDTHS = (32, 48, 64, 80, 80)
"""Channels at each level, from the coarse grid down to a sixteenth of it."""
BLOCK = CELL << len(WIDTHS) - 1
"""The side, in pixels, of one cell of the last level."""
_FINE, _COARSE, _PIXELS = 8, motion.CHANNELS + 5, CELL * CELL


class Cells(NamedTuple):
    """A frame's evidence on the coarse grid, as `evidence.as_cells` lays it out. A batch has one more leading axis."""

    pixels: np.ndarray
    """(3, h, w, 16) int32, in whole blocks: the frame, the background and the shifted one, a word to each pixel."""
    place: np.ndarray
    motion: np.ndarray


def layer_shapes() -> dict[str, tuple[int, int]]:
    """Each layer's (inputs, outputs); a 3x3 convolution has nine inputs for each channel."""
    top = WIDTHS[0]
    shapes = {"fine": (_PIXELS * _FINE, top), "coarse": (_COARSE, top), "head": (9 * top, 32)}
    for level, width in enumerate(WIDTHS):
        shapes |= {f"down{level}a": (9 * width, width), f"down{level}b": (9 * width, width)}
        if level:
            above = WIDTHS[level - 1]
            shapes |= {f"shrink{level}": (4 * above, width), f"grow{level}": (width, 4 * above)}
            shapes[f"up{level}"] = (9 * above, above)
    return shapes


def _folded(x: Array) -> Array:
    """(n, h, w, c) to (n, h/2, w/2, 4c)."""
    count, height, width = x.shape[:3]
    return x.reshape(count, height // 2, 2, width // 2, -1).swapaxes(2, 3).reshape(count, height // 2, width // 2, -1)


def _unfolded(x: Array) -> Array:
    count, height, width = x.shape[:3]
    return x.reshape(count, height, width, 2, -1).swapaxes(2, 3).reshape(count, 2 * height, 2 * width, -1)


def _features(cells: Cells) -> tuple[list[Array], Array]:
    """(n, h, w, 16) planes of the pixels in each cell, and the cells' own channels."""

    def byte(picture: int, index: int) -> Array:
        return (jnp.asarray(cells.pixels)[:, picture] >> 8 * index & 255).astype(jnp.float32)

    def padded(channels: np.ndarray | Array) -> Array:
        more = [(0, cells.pixels.shape[axis + 1] - channels.shape[axis]) for axis in (1, 2)]
        return jnp.pad(channels, [(0, 0), *more, (0, 0)]).astype(jnp.float32)

    def opponent(picture: int) -> tuple[Array, ...]:
        red, green, blue = (byte(picture, index) for index in range(3))
        return (red + 2 * green + blue) / 4, red - green, blue - (red + green) / 2

    def distance(a: tuple[Array, ...], b: tuple[Array, ...]) -> Array:
        return jnp.sqrt((a[0] - b[0]) ** 2 + 0.7 * ((a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2))

    def bounded(value: Array, middle: float | Array) -> Array:
        return 2 * value / (jnp.abs(value) + middle)

    frame, model, shifted = map(opponent, range(3))
    place = padded(cells.place)
    noise, known = place[..., :1] / 4 + 1, place[..., 1:2] > 0
    # A shadow scales all three channels alike.
    dimming = (frame[0] + 8) / (model[0] + 8)
    hue = jnp.sqrt((frame[1] - dimming * model[1]) ** 2 + (frame[2] - dimming * model[2]) ** 2)
    fine = [
        frame[0] / 64 - 2,
        bounded(frame[1], 40),
        bounded(frame[2], 40),
        known * bounded(frame[0] - model[0], 10 + 0.15 * model[0]),
        known * bounded(hue, 12),
        known * bounded(distance(frame, model), 4 * noise),
        known * bounded(distance(frame, shifted), 20),
        byte(0, 3) / 64 - 2,
    ]
    inside = padded(jnp.ones((*cells.place.shape[:3], 1)))
    return fine, jnp.concatenate([padded(cells.motion) / 64, bounded(noise, 8), place[..., 1:] / 128, inside], -1)


def log_odds(weights: Weights, cells: Cells) -> Array:
    """(n, h, w, 16): the foreground log-odds of each cell's pixels, for a batch of frames."""

    def layer(name: str, x: Array) -> Array:
        matrix = weights[name]
        if matrix.shape[0] == x.shape[-1]:
            return x @ matrix + weights[f"{name}_bias"]
        kernel = matrix.reshape(3, 3, x.shape[-1], -1)
        return (
            jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            + weights[f"{name}_bias"]
        )

    def relu(x: Array) -> Array:
        return jnp.maximum(x, 0)

    fine, coarse = _features(cells)
    x = layer("fine", jnp.concatenate(fine, -1)) + layer("coarse", coarse)
    skips = []
    for level in range(len(WIDTHS)):
        if level:
            skips.append(x)
            x = layer(f"shrink{level}", _folded(relu(x)))
        x = x + layer(f"down{level}b", relu(layer(f"down{level}a", relu(x))))
    for level in range(len(WIDTHS) - 1, 0, -1):
        x = skips.pop() + _unfolded(layer(f"grow{level}", relu(x)))
        x = x + layer(f"up{level}", relu(x))
    head = layer("head", relu(x))
    # Each cell also says how its pixels' own features split it, which puts edges where the image has them.
    split = sum(head[..., index, None] * plane for index, plane in enumerate(fine, _PIXELS + 1))
    centring = np.eye(_PIXELS, dtype=np.float32) - 1 / _PIXELS
    return head[..., :_PIXELS] + head[..., _PIXELS, None] + split @ centring
