"""A frame's coefficients in one domain's subspace, from a sample of its pixels.

Values are in grey levels. `difference` is (3, pixels), the frame minus the mean; `basis` is (k, 3, pixels) with a root
mean square near 1; `weight` is (pixels,), zero where unseen.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from japols_jax.imaging.robust import geman_mcclure
from japols_jax.subspaces.subspace import divide, matmul

_ROUNDS = 4
# Residuals are correlated, so a domain carries about as much evidence as this many independent pixels.
_INDEPENDENT_PIXELS = 100
_INLIER_DEVIATIONS = 3.0
_MOST_SPREADS = 3.0
_LEAST_NOISE = 1.0


def least_squares(difference: Array, basis: Array, weight: Array, ridge: Array | float = 0.0) -> Array:
    """The (k,) minimiser of mean(weight * (difference - c @ basis)^2) + sum(ridge * c^2); zero if nothing is seen."""
    k = len(basis)
    rows = jnp.concatenate([basis, difference[None]]).reshape(k + 1, -1)
    system = matmul((basis * weight).reshape(k, -1), rows.T) / rows.shape[1]
    system += jnp.eye(k, k + 1, dtype=system.dtype) * jnp.reshape(ridge + 1e-5, (-1, 1))

    # Gauss-Jordan needs no pivoting here, and spares the start-up cost of LAPACK.
    def eliminate(index: Array, system: Array) -> Array:
        pivot = system[index] / system[index, index]
        return (system - system[:, index, None] * pivot).at[index].set(pivot)

    return lax.fori_loop(0, k, eliminate, system)[:, k]


def robust_fit(difference: Array, basis: Array, weight: Array, spread: Array, noise: Array) -> Array:
    """Coefficients that ignore objects, by least squares reweighted for the Geman-McClure loss.

    The tolerance narrows from all the variation seen in training to the `noise` that the subspace left. A prior of
    width `spread` pulls towards the mean, the harder the fewer of the seen pixels agree with the fit.
    """
    variation = jnp.sum(spread**2)

    def refit(index: Array, coefficients: Array) -> Array:
        error = jnp.mean(_residual(difference, basis, coefficients) ** 2, axis=0)
        tolerance = _INLIER_DEVIATIONS**2 * (noise**2 + variation * 0.1 ** index.astype(noise.dtype))
        trust = weight * geman_mcclure(error / tolerance)
        inlier_ratio = divide(trust.sum(), weight.sum())
        ridge = noise**2 / (_INDEPENDENT_PIXELS * (inlier_ratio * spread) ** 2 + 1e-6)
        limit = _MOST_SPREADS * spread
        return jnp.clip(least_squares(difference, basis, trust, ridge), -limit, limit)

    return lax.fori_loop(jnp.int32(0), jnp.int32(_ROUNDS), refit, jnp.zeros_like(spread))


def spread_and_noise(differences: Array, basis: Array, weights: Array) -> tuple[Array, Array]:
    """The (k,) root mean square of the training frames' coefficients, and the deviation of what they leave."""
    coverage, differences = weights.sum(1), differences * weights[:, None]
    count = 3 * coverage.sum()
    # Clipping keeps objects in the training frames from widening both figures.
    limit = _INLIER_DEVIATIONS * _deviation(differences, count)
    coefficients = jax.vmap(least_squares, (0, None, 0))(jnp.clip(differences, -limit, limit), basis, weights)
    spread = jnp.sqrt(divide(matmul(coverage, coefficients**2), coverage.sum()))
    noise = _deviation(_residual(differences, basis, coefficients) * weights[:, None], count)
    return spread, jnp.maximum(noise, _LEAST_NOISE)


def _deviation(values: Array, count: Array) -> Array:
    """The standard deviation of `count` values among zeros, found without a sort and little moved by outliers."""
    # The mean root of |value| is 0.822 sqrt(deviation) for a Gaussian.
    return (divide(jnp.sqrt(jnp.abs(values)).sum(), count) / 0.822) ** 2


def _residual(difference: Array, basis: Array, coefficients: Array) -> Array:
    return difference - matmul(coefficients, basis.reshape(len(basis), -1)).reshape(difference.shape)
