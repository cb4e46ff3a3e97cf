"""Trimmed Grassmann averages (Hauberg, Feragen and Black, CVPR 2014), with missing entries."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from japols_jax.subspaces.subspace import Subspace, divide, learn_each, map_columns, matmul, take_columns, unit
from japols_jax.subspaces.trimming import trimmed_mean

_POWER_STEPS = 3
_MOST_ROUNDS = 50  # Trimming can make the signs cycle.


@partial(jax.jit, static_argnames=("k", "trim"))
def tga(data: Array, k: int, trim: float = 0.6, *, seen: Array | None = None, sample: Array | None = None) -> Subspace:
    """A k-dimensional subspace of the n rows of (..., n, d) `data` that ignores outlying entries and rows.

    The mean is each column's trimmed mean. Each direction q is then the fixed point of
    q = trimmed mean over i of sign(r_i . q) r_i, where r_i is what the earlier directions leave of row i.

    Args:
        data: any real type; the result is float32 unless `data` is float64. Leading axes are separate problems.
        k: the number of directions; 0 gives the mean alone.
        trim: the share of each column that is dropped, over both ends: 0 is the mean, 1 the median.
        seen: broadcasts to `data`; false entries are ignored and may hold anything, NaN too.
        sample: indices of the columns that settle the signs, after which each column is visited only once a
            direction. None settles them on all columns.
    """
    if not 0 <= trim <= 1:
        raise ValueError(f"expected trim from 0 to 1, got {trim}")

    def learn(data: Array, seen: Array | None) -> Array:
        rows, signs, coefficients = _search(*take_columns(data, seen, sample), k, trim)
        if sample is None:
            return rows
        return map_columns(partial(_replay, signs, coefficients, trim), data, seen, k + 1)

    return learn_each(learn, data, seen, k)


def _search(data: Array, seen: Array | None, k: int, trim: float) -> tuple[Array, Array, Array]:
    """The mean and k directions, and for each the rows' signs and coefficients, which are all 1 for the mean."""

    def peel(residual: Array, is_mean: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        signs, direction = _settle(residual, seen, is_mean, trim)
        square = direction * direction
        energy = square.sum() if seen is None else matmul(seen.astype(square.dtype), square)
        coefficients = jnp.where(is_mean, 1, divide(matmul(residual, direction), energy))
        residual = residual - coefficients[:, None] * direction
        return residual if seen is None else jnp.where(seen, residual, 0), (direction, signs, coefficients)

    return lax.scan(peel, data, np.arange(k + 1) == 0)[1]


def _replay(signs: Array, coefficients: Array, trim: float, data: Array, seen: Array | None) -> Array:
    """What `_search` would find in these columns if it came to the same signs and coefficients."""

    def peel(residual: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        direction = trimmed_mean(step[0][:, None] * residual, seen, trim)
        return residual - step[1][:, None] * direction, direction

    return lax.scan(peel, data, (signs, coefficients))[1]


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _settle(residual: Array, seen: Array | None, is_mean: Array, trim: float) -> tuple[Array, Array]:
    """Signs, and the trimmed mean of the rows flipped by them, once no sign changes."""

    def signs_of(agreement: Array) -> Array:
        return jnp.where(is_mean | (agreement >= 0), 1, -1).astype(residual.dtype)

    def improve(state: tuple) -> tuple:
        rounds, _, signs, _ = state
        direction = trimmed_mean(signs[:, None] * residual, seen, trim)
        return rounds + 1, signs, signs_of(matmul(residual, direction)), direction

    def changing(state: tuple) -> Array:
        return (state[0] < _MOST_ROUNDS) & jnp.any(state[1] != state[2])

    start = signs_of(_leading_scores(residual, jnp.where(is_mean, 0, _POWER_STEPS)))
    _, signs, _, direction = lax.while_loop(changing, improve, (0, -start, start, jnp.zeros_like(residual[0])))
    return signs, direction


@_settle.defjvp
def _settle_jvp(trim: float, primals: tuple, tangents: tuple) -> tuple:
    # The signs are locally constant, so only the last trimmed mean carries a derivative.
    residual, seen, is_mean = primals
    signs, _ = _settle(lax.stop_gradient(residual), seen, is_mean, trim)
    return jax.jvp(lambda rows: (signs, trimmed_mean(signs[:, None] * rows, seen, trim)), (residual,), tangents[:1])


def _leading_scores(residual: Array, steps: Array) -> Array:
    """Roughly, the rows' scores on the first principal axis of the rows at unit length, where none can dominate."""
    square = jnp.einsum("nd,nd->n", residual, residual)
    start = np.random.default_rng(0).standard_normal(len(residual)).astype(residual.dtype) * jnp.sqrt(square)
    return lax.fori_loop(0, steps, lambda _, x: matmul(residual, unit(matmul(divide(x, square), residual))), start)
