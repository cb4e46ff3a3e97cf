"""What DINOv2's tokens say of each patch: whether it shows an object, and whether it looks like this clip's movers."""

from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from japols_jax.imaging.resampling import resize
from japols_jax.segmentation.pretrained.dinov2 import PATCH

TOKENS = 720
"""About how many patches a frame is cut into, whatever its size."""
VETO = -1.0
"""The objectness below which a moving patch is taken for spray, smoke or parallax."""
_CONSTANT = 10.0
"""The last feature of every token. It is large, so that the regressions hardly shrink their intercept."""
_RIDGE = 1.0
_TARGET = 4.0
"""The logit that the classifier aims at on a confident patch."""


class Moments(NamedTuple):
    """One keyframe's share of the classifier's normal equations."""

    gram: Array
    correlation: Array


def patch_features(dinov2: Callable[..., Any], image: np.ndarray) -> np.ndarray:
    """(rows, columns, features) float32 for an RGB image of any size."""
    rows = max(round((TOKENS * image.shape[0] / image.shape[1]) ** 0.5), 1)
    tokens = np.asarray(dinov2(resize(image, (rows * PATCH, max(round(TOKENS / rows), 1) * PATCH), antialias=True)))
    return np.pad(tokens, [(0, 0), (0, 0), (0, 1)], constant_values=_CONSTANT)


def shipped_head() -> np.ndarray:
    """The weights that turn `patch_features` into the logit of being on an object."""
    with (files(__package__) / "objectness.npz").open("rb") as file:
        return np.load(file)["weights"]


def patch_means(image: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(image.astype(np.float32), (grid[1], grid[0]), interpolation=cv2.INTER_AREA)


def confident_patches(logits: np.ndarray, objectness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How surely each patch is a mover, and how surely background, from 0 to 1.

    A mover has to move and to look like an object. What looks like one but shows no motion is background, unless it
    adjoins a mover or nearly moves: motion often misses the plain or resting part of an object.
    """
    moving = patch_means(logits + resize(objectness, logits.shape).clip(0, 3) > 0, objectness.shape)
    plausible, is_object = expit(2 * (objectness - VETO)), objectness > 0
    positive = moving * (moving > 0.3) * plausible
    labels = cv2.connectedComponents((is_object | (positive > 0.25)).view(np.uint8))[1]
    shares = np.bincount(labels.ravel(), positive.ravel()) / np.maximum(np.bincount(labels.ravel()), 1)
    undecided = is_object & ((shares[labels] > 0.05) | (patch_means(logits, objectness.shape) > -5))
    negative = (1 - moving) * (moving < 0.3) * np.where(undecided, 0.05, 1) + moving * (1 - plausible)
    return positive, negative.astype(np.float32)


@jax.jit
def moments(features: Array, positive: Array, negative: Array) -> Moments:
    """Movers are rare, so they count for more: by the square root of how rare they are."""
    positive *= jnp.minimum(negative.sum() / (positive.sum() + 2), 50) ** 0.5
    rows = features.reshape(positive.size, -1)
    weighted = rows * (positive + negative).reshape(-1, 1)
    return Moments(weighted.T @ rows / len(rows), _TARGET * (positive - negative).ravel() @ rows / len(rows))


def classifier(keyframes: Sequence[Moments]) -> np.ndarray:
    """The ridge regression from `patch_features` to the logit of being a mover, over the keyframes."""
    gram, correlation = (sum(map(np.asarray, parts)) / len(keyframes) for parts in zip(*keyframes, strict=True))
    return np.asarray(_solve(gram, correlation))


@jax.jit
def _solve(gram: Array, correlation: Array) -> Array:
    return jax.scipy.linalg.solve(gram + _RIDGE * jnp.eye(len(gram)), correlation, assume_a="pos")
