"""One reweighted Gauss-Newton step of the joint alignment, for all frames at once.

A frame has 11 unknowns: the 9 entries of a 3x3 tangent, a log gain and a bias. The scene's value at each probe is an
unknown too, and is eliminated: it is the frames' weighted mean. That couples the frames, so an error that builds up
along a pan goes in a few steps, where aligning each frame to a fixed mean would take hundreds.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from japols_jax.alignment.loss import HUBER_DELTA
from japols_jax.alignment.probes import Probes, Readings
from japols_jax.imaging.robust import geman_mcclure
from japols_jax.runtime.executables import StoredJit

UNKNOWNS = 11
_REWEIGHTINGS = 3
_LEAST_NOISE = 1e-3
_NOISE_PER_GEOMETRIC_MEAN = 1.89  # of |r|, for Gaussian r
_OUTLIER_SIGMAS = 3.0
_ODD_NOISE = 1.5  # times the usual
_LEAST_CREDIT = 0.01
_CG_TOLERANCE = 1e-4
_CG_STEPS = 60
_TINY = 1e-12

_einsum = partial(jnp.einsum, precision="highest")


class Linearisation(NamedTuple):
    """The weighted least-squares problem around the current estimate."""

    jacobian: jax.Array
    """(n, 11, m)."""
    weight: jax.Array
    """(n, m)."""
    share: jax.Array
    """(n, m): each reading's part in its probe's mean."""
    gradient: jax.Array
    """(n, 11)."""
    blocks: jax.Array
    """(n, 11, 11): the Hessian's diagonal blocks."""
    noise: jax.Array
    """(n,): the standard deviation of a frame's residuals, without the outliers."""
    credit: jax.Array
    """(n,): a factor in `weight`, under 1 for a frame that fits much worse than the rest and would spoil their mean."""
    cover: jax.Array
    """The masks' sum, by which the loss is divided."""


def _pooled(values: jax.Array, ids: np.ndarray) -> jax.Array:
    """Replace each of (n, m) values by their sum over the frames that share its probe."""
    sums = jnp.zeros(ids.size, values.dtype).at[ids].add(values, mode="promise_in_bounds", wrap_negative_indices=False)
    return sums.at[ids].get(mode="promise_in_bounds", wrap_negative_indices=False)


@StoredJit
def linearise(
    readings: Readings, probes: Probes, exposure: np.ndarray, unit_from_scene: np.ndarray, scene_from_unit: np.ndarray
) -> Linearisation:
    """Weigh the readings and differentiate them by a tangent that acts on each frame's unit coordinates."""
    pooled = jax.jit(lambda values: _pooled(values, probes.ids))
    gain, mask = jnp.exp(exposure[:, :1]), readings.mask
    value = gain * readings.value + exposure[:, 1:]

    def mean_slopes(weight: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        share = weight / (pooled(weight) + _TINY)
        return share, pooled(share * gain * readings.slope_x), pooled(share * gain * readings.slope_y)

    # Noise is judged where there is a slope: a clear sky agrees however badly the frames are aligned.
    share, slope_x, slope_y = mean_slopes(mask)
    share_of_slope = mask * (1 - share > 1e-3) * jnp.sqrt(slope_x**2 + slope_y**2)
    share_of_slope = share_of_slope / (share_of_slope.sum(-1, keepdims=True) + _TINY)
    measured = share_of_slope.sum(-1, keepdims=True)

    def reweigh(_: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        # Against the other frames' mean: a mean that included the reading could lock on to it.
        weight = state[0]
        total = pooled(weight)
        size = jnp.abs(total * value - pooled(weight * value)) / (total - weight + 1e-4 * total + _TINY)
        log_size = (share_of_slope * jnp.log(size + _LEAST_NOISE)).sum(-1, keepdims=True)
        noise = _NOISE_PER_GEOMETRIC_MEAN * jnp.maximum(measured * jnp.exp(log_size), _LEAST_NOISE)
        usual = _NOISE_PER_GEOMETRIC_MEAN * jnp.exp(log_size.sum() / (measured.sum() + _TINY))
        credit = jnp.clip((_ODD_NOISE * usual / noise) ** 2, _LEAST_CREDIT, 1)
        huber = HUBER_DELTA / jnp.maximum(size, HUBER_DELTA)
        return credit * mask * huber * geman_mcclure((size / (_OUTLIER_SIGMAS * noise)) ** 2), noise, credit

    weight, noise, credit = jax.lax.fori_loop(0, _REWEIGHTINGS, reweigh, (mask, measured, measured))
    # The mean's slope, not each frame's own: foreground then has no leverage, and moving all frames together gains
    # nothing, so the scene cannot shrink or slide to where it is plain.
    share, slope_x, slope_y = mean_slopes(weight)
    mean = pooled(share * value)
    x, y = probes.points[:, 0], probes.points[:, 1]
    line = _einsum("nab,nam->nbm", scene_from_unit, jnp.stack([slope_x, slope_y, -slope_x * x - slope_y * y], 1))
    point = _einsum("nab,nbm->nam", unit_from_scene, jnp.stack([x, y, jnp.ones_like(x)], 1))
    motion = (line[:, :, None] * point[:, None]).reshape(len(x), 9, -1)
    jacobian = jnp.concatenate([motion, mean[:, None], jnp.ones_like(mean)[:, None]], 1)
    gradient = _einsum("nkm,nm->nk", jacobian, weight * (value - mean))
    blocks = _einsum("nkm,nlm->nkl", jacobian * (weight * (1 - share))[:, None], jacobian)
    return Linearisation(jacobian, weight, share, gradient, blocks, noise[:, 0], credit[:, 0], mask.sum())


@StoredJit
def solve(
    problem: Linearisation, ids: np.ndarray, prior: np.ndarray, gradient: np.ndarray, preconditioner: np.ndarray
) -> jax.Array:
    """The (n, 11) step -(H + prior)⁻¹ gradient by conjugate gradients, within the range of the preconditioner."""

    def iterate(state: tuple) -> tuple:
        count, step, residual, direction, previous = state
        corrected = (preconditioner * residual[:, None]).sum(-1)
        size = (residual * corrected).sum()
        direction = corrected + size / previous * direction
        change = _einsum("nkm,nk->nm", problem.jacobian, direction)
        deviation = problem.weight * (change - _pooled(problem.share * change, ids))
        image = _einsum("nkm,nm->nk", problem.jacobian, deviation) + (prior * direction[:, None]).sum(-1)
        curvature = (direction * image).sum()
        length = jnp.where(curvature > 0, size / curvature, 0)
        return count + 1, step + length * direction, residual - length * image, direction, size

    first = (gradient[:, :, None] * preconditioner * gradient[:, None]).sum()
    zero = jnp.zeros_like(gradient)
    return jax.lax.while_loop(
        lambda state: (state[0] < _CG_STEPS) & (state[-1] > _CG_TOLERANCE * first),
        iterate,
        (0, zero, -gradient, zero, first),
    )[1]
