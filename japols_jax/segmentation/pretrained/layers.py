"""The layers that both networks are made of.

Parameters keep the names and the layout of the published checkpoints, so loading converts nothing. Products are taken
in the type of the weights, which may be bfloat16, and summed in float32.
"""

import cv2
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from japols_jax.runtime.devices import each

random = nn.initializers.normal(0.02)
_MEAN, _SPREAD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def standardised(image: Array) -> Array:
    """uint8 RGB, by ImageNet's statistics."""
    return (image - _MEAN) / _SPREAD


def product(subscripts: str, a: Array, b: Array) -> Array:
    """`einsum` in the type of `b`."""
    return jnp.einsum(subscripts, a.astype(b.dtype), b, preferred_element_type=np.float32)


def gelu(x: Array) -> Array:
    """The exact form. `jax.nn.gelu` takes it through erfc, which is slower."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


class Linear(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        weight = self.param("weight", random, (self.features, x.shape[-1]))
        return product("...i,oi->...o", x, weight) + self.param("bias", random, (self.features,))


class Patches(nn.Module):
    """A convolution of an (h, w, c) image whose stride is its size."""

    features: int
    size: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        (height, width, channels), size = x.shape, self.size
        weight = self.param("weight", random, (self.features, channels, size, size))
        patches = x.reshape(height // size, size, width // size, size, channels)
        return product("hywxi,oiyx->hwo", patches, weight) + self.param("bias", random, (self.features,))


class Norm(nn.Module):
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: Array) -> Array:
        weight = self.param("weight", nn.initializers.ones, x.shape[-1:])
        return jax.nn.standardize(x, epsilon=self.epsilon) * weight + self.param("bias", random, x.shape[-1:])


def attention(query: Array, key: Array, value: Array, heads: int, dtype: np.dtype) -> Array:
    """Scaled dot-product attention over (..., tokens, channels), with its products in `dtype`."""

    def head(parts: tuple[Array, ...]) -> Array:
        scores = product("...qc,...kc->...qk", parts[0], parts[1])
        weights = jnp.exp(scores - scores.max(-1, keepdims=True))
        return product("...qk,...kc->...qc", weights, parts[2]) / weights.sum(-1, keepdims=True)

    scaled = query * (query.shape[-1] // heads) ** -0.5
    parts = tuple(jnp.moveaxis(x.astype(dtype).reshape(*x.shape[:-1], heads, -1), -2, 0) for x in (scaled, key, value))
    return jnp.moveaxis(each(head, parts), 0, -2).reshape(query.shape)


def bicubic(grid: Array, shape: tuple[int, ...]) -> Array:
    """Resize (h, w, c) position embeddings. OpenCV has the kernel that they were trained with, and JAX another."""
    down, across = (
        cv2.resize(np.eye(old, dtype=np.float32), (old, new), interpolation=cv2.INTER_CUBIC)
        for old, new in zip(grid.shape[:2], shape[:2], strict=True)
    )
    return jnp.einsum("yh,hwc,xw->yxc", down, grid.astype(np.float32), across)
