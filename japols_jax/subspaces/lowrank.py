"""What the two low-rank plus sparse solvers share.

Both shrink the singular values of an (n, d) matrix at every step, which is a product with an (n, n) filter that the
Gram matrix determines; all else treats each column alone. So they solve on a sample of columns, record the filters,
and replay them on every column, a cache-sized block at a time.
"""

import jax.numpy as jnp
from jax import Array

from japols_jax.subspaces.subspace import divide, matmul


def spectrum(matrix: Array) -> tuple[Array, Array]:
    """The squared singular values, largest first, and the left singular vectors as columns."""
    squares, vectors = jnp.linalg.eigh(matmul(matrix, matrix.T))
    return jnp.maximum(squares[::-1], 0), vectors[:, ::-1]


def clamp(values: Array, bound: Array) -> Array:
    """What soft thresholding by `bound` takes away from `values`. Faster than `jnp.clip`, which looks for NaN."""
    return jnp.where(jnp.abs(values) < bound, values, jnp.copysign(bound, values))


def filled(data: Array, seen: Array, present: Array) -> Array:
    """`data`, zero where unseen, with those entries at their column's mean. Rows that are not `present` stay zero."""
    ones = jnp.ones(len(data), data.dtype)
    mean = divide(matmul(ones, data), matmul(ones, seen.astype(data.dtype)))
    return jnp.where(seen, data, present[:, None] * mean)


def summary_weights(low_rank: Array, present: Array, k: int) -> Array:
    """(k + 1, n): the combinations of the `present` rows that give their mean and k principal directions."""
    average = divide(present, present.sum())
    centring = jnp.diag(present) - present[:, None] * average
    squares, vectors = spectrum(matmul(centring, low_rank))
    # Directions at the level of rounding error are none.
    real = squares > jnp.finfo(squares.dtype).eps * jnp.maximum(10 * squares[0], 1e-3 * jnp.sum(low_rank**2))
    directions = matmul(jnp.where(real, vectors, 0).T[:k], centring)
    return jnp.concatenate([average[None], directions, jnp.zeros((k - len(directions), len(present)), present.dtype)])
