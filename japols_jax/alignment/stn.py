"""The paper's solver for the joint alignment: a spatial transformer network, trained on the frames that it aligns."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from japols_jax.alignment.loss import SE2_WEIGHT, alignment_loss, white_level
from japols_jax.config import JointConfig
from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape, corners, resizing, transform_points, translation, unit_from_pixel
from japols_jax.geometry.lie import aff2_exp, squared_distance_to_se2
from japols_jax.geometry.matrices import inverse, product
from japols_jax.geometry.warping import warp
from japols_jax.imaging.resampling import resize

_BATCH = 10
_LEARNING_RATE = 1e-3
_MARGIN = 0.1  # of the frame, round the starts: the room that frames have to move in
_INPUT_PIXELS = 2048
_MOST_DISTANCE = 1.5  # from se(2), for the median frame: about three times or a third of its size
_MOST_SPREAD = 25  # times the area that the starts span


class CollapseError(InputError):
    """The network has cut the loss by shrinking, blowing up or scattering the frames."""

    def __init__(self, size: float) -> None:
        super().__init__(
            "the STN's alignment collapsed, with the frames shrunk, blown up or scattered: "
            "keep alignment.start=se-sync and joint.regulariser=se2, or lower joint.stn_gain"
        )
        self.size = size
        """The median frame's length, against its start's."""


class Localiser(nn.Module):
    """(n, h, w, C) views of the scene to (n, 6) tangents in aff(2), which start at zero."""

    @nn.compact
    def __call__(self, views: jax.Array, gain: jax.Array | float) -> jax.Array:
        for width in (8, 16, 32):
            views = nn.relu(nn.Conv(width, (3, 3), 2, kernel_init=nn.initializers.he_normal())(views))
        features = nn.relu(nn.Dense(128)(views.reshape(len(views), -1)))
        return gain * nn.Dense(6, kernel_init=nn.initializers.zeros)(features)


class _Problem(NamedTuple):
    frames: Any
    weights: Any
    canvas_from_frame: Any
    views: Any
    """The network's input for each frame."""
    regulariser_weight: float
    gain: float
    steps: int


class Aligned(NamedTuple):
    scene_from_frame: np.ndarray
    tangents: np.ndarray
    """(n, 6)."""
    late_motion: np.ndarray
    """(n,): by how many pixels each frame moved against the one before it, in the last tenth of the steps."""


def align_by_stn(
    greys: np.ndarray, start: np.ndarray, weights: np.ndarray | None, window: Shape | None, config: JointConfig
) -> Aligned:
    """Train a `Localiser` by Adam on `alignment_loss` of random batches: frame_from_scene_i = start_i⁻¹ · exp(θ_i).

    Takes (n, H, W) frames, and compares them at `config.stn_lines` lines. θ_i acts on coordinates that run from -1 to 1
    along the scene's longer side. As in the paper, nothing but the regulariser keeps the frames in place. Raises
    `CollapseError` if they end up far from rigid, or far apart.
    """
    shape = (greys.shape[1], greys.shape[2])
    scale = min(config.stn_lines / min(shape), 1)
    small = (round(shape[0] * scale), round(shape[1] * scale))
    canvas_from_scene, canvas = _canvas(start, shape, window, scale)
    frames = np.stack([resize(grey.astype(np.float32) / white_level(greys.dtype), small) for grey in greys])[..., None]
    if weights is not None:
        weights = None if weights.min() == 1 else np.stack([resize(one.astype(np.float32), small) for one in weights])
    placed = (canvas_from_scene @ start @ resizing(small, shape)).astype(np.float32)
    regulariser_weight = SE2_WEIGHT * (config.regulariser == "se2")
    views = _views(frames, placed, canvas)
    problem = _Problem(frames, weights, placed, views, regulariser_weight, float(config.stn_gain), config.stn_steps)
    problem = jax.device_put(problem)

    state, most = _initial_state(problem), config.stn_steps * 9 // 10
    state, earlier = _train(state, problem, 0, most, canvas)
    _, tangents = _train(state, problem, most, config.stn_steps, canvas)
    unit_from_scene = unit_from_pixel(canvas) @ canvas_from_scene
    before, after = (
        np.linalg.solve(unit_from_scene, np.asarray(aff2_exp(-found), np.float64) @ unit_from_scene @ start)
        for found in (earlier, tangents)
    )
    spread = _bounds(after, shape)[1].prod() / _bounds(start, shape)[1].prod()
    if not (np.median(squared_distance_to_se2(tangents)) < _MOST_DISTANCE**2 and spread < _MOST_SPREAD):
        raise CollapseError(float(jnp.exp(-np.median(tangents[:, 0] + tangents[:, 4]) / 2)))
    was, now = (np.linalg.solve(np.roll(poses, 1, 0), poses) for poses in (before, after))
    moved = transform_points(now, corners(shape)) - transform_points(was, corners(shape))
    return Aligned(after, np.asarray(tangents), np.linalg.norm(moved, axis=-1).max(-1))


def _bounds(scene_from_frame: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The least (x, y) and the (width, height) of the box that holds all frames with a margin."""
    reached, margin = transform_points(scene_from_frame, corners(shape)).reshape(-1, 2), _MARGIN * np.array(shape[::-1])
    return reached.min(0) - margin, np.ptp(reached, 0) + 2 * margin


def _canvas(start: np.ndarray, shape: Shape, window: Shape | None, scale: float) -> tuple[np.ndarray, Shape]:
    """`canvas_from_scene` and the canvas's shape: the `window`, or all the starts with a margin, at this `scale`."""
    if window is None:
        low, extent = _bounds(start, shape)
    else:
        low, extent = np.zeros(2), np.array(window[::-1])
    if not extent.prod() <= len(start) * _MOST_SPREAD * np.prod(shape):
        raise InputError("the frames lie too far apart for the STN: use --set joint.solver=gauss-newton")
    width, height = np.ceil(extent * scale).astype(int).tolist()
    return np.diag([scale, scale, 1]) @ translation(*-low), (height, width)


def _views(frames: np.ndarray, canvas_from_frame: np.ndarray, canvas: Shape) -> np.ndarray:
    """Thumbnails of each frame and its mask on the canvas, standardised over the frames, which differ but little."""
    scale = min(np.sqrt(_INPUT_PIXELS / np.prod(canvas)), 1)
    shape = (max(round(canvas[0] * scale), 1), max(round(canvas[1] * scale), 1))
    warped = (warp(frame, np.linalg.inv(pose), canvas) for frame, pose in zip(frames, canvas_from_frame, strict=True))
    views = np.stack([resize(np.dstack(pair).astype(np.float32), shape) for pair in warped])
    views -= views.mean(0)
    return views / (views.std((0, 1, 2)) + 1e-4)


def _optimiser(steps: Any) -> optax.GradientTransformation:
    return optax.adam(lambda step: _LEARNING_RATE * jnp.minimum(1, 2 - 2 * step / steps))


@jax.jit
def _initial_state(problem: _Problem) -> tuple[Any, Any]:
    params = Localiser().init(jax.random.key(0), problem.views[:1], problem.gain)
    return params, _optimiser(problem.steps).init(params)


@partial(jax.jit, static_argnames="canvas")
def _train(state: tuple[Any, Any], problem: _Problem, first: int, last: int, canvas: Shape) -> tuple[Any, Any]:
    """The parameters and Adam's moments after steps `first` to `last`, and every frame's tangent by then."""
    count, unit_from_canvas = len(problem.frames), jnp.asarray(unit_from_pixel(canvas), np.float32)

    def loss(params: Any, batch: jax.Array) -> jax.Array:
        tangents: Any = Localiser().apply(params, problem.views[batch], problem.gain)
        correction = product(product(inverse(unit_from_canvas), aff2_exp(-tangents)), unit_from_canvas)
        return alignment_loss(
            problem.frames[batch],
            product(correction, problem.canvas_from_frame[batch]),
            canvas,
            weights=None if problem.weights is None else problem.weights[batch],
            tangents=tangents,
            regulariser_weight=problem.regulariser_weight,
        )

    def update(step: jax.Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        params, moments = state
        batch = jax.random.choice(jax.random.key(step), count, (min(_BATCH, count),), replace=False)
        change, moments = _optimiser(problem.steps).update(jax.grad(loss)(params, batch), moments)
        return optax.apply_updates(params, change), moments

    state = jax.lax.fori_loop(first, last, update, state)
    return state, Localiser().apply(state[0], problem.views, problem.gain)
