"""The image encoder of SAM 2.1 tiny (Ravi et al., 2024): a Hiera backbone and a feature pyramid."""

from typing import NamedTuple

import flax.linen as nn
import jax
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

_WINDOWS = (8, 4, 14, 7)
"""The side of the attention's windows in each stage, in tokens."""


class Embedding(NamedTuple):
    """An (h, w) image as the mask decoder takes it."""

    fine: Array
    """(h / 4, w / 4, width / 8)."""
    middle: Array
    """(h / 8, w / 8, width / 4)."""
    coarse: Array
    """(h / 16, w / 16, width)."""


class ImageEncoder(nn.Module):
    """From (h, w, 3) uint8 RGB, whose sides are multiples of 32, to its `Embedding`."""

    width: int = 256
    stem: int = 96
    depths: tuple[int, ...] = (1, 2, 7, 2)
    global_blocks: tuple[int, ...] = (5, 7, 9)

    @nn.compact
    def __call__(self, image: Array) -> Embedding:
        stages = _Hiera(self.stem, self.depths, self.global_blocks, name="vision_encoder.backbone")(image)
        fine, middle, coarse, top = (
            Patches(self.width, name=f"vision_encoder.neck.convs.{3 - level}")(x) for level, x in enumerate(stages)
        )
        return Embedding(
            Patches(self.width // 8, name="mask_decoder.conv_s0")(fine),
            Patches(self.width // 4, name="mask_decoder.conv_s1")(middle),
            coarse + top.repeat(2, 0).repeat(2, 1) + self.param("no_memory_embedding", random, (1, 1, self.width)),
        )


class _Hiera(nn.Module):
    stem: int
    depths: tuple[int, ...]
    global_blocks: tuple[int, ...]

    @nn.compact
    def __call__(self, image: Array) -> list[Array]:
        kernel = self.param("patch_embed.projection.weight", random, (self.stem, 3, 7, 7))
        x = jax.lax.conv_general_dilated(
            standardised(image)[None],
            kernel.astype(np.float32).transpose(2, 3, 1, 0),
            (4, 4),
            [(3, 3)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )[0] + self.param("patch_embed.projection.bias", random, (self.stem,))
        whole, tile = (
            self.param(name, random, (1, self.stem, side, side))[0].transpose(1, 2, 0)
            for name, side in (("pos_embed", 7), ("pos_embed_window", 8))
        )
        x += bicubic(whole, x.shape) + jnp.tile(tile, (x.shape[0] // 8, x.shape[1] // 8, 1))
        stages, index = [], 0
        for stage, depth in enumerate(self.depths):
            for position in range(depth):
                # A stage's first block halves the grid, within the windows of the stage before.
                window = None if index in self.global_blocks else _WINDOWS[max(stage - (position == 0), 0)]
                x = _Block(self.stem << stage, 1 << stage, window, kernel.dtype, name=f"blocks.{index}")(x)
                index += 1
            stages.append(x)
        return stages


class _Block(nn.Module):
    width: int
    heads: int
    window: int | None
    dtype: np.dtype

    @nn.compact
    def __call__(self, x: Array) -> Array:
        normed, pooling = Norm(name="layer_norm1")(x), x.shape[-1] != self.width
        down, across = (self.window, self.window) if self.window else x.shape[:2]
        padded = jnp.pad(normed, [(0, -x.shape[0] % down), (0, -x.shape[1] % across), (0, 0)])
        rows, columns = padded.shape[0] // down, padded.shape[1] // across
        windows = (
            padded.reshape(rows, down, columns, across, -1).swapaxes(1, 2).reshape(rows * columns, down, across, -1)
        )
        query, key, value = jnp.split(Linear(3 * self.width, name="attn.qkv")(windows), 3, -1)
        if pooling:
            x, query = _pooled(Linear(self.width, name="proj")(normed)), _pooled(query)
        flat = [part.reshape(rows * columns, -1, self.width) for part in (query, key, value)]
        attended = attention(flat[0], flat[1], flat[2], self.heads, self.dtype).reshape(rows, columns, *query.shape[1:])
        attended = attended.swapaxes(1, 2).reshape(rows * query.shape[1], -1, self.width)
        x += Linear(self.width, name="attn.proj")(attended[: x.shape[0], : x.shape[1]])
        hidden = gelu(Linear(4 * self.width, name="mlp.proj_in")(Norm(name="layer_norm2")(x)))
        return x + Linear(self.width, name="mlp.proj_out")(hidden)


def _pooled(x: Array) -> Array:
    """The maximum over 2x2 cells of (..., h, w, c)."""
    rows = jnp.maximum(x[..., ::2, :, :], x[..., 1::2, :, :])
    return jnp.maximum(rows[..., ::2, :], rows[..., 1::2, :])
