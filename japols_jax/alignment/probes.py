"""Probes: the few points of the scene at which frames are compared."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from japols_jax.alignment.loss import border_ramp, white_level
from japols_jax.geometry.homography import Shape, lattice, magnification, transform_points
from japols_jax.geometry.warping import project, sample
from japols_jax.runtime.executables import StoredJit

_CANDIDATES = 6
_STENCIL = np.array([[-1, 1, -1, 1], [-1, -1, 1, 1]], np.float32) / 2
_MEAN_AND_RISES = np.vstack([np.full(4, 0.25, np.float32), _STENCIL])


class Level(NamedTuple):
    """The frames at one blur. Every level keeps the frames' size, so that all share one compiled program."""

    images: jax.Array
    """(n, H, W), grey."""
    weights: jax.Array
    """(n, H, W), or (n, 1, 1) for whole frames."""
    blur: float
    """The Gaussian's standard deviation, in frame pixels."""
    stencil: float
    """The same length in scene pixels: the side of the square that a probe reads."""


class Probes(NamedTuple):
    """Each frame's m probes. A frame lists only those it sees, so work does not grow with the scene's area."""

    points: np.ndarray
    """(n, 2, m): x and y in the scene."""
    ids: np.ndarray
    """(n, m), under n · m: the same wherever frames share a probe."""
    used: np.ndarray
    """(n, m) bool: false on entries that only fill the array."""


class Readings(NamedTuple):
    """What each frame shows at its probes, each (n, m). Slopes are per scene pixel."""

    value: jax.Array
    slope_x: jax.Array
    slope_y: jax.Array
    mask: jax.Array


@StoredJit
def read(level: Level, frame_from_scene: np.ndarray, probes: Probes) -> Readings:
    """Read each frame at the four corners of a square around each of its probes. Mid-grey reads as 0."""

    def read_frame(image: jax.Array, weight: jax.Array, transform: np.ndarray, points: np.ndarray) -> Readings:
        x, y = project(transform, *(points[:, None] + level.stencil * _STENCIL[..., None]))
        corners = sample(image[..., None], x, y)[..., 0] / white_level(image.dtype)
        value, rise_x, rise_y = jnp.matmul(_MEAN_AND_RISES, corners, precision="highest")
        x, y = (x[0] + x[3]) / 2, (y[0] + y[3]) / 2
        # Near its border a blurred frame shows its own mirror image.
        mask = border_ramp(x, y, image.shape, 1.5 * level.blur + 1) * sample(weight[..., None], x, y)[..., 0]
        return Readings(value - 0.5, rise_x / level.stencil, rise_y / level.stencil, mask)

    readings = jax.vmap(read_frame)(level.images, level.weights, frame_from_scene, probes.points)
    return readings._replace(mask=jnp.where(probes.used, readings.mask, 0))


def scene_scale(scene_from_frame: np.ndarray, frame_shape: Shape) -> float:
    """The length in the scene of a typical frame's pixel."""
    stretches = np.sort(magnification(scene_from_frame, frame_shape))
    return float(np.nan_to_num(stretches[(len(stretches) - 1) // 2], posinf=1.0))


def scatter_probes(level: Level, scene_from_frame: np.ndarray, count: int, window: Shape | None, sharp: bool) -> Probes:
    """Put one probe in each cell of a grid over the scene, so that a typical frame sees about `count`.

    With `sharp`, it is the one of a few random points in the cell at which the frames agree on the steepest slope.
    """
    frame_shape, side = (level.images.shape[1], level.images.shape[2]), round(count**0.5)
    cell = np.array(frame_shape[::-1]) / side * level.stencil / level.blur
    reached = transform_points(scene_from_frame, lattice(frame_shape, side))
    cells = np.floor(np.nan_to_num(reached / cell).clip(-1e6, 1e6))
    keys = np.sort(cells[..., 0] + 2**22 * cells[..., 1], axis=1)
    distinct, ids = np.unique(keys, return_inverse=True)
    rows = np.round(distinct / 2**22)
    origins = np.stack([distinct - 2**22 * rows, rows])
    first_visit = np.diff(keys, prepend=np.inf) != 0
    ids = ids.astype(np.int32)

    def probes_at(points: np.ndarray) -> Probes:
        in_window = np.ones(len(distinct), bool)
        if window is not None:
            in_window = (points.min(0) >= 0) & (points[0] <= window[1] - 1) & (points[1] <= window[0] - 1)
        return Probes(np.stack([axis.take(ids) for axis in points], 1), ids, first_visit & in_window.take(ids))

    offsets = np.random.default_rng(0).random((_CANDIDATES if sharp else 1, *origins.shape))
    candidates = ((origins + offsets) * cell[:, None]).astype(np.float32)
    if not sharp:
        return probes_at(candidates[0])
    frame_from_scene = np.linalg.inv(scene_from_frame).astype(np.float32)
    steepness = []
    for points in candidates:
        _, *slopes, mask = (np.asarray(field).ravel() for field in read(level, frame_from_scene, probes_at(points)))
        steepness.append(np.hypot(*(np.bincount(ids.ravel(), mask * slope) for slope in slopes)))
    return probes_at(np.take_along_axis(candidates, np.argmax(steepness, 0)[None, None], 0)[0])
