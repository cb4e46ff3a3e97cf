"""What every subspace learner returns, and the array handling that they share."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from japols_jax.runtime.devices import each, on_cpu

_VALUES_IN_CACHE = 1 << 16

Mask = TypeVar("Mask", bound=Array | None)

matmul = partial(jnp.matmul, precision=lax.Precision.HIGHEST)


class Subspace(NamedTuple):
    """The affine subspace `mean + coefficients @ basis`."""

    mean: Array
    """(..., d); zero in a column that was never seen."""
    basis: Array
    """(..., k, d), orthonormal rows; a row is zero where the data have no further direction."""


def learn_each(learn: Callable[[Array, Array | None], Array], data: Array, seen: Array | None, k: int) -> Subspace:
    """Check a learner's input and run it on every (n, d) matrix. `learn` gives the mean and k directions as rows."""
    if data.ndim < 2 or 0 in data.shape[-2:]:
        raise ValueError(f"expected data of shape (..., n, d) with n, d >= 1, got {data.shape}")
    if k < 0:
        raise ValueError(f"expected k >= 0, got {k}")
    if seen is not None:
        seen = jnp.broadcast_to(seen.astype(bool), data.shape)

    def subspace(problem: tuple[Array, Array | None]) -> Subspace:
        if problem[0].ndim > 2:
            return each(subspace, problem)
        rows = learn(*problem)
        return Subspace(rows[0], _orthonormal(rows[1:]))

    return subspace((data, seen))


def floats(data: Array, seen: Array | None) -> Array:
    """`data` in float32, or float64 if it is that already, with zero in the unseen entries."""
    data = data.astype(_float_type(data))
    return data if seen is None else jnp.where(seen, data, 0)


def take_columns(data: Array, seen: Mask, sample: Array | None) -> tuple[Array, Mask]:
    """`floats(data)` and `seen` in the columns `sample`, or in all of them for None."""
    if sample is not None:
        data, seen = jax.tree.map(lambda matrix: jnp.take(matrix, sample, axis=1, mode="clip"), (data, seen))
    return floats(data, seen), seen


def map_columns(function: Callable[[Array, Mask], Array], data: Array, seen: Mask, rows: int) -> Array:
    """The (rows, d) result of a function that treats each column alone, run on blocks that fit a CPU's cache."""
    n, d = data.shape
    width = max(_VALUES_IN_CACHE // n // 64, 1) * 64
    if width >= d or not on_cpu():
        return function(floats(data, seen), seen)

    def fill(index: Array, result: Array) -> Array:
        # The last block is clamped, in reading and in writing alike.
        block, mask = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, index * width, width, 1), (data, seen))
        return lax.dynamic_update_slice_in_dim(result, function(floats(block, mask), mask), index * width, 1)

    return lax.fori_loop(0, -(-d // width), fill, jnp.zeros((rows, d), _float_type(data)))


def divide(numerator: Array, denominator: Array) -> Array:
    """The quotient, or zero where the denominator is not positive."""
    positive = denominator > 0
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)


def unit(vector: Array) -> Array:
    """`vector` at length 1; zero stays zero."""
    square = matmul(vector, vector)
    return vector * lax.rsqrt(jnp.where(square > 0, square, 1))


def _orthonormal(rows: Array) -> Array:
    """Gram-Schmidt, twice over. A row that only repeats earlier ones becomes zero."""

    def add(index: Array, basis: Array) -> Array:
        row = unit(rows[index])
        row = lax.fori_loop(0, 2, lambda _, row: row - matmul(matmul(basis, row), basis), row)
        return basis.at[index].set(jnp.where(matmul(row, row) > 1e-8, unit(row), 0))

    return lax.fori_loop(0, len(rows), add, jnp.zeros_like(rows)) if len(rows) else rows


def _float_type(data: Array) -> type:
    return jnp.float64 if data.dtype == jnp.float64 else jnp.float32
