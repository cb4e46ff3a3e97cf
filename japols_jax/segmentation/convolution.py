"""A 3x3 convolution whose gradient is fast on a CPU. XLA's own takes five times as long for the kernel."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from japols_jax.runtime.devices import on_cpu


def convolve(x: Array, kernel: Array) -> Array:
    """Correlate (n, h, w, inputs) with a (3, 3, inputs, outputs) kernel, with zeros beyond the edges."""
    return (_for_cpu if on_cpu() else _plain)(x, kernel)


def _plain(x: Array, kernel: Array) -> Array:
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _gradients(arguments: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = arguments
    # Once the padded images are flat, each tap is a shift along one axis, and its gradient is one matrix product.
    inputs, outputs = (jnp.pad(y, ((0, 0), (1, 1), (1, 1), (0, 0))).reshape(-1, y.shape[-1]) for y in (x, cotangent))
    width = x.shape[2] + 2
    inputs, outputs = jnp.pad(inputs, ((width + 1, width + 1), (0, 0))), outputs.T
    shifts = np.add.outer(width * np.arange(3), np.arange(3)).ravel()
    taps = jax.lax.map(lambda shift: outputs @ jax.lax.dynamic_slice_in_dim(inputs, shift, outputs.shape[1]), shifts)
    return _plain(cotangent, kernel[::-1, ::-1].swapaxes(2, 3)), taps.swapaxes(1, 2).reshape(kernel.shape)


_for_cpu = jax.custom_vjp(_plain)
_for_cpu.defvjp(lambda x, kernel: (_plain(x, kernel), (x, kernel)), _gradients)
