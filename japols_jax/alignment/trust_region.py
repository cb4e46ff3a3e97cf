"""The Riemannian trust-region method on SE-Sync's relaxation, as one jitted program.

A planar rotation is a unit complex number, and at rank p it relaxes to a unit vector in Cᵖ. With the best translations
put in, the cost of the (nodes, p) rotations Y is tr(Yᴴ Q Y). Gradients and Hessians here are those of half the cost.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from japols_jax.alignment.block_matrices import Inverse
from japols_jax.runtime.executables import StoredJit

_MAX_INNER_STEPS = 100

Values = Any
"""A JAX array inside jitted code, and a NumPy array on the host."""


class Objective(NamedTuple):
    """A pose graph in complex numbers. Edges that only pad it have no weight."""

    i: Values
    j: Values
    rotation: Values
    translation: Values
    rotation_weight: Values
    translation_weight: Values
    laplacian_inverse: Inverse


class Point(NamedTuple):
    """Relaxed rotations Y, and what follows from them."""

    rotations: Values
    translations: Values
    cost: Values
    multipliers: Values
    """(nodes, 1): the diagonal Λ = Re diag(Q Y Yᴴ)."""
    gradient: Values
    """(Q − Λ) Y."""


class _Search(NamedTuple):
    step: Array
    residual: Array
    direction: Array
    # Squared lengths and a product, all in the metric that the preconditioner gives.
    residual_norm: Array
    step_norm: Array
    direction_norm: Array
    step_direction: Array
    decrease: Array
    steps: Array
    at_boundary: Array


def _row_products(a: Array, b: Array) -> Array:
    return lax.real(lax.conj(a) * b).sum(1, keepdims=True)


def _inner(a: Array, b: Array) -> Array:
    return lax.real(lax.conj(a) * b).sum()


def _tangent(rotations: Array, vector: Array) -> Array:
    return vector - _row_products(rotations, vector) * rotations


def _exponential(rotations: Array, step: Array) -> Array:
    """Follow great circles. The far end of a long path may have to turn by radians, which normalising would distort."""
    angle = lax.sqrt(_row_products(step, step) + 1e-300)
    return lax.cos(angle) * rotations + lax.sin(angle) / angle * step


@jax.jit
def _apply(objective: Objective, rotations: Array) -> tuple[Array, Array, Array]:
    """Q Y, the best translations and the cost. Going through the residuals keeps a small cost accurate."""
    i, j, rotation, translation, rotation_weight, translation_weight, laplacian_inverse = objective
    ends = lax.concatenate([i, j], 0)

    def at_ends(values: Array) -> list[Array]:
        return jnp.split(values.at[ends].get(mode="promise_in_bounds", wrap_negative_indices=False), 2)

    def summed(at_i: Array, at_j: Array) -> Array:
        total = jnp.zeros_like(rotations).at[ends]
        return total.add(lax.concatenate([at_i, at_j], 0), mode="promise_in_bounds", wrap_negative_indices=False)

    rotation_i, rotation_j = at_ends(rotations)
    offset = translation * rotation_i
    pull = translation_weight * offset
    translations = laplacian_inverse(summed(-pull, pull))
    translation_i, translation_j = at_ends(translations)
    turn, shift = rotation_j - rotation * rotation_i, translation_j - translation_i - offset
    torque, force = rotation_weight * turn, translation_weight * shift
    product = summed(-lax.conj(rotation) * torque - lax.conj(translation) * force, torque)
    return product, translations, _inner(turn, torque) + _inner(shift, force)


@jax.jit
def evaluate(objective: Objective, rotations: Array) -> Point:
    """The point at `rotations`, once each row is scaled to unit length."""
    rotations = rotations * lax.rsqrt(_row_products(rotations, rotations))
    product, translations, cost = _apply(objective, rotations)
    multipliers = _row_products(rotations, product)
    return Point(rotations, translations, cost, multipliers, product - multipliers * rotations)


@jax.jit
def _precondition(inverse: Inverse, rotations: Array, vector: Array) -> Array:
    """At rank 1 `inverse` acts on angles; above, on the vectors themselves."""
    if rotations.shape[1] == 1:
        return 1j * rotations * inverse(lax.imag(lax.conj(rotations) * vector))
    return _tangent(rotations, inverse(vector))


def _truncated_cg(objective: Objective, inverse: Inverse, point: Point, radius: Array, enough: Array) -> _Search:
    """Steihaug and Toint's conjugate gradients on the quadratic model. No step if the gradient is below `enough`."""
    descent = -_precondition(inverse, point.rotations, point.gradient)
    start = -_inner(point.gradient, descent)
    # Asking for more as the gradient shrinks makes the outer iteration superlinear.
    target = lax.max(enough, start * lax.min(0.01, start / (point.cost + enough)))

    def unfinished(search: _Search) -> Array:
        return (search.residual_norm > target) & ~search.at_boundary & (search.steps < _MAX_INNER_STEPS)

    def advance(search: _Search) -> _Search:
        step, residual, direction, residual_norm, step_norm, direction_norm, step_direction, decrease, steps, _ = search
        curved = _tangent(point.rotations, _apply(objective, direction)[0] - point.multipliers * direction)
        curvature = _inner(direction, curved)
        room = lax.sqrt(step_direction**2 + direction_norm * (radius**2 - step_norm))
        to_boundary = (room - step_direction) / direction_norm
        at_boundary = curvature * to_boundary <= residual_norm
        length = lax.select(at_boundary, to_boundary, residual_norm / curvature)
        residual = residual + length * curved
        preconditioned = _precondition(inverse, point.rotations, residual)
        new_norm = _inner(residual, preconditioned)
        momentum = new_norm / residual_norm
        return _Search(
            step=step + length * direction,
            residual=residual,
            direction=momentum * direction - preconditioned,
            residual_norm=new_norm,
            step_norm=step_norm + length * (2 * step_direction + length * direction_norm),
            direction_norm=new_norm + momentum**2 * direction_norm,
            step_direction=momentum * (step_direction + length * direction_norm),
            decrease=decrease + length * (2 * residual_norm - length * curvature),
            steps=steps + 1,
            at_boundary=at_boundary,
        )

    zero, no_steps, inside = jnp.zeros_like(start), jnp.zeros((), int), jnp.zeros((), bool)
    first = _Search(jnp.zeros_like(descent), point.gradient, descent, start, zero, start, zero, zero, no_steps, inside)
    return lax.while_loop(unfinished, advance, first)


@StoredJit
def minimise(
    objective: Objective, inverse: Inverse, rotations: Array, relative: float, absolute: float, budget: int
) -> tuple[Point, Array]:
    """Descend from `rotations`, whose rows need not be unit. Returns the last point and whether it converged.

    It has converged when the preconditioner `inverse` promises less than `relative` · cost + `absolute` from a further
    step. It gives up after about `budget` products with the Hessian.
    """
    State = tuple[Point, Array, Array, Array]

    def iterate(state: State) -> State:
        point, radius, spent, _ = state
        enough = relative * point.cost + absolute
        search = _truncated_cg(objective, inverse, point, radius, enough)
        candidate = evaluate(objective, _exponential(point.rotations, search.step))
        gain = point.cost - candidate.cost
        growth = lax.select((gain > 0.75 * search.decrease) & search.at_boundary, 2 * radius, radius)
        radius = lax.select(gain > 0.25 * search.decrease, growth, lax.sqrt(search.step_norm) / 4)
        accepted = gain > 0.05 * search.decrease
        point = jax.tree.map(lambda new, old: lax.select(accepted, new, old), candidate, point)
        return point, radius, spent + search.steps, search.decrease <= enough

    start = evaluate(objective, rotations)
    # In the preconditioner's metric a step's squared length is about its gain, which the cost bounds.
    state = start, lax.sqrt(start.cost), jnp.zeros((), int), jnp.zeros((), bool)
    point, _, _, converged = lax.while_loop(lambda state: ~state[3] & (state[2] < budget), iterate, state)
    return point, converged
