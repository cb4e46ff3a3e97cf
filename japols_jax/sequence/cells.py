"""The fixed layers of the small network: what each cell of 8x8 pixels says about the motion, and the fit to that.

A `motion` is eight coefficients of `_GENERATORS`, about the image's centre. Each is in pixels at `_REACH` pixels from
the centre, so that a prior learnt on patches holds for whole frames.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from japols_jax.geometry.homography import Shape, centre, pixel_grid, translation
from japols_jax.geometry.matrices import determinant
from japols_jax.geometry.warping import project, sample, within

CELL = 8
_COARSE_FEATURES = 16
_REACH = 100.0
_GENERATORS = np.array(
    [
        [0, 0, 1, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0, 0, 0],  # shifts
        [1, 0, 0, 0, 1, 0, 0, 0, 0], [0, -1, 0, 1, 0, 0, 0, 0, 0],  # zoom, turn
        [1, 0, 0, 0, -1, 0, 0, 0, 0], [0, 1, 0, 1, 0, 0, 0, 0, 0],  # shears
        [0, 0, 0, 0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 0, 0, 0, 1, 0],  # tilts
    ]
).reshape(8, 3, 3)  # fmt: skip
USUAL_MOTION = np.repeat(np.array([30, 3, 1, 0.3], np.float32), 2)
"""The standard deviation of each coefficient between consecutive frames, generously."""


class Equations(NamedTuple):
    """Per cell, the sums of products of the features' gradients (x, y) and their residual r, measured at `origin`.

    After a further shift (u, v) the cell's squared residual is Σ (r + u x + v y)².
    """

    xx: jax.Array
    xy: jax.Array
    yy: jax.Array
    xr: jax.Array
    yr: jax.Array
    rr: jax.Array
    origin: jax.Array


def _generators(shape: Shape) -> np.ndarray:
    """(8, 3, 3) in pixel coordinates."""
    pixels_from_unit = translation(*centre(shape)) @ np.diag([_REACH, _REACH, 1])
    return pixels_from_unit @ _GENERATORS @ np.linalg.inv(pixels_from_unit) / _REACH


def homography(motion: jax.Array, shape: Shape) -> jax.Array:
    """`earlier_from_later` at determinant 1. Coefficients are clipped, so that even a cut gives a proper one."""
    bounded = jnp.clip(motion, -4 * USUAL_MOTION, 4 * USUAL_MOTION)
    matrix = jnp.eye(3, dtype=np.float32) + (bounded[:, None, None] * _generators(shape).astype(np.float32)).sum(0)
    return matrix / jnp.cbrt(determinant(matrix))


def cell_centres(shape: Shape, stride: int = 1) -> np.ndarray:
    """(rows, columns, 2) in pixels of `shape`, for the cells of the image shrunk `stride` times."""
    side = CELL * stride
    return pixel_grid((shape[0] // side, shape[1] // side)) * side + (side - 1) / 2


def _flow_basis(shape: Shape, stride: int) -> np.ndarray:
    """(2, rows, columns, 8): how far each coefficient moves each cell in x and y, in pixels of the shrunk image."""
    points = cell_centres(shape, stride)
    moved = np.einsum("gij,rcj->ircg", _generators(shape), np.dstack([points, np.ones(points.shape[:2])]))
    return ((moved[:2] - points.transpose(2, 0, 1)[..., None] * moved[2]) / stride).astype(np.float32)


def _by_cell(image: jax.Array) -> jax.Array:
    """(64, cells): a column of pixels for each whole cell."""
    rows, columns = (side // CELL for side in image.shape)
    cropped = image[: rows * CELL, : columns * CELL]
    return cropped.reshape(rows, CELL, columns, CELL).transpose(1, 3, 0, 2).reshape(CELL * CELL, -1)


def _derivatives() -> np.ndarray:
    """(2, 64, 64): d/dx and d/dy within a cell. Five-point differences where they fit, so that one step lands."""
    along = np.array(np.gradient(np.eye(CELL), axis=0))
    for row in range(2, CELL - 2):
        along[row, row - 2 : row + 3] = np.array([1, -8, 0, 8, -1]) / 12
    return np.stack([np.kron(np.eye(CELL), along), np.kron(along, np.eye(CELL))]).astype(np.float32)


def _cosines(count: int) -> np.ndarray:
    """The (count, 64) lowest orthonormal waves of a cell. The constant one, which sees exposure, is left out."""
    order = np.arange(CELL)
    waves = np.cos(np.pi * order[:, None] * (order + 0.5) / CELL)
    lowest = np.kron(waves, waves)[np.argsort(np.hypot(order, order[:, None]).ravel(), stable=True)[1 : count + 1]]
    return (lowest / np.linalg.norm(lowest, axis=1, keepdims=True)).astype(np.float32)


def _compare(
    earlier: jax.Array, later: jax.Array, motion: jax.Array, *, count: int, shape: Shape, stride: int
) -> tuple[jax.Array, ...]:
    """The x gradient, y gradient and residual of `count` features in every cell, each (count, cells)."""
    centres = cell_centres(shape, stride)
    offsets = stride * (pixel_grid((CELL, CELL)).reshape(-1, 1, 2) - (CELL - 1) / 2)
    x, y = (jnp.add(offsets[..., axis], centres[..., axis].ravel()) for axis in range(2))
    x, y = ((along - (stride - 1) / 2) / stride for along in project(homography(motion, shape), x, y))
    warped, fixed, valid = sample(earlier[..., None], x, y)[..., 0], _by_cell(later), within(x, y, later.shape)

    # Differentiating the filters, not the image, leaves only matrix products: nine times faster on a CPU.
    # The noise in the mean is uncorrelated with the noise in the difference, so it biases nothing.
    across, down = _cosines(count) @ _derivatives()
    mean, difference = (warped + fixed) / 2, jnp.where(valid, warped - fixed, 0)
    mostly_seen = jnp.maximum(2 * valid.mean(0) - 1, 0)
    pairs = (across, mean), (down, mean), (_cosines(count), difference)
    return tuple(mostly_seen * jnp.matmul(filters, pixels, precision="highest") for filters, pixels in pairs)


def measure(
    earlier: jax.Array, later: jax.Array, motion: jax.Array, gains: jax.Array, shape: Shape, stride: int = 1
) -> Equations:
    """Warp `earlier` onto `later` and compare each cell's lowest spatial frequencies, weighted by their `gains`.

    Both images have been shrunk `stride` times from `shape`. No gradient passes through the warp: the equations
    themselves say how they change with the motion.
    """
    origin = jax.lax.stop_gradient(motion)
    # Batched sampling is several times slower on a CPU than a loop.
    compare = sequential_vmap(partial(_compare, count=len(gains), shape=shape, stride=stride))
    gx, gy, r = compare(earlier, later, origin)
    xx, xy, yy, xr, yr, rr = (
        (gains[:, None] * (a * b)).sum(0).reshape(cell_centres(shape, stride).shape[:2])
        for a, b in ((gx, gx), (gx, gy), (gy, gy), (gx, r), (gy, r), (r, r))
    )
    return Equations(xx, xy, yy, xr, yr, rr, origin)


def fit(equations: Equations, weights: jax.Array, prior: jax.Array, shape: Shape, stride: int = 1) -> jax.Array:
    """The motion that minimises Σ weights · (each cell's squared residual) + Σ prior · motion²."""
    bx, by = _flow_basis(shape, stride).reshape(2, -1, 8)
    xx, xy, yy, xr, yr = ((weights * plane).reshape(-1, 1) for plane in equations[:5])
    sides = jnp.concatenate([jnp.hstack([xx * bx + xy * by, xr]), jnp.hstack([xy * bx + yy * by, yr])])
    system = jnp.matmul(np.concatenate([bx, by]).T, sides, precision="highest")
    # The share of the trace keeps float32 from losing the prior beside a single strong edge.
    normal = system[:, :8] + jnp.diag(prior + 1e-6 * jnp.trace(system))
    return equations.origin - jnp.linalg.solve(normal, system[:, 8] + prior * equations.origin)


def describe(equations: Equations, motion: jax.Array, shape: Shape) -> jax.Array:
    """(rows, columns, 14) numbers near 1: each cell's contrast, direction, noise and departure from `motion`."""
    xx, xy, yy, xr, yr, rr, origin = equations
    u, v = (_flow_basis(shape, 1) * (motion - origin)).sum(-1)
    pull_x, pull_y = xr + xx * u + xy * v, yr + xy * u + yy * v
    residual = rr + (xr + pull_x) * u + (yr + pull_y) * v
    contrast = xx + yy + 1e-4
    a, d = xx + 0.03 * contrast, yy + 0.03 * contrast
    weakest = (a * d - xy * xy) / contrast
    own_u, own_v = (d * pull_x - xy * pull_y) / (weakest * contrast), (a * pull_y - xy * pull_x) / (weakest * contrast)
    explained = own_u * pull_x + own_v * pull_y
    sizes = jnp.stack([contrast, weakest, residual - explained, explained, own_u**2 + own_v**2], -1)
    logs = jnp.log(jnp.maximum(sizes, 0) + 1e-4) / 3
    directions = [jnp.arcsinh(20 * own_u) / 2, jnp.arcsinh(20 * own_v) / 2, (xx - yy) / contrast, 2 * xy / contrast]
    return jnp.concatenate([logs + 1, 2 * (logs - logs.mean((0, 1))), jnp.stack(directions, -1)], -1)


def _halved(image: jax.Array) -> jax.Array:
    return jax.lax.reduce_window(image, 0.0, jax.lax.add, (2, 2), (2, 2), "VALID") / 4


@sequential_vmap
def coarse_motion(earlier: jax.Array, later: jax.Array) -> jax.Array:
    """A start within about a pixel, from the images at 1/8, 1/4 and 1/2 size, with cells weighted about equally."""
    shape = (later.shape[0], later.shape[1])

    def from_level(first: jax.Array, second: jax.Array, stride: int) -> jax.Array:
        if stride > 8 or min(second.shape) < 2 * CELL:
            return jnp.zeros(8, np.float32)

        def step(_: int, motion: jax.Array) -> jax.Array:
            cells = measure(first, second, motion, jnp.ones(_COARSE_FEATURES), shape, stride)
            weights = 30 / (cells.rr + 0.1 * (cells.xx + cells.yy) + 1e-3)
            return fit(cells, weights, jnp.asarray(USUAL_MOTION**-2), shape, stride)

        return jax.lax.fori_loop(0, stride, step, from_level(_halved(first), _halved(second), 2 * stride))

    return from_level(_halved(earlier), _halved(later), 2)
