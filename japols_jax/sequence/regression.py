"""The slides' networks: BASE regresses four corner offsets, and an LSTM does so from BASE's features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from japols_jax.geometry.homography import Shape, centre, corners
from japols_jax.geometry.matrices import determinant, product
from japols_jax.sequence.config import NetworkConfig


class Reading(NamedTuple):
    """What a CNN makes of one pair of images."""

    earlier_from_later: jax.Array
    activation: jax.Array
    """(rows, columns, channels), after the last convolution."""
    evidence: Any
    """What the LSTM reads."""


def four_point(offsets: jax.Array, shape: Shape) -> jax.Array:
    """The homography, at determinant 1, that moves the corner pixels of an image by the (4, 2) `offsets`.

    Corners run clockwise from the top left. The solve is in closed form and differentiable. The moved corners must
    be convex, which offsets under a quarter of the side ensure.
    """
    width, height = 2 * centre(shape)
    a, b, c, d = offsets + corners(shape).astype(np.float32)

    def cross(u: jax.Array, v: jax.Array) -> jax.Array:
        return u[0] * v[1] - u[1] * v[0]

    skew = offsets[0] - offsets[1] + offsets[2] - offsets[3]
    area = cross(b - c, d - c)
    g, h = cross(skew, d - c) / area, cross(b - c, skew) / area
    from_unit_square = jnp.stack([jnp.append(b - a + g * b, g), jnp.append(d - a + h * d, h), jnp.append(a, 1)], 1)
    matrix = product(from_unit_square, jnp.diag(jnp.array([1 / width, 1 / height, 1], from_unit_square.dtype)))
    return matrix / jnp.cbrt(determinant(matrix))


class CornerHead(nn.Module):
    """Features to a homography. It starts at the identity and cannot fold the patch."""

    patch: int

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        limit = 0.24 * (self.patch - 1)
        offsets = nn.Dense(8, kernel_init=nn.initializers.zeros)(features).reshape(4, 2)
        return four_point(limit * jnp.tanh(offsets / limit), (self.patch, self.patch))


def _max_pool(activation: jax.Array) -> jax.Array:
    """2x2 pooling. On a CPU its gradient takes a sixth of the time of `nn.max_pool`'s."""
    rows, columns = activation.shape[0] // 2, activation.shape[1] // 2
    return activation[: 2 * rows, : 2 * columns].reshape(rows, 2, columns, 2, -1).max((1, 3))


def _zero_sum(key: jax.Array, shape: Sequence[Any], dtype: Any = None, out_sharding: Any = None) -> jax.Array:
    """First filters that ignore brightness, which would drown the gradients and differences that show motion."""
    kernel = 8 * nn.initializers.he_normal()(key, shape, dtype)
    return kernel - kernel.mean((0, 1, 2))


class RegressionCNN(nn.Module):
    """BASE, on two grey (patch, patch) images. Dropout is on when `apply` is given a "dropout" key."""

    config: NetworkConfig

    @nn.compact
    def __call__(self, earlier: jax.Array, later: jax.Array, nudge: jax.Array | float = 0.0) -> Reading:
        """`nudge` is added to the last convolution's output, to differentiate with respect to it."""
        activation = jnp.stack([earlier, later], -1)
        for layer, width in enumerate(self.config.channels):
            if layer and layer % 2 == 0:
                activation = _max_pool(activation)
            start = nn.initializers.he_normal() if layer else _zero_sum
            activation = nn.relu(nn.Conv(width, (3, 3), kernel_init=start)(activation))
        kept = nn.Dropout(0.5, deterministic=not self.has_rng("dropout"))(activation + nudge)
        features = nn.relu(nn.Dense(self.config.features)(kept.ravel()))
        return Reading(CornerHead(self.config.patch)(features), activation, features)


class RegressionLSTM(nn.Module):
    """One time step of one LSTM layer over BASE's dense features."""

    config: NetworkConfig

    @nn.compact
    def __call__(self, state: jax.Array, reading: Reading) -> tuple[jax.Array, jax.Array]:
        """From the (2, memory) state to the next one and `earlier_from_later`."""
        carry, output = nn.OptimizedLSTMCell(self.config.memory)(tuple(state), reading.evidence)
        return jnp.stack(carry), CornerHead(self.config.patch)(output)

    @nn.nowrap
    def state_shape(self, shape: Shape) -> tuple[int, ...]:
        return (2, self.config.memory)
