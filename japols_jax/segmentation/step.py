"""The second pass's one compiled step: from a batch of frames and their chart to foreground logits."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from japols_jax.background.prediction import ChartArrays, Prediction, predict_background
from japols_jax.config import Config
from japols_jax.geometry.homography import CELL
from japols_jax.motion.features import moving_share
from japols_jax.runtime.devices import each
from japols_jax.runtime.executables import StoredJit
from japols_jax.segmentation.evidence import by_pixel, gather
from japols_jax.segmentation.network import Weights, cell_logits

CERTAIN = 6.0
"""Logits are clipped here, so that one confident frame cannot outvote its neighbours."""


class Frames(NamedTuple):
    """A batch of n frames at the working size."""

    colour: Array
    """(n, h, w, 3) uint8."""
    chart_from_frame: Array
    """(n, 3, 3) float32."""
    motion: Array
    """(n, h/4, w/4, channels) int8."""
    usable: Array
    """(n, h/4, w/4) bool: false on what is left out of the picture."""
    contrast: Array
    """(n,) float32: each frame's `contrast_gain`."""
    new_footage: Array
    """(n,) bool: true unless the model was learnt from this very clip."""
    planar: Array | bool = True
    """(n,) bool: false where no homography fits the scene."""


@StoredJit
def foreground_logits(weights: Weights, chart: ChartArrays, frames: Frames, config: Config) -> tuple[Array, Prediction]:
    """(n, h, w) float32 logits, positive on foreground, and the prediction that they rest on."""
    predictions = predict_backgrounds(chart, frames, config)
    if config.foreground.method == "threshold":
        logits = _thresholded(frames.colour, predictions, config.foreground.threshold)
    else:
        # A background that cannot be aligned differs wherever there is parallax, so motion alone must decide.
        noise, trust = (part * jnp.reshape(frames.planar, (-1, 1, 1)) for part in predictions[1:])
        logits = network_logits(weights, frames, Prediction(predictions.background, noise, trust))
    return jnp.clip(logits, -CERTAIN, CERTAIN), predictions


@partial(jax.jit, static_argnames="config")
def predict_backgrounds(chart: ChartArrays, frames: Frames, config: Config) -> Prediction:
    """The step's first half: warping, exposure and projection."""

    def predict(frame: Frames) -> Prediction:
        still = frame.usable & (moving_share(frame.motion) < 0.5)
        found = predict_background(
            chart, frame.colour, frame.chart_from_frame, still, config.pols, config.atlas.match_exposure
        )
        counts = frame.usable & config.foreground.model
        return Prediction(found.background, found.noise * counts, found.trust * counts)

    return each(predict, frames)


@StoredJit
def network_logits(weights: Weights, frames: Frames, predictions: Prediction) -> Array:
    """The step's second half: features and the network. With no trust in the predictions, it goes by motion alone."""
    inputs = frames.colour, predictions, frames.motion, frames.contrast, frames.new_footage
    logits = cell_logits(weights, each(lambda one: gather(*one), inputs))
    return by_pixel(logits, (frames.colour.shape[1], frames.colour.shape[2]))


def _thresholded(colour: Array, predictions: Prediction, threshold: float) -> Array:
    """The paper's rule, as logits that cross 0 where the mean squared error crosses the `threshold`."""
    known = (predictions.trust > 0).repeat(CELL, 1).repeat(CELL, 2)[:, : colour.shape[1], : colour.shape[2]]
    error = known * jnp.square((colour.astype(np.float32) - predictions.background) / 255).mean(-1)
    return 3 * jnp.log((error + 1e-6) / (threshold + 1e-6))
