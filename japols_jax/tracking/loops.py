"""Closing loops in SL(3), where a full turn of the camera comes back to its start."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from japols_jax.geometry.homography import (
    Shape,
    centre,
    lattice,
    normalised,
    overlap,
    transform_points,
    unit_from_pixel,
)
from japols_jax.imaging.features import homography_from_matches, match_exactly
from japols_jax.imaging.views import View
from japols_jax.streams import Store, Stored
from japols_jax.tracking.frames import Frame
from japols_jax.tracking.keyframe import apart
from japols_jax.tracking.registration import NEAR_MISS, SURE, Registration, best_shift, register

RETURN_OVERLAP = 0.35
SHORTEST_LOOP = 3
"""Keyframes fewer than this apart are joined well enough by the chain."""
ABOVE_CHANCE, TIED = 0.08, 0.6 * SURE
"""Inlier ratios: one that only the right place reaches, and one that ties two keyframes."""
RETRY = 40
MOST_TRIED = 6
MOST_DENSE = 120
"""Up to this many keyframes, solving densely is quicker than importing SciPy."""
UNMEASURED = 20.0
"""The error, in pixels, that is assumed of a link that had to be bridged."""

Edge = tuple[int, int, np.ndarray, float]
"""(i, j, `i_from_j`, its error in pixels)."""


@dataclass
class KeyframeGraph:
    """One scene's keyframes, with the homographies measured between them."""

    store: Store
    greys: dict[int, Stored] = field(default_factory=dict)
    """By frame index."""
    chain: list[np.ndarray] = field(default_factory=list)
    """Each keyframe's `scene_from_frame` as tracked."""
    estimates: np.ndarray = field(default_factory=lambda: np.zeros((0, 3, 3)))
    """The same, with the drift taken out at each loop, for predicting the next."""
    edges: list[Edge] = field(default_factory=list)
    adrift: bool = False
    """Whether only the chain holds the last keyframe."""
    tried: dict[int, Frame] = field(default_factory=dict)
    """By position, the old keyframes that were tried last."""

    def is_due(self, index: int) -> bool:
        """Whether to try another frame, since a keyframe may be too blurred or blocked to close a loop itself."""
        return self.adrift and len(self.chain) > SHORTEST_LOOP and index >= next(reversed(self.greys)) + RETRY

    def add(self, view: View, scene_from_frame: np.ndarray, error: float | None) -> None:
        """Append a keyframe, and tie it to an old one if the camera has come back."""
        count, estimate = len(self.chain), scene_from_frame
        if count:
            step = np.linalg.solve(self.chain[-1], scene_from_frame)
            self.edges.append((count - 1, count, step, UNMEASURED if error is None else error))
            estimate = self.estimates[-1] @ step
        self.adrift = count > 0
        frame = Frame(view)
        for old in self._revisited(estimate, view.shape):
            measured = _measure(self._keyframe(old, view), frame, np.linalg.solve(self.estimates[old], estimate))
            if measured is not None:
                self.edges.append((old, count, measured.anchor_from_frame, measured.error))
                estimate = self.estimates[old] @ measured.anchor_from_frame
                self.adrift = False
        self.greys[view.index] = self.store(view.grey)
        self.chain.append(scene_from_frame)
        self.estimates = np.concatenate([self.estimates, estimate[None]])

    def _keyframe(self, position: int, like: View) -> Frame:
        """An old keyframe's grey picture. The same few are tried again and again, and keep their features."""
        if (frame := self.tried.pop(position, None)) is None:
            grey = np.asarray(list(self.greys.values())[position])
            frame = Frame(View(position, grey, grey, grey, like.usable))
        self.tried = dict([*self.tried.items(), (position, frame)][-MOST_TRIED:])
        return frame

    def _revisited(self, estimate: np.ndarray, shape: Shape) -> list[int]:
        """Earlier keyframes worth trying: the one most in view, then the oldest in view."""
        frame_from_keys = np.linalg.solve(estimate, self.estimates)
        distances = np.linalg.norm(transform_points(frame_from_keys, centre(shape)[None])[:, 0] - centre(shape), axis=1)
        near = distances < max(shape)
        shared = np.zeros(len(near))
        shared[near] = overlap(frame_from_keys[near], shape)
        candidates = np.flatnonzero(shared[: max(len(near) - SHORTEST_LOOP + 1, 0)] > RETURN_OVERLAP)
        return sorted({candidates[0], candidates[shared[candidates].argmax()]}, reverse=True) if len(candidates) else []

    def corrections(self, shape: Shape) -> dict[int, np.ndarray]:
        """By frame index, what to put before each keyframe's tracked pose so that all the loops close."""
        if all(j == i + 1 for i, j, _, _ in self.edges):
            return {}
        return dict(zip(self.greys, adjust(self.estimates, self.edges, shape) @ np.linalg.inv(self.chain), strict=True))


def _measure(old: Frame, frame: Frame, predicted: np.ndarray) -> Registration | None:
    """Register a frame to an old keyframe from the prediction or, where that has drifted too far, from scratch."""
    found = register(old.anchor, frame.normalised, predicted)
    if found and found.inlier_ratio > TIED:
        return found
    # The scene has changed, but the prediction holds: a search would end at the same place, with as few inliers.
    if (
        found
        and found.inlier_ratio > ABOVE_CHANCE
        and apart(found.anchor_from_frame, predicted, old.view.shape) < NEAR_MISS
    ):
        return None

    def guesses() -> Iterator[np.ndarray | None]:
        yield best_shift(old.view.grey, frame.view.grey)[0]
        yield homography_from_matches(*match_exactly(frame.coarse_features, old.coarse_features))

    attempts = (register(old.anchor, frame.normalised, guess) for guess in guesses() if guess is not None)
    return next((found for found in attempts if found and found.inlier_ratio > TIED), None)


def adjust(poses: np.ndarray, edges: list[Edge], shape: Shape) -> np.ndarray:
    """The poses that best agree with the measured `i_from_j`, in pixels, by Gauss-Newton. The first stays put."""
    unit = np.linalg.inv(unit_from_pixel(shape))
    generators = unit @ np.eye(9)[:8].reshape(8, 3, 3) @ np.linalg.inv(unit)
    i, j, measured, errors = (np.array(column) for column in zip(*edges, strict=True))
    points = lattice(shape, 3)
    homogeneous = np.column_stack([points, np.ones(len(points))]).T
    j_from_i = np.linalg.inv(measured)
    columns = np.concatenate([i[:, None] * 8 + np.arange(8), j[:, None] * 8 + np.arange(8)], 1)
    weights = 1 / (errors[:, None, None] + 0.3)
    for _ in range(10):
        # Going from j to i by the poses and back by the measurement should leave every point in place.
        i_from_j = np.linalg.solve(poses[i], poses[j])
        loop = j_from_i @ i_from_j
        mapped = loop @ homogeneous
        landed = mapped[:, :2] / mapped[:, 2:]
        slopes = np.concatenate([-j_from_i[:, None] @ generators @ i_from_j[:, None], loop[:, None] @ generators], 1)
        slopes = slopes @ homogeneous
        slopes = (slopes[:, :, :2] - landed[:, None] * slopes[:, :, 2:]) / mapped[:, None, 2:]
        residuals = (points.T - landed).reshape(len(edges), -1, 1)
        step = _least_squares(weights * slopes.reshape(len(edges), 16, -1), columns, weights * residuals)
        poses = normalised(
            poses @ (np.eye(3) + np.tensordot(np.append(np.zeros(8), step).reshape(-1, 8), generators, 1))
        )
        if np.abs(step).max() < 1e-6:
            break
    return poses


def _least_squares(slopes: np.ndarray, columns: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Solve for all poses but one, from each edge's (16, m) `slopes` in its 16 `columns` and (m, 1) `residuals`."""
    size, blocks = columns.max() + 1, (slopes @ slopes.swapaxes(1, 2)).ravel()
    rows, across = columns.repeat(16), np.tile(columns, 16).ravel()
    gradient = np.bincount(columns.ravel(), (slopes @ residuals).ravel())[8:]
    if size <= 8 * MOST_DENSE:
        return np.linalg.solve(np.bincount(rows * size + across, blocks).reshape(size, size)[8:, 8:], gradient)
    from scipy.sparse import csc_array, linalg

    return linalg.spsolve(csc_array((blocks, (rows, across)))[8:, 8:], gradient)
