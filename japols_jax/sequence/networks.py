"""Either design of CNN and LSTM behind one set of pure functions."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from japols_jax.geometry.homography import Shape
from japols_jax.sequence.config import NetworkConfig
from japols_jax.sequence.fitting import FittingCNN, FittingLSTM
from japols_jax.sequence.regression import Reading, RegressionCNN, RegressionLSTM

Params = dict[str, Any]
"""Flax parameters under "cnn" and, where there is one, "lstm"."""


def cnn(config: NetworkConfig) -> FittingCNN | RegressionCNN:
    return FittingCNN(config) if config.design == "fitting" else RegressionCNN(config)


def lstm(config: NetworkConfig) -> FittingLSTM | RegressionLSTM:
    return FittingLSTM(config) if config.design == "fitting" else RegressionLSTM(config)


def blank_state(config: NetworkConfig, shape: Shape) -> np.ndarray:
    """The LSTM's state before the first pair of images of this shape."""
    return np.zeros(lstm(config).state_shape(shape), np.float32)


@partial(jax.jit, static_argnames="config")
def initial_params(config: NetworkConfig, seed: int) -> Params:
    """Untrained parameters of both networks."""
    image, (cnn_key, lstm_key) = jnp.zeros((config.patch, config.patch)), jax.random.split(jax.random.key(seed))
    reading, cnn_variables = cnn(config).init_with_output({"params": cnn_key}, image, image)
    lstm_variables = lstm(config).init(lstm_key, blank_state(config, (config.patch, config.patch)), reading)
    return {"cnn": cnn_variables["params"], "lstm": lstm_variables["params"]}


def run_sequence(
    config: NetworkConfig, params: Params, images: jax.Array, state: ArrayLike, dropout: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """(n + 1, h, w) grey images to the LSTM's next state and the (n, 3, 3) homographies from each to the one before.

    Without "lstm" in `params` they are the CNN's and the state is unchanged. Feeding a clip in chunks that share an
    image, with the state passed along, equals feeding it whole. `dropout` is a random key, for training.
    """

    def read(earlier: jax.Array, later: jax.Array, index: jax.Array) -> Any:
        keys = {} if dropout is None else {"dropout": jax.random.fold_in(dropout, index)}
        return cnn(config).apply({"params": params["cnn"]}, earlier, later, rngs=keys)

    def step(state: jax.Array, reading: Reading) -> Any:
        return lstm(config).apply({"params": params["lstm"]}, state, reading)

    state = jnp.asarray(state)
    readings = jax.vmap(read)(images[:-1], images[1:], jnp.arange(len(images) - 1))
    return jax.lax.scan(step, state, readings) if "lstm" in params else (state, readings.earlier_from_later)
