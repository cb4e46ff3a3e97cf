"""Everything that is learnt of a clip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from japols_jax.background.atlas import Atlas
from japols_jax.background.samples import Sample
from japols_jax.config import Config
from japols_jax.geometry.homography import Shape
from japols_jax.locating.settings import Backbone


@dataclass(frozen=True)
class Regressor:
    """A trained network that guesses a frame's pose."""

    backbone: Backbone
    input_shape: Shape
    scene_from_plane: np.ndarray
    """(scenes, 3, 3): the plane of each scene in which its affine poses are given."""
    weights: Mapping[str, np.ndarray]
    """float32, named by their path in the Flax module."""


@dataclass(frozen=True)
class Model:
    """A learnt scene, or one for each shot of an edited clip. Its images wait in a temporary file until used."""

    config: Config
    size: Shape
    """The (height, width) of the frames that it was learnt from."""
    shape: Shape
    """Their working size, in which all its poses are given."""
    atlas: Atlas
    samples: Sequence[Sequence[Sample]]
    """For each scene, in order of time."""
    paths: Sequence[np.ndarray]
    """For each scene, its frames' (n, 3, 3) `scene_from_frame`, NaN for a lost frame."""
    overlay: np.ndarray
    """(h, w) uint8: the grey levels of a burnt-in caption or logo, and 0 off it."""
    regressor: Regressor | None = None
    """Only `fit` trains one, and only when `locating.method` asks for it."""
