"""The network's inputs: what a frame, its predicted background and its motion say of each pixel. All can be traced."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from japols_jax.background.prediction import Prediction
from japols_jax.geometry.homography import CELL, Shape
from japols_jax.geometry.warping import as_words
from japols_jax.motion import features
from japols_jax.runtime.devices import unfused

BLOCK = 64
"""A frame is padded to whole blocks of this many pixels, which are the cells of the network's last level."""
FINE, COARSE = 8, features.CHANNELS + 12
_BINS = 16
_SPREAD = (np.eye(_BINS) + 0.25 * (np.eye(_BINS, k=1) + np.eye(_BINS, k=-1))).astype(np.float32)
_MEAN = np.full((CELL * CELL, 1), 1 / CELL**2, np.float32)


class Evidence(NamedTuple):
    """One frame's inputs, on the coarse grid. A batch has one more leading axis."""

    fine: list[Array]
    """`FINE` planes of (h/4, w/4, 16): the pixels of each cell."""
    coarse: Array
    """(h/4, w/4, COARSE)."""


def by_cell(image: Array) -> Array:
    """An (h, w) image as (h/4, w/4, 16), with its edge repeated to fill whole blocks."""
    image = jnp.pad(image, [(0, -side % BLOCK) for side in image.shape], "edge")
    rows, columns = (side // CELL for side in image.shape)
    return image.reshape(rows, CELL, columns, CELL).swapaxes(1, 2).reshape(rows, columns, -1)


def by_pixel(cells: Array, shape: Shape) -> Array:
    """The inverse of `by_cell`, for a batch of images of this `shape`."""
    count, rows, columns, _ = cells.shape
    images = cells.reshape(count, rows, columns, CELL, CELL).swapaxes(2, 3).reshape(count, CELL * rows, -1)
    return images[:, : shape[0], : shape[1]]


def gather(frame: Array, prediction: Prediction, motion: Array, contrast: Array, new_footage: Array) -> Evidence:
    """Compare an (h, w, 3) uint8 frame with its background.

    Differences are scaled by the frame's `contrast_gain` and by the place's noise, so that haze and darkness change
    little. In `new_footage` the place that an object has left is foreground too.
    """
    own, model = (_opponent(unfused(by_cell(unfused(as_words(image))))) for image in (frame, prediction.background))

    def padded(cells: Array) -> Array:
        cells = cells.reshape(*cells.shape[:2], -1)
        more = [(0, own[0].shape[axis] - cells.shape[axis]) for axis in (0, 1)]
        return jnp.pad(cells, [*more, (0, 0)]).astype(np.float32)

    inside, trust, noise = (
        padded(jnp.ones(motion.shape[:2])),
        padded(prediction.trust),
        padded(prediction.noise) / 4 + 1,
    )
    known = (trust > 0).astype(np.float32)
    brightness, expected = own[0] @ _MEAN, model[0] @ _MEAN
    level = _average(brightness, inside)
    colour = [contrast * (own[0] - level) / 64, _bounded(contrast * own[1], 40), _bounded(contrast * own[2], 40)]

    chroma = 0.7 * ((own[1] - model[1]) ** 2 + (own[2] - model[2]) ** 2)
    distance = jnp.sqrt((own[0] - model[0]) ** 2 + chroma)
    # A shadow scales all three channels alike.
    dimming = (own[0] + 8) / (model[0] + 8)
    hue = jnp.sqrt((own[1] - dimming * model[1]) ** 2 + (own[2] - dimming * model[2]) ** 2)
    fine = [
        *colour,
        known * _bounded(own[0] - model[0], (10 + 0.15 * model[0]) / contrast),
        known * _bounded(contrast * hue, 12),
        known * _bounded(distance, 4 * noise),
        known * _bounded(contrast * distance, 25),
        colour_log_likelihood_ratio(colour, padded(features.moving_share(motion)), inside),
    ]

    # A shadow keeps the texture. Where an object has left, the edges are the background's and not the frame's.
    textures = own[0] - brightness, model[0] - expected
    variances = [(textures[a] * textures[b]) @ _MEAN for a, b in ((0, 0), (1, 1), (0, 1))]
    deviations = [jnp.sqrt(variance + 1) for variance in variances[:2]]
    shift, explained = _parallax(brightness[..., 0], jnp.where(known > 0, expected, brightness)[..., 0])
    frame_noise = jnp.exp(_average(jnp.log(distance @ _MEAN + 1), known))
    whole = [new_footage * 2.0, _bounded(contrast * frame_noise, 8), jnp.log(contrast), level / 64 - 2]
    coarse = [
        padded(motion) / 64,
        _bounded(contrast * noise, 8),
        trust / 128,
        known * _bounded(shift[..., None], 2),
        inside,
        known * explained[..., None],
        _bounded(contrast * deviations[0], 10),
        known * _bounded(contrast * deviations[1], 10),
        known * 2 * variances[2] / (deviations[0] * deviations[1]),
        inside * jnp.stack(whole),
    ]
    return Evidence(fine, jnp.concatenate(coarse, -1))


def colour_log_likelihood_ratio(colour: list[Array], foreground: Array, inside: Array) -> Array:
    """How much more common each pixel's colour is on the soft, coarse `foreground` than off it.

    `colour` is three (h, w, 16) planes from -2 to 2, and only cells that are `inside` count.
    """
    luma, red, blue = (jnp.clip(4 * plane + _BINS / 2, 0, _BINS - 1).astype(np.int32) for plane in colour)
    bins = unfused((luma * _BINS + red) * _BINS + blue)
    weights = jnp.tile(jnp.concatenate([foreground**2, (1 - foreground) ** 2], -1) * inside, 2).reshape(-1, 2)
    # Multiples of 1/256 add up exactly, so the order in which a GPU's threads add them does not matter.
    weights = jnp.round(256 * weights) / 256
    counts = jnp.zeros((_BINS**3, 2), np.float32)
    counts = counts.at[bins[..., 5::5][..., :2].ravel()].add(
        weights, mode="promise_in_bounds", wrap_negative_indices=False
    )
    spread = jnp.asarray(_SPREAD)
    counts = spread @ (spread @ counts.T.reshape(-1, _BINS, _BINS) @ spread).reshape(2, _BINS, -1)
    on, off = counts.reshape(2, -1) / (counts.sum((1, 2))[:, None] + 10) + 1e-4
    table = unfused(jnp.clip(0.375 * jnp.log(on / off), -2, 2))
    return table.at[bins].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _parallax(frame: Array, background: Array) -> tuple[Array, Array]:
    """One Lucas-Kanade step between two coarse images: its length in pixels, and the share of the error it explains."""
    middle = jnp.pad((frame + background) / 2, 1, "edge")
    across, down, error = (
        (middle[1:-1, 2:] - middle[1:-1, :-2]) / 2,
        (middle[2:, 1:-1] - middle[:-2, 1:-1]) / 2,
        frame - background,
    )
    products = jnp.stack([across * across, across * down, down * down, across * error, down * error, error * error])
    rows, columns = (np.abs(np.subtract.outer(*[np.arange(side)] * 2)) for side in frame.shape)
    window = [np.maximum(3 - apart, 0).astype(np.float32) / 9 for apart in (rows, columns)]
    xx, xy, yy, xe, ye, ee = window[0] @ products @ window[1]
    xx, yy = xx + 0.02 * (xx + yy) + 1, yy + 0.02 * (xx + yy) + 1
    u, v = (yy * xe - xy * ye) / (xx * yy - xy**2), (xx * ye - xy * xe) / (xx * yy - xy**2)
    return CELL * jnp.sqrt(u**2 + v**2), 2 * (u * xe + v * ye) / (ee + 1)


def _opponent(words: Array) -> tuple[Array, Array, Array]:
    red, green, blue = ((words >> shift & 255).astype(np.float32) for shift in (0, 8, 16))
    return (red + 2 * green + blue) / 4, red - green, blue - (red + green) / 2


def _bounded(value: Array, middle: float | Array) -> Array:
    """From -2 to 2, and 1 at `middle`."""
    return 2 * value / (jnp.abs(value) + middle)


def _average(values: Array, weights: Array) -> Array:
    return (values * weights).sum() / (weights.sum() + 1e-3)
