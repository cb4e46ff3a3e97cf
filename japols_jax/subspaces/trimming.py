"""Trimmed means by sorting networks, which vectorise over columns where XLA's CPU sort does not."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from japols_jax.subspaces.subspace import map_columns

# A network written out runs three times faster than a loop over its stages, but beyond this it compiles for seconds.
_MOST_ROWS_UNROLLED = 80


@partial(jax.jit, static_argnames="trim")
def trimmed_mean(data: Array, seen: Array | None, trim: float) -> Array:
    """The (d,) mean of each column of (n, d) `data` without its extremes.

    Of a column's m seen entries, round(m * trim / 2) are dropped at each end, but never all: `trim` = 1 gives the
    median. A column with no seen entry gives zero.
    """
    if len(data) <= _MOST_ROWS_UNROLLED:
        return _middle_mean(data, seen, trim)
    return map_columns(lambda block, mask: _middle_mean(block, mask, trim)[None], data, seen, 1)[0]


def _middle_mean(data: Array, seen: Array | None, trim: float) -> Array:
    n, d = data.shape
    if seen is None:
        cut = min(int(n * trim / 2 + 0.5), (n - 1) // 2)
        return sum(_sorted_rows(data)[cut : n - cut], jnp.zeros(d, data.dtype)) / (n - 2 * cut)
    count = jnp.ones(n, data.dtype) @ seen.astype(data.dtype)
    first = jnp.maximum(jnp.minimum(jnp.floor(count * (trim / 2) + 0.5), jnp.floor((count - 1) / 2)), 0)
    stop = count - first
    total = zero = jnp.zeros(d, data.dtype)
    for rank, row in enumerate(_sorted_rows(jnp.where(seen, data, jnp.inf))):
        place = lax.full_like(row, rank)
        total = lax.add(total, lax.select(lax.bitwise_and(lax.ge(place, first), lax.lt(place, stop)), row, zero))
    return total / jnp.maximum(stop - first, 1)


def _sorted_rows(data: Array) -> list[Array]:
    """The rows of `data` after each column is sorted."""
    n = len(data)
    if n > _MOST_ROWS_UNROLLED:

        def exchange(block: Array, partner: Array) -> tuple[Array, None]:
            other = block.at[partner].get(mode="promise_in_bounds", wrap_negative_indices=False)
            return jnp.where((other < block) == (partner > np.arange(n, dtype=np.int32))[:, None], other, block), None

        return list(jnp.unstack(lax.scan(exchange, data, _partners(n))[0]))
    rows = list(jnp.unstack(data))
    for partner in _partners(n).tolist():
        for low, high in enumerate(partner):
            if low < high:
                rows[low], rows[high] = lax.min(rows[low], rows[high]), lax.max(rows[low], rows[high])
    return rows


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
