"""The keyframe that frames are measured against, what its points have shown so far, and when it is replaced."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from japols_jax.geometry.homography import Shape, centre, lattice, length, overlap, transform_points
from japols_jax.tracking.evidence import sharpness, spread
from japols_jax.tracking.frames import Frame
from japols_jax.tracking.registration import CELLS, SURE, TOLERANCE, Anchor, Registration, uncertainty

LEAST_OVERLAP = 0.72
WORN = 0.55
"""A keyframe left with this share of its best support is replaced by the next good frame."""
LEAST_SPREAD, LOOSE = 0.6, 0.24
"""A moving camera renews a keyframe whose inliers have shrunk to this share of its points' area, or whose
fit has this `uncertainty`."""
HUDDLED = 0.5
"""Inliers that spread over less than this share of the frame may all lie on the subject."""
MOST_UNCERTAINTY = 0.5
"""Pixels: a fit with a larger standard deviation is no measurement."""
LEAST_SHARPNESS = 0.055
MANY, MAJORITY = CELLS // 6, 0.55
UNDECIDED = 0.6
LEARNING = 0.15
"""How fast a point's belief follows whether it is an inlier."""


@dataclass(frozen=True)
class Keyframe:
    frame: Frame
    scene_from_frame: np.ndarray
    belief: np.ndarray
    """For each of the frame's points, how consistently its surroundings have moved with the camera."""
    support: float | None = None
    """The share of its points' weights that has lately been inliers."""
    best_support: float = 0.2
    travel: float = 0.0
    """The length of the camera's path since, in pixels."""

    @classmethod
    def of(cls, frame: Frame, scene_from_frame: np.ndarray) -> "Keyframe":
        return cls(frame, scene_from_frame, np.full(len(frame.anchor.points), UNDECIDED))

    @cached_property
    def anchor(self) -> Anchor:
        return replace(self.frame.anchor, weights=self.frame.anchor.weights * (0.1 + self.belief))


@dataclass(frozen=True)
class Match:
    """A frame registered against a keyframe."""

    key: Keyframe
    frame: Frame
    found: Registration
    covered: bool = False
    """True if its layer was seen to be covered by a rival's, which settles that it is the background."""

    @property
    def scene_from_frame(self) -> np.ndarray:
        return self.key.scene_from_frame @ self.found.anchor_from_frame

    @cached_property
    def reach(self) -> float:
        """The share of the frame over which the inliers spread."""
        return spread(self.found.targets[self.found.inliers]) / self.key.frame.extent

    @property
    def widespread(self) -> bool:
        """Whether the inliers reach over the frame, as a background's do."""
        return self.reach > HUDDLED

    @cached_property
    def _distinct_inliers(self) -> np.ndarray:
        return self.found.targets[self.found.inliers & self.key.frame.distinct[self.found.visible]]

    @property
    def majority(self) -> bool:
        """Whether so many points agree, all over the frame, that it does not matter how faint they are."""
        return self.found.inlier_ratio > MAJORITY and self.found.inliers.sum() >= MANY and self.widespread

    @property
    def enclosed(self) -> bool:
        """Whether the distinct inliers huddle away from the rim, as on a subject before a plain sky."""
        if self.majority:
            return False
        if len(points := self._distinct_inliers) < 3:
            return True
        rim = np.abs(points / centre(self.frame.view.shape) - 1).max(-1) > 0.8
        return spread(points) < 0.7 * HUDDLED * self.key.frame.extent and rim.mean() < 0.25

    @cached_property
    def uncertainty(self) -> float:
        return uncertainty(self.found, self.frame.view.shape)

    @cached_property
    def measured(self) -> bool:
        """Whether this pins the camera down. On water a few points agree by chance, so a minority needs support."""
        if self.widespread and self.found.inlier_ratio > SURE and len(self._distinct_inliers) >= MANY:
            return True  # So many points, so far apart, leave no uncertainty worth computing.
        if not self.uncertainty < MOST_UNCERTAINTY or self.enclosed:
            return False
        motion, shape = self.found.anchor_from_frame, self.frame.view.shape
        return (
            (self.found.inlier_ratio > SURE and len(self._distinct_inliers) >= MANY)
            # A video codec holds its own faint blocks still, whatever the camera does.
            or (self.majority and apart(motion, np.eye(3), shape) > TOLERANCE / 2)
            or sharpness(self.key.frame.texture, self.frame.texture, motion) > LEAST_SHARPNESS
        )

    @property
    def sure(self) -> bool:
        """Whether there is no need to track the points again from other starts."""
        ratio = self.found.inlier_ratio
        return ratio > SURE and (self.widespread or ratio > 0.8 or self.proven) and self.measured

    @property
    def proven(self) -> bool:
        """Whether the inliers have moved with the camera for some time."""
        return self.belief_in(self.found.anchor_from_frame) > 0.8

    def belief_in(self, key_from_frame: np.ndarray) -> float:
        """The history of the points that move in this way."""
        points = self.key.anchor.points[self.found.visible]
        inliers = length((transform_points(key_from_frame, self.found.targets) - points).T) < TOLERANCE
        return float((self.key.belief[self.found.visible[inliers]].sum() + 5 * UNDECIDED) / (inliers.sum() + 5))


def updated(
    key: Keyframe, frame: Frame, scene_from_frame: np.ndarray, step: np.ndarray, match: Match | None
) -> Keyframe:
    """The keyframe after learning from a frame, or that frame if it is to replace it."""
    found = match.found if match and match.key is key else None
    belief, support, reach, points = key.belief.copy(), 0.0, 0.0, key.frame.anchor
    if found:
        belief[found.visible] += (1 if match and match.covered else LEARNING) * (found.inliers - belief[found.visible])
        support = points.weights[found.visible] @ found.inliers / points.weights[found.visible].sum()
        reach = spread(points.points[found.visible[found.inliers]]) / spread(points.points)
    lately = support if key.support is None else key.support + LEARNING * (support - key.support)
    shape, key_from_frame = frame.view.shape, np.linalg.solve(key.scene_from_frame, scene_from_frame)
    travel = key.travel + distance(step, shape)
    key = Keyframe(key.frame, key.scene_from_frame, belief, lately, max(key.best_support, lately), travel)

    # While the camera stays, a blurred or blocked frame is no reason to give up a keyframe, and would make a
    # poor one. Once it moves on, a subject can sweep away all but a strip of the points, which pins nothing down.
    health, placed = lately / key.best_support, match is not None
    moving_on = distance(key_from_frame, shape) > max(0.8 * travel, 0.05 * max(shape))
    worn = health < WORN / 2 or (health < WORN and placed and support > 0.8 * lately)
    if not (
        worn
        or (moving_on and match and (reach < LEAST_SPREAD or match.uncertainty > LOOSE))
        or overlap(key_from_frame, shape) < LEAST_OVERLAP
    ):
        return key
    return successor(frame, scene_from_frame, replace(match, key=key) if match and found else match)


def successor(frame: Frame, scene_from_frame: np.ndarray, match: Match | None) -> Keyframe:
    """A frame as a keyframe, with the history of the points that it was matched by."""
    key = Keyframe.of(frame, scene_from_frame)
    if match is None or not len(key.belief):
        return key
    return replace(key, belief=_inherit(match.key.belief, match.found, frame.anchor.points))


def distance(matrix: np.ndarray, shape: Shape) -> float:
    """How far a homography moves the frame's centre."""
    return float(length(transform_points(matrix, centre(shape)[None])[0] - centre(shape)))


def apart(a: np.ndarray, b: np.ndarray, shape: Shape) -> float:
    """The mean distance in pixels between where two homographies put the frame."""
    return float(length((transform_points(a, lattice(shape, 3)) - transform_points(b, lattice(shape, 3))).T).mean())


def _inherit(belief: np.ndarray, found: Registration, points: np.ndarray) -> np.ndarray:
    """Hand what the old keyframe's points showed about their surroundings to the nearest new ones."""
    tracked = np.isfinite(found.residuals)
    belief, targets = belief[found.visible[tracked]], found.targets[tracked]
    distances = np.hypot(points[:, :1] - targets[:, 0], points[:, 1:] - targets[:, 1])
    return np.where(distances.min(1) < 20, 0.7 * belief[distances.argmin(1)] + 0.3 * UNDECIDED, UNDECIDED)
