"""The paper's regressor: a network that reads a frame's affine pose off its picture."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape, normalised, unit_from_pixel
from japols_jax.geometry.lie import aff2_exp
from japols_jax.imaging.resampling import resample, resize
from japols_jax.imaging.views import View
from japols_jax.model import Atlas, Regressor
from japols_jax.tracking.refinement import ChartImage
from japols_jax.tracking.regressor.backbones import BACKBONES
from japols_jax.tracking.relocalisation.landmarks import Guess, Landmarks, Match, Proposer

Weights = Mapping[str, np.ndarray]
"""Flax variables by their path, such as `params/backbone/conv1/kernel`."""


class PoseNetwork(nn.Module):
    """(n, h, w, 3) pictures from `network_input` to (n, 6) `aff2_log(frame_from_plane)`, in `pose_units` units."""

    backbone: str
    training: bool = False

    @nn.compact
    def __call__(self, pictures: jax.Array) -> jax.Array:
        features = BACKBONES[self.backbone](self.training, name="backbone")(pictures)
        return nn.Dense(6, name="pose")(nn.relu(nn.Dense(256, name="hidden")(features)))


@cache
def weight_shapes(backbone: str) -> dict[str, tuple[int, ...]]:
    def variables() -> Any:
        return PoseNetwork(backbone).init(jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))

    return {name: leaf.shape for name, leaf in flatten_dict(jax.eval_shape(variables), sep="/").items()}


def pose_units(shape: Shape) -> np.ndarray:
    """Centred, with the shorter side as 1, so that the six numbers of a pose are of one order and any size is alike."""
    return unit_from_pixel(shape, min(shape))


def thumbnail(colour: np.ndarray, input_shape: Shape) -> np.ndarray:
    """A frame at twice the network's resolution, which can be warped without blur or aliasing."""
    scale = 2 * min(input_shape) / min(colour.shape[:2])
    return resize(colour, (round(scale * colour.shape[0]), round(scale * colour.shape[1])))


def network_input(small: np.ndarray, frame_from_input: np.ndarray, input_shape: Shape) -> np.ndarray:
    """A `thumbnail` under a warp in unit coordinates, each channel standardised so that exposure does not matter."""
    doubled = (2 * input_shape[0], 2 * input_shape[1])
    warp = np.linalg.solve(pose_units(small.shape[:2]), frame_from_input @ pose_units(doubled))
    picture = resize(resample(small, warp, doubled), input_shape).astype(np.float32)
    return (picture - picture.mean((0, 1))) / (picture.std((0, 1)) + 1)


@partial(jax.jit, static_argnames="backbone")
def _plane_from_frame(backbone: str, variables: Any, picture: jax.Array) -> jax.Array:
    return aff2_exp(-PoseNetwork(backbone).apply(variables, picture[None])[0])


def predictor(regressor: Regressor) -> Callable[[np.ndarray], np.ndarray]:
    """The function from an RGB frame of any size to its unrefined (scenes, 3, 3) `scene_from_frame`, one per scene."""
    if {name: array.shape for name, array in regressor.weights.items()} != weight_shapes(regressor.backbone):
        raise InputError(f"the model's regressor is no {regressor.backbone}: fit a new model")
    variables = jax.device_put(unflatten_dict(dict(regressor.weights), sep="/"))

    def predict(colour: np.ndarray) -> np.ndarray:
        picture = network_input(thumbnail(colour, regressor.input_shape), np.eye(3), regressor.input_shape)
        plane_from_frame = np.asarray(_plane_from_frame(regressor.backbone, variables, picture), np.float64)
        return normalised(regressor.scene_from_plane @ plane_from_frame @ pose_units(colour.shape[:2]))

    return predict


def proposer(regressor: Regressor, atlas: Atlas, landmarks: Landmarks) -> Proposer:
    """Guesses each frame from its picture alone, then refines the guess against the local mean image."""
    predict, reference = predictor(regressor), lru_cache(4)(lambda index: ChartImage(atlas.charts[index]))

    def propose(view: View, last: Match | None, step: np.ndarray | None) -> Iterator[Guess]:
        poses, likeliest = predict(view.colour), last.sample.scene if last else 0
        # The network says where in a scene, not in which.
        for scene in sorted(range(len(poses)), key=lambda scene: scene != likeliest):
            chart = reference(atlas.chart_for(scene, poses[scene], view.shape))
            yield from landmarks.near(scene, chart.refine_by_sift(view.grey, poses[scene]), view.shape, 2)

    return propose
