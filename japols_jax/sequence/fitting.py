"""The small networks. They learn which frequencies and which cells to trust; a weighted fit gives the homography."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from japols_jax.geometry.homography import Shape, centre
from japols_jax.geometry.warping import project
from japols_jax.sequence import cells
from japols_jax.sequence.cells import CELL
from japols_jax.sequence.config import NetworkConfig
from japols_jax.sequence.regression import Reading

_WARPS = 2
_FITS_PER_WARP = 2


class Evidence(NamedTuple):
    equations: cells.Equations
    confidence: jax.Array
    prior: jax.Array
    motion: jax.Array
    later: jax.Array


def _weights(confidence: jax.Array) -> jax.Array:
    return 30 * jnp.exp(8 * jnp.tanh(confidence / 4))


def _standardised(image: jax.Array) -> jax.Array:
    return (image - image.mean()) / jnp.sqrt(image.var() + 1e-5)


def _shifter(size: int, shift: jax.Array) -> jax.Array:
    """The matrix that reads a vector `shift` entries further on, linearly, with zeros beyond its ends."""
    return jnp.maximum(1 - jnp.abs(jnp.arange(size)[:, None] + shift - jnp.arange(size)), 0)


class FittingCNN(nn.Module):
    """Two grey images of any one size to their homography, by warping, weighing the cells and fitting, repeatedly."""

    config: NetworkConfig

    @nn.compact
    def __call__(self, earlier: jax.Array, later: jax.Array, nudge: jax.Array | float = 0.0) -> Reading:
        """`nudge` is added to the last convolution's output, to differentiate with respect to it."""
        shape = (later.shape[0], later.shape[1])
        # These two have further to go than a kernel's entries, under the same learning rate.
        gains = jnp.exp(5 * self.param("gains", nn.initializers.zeros, (self.config.features,)))
        prior = jnp.exp(5 * self.param("prior", nn.initializers.zeros, (4,))).repeat(2) / cells.USUAL_MOTION**2
        layers = [nn.Conv(width, (3, 3)) for width in self.config.channels]
        head = nn.Dense(1, kernel_init=nn.initializers.zeros)

        earlier, later = _standardised(earlier), _standardised(later)
        motion = cells.coarse_motion(earlier, later)
        for index in range(_WARPS * _FITS_PER_WARP):
            if index % _FITS_PER_WARP == 0:
                equations = cells.measure(earlier, later, motion, gains, shape)
            activation = cells.describe(equations, motion, shape)
            for layer in layers:
                activation = nn.relu(layer(activation))
            confidence = head(activation + (nudge if index == _WARPS * _FITS_PER_WARP - 1 else 0))[..., 0]
            motion = cells.fit(equations, _weights(confidence), prior, shape)
        evidence = Evidence(equations, confidence, prior, motion, later)
        return Reading(cells.homography(motion, shape), activation, evidence)


class FittingLSTM(nn.Module):
    """One time step of an LSTM in every cell, which corrects the CNN's confidence before a last fit.

    The state travels with the ground. A vehicle too slow to tell from noise in one pair stands out over several.
    """

    config: NetworkConfig

    @nn.compact
    def __call__(self, state: jax.Array, reading: Reading) -> tuple[jax.Array, jax.Array]:
        """From the (rows, columns, 2 memory) state to the next one and `earlier_from_later`."""
        equations, confidence, prior, motion, later = reading.evidence
        x, y = centre(later.shape).tolist()
        was_x, was_y = project(reading.earlier_from_later, jnp.asarray(x), jnp.asarray(y))
        rows, columns = _shifter(state.shape[0], (was_y - y) / CELL), _shifter(state.shape[1], (was_x - x) / CELL)
        carried = jnp.einsum("ri,cj,ijm->rcm", rows, columns, state)

        inputs = jnp.concatenate([reading.activation, cells.describe(equations, motion, later.shape)], -1)
        memory, output = jnp.split(carried, 2, -1)
        carry, output = nn.OptimizedLSTMCell(self.config.memory)((memory, output), inputs)
        correction = nn.Dense(1, kernel_init=nn.initializers.zeros)(output)[..., 0]
        motion = cells.fit(equations, _weights(confidence + correction), prior, later.shape)
        return jnp.concatenate(carry, -1), cells.homography(motion, later.shape)

    @nn.nowrap
    def state_shape(self, shape: Shape) -> tuple[int, ...]:
        return (shape[0] // CELL, shape[1] // CELL, 2 * self.config.memory)
