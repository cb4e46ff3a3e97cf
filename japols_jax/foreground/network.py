"""The small U-Net that fuses a frame's evidence into foreground log-odds.

It is plain JAX over a dictionary of matrices, because importing Flax would slow every run's start.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from japols_jax.foreground import motion
from japols_jax.foreground.motion import CELL

Weights = dict[str, jax.Array]

WIDTHS = (32, 48, 64, 80, 80)
"""Channels at each level, from the coarse grid down to a sixteenth of it."""
_FINE, _COARSE = 8, motion.CHANNELS + 5


class Evidence(NamedTuple):
    """All that is known about one frame. Images are uint8 at the working size."""

    frame: np.ndarray
    background: np.ndarray
    """The projection on the local subspaces, at the frame's exposure."""
    shifted: np.ndarray
    """The same, moved by the few pixels of smooth flow that take up parallax."""
    likeness: np.ndarray
    """(h, w): above 128 where the colour is more common among moving pixels than among the rest."""
    place: np.ndarray
    """(h/4, w/4, 4): the place's noise, the trust in its model, the length of the shift, and 255 in new footage."""
    motion: np.ndarray
    """(h/4, w/4, CHANNELS) int8."""


def layer_shapes() -> dict[str, tuple[int, int]]:
    """Each layer's (inputs, outputs); a 3x3 convolution has nine inputs for each channel."""
    top = WIDTHS[0]
    shapes = {"fine": (CELL * CELL * _FINE, top), "coarse": (_COARSE, top), "head": (9 * top, 32)}
    for level, width in enumerate(WIDTHS):
        shapes |= {f"down{level}a": (9 * width, width), f"down{level}b": (9 * width, width)}
        if level:
            above = WIDTHS[level - 1]
            shapes |= {f"shrink{level}": (4 * above, width), f"grow{level}": (width, 4 * above)}
            shapes[f"up{level}"] = (9 * above, above)
    return shapes


def _to_cells(image: jax.Array, side: int) -> jax.Array:
    """(n, h, w, c) to (n, h/side, w/side, side², c)."""
    count, height, width, channels = image.shape
    blocks = image.reshape(count, height // side, side, width // side, side, channels).swapaxes(2, 3)
    return blocks.reshape(count, height // side, width // side, side * side, channels)


def _from_cells(cells: jax.Array, side: int) -> jax.Array:
    """(n, h, w, side² c) to (n, h side, w side, c)."""
    count, height, width = cells.shape[:3]
    return (
        cells.reshape(count, height, width, side, side, -1)
        .swapaxes(2, 3)
        .reshape(count, height * side, width * side, -1)
    )


def _flat(cells: jax.Array) -> jax.Array:
    return cells.reshape(*cells.shape[:3], -1)


def _features(evidence: Evidence, cells: tuple[int, int]) -> tuple[list[jax.Array], jax.Array]:
    """(n, h, w, 16) planes of the pixels in each cell, and the cells' own channels."""

    def padded(image: np.ndarray | jax.Array, side: int) -> jax.Array:
        more = [(0, 0), (0, cells[0] * side - image.shape[1]), (0, cells[1] * side - image.shape[2]), (0, 0)]
        return jnp.pad(image, more, mode="edge" if side > 1 else "constant")

    def planes(image: np.ndarray) -> list[jax.Array]:
        blocks = _to_cells(padded(image, CELL), CELL)
        return [blocks[..., channel].astype(jnp.float32) for channel in range(image.shape[-1])]

    def opponent(red: jax.Array, green: jax.Array, blue: jax.Array) -> tuple[jax.Array, ...]:
        return (red + 2 * green + blue) / 4, red - green, blue - (red + green) / 2

    def distance(a: tuple[jax.Array, ...], b: tuple[jax.Array, ...]) -> jax.Array:
        return jnp.sqrt((a[0] - b[0]) ** 2 + 0.7 * ((a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2))

    def bounded(value: jax.Array, middle: float | jax.Array) -> jax.Array:
        return 2 * value / (jnp.abs(value) + middle)

    frame, model, shifted = (opponent(*planes(image)) for image in evidence[:3])
    place = padded(evidence.place, 1).astype(jnp.float32)
    noise, known = place[..., :1] / 4 + 1, place[..., 1:2] > 0
    # A shadow scales all three channels alike.
    dimming = (frame[0] + 8) / (model[0] + 8)
    hue = jnp.hypot(frame[1] - dimming * model[1], frame[2] - dimming * model[2])
    fine = [
        frame[0] / 64 - 2,
        bounded(frame[1], 40),
        bounded(frame[2], 40),
        known * bounded(frame[0] - model[0], 10 + 0.15 * model[0]),
        known * bounded(hue, 12),
        known * bounded(distance(frame, model), 4 * noise),
        known * bounded(distance(frame, shifted), 20),
        planes(evidence.likeness[..., None])[0] / 64 - 2,
    ]
    inside = padded(jnp.ones((*evidence.place.shape[:3], 1)), 1)
    coarse = [padded(evidence.motion, 1) / 64, bounded(noise, 8), place[..., 1:] / 128, inside]
    return fine, jnp.concatenate(coarse, -1)


def log_odds(weights: Weights, evidence: Evidence) -> jax.Array:
    """(n, h, w) foreground log-odds for a batch of evidence."""
    height, width = evidence.frame.shape[1:3]
    return _from_cells(cell_log_odds(weights, evidence), CELL)[:, :height, :width, 0]


def cell_log_odds(weights: Weights, evidence: Evidence) -> jax.Array:
    """The same on the coarse grid, padded to whole blocks of 16 cells, with each cell's 16 pixels on the last axis."""

    def layer(name: str, x: jax.Array) -> jax.Array:
        matrix = weights[name]
        if matrix.shape[0] == x.shape[-1]:
            return x @ matrix + weights[f"{name}_bias"]
        kernel = matrix.reshape(3, 3, x.shape[-1], -1)
        return (
            jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            + weights[f"{name}_bias"]
        )

    def relu(x: jax.Array) -> jax.Array:
        return jnp.maximum(x, 0)

    smallest = 2 ** (len(WIDTHS) - 1)
    height, width = (-(-side // smallest) * smallest for side in evidence.place.shape[1:3])
    fine, coarse = _features(evidence, (height, width))
    x = layer("fine", jnp.concatenate(fine, -1)) + layer("coarse", coarse)
    skips = []
    for level in range(len(WIDTHS)):
        if level:
            skips.append(x)
            x = layer(f"shrink{level}", _flat(_to_cells(relu(x), 2)))
        x = x + layer(f"down{level}b", relu(layer(f"down{level}a", relu(x))))
    for level in range(len(WIDTHS) - 1, 0, -1):
        x = skips.pop() + _from_cells(layer(f"grow{level}", relu(x)), 2)
        x = x + layer(f"up{level}", relu(x))
    head = layer("head", relu(x))
    # Each cell also says how its pixels' own features split it, which puts edges where the image has them.
    pixels = head[..., :16] + head[..., 16:17]
    for index, plane in enumerate(fine, 17):
        pixels += head[..., index, None] * (plane @ (np.eye(16, dtype=np.float32) - 1 / 16))
    return pixels
