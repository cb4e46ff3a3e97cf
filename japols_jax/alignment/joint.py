"""Joint alignment: refine every frame's pose until the frames agree on one scene."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import cv2
import jax
import numpy as np
from numpy.typing import ArrayLike

from japols_jax.alignment.gauss_newton import UNKNOWNS, Linearisation, linearise, solve
from japols_jax.alignment.loss import SE2_WEIGHT, alignment_loss, check_shapes
from japols_jax.alignment.probes import Level, Probes, read, scatter_probes, scene_scale
from japols_jax.config import JointConfig
from japols_jax.geometry.homography import (
    Shape,
    corners,
    normalised,
    transform_points,
    translation,
    unit_from_pixel,
)
from japols_jax.geometry.lie import squared_distance_to_se2
from japols_jax.geometry.matrices import expm
from japols_jax.runtime.executables import StoredJit

_LEAST_SIDE = 24  # in blurs: a level coarser than this has nothing left to align
_SETTLED = 0.01  # in blurs: a step this short ends a level
_CONVERGED = 0.5  # in pixels
_LONGEST_STEP = 2.0  # in blurs: the linearisation holds no further
_START_SPREAD = 2.0  # in blurs: how far off `start` takes a frame to be
_EXPOSURE_SPREAD = 0.2
_GREATEST_GAIN = 4.0
_UNEXPLAINED = 0.5  # of the scene's variance
_DAMPING = 1e-5
_LARGEST_BOUNDS = 8192**2

_UNIT = np.eye(UNKNOWNS)
_BASES = {
    "aff2": _UNIT[[0, 1, 2, 3, 4, 5, 9, 10]],
    "sl3": np.stack([_UNIT[0] - _UNIT[8], _UNIT[4] - _UNIT[8], *_UNIT[[1, 2, 3, 5, 6, 7, 9, 10]]]),
}
_MOTION = np.diag([1.0] * 9 + [0.0] * 2)
_RIGID = np.stack([(_UNIT[1] - _UNIT[3]) / 2**0.5, _UNIT[2], _UNIT[5]])
_NOT_RIGID = _MOTION - _RIGID.T @ _RIGID

_expm = StoredJit(expm)


@dataclass(frozen=True, eq=False)
class JointAlignment:
    """What `align_jointly` found."""

    scene_from_frame: np.ndarray
    """(n, 3, 3) float64: each start times its correction. `sl3` keeps the start's determinant."""
    converged: bool
    """Whether the last step was under half a pixel for most frames. If not, raise `config.iterations`.

    For the STN, the last tenth of `config.stn_steps` counts as the last step.
    """
    steps: int
    """Gauss-Newton steps taken, over all levels, or the STN's Adam steps."""
    _evaluate: Callable[[], float] = field(repr=False)

    @cached_property
    def loss(self) -> float:
        """`alignment_loss` of the result, with the `se2` regulariser if that was used.

        Visiting every pixel costs more than aligning, so it is done when this is first read, on the caller's frames.
        """
        return self._evaluate()


def align_jointly(
    frames: ArrayLike,
    scene_from_frame: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    shape: Shape | None = None,
    config: JointConfig = JointConfig(),  # noqa: B008 (frozen)
) -> JointAlignment:
    """Minimise `alignment_loss` over one correction θ_i a frame: frame_from_scene_i = exp(θ_i) · start_i⁻¹.

    θ_i acts on coordinates that run from -1 to 1 along the frame's longer side. The solver is Gauss-Newton, coarse to
    fine, on the frames' grey values at `config.points` probes each. It fits a gain and a bias to every frame, and on
    top of Huber's weights it drops residuals far beyond a frame's noise, so that foreground has no pull. A frame that
    overlaps no other, or ends up resembling none, keeps its start.

    With `config.solver` "stn" it is the paper's network instead, without those safeguards: see `align_by_stn`.

    Args:
        frames: (n, H, W, C) with C 1 or 3, uint8 or floats in [0, 1].
        scene_from_frame: (n, 3, 3), the start.
        weights: (n, H, W) in [0, 1], low on pixels that may be foreground. A frame whose weights or pixels are all zero
            is padding, and comes back unchanged.
        shape: the (height, width) of the part of the scene to compare, from (0, 0). By default all that frames cover.
        config: the group, the regulariser and the effort.
    """
    frames, given = np.asarray(frames), np.array(scene_from_frame, np.float64)
    weights = None if weights is None else np.asarray(weights)
    active = _active_frames(frames, given, weights, config)
    if not active.any():
        return JointAlignment(given, True, 0, lambda: 0.0)
    if config.solver == "stn":
        return _by_stn(frames, given, weights, shape, active, config)
    start = np.where(active[:, None, None], given, np.eye(3))
    trust = jax.device_put(active[:, None, None] if weights is None else _without_padding(weights, active))
    frame_shape, grey = frames.shape[1:3], _grey(frames)
    scale = scene_scale(start[active], frame_shape)
    unit_from_frame = unit_from_pixel(frame_shape)
    start_from_scene = unit_from_frame @ np.linalg.inv(start)

    state = np.zeros((len(frames), UNKNOWNS))
    poses, steps = start, 0
    for blur in _blurs(frame_shape, config.levels):
        level = Level(jax.device_put(_blurred(grey, blur)), trust, blur, blur * scale)
        probes = scatter_probes(level, poses, config.points, shape, sharp=blur == 1)
        for _ in range(config.iterations):
            frame_from_scene = np.linalg.inv(poses)
            readings = read(level, frame_from_scene.astype(np.float32), probes)
            unit_from_scene = unit_from_frame @ frame_from_scene
            estimate = state[:, 9:], unit_from_scene, np.linalg.inv(unit_from_scene)
            problem = linearise(readings, probes, *(part.astype(np.float32) for part in estimate))
            state, moved = _stepped(state, problem, probes, level, config)
            correction = np.asarray(_expm(state[:, :9].reshape(-1, 3, 3).astype(np.float32)), np.float64)
            poses = np.linalg.inv(correction @ start_from_scene) @ unit_from_frame
            steps += 1
            if moved.max() < _SETTLED:
                break

    linked = _linked(problem) & _explained(problem)
    if config.anchor is not None and linked[config.anchor]:
        poses = start[config.anchor] @ np.linalg.inv(poses[config.anchor]) @ poses
        linked[config.anchor] = False
    else:
        poses = _recentring(state[linked, :9], start_from_scene[linked], config) @ poses
    poses = np.where(linked[:, None, None], poses, given)
    rigidity = np.einsum("nk,kl,nl", state, _NOT_RIGID, state) / active.sum() if config.regulariser == "se2" else 0.0
    loss = partial(_loss, frames, poses.copy(), weights, shape, active, SE2_WEIGHT * rigidity)
    return JointAlignment(poses, bool(np.median(moved[active]) < _CONVERGED), steps, loss)


def _by_stn(
    frames: np.ndarray,
    start: np.ndarray,
    weights: np.ndarray | None,
    shape: Shape | None,
    active: np.ndarray,
    config: JointConfig,
) -> JointAlignment:
    from japols_jax.alignment.stn import align_by_stn  # Flax is slow to load.

    poses, own_weights = start.copy(), None if weights is None else weights[active]
    found = align_by_stn(_grey(frames[active]), start[active], own_weights, shape, config)
    poses[active] = found.scene_from_frame
    if config.anchor is not None and active[config.anchor]:
        poses[active] = start[config.anchor] @ np.linalg.inv(poses[config.anchor]) @ poses[active]
        poses[config.anchor] = start[config.anchor]
    rigidity = float(squared_distance_to_se2(found.tangents).mean()) * (config.regulariser == "se2")
    loss = partial(_loss, frames, poses.copy(), weights, shape, active, SE2_WEIGHT * rigidity)
    return JointAlignment(poses, bool(np.median(found.late_motion) < _CONVERGED), config.stn_steps, loss)


def _active_frames(
    frames: np.ndarray, start: np.ndarray, weights: np.ndarray | None, config: JointConfig
) -> np.ndarray:
    """Check the arguments, and tell which frames are not padding."""
    check_shapes(frames.shape, start.shape, None if weights is None else weights.shape)
    if frames.shape[-1] not in (1, 3):
        raise ValueError(f"frames must have 1 or 3 channels, not {frames.shape[-1]}")
    if frames.dtype != np.uint8 and not (frames.dtype.kind == "f" and frames.min() > -0.5 and frames.max() < 2):
        raise ValueError("frames must be uint8, or floats in [0, 1]")
    active = frames.max((1, 2, 3)) > 0
    if weights is not None:
        greatest = weights.max((1, 2))
        if not (weights.min() >= 0 and greatest.max() <= 1 + 1e-3):
            raise ValueError("weights must lie in [0, 1]")
        active &= greatest > 0
    if not (np.isfinite(start[active]).all() and np.linalg.det(start[active]).all()):
        raise ValueError("scene_from_frame must be finite and invertible")
    if config.anchor is not None and not -len(frames) <= config.anchor < len(frames):
        raise ValueError(f"anchor must be the index of one of the {len(frames)} frames, not {config.anchor}")
    return active


def _without_padding(weights: np.ndarray, active: np.ndarray) -> np.ndarray:
    return weights * active[:, None, None] if weights[~active].any() else weights


def _grey(frames: np.ndarray) -> np.ndarray:
    frames = frames if frames.dtype == np.uint8 else frames.astype(np.float32, copy=False)
    return frames[..., 0] if frames.shape[-1] == 1 else np.stack([cv2.cvtColor(f, cv2.COLOR_RGB2GRAY) for f in frames])


def _blurs(frame_shape: Shape, levels: int) -> list[float]:
    return [2.0**level for level in reversed(range(levels)) if not level or _LEAST_SIDE << level <= min(frame_shape)]


def _blurred(images: np.ndarray, blur: float) -> np.ndarray:
    size = 4 * int(blur) + 1
    return np.stack([cv2.GaussianBlur(image, (size, size), blur) for image in images])


def _linked(problem: Linearisation) -> np.ndarray:
    """Which frames share some probes with another. A bias's curvature counts them."""
    return np.asarray(problem.blocks)[:, -1, -1] > np.asarray(problem.credit)


def _explained(problem: Linearisation) -> np.ndarray:
    """Which frames' residuals are well under the scene's contrast. The exposure's curvatures hold its moments."""
    (square, total), (_, count) = np.asarray(problem.blocks, np.float64)[:, -2:, -2:].transpose(1, 2, 0)
    return (np.asarray(problem.noise) * count) ** 2 < _UNEXPLAINED * (square * count - total**2)


def _stepped(
    state: np.ndarray, problem: Linearisation, probes: Probes, level: Level, config: JointConfig
) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 11) tangents and exposures after one step, and how many blurs it moved each frame."""
    linked = _linked(problem)
    height, width = level.images.shape[1:]
    blur = 2 * level.blur / max(height, width)
    # Probes that lie within one blur of each other repeat the same evidence.
    repeats = 1 + config.points * 4 * np.pi * level.blur**2 / (height * width)
    # A frame's credit scales its prior too, so that it changes how it pulls the others but not how it moves.
    credit = np.asarray(problem.credit, np.float64)[:, None, None]
    variance = credit * repeats * np.asarray(problem.noise, np.float64)[:, None, None] ** 2
    blocks = np.asarray(problem.blocks, np.float64)
    hold = variance * _MOTION / (_START_SPREAD * blur) ** 2
    regulariser = {
        "start": hold,
        "se2": 2 * credit * SE2_WEIGHT * float(problem.cover) / max(linked.sum(), 1) * _NOT_RIGID,
        "none": 0 * hold,
    }[config.regulariser]
    # Damping shortens steps where pixels say little, and keeps the frames from moving together, at no cost in accuracy.
    prior = regulariser + hold + variance * (_UNIT - _MOTION) / _EXPOSURE_SPREAD**2 + _DAMPING * blocks
    gradient = np.asarray(problem.gradient) + (regulariser @ state[..., None])[..., 0]
    basis = _BASES[config.group]
    preconditioner = basis.T @ np.linalg.inv(basis @ (blocks + prior) @ basis.T) @ basis
    step = np.array(solve(problem, probes.ids, *(a.astype(np.float32) for a in (prior, gradient, preconditioner))))

    moved = np.linalg.norm(step[:, :9], axis=1) / blur
    step[:, :9] *= (_LONGEST_STEP / np.maximum(moved, _LONGEST_STEP))[:, None]
    # Most frames keep their exposure. Otherwise all would fade to match one that is blank.
    step[:, 9:] -= np.median(step[linked, 9:], axis=0) if linked.any() else 0
    stepped = state + step
    stepped[:, 9] = stepped[:, 9].clip(-np.log(_GREATEST_GAIN), np.log(_GREATEST_GAIN))
    stepped[:, 10] += state[:, 10] * np.expm1(stepped[:, 9] - state[:, 9])
    return stepped, moved


def _recentring(tangents: np.ndarray, unit_from_scene: np.ndarray, config: JointConfig) -> np.ndarray:
    """The motion of the whole scene that leaves the least (n, 9) corrections, to first order."""
    basis = _RIGID if config.regulariser == "se2" else _BASES[config.group][:-2]
    generators = basis[:, :9].reshape(-1, 1, 3, 3)
    effects = (unit_from_scene @ generators @ np.linalg.inv(unit_from_scene)).reshape(len(basis), -1)
    sizes = np.linalg.norm(effects, axis=1) + 1e-12
    amounts = np.linalg.lstsq(effects.T / sizes, tangents.ravel())[0] / sizes
    half = (amounts @ basis[:, :9]).reshape(3, 3) / 2
    motion = np.linalg.solve(np.eye(3) - half, np.eye(3) + half)  # Cayley's map keeps a rigid motion rigid
    return normalised(motion) if config.group == "sl3" else motion


def _loss(
    frames: np.ndarray,
    poses: np.ndarray,
    weights: np.ndarray | None,
    shape: Shape | None,
    active: np.ndarray,
    penalty: float,
) -> float:
    poses = poses[active]
    if shape is None:
        reached = transform_points(poses, corners(frames.shape[1:3])).reshape(-1, 2)
        low = np.floor(reached.min(0))
        extent = np.ceil(reached.max(0)) - low + 1
        if not extent.prod() <= _LARGEST_BOUNDS:
            raise ValueError("the frames cover too much of the plane to evaluate the loss there; pass a shape")
        poses, shape = translation(*-low) @ poses, (int(extent[1]), int(extent[0]))
    weights = None if weights is None else weights[active]
    return float(alignment_loss(frames[active], poses, tuple(shape), weights=weights)) + float(penalty)
