"""Training the regressor on a model's samples, as in section 6 of the supplement."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from japols_jax.config import RelocalisationConfig
from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape, lattice, magnification, transform_points
from japols_jax.geometry.lie import aff2_exp, aff2_log
from japols_jax.imaging.views import working_shape
from japols_jax.model import Model, Regressor, Sample
from japols_jax.progress import Progress
from japols_jax.runtime.training import Checkpoint, train
from japols_jax.tracking.regressor.pretrained import starting_weights
from japols_jax.tracking.regressor.regressing import PoseNetwork, Weights, network_input, pose_units, thumbnail

LEARNING_RATE = 1e-3
KNEE = 0.2
"""Where smooth L1 turns from square to linear, in standard deviations of a label."""
CALIBRATION_BATCHES = 8
_PATCHES = 3
_TRANSLATION, _ROTATION, _ZOOM, _SHEAR = 0.1, 0.06, 0.1, 0.015
_AUGMENTATION = np.array(
    [
        [0, 0, _TRANSLATION, 0, 0, 0],
        [0, 0, 0, 0, 0, _TRANSLATION],
        [0, _ROTATION, 0, -_ROTATION, 0, 0],
        [_ZOOM, 0, 0, 0, _ZOOM, 0],
        [_SHEAR, 0, 0, 0, -_SHEAR, 0],
        [0, _SHEAR, 0, _SHEAR, 0, 0],
    ]
)
"""Each row is one standard deviation of a camera movement, in aff(2)."""


def trainer(config: RelocalisationConfig, checkpoint: Path | None, progress: Progress) -> Callable[[Model], Regressor]:
    """The function that trains a model's regressor. Starting weights are read now, so that bad ones fail at once."""
    return partial(_train, starting_weights(config), config, checkpoint, progress)


class Examples:
    """The samples under random affine maps A: the picture x ∘ A, labelled log(A⁻¹ T), T being `frame_from_plane`."""

    def __init__(self, model: Model, config: RelocalisationConfig) -> None:
        self.input_shape, self._batch = working_shape(model.shape, config.lines), config.batch
        planes, poses = zip(*(_affine_poses(samples, model.shape) for samples in model.samples), strict=True)
        self.scene_from_plane, self.frame_from_plane = np.stack(planes), np.concatenate(poses)
        samples = (sample for scene in model.samples for sample in scene)
        self._thumbnails = [thumbnail(np.asarray(sample.colour), self.input_shape) for sample in samples]

    def batch_at(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(step)
        # One from each part of the clip: batch normalisation then sees the same mix at every step.
        chosen = ((np.arange(self._batch) + random.random(self._batch)) / self._batch * len(self._thumbnails)).astype(
            int
        )
        moves = np.asarray(aff2_exp(random.standard_normal((self._batch, 6)) @ _AUGMENTATION), np.float64)
        pictures = [
            network_input(self._altered(index, random), move, self.input_shape)
            for index, move in zip(chosen, moves, strict=True)
        ]
        return np.stack(pictures), np.asarray(aff2_log(np.linalg.solve(moves, self.frame_from_plane[chosen])))

    def _altered(self, index: int, random: np.random.Generator) -> np.ndarray:
        """A sample under patches from elsewhere. Without them the network steers by a parked car, which then leaves."""
        picture = self._thumbnails[index].copy()
        for other in random.integers(len(self._thumbnails), size=_PATCHES):
            size = (random.uniform(0.1, 0.4, 2) * picture.shape[:2]).astype(int)
            here, there = (
                tuple(map(slice, at, at + size)) for at in random.integers(picture.shape[:2] - size, size=(2, 2))
            )
            picture[here] = self._thumbnails[other][there]
        return picture


def _affine_poses(samples: Sequence[Sample], shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The middle sample's plane, and the affine `frame_from_plane` nearest to each pose: exact in the paper's chart."""
    middle = samples[len(samples) // 2].scene_from_frame
    unit = pose_units(shape)
    middle_from_frames = np.linalg.solve(middle, [sample.scene_from_frame for sample in samples])
    points = transform_points(unit, lattice(shape, 4))
    targets = transform_points(unit @ middle_from_frames, lattice(shape, 4))
    plane_from_frames = np.tile(np.eye(3), (len(samples), 1, 1))
    plane_from_frames[:, :2] = (np.linalg.pinv(np.column_stack([points, np.ones(len(points))])) @ targets).swapaxes(
        1, 2
    )
    (a, b), (c, d) = np.moveaxis(plane_from_frames[:, :2, :2], 0, -1)
    # The logarithm jumps at a half turn, and a frame far round a pan has no place in the plane.
    if not ((np.abs(np.arctan2(c - b, a + d)) < 2.7) & (magnification(middle_from_frames, shape) < 8)).all():
        raise InputError("the camera turns too far for the regressor's one plane: set locating.method=keyframes")
    return middle @ np.linalg.inv(unit), np.linalg.inv(plane_from_frames)


def _train(
    start: Weights, config: RelocalisationConfig, checkpoint: Path | None, progress: Progress, model: Model
) -> Regressor:
    examples, network = Examples(model, config), PoseNetwork(config.backbone, training=True)
    variables = unflatten_dict(dict(start), sep="/")
    calibration = [examples.batch_at(config.steps + index) for index in range(CALIBRATION_BATCHES)]
    # Unless the labels are standardised, the translation drowns the rest and zoom is never learnt.
    labels = np.concatenate([labels for _, labels in calibration])
    mean, spread = labels.mean(0), labels.std(0)

    def forward(params: Any, pictures: np.ndarray) -> Any:
        return network.apply({**variables, "params": params}, pictures, mutable="batch_stats")

    def loss(params: Any, batch: tuple[np.ndarray, np.ndarray]) -> jax.Array:
        return optax.huber_loss(forward(params, batch[0])[0], batch[1], delta=KNEE).mean() / KNEE

    def standardised(step: int) -> tuple[np.ndarray, np.ndarray]:
        pictures, labels = examples.batch_at(step)
        return pictures, (labels - mean) / spread

    run = {**asdict(config), "footage": zlib.crc32(calibration[0][0].tobytes() + labels.tobytes())}
    schedule = optax.warmup_cosine_decay_schedule(0, LEARNING_RATE, config.steps // 20, config.steps)
    params = train(
        variables["params"],
        loss,
        optax.adam(schedule),
        standardised,
        config.steps,
        checkpoint=Checkpoint(checkpoint, run) if checkpoint else None,
        progress=progress,
        stage="training the regressor",
    ).params

    measure = jax.jit(lambda params, pictures: forward(params, pictures)[1])
    measured = [jax.device_get(measure(params, pictures)) for pictures, _ in calibration]
    statistics = jax.tree.map(lambda *values: np.mean(values, 0), *measured)
    params["pose"] = {"kernel": params["pose"]["kernel"] * spread, "bias": params["pose"]["bias"] * spread + mean}
    weights = flatten_dict({"params": params, **statistics}, sep="/")
    return Regressor(config.backbone, examples.input_shape, examples.scene_from_plane, weights)
