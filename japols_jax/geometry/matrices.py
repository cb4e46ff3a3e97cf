"""Products, inverses, exponentials and logarithms of (..., 3, 3) matrices.

Everything is elementwise arithmetic. It therefore keeps full precision on a GPU, and its rounding does not depend on
the unit of length: a translation of hundreds of pixels beside a perspective term of 1e-4 needs no balancing.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

_SQUARINGS = 12
_TAYLOR_TERMS = 6
_ROOTS = 3
_ROOT_ITERATIONS = 20
_ATANH_TERMS = 16


def as_floats(array: ArrayLike, name: str, *trailing: int) -> jax.Array:
    """`array` in float32 or wider, after checking that its shape ends in `trailing`."""
    array = jnp.asarray(array)
    if array.shape[-len(trailing) :] != trailing:
        raise ValueError(f"{name} must have shape (..., {', '.join(map(str, trailing))}), not {array.shape}")
    return array if array.dtype == np.float64 else array.astype(np.float32)


def identity_like(matrix: jax.Array) -> np.ndarray:
    return np.broadcast_to(np.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)


def product(a: jax.Array, b: jax.Array) -> jax.Array:
    return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)


def _cofactors(matrix: jax.Array) -> jax.Array:
    tiled = jnp.tile(matrix, (2, 2))
    return tiled[..., 1:4, 1:4] * tiled[..., 2:5, 2:5] - tiled[..., 1:4, 2:5] * tiled[..., 2:5, 1:4]


def determinant(matrix: jax.Array) -> jax.Array:
    """With shape (..., 1, 1), ready to scale the matrices."""
    return (matrix * _cofactors(matrix))[..., :1, :].sum(-1, keepdims=True)


def inverse(matrix: jax.Array) -> jax.Array:
    return _cofactors(matrix).mT / determinant(matrix)


def expm(matrix: jax.Array) -> jax.Array:
    """The exponential by scaling and squaring, accurate for eigenvalues up to about 100 in size."""
    # Squaring exp(X) - I, not exp(X), loses no digits to a tiny X, so one fixed number of squarings serves all.
    identity, small = identity_like(matrix), matrix / 2**_SQUARINGS
    divisors = np.arange(_TAYLOR_TERMS, 1, -1, dtype=matrix.dtype)
    series, _ = jax.lax.scan(lambda tail, k: (product(small, identity + tail / k), None), small, divisors)
    return identity + jax.lax.fori_loop(0, _SQUARINGS, lambda _, e: 2 * e + product(e, e), series)


def _sqrtm(matrix: jax.Array) -> jax.Array:
    """The Denman-Beavers iteration, which takes (M, I) to (√M, 1/√M)."""
    pair = jnp.stack([matrix, identity_like(matrix)])
    return jax.lax.fori_loop(0, _ROOT_ITERATIONS, lambda _, pair: (pair + inverse(pair)[::-1]) / 2, pair)[0]


def logm(matrix: jax.Array) -> jax.Array:
    """The principal logarithm, from log M = 2 atanh((M - I) / (M + I)) on a root of M. NaN where it is not real."""
    identity = identity_like(matrix)
    root = jax.lax.fori_loop(0, _ROOTS, lambda _, m: _sqrtm(m), matrix)
    z = product(root - identity, inverse(root + identity))
    z_squared = product(z, z)
    divisors = np.arange(2 * _ATANH_TERMS - 1, 0, -2, dtype=matrix.dtype)
    series, _ = jax.lax.scan(lambda tail, k: (z / k + product(z_squared, tail), None), jnp.zeros_like(z), divisors)
    logarithm = 2 ** (_ROOTS + 1) * series
    # With a negative eigenvalue the roots never settle. The trace tells, and is blind to the unit of length.
    miss = jnp.trace(product(expm(-jax.lax.stop_gradient(logarithm)), matrix), axis1=-2, axis2=-1) - 3
    return jnp.where(jnp.abs(miss)[..., None, None] < 1e-2, logarithm, jnp.nan)
