"""Trimmed Grassmann averages (Hauberg, Feragen and Black, CVPR 2014), with missing entries."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from japols_jax.subspaces.subspace import Subspace, divide, learn_each, map_columns, matmul, take_columns, unit
from japols_jax.subspaces.trimming import trimmed_mean

_POWER_STEPS = 6
_REHEARSAL_COLUMNS = 8192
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
        signs, direction, agreement = _settle(residual, seen, is_mean, trim)
        square = direction * direction
        energy = square.sum() if seen is None else matmul(seen.astype(square.dtype), square)
        coefficients = jnp.where(is_mean, 1, divide(agreement, energy))
        residual = residual - coefficients[:, None] * direction
        return residual if seen is None else jnp.where(seen, residual, 0), (direction, signs, coefficients)

    return lax.scan(peel, data, np.arange(k + 1) == 0)[1]


def _replay(signs: Array, coefficients: Array, trim: float, data: Array, seen: Array | None) -> Array:
    """What `_search` would find in these columns if it came to the same signs and coefficients."""

    def peel(residual: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        direction = trimmed_mean(residual, seen, trim, step[0])
        return residual - step[1][:, None] * direction, direction

    return lax.scan(peel, data, (signs, coefficients))[1]


def _average(residual: Array, seen: Array | None, signs: Array, trim: float) -> tuple[Array, Array, Array]:
    """The signs, the trimmed mean of the rows flipped by them, and each row's product with that direction."""
    direction = trimmed_mean(residual, seen, trim, signs)
    return signs, direction, matmul(residual, direction)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _settle(residual: Array, seen: Array | None, is_mean: Array, trim: float) -> tuple[Array, Array, Array]:
    """`_average` once no sign changes."""

    def next_signs(signs: Array, agreement: Array) -> Array:
        return jnp.where(is_mean, 1, jnp.where(agreement == 0, signs, jnp.sign(agreement)))

    def improve(state: tuple) -> tuple:
        rounds, signs, _, agreement = state
        return rounds + 1, *_average(residual, seen, next_signs(signs, agreement), trim)

    def changing(state: tuple) -> Array:
        rounds, signs, _, agreement = state
        return (rounds == 0) | (rounds < _MOST_ROUNDS) & jnp.any(next_signs(signs, agreement) != signs)

    n, d = residual.shape
    if d > 4 * _REHEARSAL_COLUMNS:
        # Most rounds can be spent on a few columns. An odd stride that 3 does not divide visits every colour.
        stride = d // _REHEARSAL_COLUMNS // 6 * 6 + 5
        few, few_seen = jax.tree.map(lambda x: lax.slice_in_dim(x, 0, d, stride, 1), (residual, seen))
        signs, _, agreement = _settle(few, few_seen, is_mean, trim)
    else:
        signs = jnp.asarray(np.random.default_rng(0).choice([-1, 1], n), residual.dtype)
        agreement = _leading_scores(residual)
    return lax.while_loop(changing, improve, (0, signs, jnp.zeros(d, residual.dtype), agreement))[1:]


@_settle.defjvp
def _settle_jvp(trim: float, primals: tuple, tangents: tuple) -> tuple:
    # The signs are locally constant, so only the last round carries a derivative.
    residual, seen, is_mean = primals
    signs = _settle(lax.stop_gradient(residual), seen, is_mean, trim)[0]
    return jax.jvp(lambda rows: _average(rows, seen, signs, trim), (residual,), tangents[:1])


def _leading_scores(residual: Array) -> Array:
    """Roughly, the rows' scores on the first principal axis of the rows at unit length, where none can dominate."""
    square = jnp.einsum("nd,nd->n", residual, residual, precision="highest")
    start = np.random.default_rng(0).standard_normal(len(residual)).astype(residual.dtype) * jnp.sqrt(square)

    def power_step(_: Array, scores: Array) -> Array:
        return matmul(residual, unit(matmul(divide(scores, square), residual)))

    return lax.fori_loop(0, _POWER_STEPS, power_step, start)
