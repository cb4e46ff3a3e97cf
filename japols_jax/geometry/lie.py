"""The groups SE(2), Aff(2) and SL(3) as 3x3 matrices that act on (x, y, 1).

Leading axes broadcast. Float64 stays float64, and anything else becomes float32.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from japols_jax.geometry.matrices import as_floats, determinant, expm, identity_like, logm

_QUARTER_TURN = np.array([[0, 1], [-1, 0]], np.float32)


def _top_rows(linear: jax.Array, translation: jax.Array | np.ndarray) -> jax.Array:
    return jnp.concatenate([linear, translation[..., None]], -1).reshape(*linear.shape[:-2], 6)


def _square(entries: jax.Array) -> jax.Array:
    """The 3x3 matrix that starts with `entries`, row by row, and ends in zeros."""
    batch = entries.shape[:-1]
    return jnp.pad(entries, [(0, 0)] * len(batch) + [(0, 9 - entries.shape[-1])]).reshape(*batch, 3, 3)


def _turn(b: jax.Array) -> jax.Array:
    return b[..., None, None] * np.broadcast_to(_QUARTER_TURN.astype(b.dtype), (*b.shape, 2, 2))


@jax.jit
def aff2_exp(tangent: ArrayLike) -> jax.Array:
    """(..., 6) to (..., 3, 3): exp [[a, b, c], [d, e, f], [0, 0, 0]] for the tangent (a, b, c, d, e, f)."""
    return expm(_square(as_floats(tangent, "tangent", 6)))


def _log_2x2(linear: jax.Array) -> jax.Array:
    """With A = √det · (c I + N) and N traceless, N² = d I, and so log A = log √det · I + f(c, d) N."""
    identity = identity_like(linear)
    scale = jnp.sqrt(linear[..., :1, :1] * linear[..., 1:, 1:] - linear[..., :1, 1:] * linear[..., 1:, :1])
    unit = linear / scale
    c = (unit[..., :1, :1] + unit[..., 1:, 1:]) / 2
    traceless = unit - c * identity
    d = traceless[..., :1, :1] ** 2 + traceless[..., :1, 1:] * traceless[..., 1:, :1]
    near_identity = (jnp.abs(d) < 1e-3) & (c > 0)
    root = jnp.sqrt(jnp.where(near_identity | (d == 0), 1, jnp.abs(d)))
    series = 1 - d * (1 / 6 - d * (3 / 40 - d * (5 / 112 - d * 35 / 1152)))
    angle = jnp.where(d < 0, jnp.arctan2(root, c), jnp.where(c > 0, jnp.arcsinh(root), jnp.nan))
    # At a half turn N vanishes and no longer says which way to go.
    half_turn = (c < 0) & (d >= 0) & (jnp.abs(traceless).max((-2, -1), keepdims=True) < 1e-6)
    factor = jnp.where(near_identity, series, jnp.where(half_turn, 0, angle) / root)
    return jnp.log(scale) * identity + factor * traceless + _turn(np.pi * half_turn[..., 0, 0].astype(c.dtype))


def _log_translation(log_linear: jax.Array, translation: jax.Array) -> jax.Array:
    """The v for which exp [[L, v], [0, 0]] has this translation, which is linear in v."""
    columns = jnp.stack([_top_rows(log_linear, identity_like(log_linear)[..., axis]) for axis in range(2)])
    (a, c), (b, d) = jnp.moveaxis(aff2_exp(columns)[..., :2, 2], -1, 1)
    x, y = translation[..., 0], translation[..., 1]
    return jnp.stack([d * x - b * y, a * y - c * x], -1) / (a * d - b * c)[..., None]


@jax.jit
def aff2_log(transform: ArrayLike) -> jax.Array:
    """(..., 3, 3) to (..., 6): the top two rows of the principal logarithm. The last row is taken to be (0, 0, 1).

    NaN where no real logarithm exists: for a reflection, and for a half turn with unequal scales or a shear.
    """
    transform = as_floats(transform, "transform", 3, 3)
    log_linear = _log_2x2(transform[..., :2, :2])
    return _top_rows(log_linear, _log_translation(log_linear, transform[..., :2, 2]))


@jax.jit
def se2_exp(tangent: ArrayLike) -> jax.Array:
    """(..., 3) to (..., 3, 3): exp [[0, b, c], [-b, 0, h], [0, 0, 0]] for the tangent (b, c, h).

    This is Eq. 6 of the JA-POLS supplement. `b` is in radians, and turns anticlockwise when y points down.
    """
    tangent = as_floats(tangent, "tangent", 3)
    return aff2_exp(_top_rows(_turn(tangent[..., 0]), tangent[..., 1:]))


@jax.jit
def se2_log(transform: ArrayLike) -> jax.Array:
    """(..., 3, 3) rigid motions to (..., 3): the inverse of `se2_exp`, with `b` in [-π, π]."""
    transform = as_floats(transform, "transform", 3, 3)
    b = jnp.arctan2(transform[..., 0, 1] - transform[..., 1, 0], transform[..., 0, 0] + transform[..., 1, 1])
    return jnp.concatenate([b[..., None], _log_translation(_turn(b), transform[..., :2, 2])], -1)


@jax.jit
def sl3_exp(tangent: ArrayLike) -> jax.Array:
    """(..., 8) to (..., 3, 3) homographies of determinant 1: exp [[a, b, c], [d, e, f], [g, h, -a - e]]."""
    tangent = as_floats(tangent, "tangent", 8)
    return expm(_square(jnp.concatenate([tangent, -tangent[..., :1] - tangent[..., 4:5]], -1)))


@jax.jit
def sl3_log(transform: ArrayLike) -> jax.Array:
    """(..., 3, 3) homographies of any scale to (..., 8): the inverse of `sl3_exp`.

    NaN where the homography, at determinant 1, has a negative eigenvalue. A half turn has two.
    """
    transform = as_floats(transform, "transform", 3, 3)
    logarithm = logm(transform / jnp.cbrt(determinant(transform)))
    return logarithm.reshape(*transform.shape[:-2], 9)[..., :8]


@jax.jit
def squared_distance_to_se2(tangent: ArrayLike) -> jax.Array:
    """(..., 6) to (...): |θ - B Bᵀ θ|² = a² + e² + (b + d)² / 2 for θ in aff(2). Smooth at 0, so train on this."""
    a, b, _, d, e, _ = jnp.moveaxis(as_floats(tangent, "tangent", 6), -1, 0)
    return a**2 + e**2 + (b + d) ** 2 / 2


@jax.jit
def distance_to_se2(transform: ArrayLike) -> jax.Array:
    """(..., 3, 3) to (...): how far affine maps are from rigid, |θ - B Bᵀ θ| with θ = `aff2_log(transform)`.

    This is Eq. 9 of the JA-POLS supplement. The norm has a kink at 0, where its gradient is given as 0.
    """
    squared = squared_distance_to_se2(aff2_log(transform))
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))
