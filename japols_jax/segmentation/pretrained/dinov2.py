"""DINOv2-small (Oquab et al., 2023): a vision transformer whose patch tokens tell what a patch shows."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from japols_jax.segmentation.pretrained.layers import (
    Linear,
    Norm,
    Patches,
    attention,
    bicubic,
    gelu,
    random,
    standardised,
)

PATCH = 14
_TRAINED_GRID = 37


class Dinov2(nn.Module):
    """From (h, w, 3) uint8 RGB, whose sides are multiples of `PATCH`, to (h / PATCH, w / PATCH, width) tokens."""

    width: int = 384
    depth: int = 12
    heads: int = 6

    @nn.compact
    def __call__(self, image: Array) -> Array:
        patches = Patches(self.width, PATCH, name="embeddings.patch_embeddings.projection")(standardised(image))
        first = self.param("embeddings.cls_token", random, (1, 1, self.width))[0]
        positions = self.param("embeddings.position_embeddings", random, (1, 1 + _TRAINED_GRID**2, self.width))[0]
        patches += bicubic(positions[1:].reshape(_TRAINED_GRID, _TRAINED_GRID, -1), patches.shape)
        x = jnp.concatenate([first.astype(np.float32) + positions[:1], patches.reshape(-1, self.width)])
        for index in range(self.depth):
            x = _Block(self.heads, first.dtype, name=f"encoder.layer.{index}")(x)
        return Norm(name="layernorm")(x[1:]).reshape(patches.shape)


class _Block(nn.Module):
    heads: int
    dtype: np.dtype

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, normed = x.shape[-1], Norm(name="norm1")(x)
        query, key, value = (
            Linear(width, name=f"attention.attention.{part}")(normed) for part in ("query", "key", "value")
        )
        attended = Linear(width, name="attention.output.dense")(attention(query, key, value, self.heads, self.dtype))
        x += attended * self.param("layer_scale1.lambda1", nn.initializers.ones, (width,))
        hidden = gelu(Linear(4 * width, name="mlp.fc1")(Norm(name="norm2")(x)))
        scale = self.param("layer_scale2.lambda1", nn.initializers.ones, (width,))
        return x + Linear(width, name="mlp.fc2")(hidden) * scale
