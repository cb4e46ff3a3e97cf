"""The joint alignment loss of JA-POLS, evaluated at every pixel of the scene."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from japols_jax.geometry.lie import squared_distance_to_se2
from japols_jax.geometry.matrices import as_floats, inverse
from japols_jax.geometry.warping import sample, sample_planes, source_points

HUBER_DELTA = 0.025
SE2_WEIGHT = 0.01
_MOST_KEPT = 1 << 20
"""Up to this many warped pixels, which take 16 MB, are kept for the second sum and not sampled again."""

Planes = list[jax.Array]


def check_shapes(frames: tuple[int, ...], transforms: tuple[int, ...], weights: tuple[int, ...] | None) -> None:
    """Raise ValueError unless these are the shapes of n frames, their transforms and their weights."""
    if len(frames) != 4 or 0 in frames:
        raise ValueError(f"frames must have shape (n, height, width, channels), not {frames}")
    if transforms != (frames[0], 3, 3):
        raise ValueError(f"scene_from_frame must have shape {(frames[0], 3, 3)}, not {transforms}")
    if weights not in (None, frames[:3]):
        raise ValueError(f"weights must have shape {frames[:3]}, not {weights}")


def white_level(dtype: np.dtype) -> int:
    return 255 if dtype == np.uint8 else 1


def border_ramp(x: jax.Array, y: jax.Array, shape: tuple[int, ...], margin: ArrayLike) -> jax.Array:
    """0 up to `margin` pixels inside an image's outermost pixel centres, rising to 1 over the next pixel."""
    depth = jnp.minimum(jnp.minimum(x, shape[1] - 1 - x), jnp.minimum(y, shape[0] - 1 - y))
    return jnp.clip(depth - margin, 0, 1)


def _huber(residuals: jax.Array) -> jax.Array:
    size = jnp.abs(residuals)
    return jnp.where(size < HUBER_DELTA, size**2 / 2, HUBER_DELTA * (size - HUBER_DELTA / 2))


@partial(jax.jit, static_argnames="shape")
def alignment_loss(
    frames: ArrayLike,
    scene_from_frame: ArrayLike,
    shape: tuple[int, int],
    *,
    weights: ArrayLike | None = None,
    tangents: ArrayLike | None = None,
    regulariser_weight: float = SE2_WEIGHT,
) -> jax.Array:
    """The STN loss: Σ m_i huber(x_i - μ) / Σ m_i + regulariser_weight · mean_i |θ_i - B Bᵀ θ_i|².

    x_i is frame i warped into the scene, m_i its mask, and μ = Σ m_i x_i / Σ m_i. The sums run over frames and scene
    pixels, and channels are averaged. Huber is r² / 2 up to 0.025 and linear beyond. A mask fades to 0 over the pixel
    outside its frame, which makes the loss continuous. Frames that do not overlap cost nothing.

    Args:
        frames: (n, H, W, C), floats in [0, 1] or uint8.
        scene_from_frame: (n, 3, 3).
        shape: the scene's (height, width), with its origin at (0, 0).
        weights: (n, H, W) in [0, 1], which multiply the masks.
        tangents: (n, 6), the corrections θ_i in aff(2). Without them there is no regulariser.
        regulariser_weight: the paper's by default.
    """
    frames, scene_from_frame = jnp.asarray(frames), as_floats(scene_from_frame, "scene_from_frame", 3, 3)
    weights = None if weights is None else jnp.asarray(weights)
    check_shapes(frames.shape, scene_from_frame.shape, None if weights is None else weights.shape)
    dtype = np.float64 if frames.dtype == np.float64 else scene_from_frame.dtype
    views: tuple = frames, inverse(scene_from_frame.astype(dtype)), weights

    def place(frame: jax.Array, frame_from_scene: jax.Array, weight: jax.Array | None) -> tuple[Planes, jax.Array]:
        x, y = source_points(frame_from_scene, shape)
        mask = border_ramp(x, y, frame.shape, -1)
        mask = mask if weight is None else mask * sample(weight[..., None], x, y)[..., 0]
        return [plane / white_level(frame.dtype) for plane in sample_planes(frame, x, y)], mask

    kept = len(frames) * shape[0] * shape[1] <= _MOST_KEPT
    if kept:
        views = jax.lax.map(jax.checkpoint(lambda view: place(*view)), views)

    # One frame at a time, under `grad` too, so that memory is a few scenes however many frames there are.
    @jax.checkpoint
    def add(sums: Planes, view: tuple) -> tuple[Planes, None]:
        planes, mask = view if kept else place(*view)
        return [total + mask * plane for total, plane in zip(sums, [jnp.ones_like(mask), *planes], strict=True)], None

    (cover, *totals), _ = jax.lax.scan(add, [jnp.zeros(shape, dtype)] * (1 + frames.shape[-1]), views)
    means = [total / jnp.where(cover > 1e-12, cover, 1) for total in totals]

    @jax.checkpoint
    def cost(view: tuple) -> jax.Array:
        planes, mask = view if kept else place(*view)
        return (mask * sum(_huber(plane - mean) for plane, mean in zip(planes, means, strict=True))).sum()

    loss = jax.lax.map(cost, views).sum() / (frames.shape[-1] * jnp.maximum(cover.sum(), 1))
    return loss if tangents is None else loss + regulariser_weight * squared_distance_to_se2(tangents).mean()
