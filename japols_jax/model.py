"""Everything that is learnt of a clip, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from japols_jax.config import Backbone, Config
from japols_jax.geometry.homography import Shape, chart_fitness
from japols_jax.streams import Stored

UNPROVEN = 20
"""A chart's trust in a place that was only ever seen while something seemed to move there."""
OVERRULED = 40.0
"""A sample's doubt, above any that is measured, where foreground was found and the user's mask says background."""


@dataclass(frozen=True, eq=False)
class Sample:
    """A frame that the model keeps."""

    index: int
    scene: int
    scene_from_frame: np.ndarray
    """At the working size."""
    colour: Stored
    """(h, w, 3) uint8 at the working size."""
    jpeg: Stored
    """The frame at the input's size."""
    background: Stored
    """(h/4, w/4) bool: false on foreground, and on what is left out of the picture."""
    doubt: Stored
    """(h/4, w/4) float16: over 1 on background that is unlike the model or moves: a shadow, water, a missed limb."""
    aligned: np.ndarray | None = None
    """The `scene_from_frame` at which it fits its chart best, where that differs."""

    @property
    def in_chart(self) -> np.ndarray:
        return self.scene_from_frame if self.aligned is None else self.aligned

    @property
    def shape(self) -> Shape:
        return self.colour.shape[0], self.colour.shape[1]

    def shows_background(self, most_doubt: float = 1.0) -> np.ndarray:
        """(h/4, w/4) bool."""
        return np.asarray(self.background) & (np.asarray(self.doubt, np.float32) < most_doubt)

    def full(self) -> np.ndarray:
        return cv2.imdecode(np.asarray(self.jpeg), cv2.IMREAD_COLOR_RGB)


@dataclass(frozen=True, eq=False)
class Chart:
    """The local subspaces of one part of a scene, in the plane of one frame."""

    scene: int
    chart_from_scene: np.ndarray
    subspaces: Mapping[str, Stored]
    """The fields of `LocalSubspaces`."""
    quality: Stored
    """(H/4, W/4, 2) uint8: each place's noise in quarters of a grey level, and the trust in it, 0 where never seen."""
    certified: bool | None = None
    """Whether SE-Sync proved its poses optimal. None if it did not run, or the model's file does not say."""
    converged: bool | None = None
    """The same for the joint alignment's convergence."""

    @property
    def shape(self) -> Shape:
        height, width = self.subspaces["known"].shape
        return height, width


@dataclass(frozen=True, eq=False)
class Atlas:
    """The charts of all scenes."""

    charts: Sequence[Chart]

    def chart_for(self, scene: int, scene_from_frame: np.ndarray, shape: Shape) -> int:
        """The index of the chart that serves a frame best."""
        choices = [index for index, chart in enumerate(self.charts) if chart.scene == scene]
        if len(choices) == 1:
            return choices[0]
        chart_from_frame = np.array([self.charts[index].chart_from_scene for index in choices]) @ scene_from_frame
        return choices[np.argmax(chart_fitness(chart_from_frame, shape, self.charts[choices[0]].shape))]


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
    backgrounds_only: bool = False
    """True once the foreground has been painted out of the samples and the charts, as it is in a file."""

    @property
    def warnings(self) -> list[str]:
        """A sentence for each solver that fell short on some chart."""
        charts = self.atlas.charts
        failures = {
            "SE-Sync's poses are not certified optimal": [chart.certified for chart in charts].count(False),
            "The joint alignment did not converge": [chart.converged for chart in charts].count(False),
        }
        return [
            f"{what} in {count} of {len(charts)} charts, so the background may be blurred there."
            for what, count in failures.items()
            if count
        ]
