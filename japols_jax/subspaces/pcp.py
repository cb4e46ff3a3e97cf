"""Principal component pursuit (Candès, Li, Ma and Wright, 2011) by ADMM, with missing entries."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from japols_jax.subspaces.lowrank import clamp, filled, spectrum, summary_weights
from japols_jax.subspaces.subspace import Subspace, divide, learn_each, map_columns, matmul, take_columns


@partial(jax.jit, static_argnames=("k", "steps"))
def pcp(data: Array, k: int, *, seen: Array | None = None, sample: Array | None = None, steps: int = 50) -> Subspace:
    """The mean and first k principal directions of the low-rank part L of (..., n, d) `data` Y.

    Takes ADMM steps on |L|_* + |seen * (Y - L)|_1 / sqrt(max(n, d)), with the penalty mu = 1 / (4 mean |Y|).
    `seen`, `sample` and the result are as in `tga`.
    """

    def learn(data: Array, seen: Array | None) -> Array:
        n, d = data.shape
        mask = jnp.ones((n, d), bool) if seen is None else seen
        columns, columns_seen = take_columns(data, mask, sample)
        present = mask.any(1).astype(columns.dtype)
        inverse_mu = 4 * divide(jnp.abs(columns).sum(), jnp.sum(columns_seen, dtype=columns.dtype))
        split = partial(_split, present, inverse_mu * lax.rsqrt(jnp.maximum(present.sum(), d)), steps)

        def soft_threshold(matrix: Array, _: None) -> Array:
            squares, vectors = spectrum(matrix)
            singular_values = jnp.sqrt(squares * (d / matrix.shape[1]))
            return matmul(vectors * divide(jnp.maximum(singular_values - inverse_mu, 0), singular_values), vectors.T)

        low_rank, filters = split(columns, columns_seen, soft_threshold, None)
        weights = summary_weights(low_rank, present, k)

        def replay(block: Array, block_seen: Array) -> Array:
            return matmul(weights, split(block, block_seen, lambda _, recorded: recorded, filters)[0])

        return map_columns(replay, data, mask, k + 1)

    return learn_each(learn, data, seen, k)


def _split(
    present: Array, threshold: Array, steps: int, data: Array, seen: Array, choose: Callable, recorded: Array | None
) -> tuple[Array, Array]:
    """L and every step's filter, which is `choose(matrix to shrink, that step's entry of recorded)`."""
    data = filled(data, seen, present)

    def step(state: tuple[Array, Array], entry: Array | None) -> tuple[tuple[Array, Array], Array]:
        low_rank, multiplier = state
        # Soft thresholding splits this into S and the next multiplier, so S need not be kept.
        excess = data - low_rank + multiplier
        multiplier = jnp.where(seen, clamp(excess, threshold), 0)
        matrix = data - excess + 2 * multiplier
        shrinking = choose(matrix, entry)
        return (matmul(shrinking, matrix), multiplier), shrinking

    (low_rank, _), filters = lax.scan(step, (data, jnp.zeros_like(data)), recorded, length=steps)
    return low_rank, filters
