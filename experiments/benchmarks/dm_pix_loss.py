"""The peer of `alignment_loss`: the same loss as a user would write it on dm_pix, for all frames at once."""

from functools import partial

import dm_pix
import jax
import jax.numpy as jnp
import optax

from japols_jax.alignment.loss import HUBER_DELTA


def _loss(frames: jax.Array, scene_from_frame: jax.Array, shape: tuple[int, int]) -> jax.Array:
    rows, columns = jnp.indices(shape, jnp.float32)
    height, width = frames.shape[1:3]

    def place(frame: jax.Array, frame_from_scene: jax.Array) -> tuple[jax.Array, jax.Array]:
        u, v, w = jnp.tensordot(frame_from_scene, jnp.stack([columns, rows, jnp.ones(shape)]), 1)
        x, y = u / w, v / w
        sample = partial(dm_pix.flat_nd_linear_interpolate, coordinates=jnp.stack([y, x]))
        depth = jnp.minimum(jnp.minimum(x, width - 1 - x), jnp.minimum(y, height - 1 - y))
        return jax.vmap(sample, 2, 2)(frame / 255), jnp.clip(depth + 1, 0, 1)[..., None]

    warped, masks = jax.vmap(place)(frames, jnp.linalg.inv(scene_from_frame))
    mean = (masks * warped).sum(0) / jnp.maximum(masks.sum(0), 1e-6)
    return (masks * optax.huber_loss(warped - mean, delta=HUBER_DELTA)).sum() / (frames.shape[-1] * masks.sum())


# On a CPU, jaxlib 0.10.2's YNNPACK fusions get these sums over broadcast masks wrong.
loss, gradient = (
    jax.jit(function, static_argnums=2, compiler_options={"xla_cpu_experimental_ynn_fusion_type": ""})
    for function in (_loss, jax.grad(_loss, 1))
)
