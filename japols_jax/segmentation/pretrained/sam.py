"""The prompt encoder and mask decoder of SAM 2.1 (Ravi et al., 2024), for points and boxes in one image."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from japols_jax.segmentation.pretrained.hiera import Embedding
from japols_jax.segmentation.pretrained.layers import Linear, Norm, attention, gelu, product, random

OUTSIDE, INSIDE, TOP_LEFT, BOTTOM_RIGHT = range(4)
"""What a point of a prompt stands for."""
MASKS = 4
_HEADS = 8
_EPSILON = 1e-5


class Prompt(NamedTuple):
    """What points to one object."""

    points: np.ndarray
    """(n, 2): x and y as shares of the image's width and height."""
    labels: np.ndarray
    """(n,)."""


class MaskDecoder(nn.Module):
    """The (MASKS, h / 4, w / 4) logits of the masks that a prompt may mean, and the IoU that SAM expects of each."""

    @nn.compact
    def __call__(self, image: Embedding, prompt: Prompt) -> tuple[Array, Array]:
        height, across, width = image.coarse.shape

        def table(name: str, rows: int = 1) -> Array:
            return self.param(f"{name}.weight", random, (rows, width)).astype(np.float32)

        frequencies = self.param("shared_image_embedding.positional_embedding", random, (2, width // 2))

        def encoded(points: np.ndarray) -> Array:
            angles = 2 * np.pi * ((2 * points[..., None] - 1) * frequencies).sum(-2)
            return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)

        start = jnp.concatenate(
            [
                table("mask_decoder.obj_score_token"),
                table("mask_decoder.iou_token"),
                table("mask_decoder.mask_tokens", MASKS),
                encoded(prompt.points) + table("prompt_encoder.point_embed", 4)[prompt.labels],
                table("prompt_encoder.not_a_point_embed"),
            ]
        )
        centres = (np.indices((height, across), np.float32)[::-1].reshape(2, -1).T + 0.5) / np.array(
            [across, height], np.float32
        )
        tokens, cells = _TwoWay(name="mask_decoder.transformer")(
            start, (image.coarse + table("prompt_encoder.no_mask_embed")).reshape(-1, width), encoded(centres)
        )

        x = _Doubled(name="mask_decoder.upscale_conv1")(cells.reshape(image.coarse.shape), image.middle)
        x = gelu(Norm(name="mask_decoder.upscale_layer_norm")(x))
        x = gelu(_Doubled(name="mask_decoder.upscale_conv2")(x, image.fine))
        filters = [
            _Head(width // 8, name=f"mask_decoder.output_hypernetworks_mlps.{index}")(tokens[2 + index])
            for index in range(MASKS)
        ]
        overlaps = nn.sigmoid(_Head(MASKS, name="mask_decoder.iou_prediction_head")(tokens[1]))
        return product("mc,hwc->mhw", jnp.stack(filters), x), overlaps


class _TwoWay(nn.Module):
    """The prompt's tokens and the image's cells attend to each other in turn."""

    @nn.compact
    def __call__(self, start: Array, cells: Array, places: Array) -> tuple[Array, Array]:
        tokens, width = start, start.shape[-1]
        for index in range(2):
            layer = f"layers.{index}"
            norms = [Norm(_EPSILON, name=f"{layer}.layer_norm{number}") for number in range(1, 5)]
            own = _Attention(width, name=f"{layer}.self_attn")
            tokens = norms[0](tokens + own(tokens + start, tokens + start, tokens) if index else own(*[tokens] * 3))
            reading = _Attention(width // 2, name=f"{layer}.cross_attn_token_to_image")
            tokens = norms[1](tokens + reading(tokens + start, cells + places, cells))
            hidden = nn.relu(Linear(8 * width, name=f"{layer}.mlp.proj_in")(tokens))
            tokens = norms[2](tokens + Linear(width, name=f"{layer}.mlp.proj_out")(hidden))
            writing = _Attention(width // 2, name=f"{layer}.cross_attn_image_to_token")
            cells = norms[3](cells + writing(cells + places, tokens + start, tokens))
        tokens += _Attention(width // 2, name="final_attn_token_to_image")(tokens + start, cells + places, cells)
        return Norm(_EPSILON, name="layer_norm_final_attn")(tokens), cells


class _Attention(nn.Module):
    inner: int

    @nn.compact
    def __call__(self, query: Array, key: Array, value: Array) -> Array:
        q, k, v = (
            Linear(self.inner, name=f"{name}_proj")(x) for name, x in zip("qkv", (query, key, value), strict=True)
        )
        return Linear(query.shape[-1], name="o_proj")(attention(q, k, v, _HEADS, q.dtype))


class _Doubled(nn.Module):
    """A 2x2 transposed convolution, added to the encoder's features of that size."""

    @nn.compact
    def __call__(self, x: Array, skip: Array) -> Array:
        weight = self.param("weight", random, (x.shape[-1], skip.shape[-1], 2, 2))
        bias = self.param("bias", random, skip.shape[-1:])
        return product("hwi,ioyx->hywxo", x, weight).reshape(skip.shape) + bias + skip


class _Head(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for name in ("proj_in", "layers.0"):
            x = nn.relu(Linear(x.shape[-1], name=name)(x))
        return Linear(self.features, name="proj_out")(x)
