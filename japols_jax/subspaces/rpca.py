"""Denoising RPCA (Moore, Gao and Nadakuditi, 2019), with OptShrink (Nadakuditi, 2014)."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from japols_jax.subspaces.lowrank import clamp, filled, spectrum, summary_weights
from japols_jax.subspaces.subspace import Subspace, divide, learn_each, map_columns, matmul, take_columns
from japols_jax.subspaces.trimming import trimmed_mean

_STEP = 0.5


@partial(jax.jit, static_argnames=("k", "steps"))
def denoising_rpca(
    data: Array, k: int, *, seen: Array | None = None, sample: Array | None = None, white: float = 1.0, steps: int = 25
) -> Subspace:
    """The subspace of the rank-k part L of (..., n, d) `data` Y.

    Takes accelerated proximal steps on |seen * (Y - L - S)|^2 / 2 + white |S|_1 / sqrt(max(n, d)), with OptShrink as
    the step on L, then adds each column's median of S to L. `white` is the data's full scale: 255 for bytes. L is not
    centred, so one of its k directions is close to the mean. `seen`, `sample` and the result are as in `tga`.
    """

    def learn(data: Array, seen: Array | None) -> Array:
        n, d = data.shape
        mask = jnp.ones((n, d), bool) if seen is None else seen
        columns, columns_seen = take_columns(data, mask, sample)
        present = mask.any(1).astype(columns.dtype)
        count, rank = present.sum(), min(max(k, 1), n)
        split = partial(_split, present, _STEP * white * lax.rsqrt(jnp.maximum(count, d)), rank, steps)
        shrink = partial(optshrink, rank=rank, rows=count, columns=d)
        low_rank, _, filters = split(columns, columns_seen, lambda matrix, _: shrink(matrix), None)
        weights = summary_weights(low_rank, present, k)

        def replay(block: Array, block_seen: Array) -> Array:
            low_rank, sparse, _ = split(block, block_seen, lambda _, recorded: recorded, filters)
            return matmul(weights, low_rank).at[0].add(trimmed_mean(sparse, block_seen, 1.0))

        return map_columns(replay, data, mask, k + 1)

    return learn_each(learn, data, seen, k)


def optshrink(matrix: Array, rank: int, rows: Array, columns: int) -> Array:
    """The (n, rank) factor F for which F @ F.T @ matrix is OptShrink's estimate of the signal in `matrix`.

    Each of the first `rank` singular values s becomes -2 D(s) / D'(s), where D is the D-transform of the others.
    `rows` and `columns` are the size of the whole problem, without padding.
    """
    squares, vectors = spectrum(matrix)
    short, long = jnp.minimum(rows, columns), jnp.maximum(rows, columns)
    is_noise = (jnp.arange(rank, len(squares), dtype=squares.dtype) < short).astype(squares.dtype)
    ratio = jnp.minimum(divide(squares[rank:], squares[:rank, None]), 1 - 1e-4)
    # With a = mean 1 / (1 - ratio), the first factor of D is a / s and its derivative is -b / s^2.
    a = 1 + divide(matmul(ratio / (1 - ratio), is_noise), is_noise.sum())
    b = 1 + divide(matmul((1 + ratio) / (1 - ratio) ** 2 - 1, is_noise), is_noise.sum())
    aspect = divide(is_noise.sum(), long - rank)
    kept = 2 / (b / a + (1 + aspect * (b - 1)) / (1 + aspect * (a - 1)))
    return vectors[:, :rank] * jnp.sqrt(kept)


def _split(
    present: Array,
    threshold: Array,
    rank: int,
    steps: int,
    data: Array,
    seen: Array,
    choose: Callable,
    recorded: Array | None,
) -> tuple[Array, Array, Array]:
    """L, S and every step's factor, which is `choose(matrix to shrink, that step's entry of recorded)`."""
    data = filled(data, seen, present)

    def product(left: Array, right: Array) -> Array:
        # Written out, this fuses with its user, so L is never stored.
        return reduce(jnp.add, [left[:, index, None] * right[index] for index in range(rank)])

    def step(state: tuple, inputs: tuple) -> tuple[tuple, Array]:
        (factors, old_factors, sparse, old_sparse), (is_first, momentum, entry) = state, inputs
        low_rank = product((1 + momentum) * factors[0], factors[1]) - product(momentum * old_factors[0], old_factors[1])
        ahead = sparse + momentum * (sparse - old_sparse)
        # The first step starts from L = Y and S = 0, where the gradient is zero.
        matrix = jnp.where(is_first, data, low_rank + jnp.where(seen, _STEP * (data - low_rank - ahead), 0))
        left = choose(matrix, entry)
        moved = jnp.where(is_first, 0, ahead + matrix - low_rank)
        return ((left, matmul(left.T, matrix)), factors, moved - clamp(moved, threshold), sparse), left

    nothing, zero = (jnp.zeros_like(data, shape=(len(data), rank)), jnp.zeros_like(data[:rank])), jnp.zeros_like(data)
    inputs = np.arange(steps) == 0, _momenta(steps).astype(data.dtype), recorded
    (factors, _, sparse, _), filters = lax.scan(step, (nothing, nothing, zero, zero), inputs)
    return product(*factors), sparse, filters


def _momenta(steps: int) -> np.ndarray:
    """FISTA's extrapolation weight before each step."""
    times = [1.0, 1.0]
    for _ in range(steps - 1):
        times.append((1 + np.sqrt(1 + 4 * times[-1] ** 2)) / 2)
    return (np.array(times[:-1]) - 1) / times[1:]
