"""Trimmed means by sorting networks, which vectorise over columns where XLA's CPU sort does not."""

from functools import cache, partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from japols_jax.subspaces.subspace import map_columns, matmul

# A network written out runs three times faster than a loop over its stages, but beyond this it compiles for seconds.
_MOST_ROWS_UNROLLED = 80


@partial(jax.jit, static_argnames="trim")
def trimmed_mean(data: Array, seen: Array | None, trim: float, signs: Array | None = None) -> Array:
    """The (d,) mean of each column of (n, d) `data` without its extremes, after multiplying its rows by `signs`.

    Of a column's m seen entries, round(m * trim / 2) are dropped at each end, but never all: `trim` = 1 gives the
    median. A column with no seen entry gives zero.
    """
    if len(data) > _MOST_ROWS_UNROLLED:
        return map_columns(lambda block, mask: _looped(block, mask, trim, signs)[None], data, seen, 1)[0]
    # Row by row from the start, all of this becomes one loop over the columns with no array in between.
    rows = list(jnp.unstack(data))
    if signs is not None:
        rows = [lax.mul(row, sign) for row, sign in zip(rows, jnp.unstack(signs), strict=True)]
    if seen is None:
        cut = min(int(len(rows) * trim / 2 + 0.5), (len(rows) - 1) // 2)
        middle = _sorted(rows)[cut : len(rows) - cut]
        return reduce(lax.add, middle) / len(middle)
    zero, one, infinity = (lax.full_like(rows[0], value) for value in (0, 1, np.inf))
    rows = [lax.select(mask, row, infinity) for mask, row in zip(jnp.unstack(seen), rows, strict=True)]
    # Counted from `seen`, the tests on rank would be hoisted out of a caller's loop, as one kernel for each row.
    first, stop = _kept_ranks(reduce(lax.add, [lax.select(lax.lt(row, infinity), one, zero) for row in rows]), trim)
    kept = [jnp.where((first <= rank) & (rank < stop), row, 0) for rank, row in enumerate(_sorted(rows))]
    return reduce(lax.add, kept) / jnp.maximum(stop - first, 1)


def _kept_ranks(count: Array, trim: float) -> tuple[Array, Array]:
    first = jnp.maximum(jnp.floor(jnp.minimum(count * (trim / 2) + 0.5, (count - 1) / 2)), 0)
    return first, count - first


def _sorted(rows: list[Array]) -> list[Array]:
    """The rows after each column is sorted."""
    for partner in _partners(len(rows)).tolist():
        for low, high in enumerate(partner):
            if low < high:
                rows[low], rows[high] = _in_order(rows[low], rows[high])
    return rows


@jax.jit
def _in_order(a: Array, b: Array) -> tuple[Array, Array]:
    """Jitted so that it is traced once. Twice as fast as lax.min and lax.max, which must look for NaN."""
    already = lax.lt(a, b)
    return lax.select(already, a, b), lax.select(already, b, a)


def _looped(data: Array, seen: Array | None, trim: float, signs: Array | None) -> Array:
    """`trimmed_mean` by a loop over the network's stages."""
    rank, ones = np.arange(len(data), dtype=np.int32)[:, None], jnp.ones(len(data), data.dtype)
    seen = jnp.ones(data.shape, bool) if seen is None else seen

    def exchange(block: Array, partner: Array) -> tuple[Array, None]:
        other = block.at[partner].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jnp.where((other < block) == (partner[:, None] > rank), other, block), None

    data = jnp.where(seen, data if signs is None else signs[:, None] * data, jnp.inf)
    data = lax.scan(exchange, data, jnp.asarray(_partners(len(data))))[0]
    first, stop = _kept_ranks(matmul(ones, seen.astype(data.dtype)), trim)
    kept = (first <= rank.astype(data.dtype)) & (rank.astype(data.dtype) < stop)
    return matmul(ones, jnp.where(kept, data, 0)) / jnp.maximum(stop - first, 1)


@cache
def _partners(n: int) -> np.ndarray:
    """(stages, n): the row that each row is compared with, or itself, in Batcher's merge exchange."""
    rows, stages = np.arange(n, dtype=np.int32), []
    powers = [1 << bit for bit in reversed(range((n - 1).bit_length()))]
    for bit in powers:
        for distance, side in [(bit, 0)] + [(power - bit, bit) for power in powers if power > bit]:
            low = rows[(rows & bit == side) & (rows + distance < n)]
            partner = rows.copy()
            partner[low], partner[low + distance] = low + distance, low
            stages.append(partner)
    return np.array(stages, np.int32).reshape(-1, n)
