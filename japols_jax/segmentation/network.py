"""The small U-Net that fuses a frame's evidence into foreground logits.

It is plain JAX over a dictionary of matrices, because importing Flax would slow every run's start.
"""

from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from japols_jax.geometry.homography import CELL
from japols_jax.segmentation.convolution import convolve
from japols_jax.segmentation.evidence import BLOCK, COARSE, FINE, Evidence

Weights = dict[str, Any]

WIDTHS = (32, 48, 64, 80, 80)
"""Channels at each level, from the coarse grid down to a sixteenth of it."""
BLOCKS = (1, 1, 2, 2, 2)
"""Residual blocks at each level on the way down. They cost little on the coarse levels."""
assert CELL << len(WIDTHS) - 1 == BLOCK
_PIXELS = CELL * CELL


def shipped_weights() -> Weights:
    return read_weights(files(__package__) / "weights.npz")


def read_weights(path: Traversable) -> Weights:
    with path.open("rb") as file:
        return {name: array.astype(np.float32) for name, array in np.load(file).items()}


def layer_shapes() -> dict[str, tuple[int, int]]:
    """Each layer's (inputs, outputs); a 3x3 convolution has nine inputs for each channel."""
    top = WIDTHS[0]
    shapes = {"fine": (_PIXELS * FINE, top), "coarse": (COARSE, top), "head": (9 * top, 32)}
    for level, width in enumerate(WIDTHS):
        shapes |= {f"down{level}{block}{half}": (9 * width, width) for block in range(BLOCKS[level]) for half in "ab"}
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


def cell_logits(weights: Weights, evidence: Evidence) -> Array:
    """(n, h, w, 16): the foreground logits of each cell's pixels, for a batch of frames.

    For dropout, `weights` may hold a factor on a layer's inputs, under its name with "_kept".
    """

    def layer(name: str, x: Array) -> Array:
        matrix, x = weights[name], x * weights.get(f"{name}_kept", 1)
        linear = x @ matrix if len(matrix) == x.shape[-1] else convolve(x, matrix.reshape(3, 3, x.shape[-1], -1))
        return linear + weights[f"{name}_bias"]

    def relu(x: Array) -> Array:
        return jnp.maximum(x, 0)

    fine, coarse = evidence
    x = layer("fine", jnp.concatenate(fine, -1)) + layer("coarse", coarse)
    skips = []
    for level in range(len(WIDTHS)):
        if level:
            skips.append(x)
            x = layer(f"shrink{level}", _folded(relu(x)))
        for block in range(BLOCKS[level]):
            x = x + layer(f"down{level}{block}b", relu(layer(f"down{level}{block}a", relu(x))))
    for level in range(len(WIDTHS) - 1, 0, -1):
        x = skips.pop() + _unfolded(layer(f"grow{level}", relu(x)))
        x = x + layer(f"up{level}", relu(x))
    head = layer("head", relu(x))
    # Each cell also says how its pixels' own features split it, which puts edges where the image has them.
    split = sum(head[..., index, None] * plane for index, plane in enumerate(fine, _PIXELS + 1))
    centring = np.eye(_PIXELS, dtype=np.float32) - 1 / _PIXELS
    return head[..., :_PIXELS] + head[..., _PIXELS, None] + split @ centring
