"""Following the camera through a clip, against keyframes, across gaps and up to each cut."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import tee

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, centre, lattice, length, overlap, rescaled, transform_points
from japols_jax.imaging.contrast import normalise_contrast
from japols_jax.imaging.views import View
from japols_jax.streams import windows
from japols_jax.tracking.poses import FramePose, Tracked
from japols_jax.tracking.registration import (
    NEAR_MISS,
    TOLERANCE,
    Anchor,
    Registration,
    anchor,
    best_shift,
    correlation_at,
    register,
)

SURE = 0.45
"""A registration with this inlier_ratio needs no second opinion."""
LEAST_INLIER_RATIO = 0.15
SAME_SHOT, SIMILAR = 0.71, 0.57
"""Frames this alike in layout and colours are of one shot: even if no point can be tracked, or if a few can."""
LEAST_OVERLAP = 0.72
WORN = 0.55
"""A keyframe left with this share of its best support is replaced by the next good frame."""
LEAST_SPREAD = 0.6
"""A moving camera renews a keyframe whose agreeing points have shrunk to this share of their area."""
HUDDLED = 0.5
"""Agreeing points that spread over less than this share of the frame may all lie on the subject."""
JERK = 6.0
"""Pixels by which a step may differ from the last without needing proof."""
UNDECIDED = 0.6
LEARNING = 0.15
"""How fast a point's belief follows whether it agrees with the camera."""
PATIENCE = 4
"""Frames for which the picture may be unrecognisable, as in a flash, before that counts as a cut."""


class _Frame:
    def __init__(self, view: View) -> None:
        self.view = view
        left, top, width, height = cv2.boundingRect(view.usable)
        self.picture = view.grey[top : top + height, left : left + width]
        self.blank = not self.picture.size or cv2.meanStdDev(view.grey, mask=view.usable)[1].item() < 1.5
        self.normalised = normalise_contrast(view.grey)

    @cached_property
    def anchor(self) -> Anchor:
        return anchor(self.normalised, self.view.usable)

    @cached_property
    def colours(self) -> np.ndarray:
        counts = cv2.calcHist([self.view.colour], [0, 1, 2], self.view.usable, [8] * 3, [0, 256] * 3)
        return counts / counts.sum()


@dataclass(frozen=True)
class _Keyframe:
    frame: _Frame
    scene_from_frame: np.ndarray
    belief: np.ndarray
    """For each of the frame's points, how consistently its surroundings have moved with the camera."""
    support: float | None = None
    """The share of its points' weights that has lately agreed with the camera."""
    best_support: float = 0.2
    travel: float = 0.0
    """The length of the camera's path since, in pixels."""

    @property
    def anchor(self) -> Anchor:
        return replace(self.frame.anchor, weights=self.frame.anchor.weights * (0.1 + self.belief))


@dataclass(frozen=True)
class _Match:
    key: _Keyframe
    found: Registration
    widespread: bool
    """Whether the agreeing points reach over the frame, as a background's do."""

    @property
    def scene_from_frame(self) -> np.ndarray:
        return self.key.scene_from_frame @ self.found.anchor_from_frame


def track(views: Iterable[View]) -> Iterator[Tracked]:
    """Place each view in its scene, `PATIENCE` frames behind the input.

    Frames are measured against a keyframe, not against each other: by the time the keyframe is
    replaced, slow movers have gone far enough to be told from the background, and cannot drag the camera along.
    """
    scene, shot = -1, None
    for _, frame, later in windows(map(_Frame, views), 0, PATIENCE):
        later = [other for other in later if not other.blank]
        pose = None if frame.blank or shot is None else shot.follow(frame)
        if pose is None and not frame.blank and not (shot and any(map(shot.recognises, later))):
            fresh = _Shot(scene + 1, frame)
            if any(map(fresh.recognises, later)):
                scene, shot, pose = scene + 1, fresh, FramePose(scene + 1, "ok", np.eye(3), is_keyframe=True)
        yield Tracked(frame.view, pose or FramePose(max(scene, 0), "lost", recognised=False))


def chain(views: Iterable[View], steps: Callable[[Iterable[np.ndarray]], Iterable[np.ndarray]]) -> Iterator[Tracked]:
    """Place each view by chaining the `previous_from_frame` that `steps` gives for each input-sized frame."""
    measured, waiting = tee(views)
    scene_from_frame = np.eye(3)
    for step, view in zip(steps(view.full for view in measured), waiting, strict=True):
        scene_from_frame = scene_from_frame @ rescaled(step, view.full.shape[:2], view.shape)
        yield Tracked(view, FramePose(0, "ok", scene_from_frame))


def _keyframe(frame: _Frame, scene_from_frame: np.ndarray) -> _Keyframe:
    return _Keyframe(frame, scene_from_frame, np.full(len(frame.anchor.points), UNDECIDED))


class _Shot:
    """The tracker's state between two cuts."""

    def __init__(self, scene: int, first: _Frame) -> None:
        self.scene, self.previous = scene, first
        self.scene_from_previous, self.step = np.eye(3), np.eye(3)
        self.key = _keyframe(first, np.eye(3))

    def recognises(self, frame: _Frame) -> bool:
        return self._measure(frame) is not None

    def follow(self, frame: _Frame) -> FramePose | None:
        """Place the next frame and move on to it, or return None and stay."""
        measured = self._measure(frame)
        if measured is None:
            return None
        if isinstance(measured, _Match):
            match, scene_from_frame = measured, measured.scene_from_frame
        else:
            match, scene_from_frame = None, self.scene_from_previous @ measured
        self.step = np.linalg.solve(self.scene_from_previous, scene_from_frame)
        self.previous, self.scene_from_previous = frame, scene_from_frame
        renewed = self._update_key(match if match and match.key is self.key else None, match is not None)
        if match is None:
            return FramePose(self.scene, "bridged", scene_from_frame, renewed)
        return FramePose(
            self.scene, "ok", scene_from_frame, renewed, match.found.error, not _parallax(match, frame.view)
        )

    def _measure(self, frame: _Frame) -> _Match | np.ndarray | None:
        """A registration against a keyframe or, failing that, a rough `previous_from_frame`."""
        best = self._attempt(self.key, frame, self.step)
        if _merit(best) > (True, SURE):
            return best
        shift, correlation = best_shift(self.previous.picture, frame.picture)
        likeness = (correlation + np.minimum(self.previous.colours, frame.colours).sum()) / 2
        best = max(best, self._attempt(self.key, frame, shift), key=_merit)
        if not (best and best.widespread) and self.key.frame is not self.previous:
            nearest = _keyframe(self.previous, self.scene_from_previous)
            rival = max((self._attempt(nearest, frame, step) for step in (self.step, shift)), key=_merit)
            best = rival if best is None or (rival and rival.widespread and best.found.error > TOLERANCE / 2) else best
        if best and not best.widespread and likeness > SAME_SHOT:
            # In a fast pan only the subject may be sharp. So huddled points cannot jerk the camera round,
            # unless that lines up the thumbnails too.
            step = np.linalg.solve(self.scene_from_previous, best.scene_from_frame)
            jerk = _distance(np.linalg.solve(self.step, step), frame.view.shape) > JERK
            if jerk and correlation_at(self.previous.view.grey, frame.view.grey, step) < correlation - 0.03:
                best = None
        if best and (best.found.inlier_ratio > SURE or likeness > SIMILAR):
            return best
        return shift if likeness > SAME_SHOT else None

    def _attempt(self, key: _Keyframe, frame: _Frame, step: np.ndarray) -> _Match | None:
        guess = np.linalg.solve(key.scene_from_frame, self.scene_from_previous @ step)
        found = register(key.anchor, frame.normalised, guess)
        if found is None or found.inlier_ratio < LEAST_INLIER_RATIO:
            return None
        spread = _area(found.targets[found.residuals < TOLERANCE]) / _area(lattice(frame.view.shape))
        return _Match(key, found, spread > HUDDLED or found.inlier_ratio > 0.8)

    def _update_key(self, match: _Match | None, placed: bool) -> bool:
        """Learn from the last frame's `match` with the keyframe, and say whether that frame has now replaced it."""
        key, belief, support, spread = self.key, self.key.belief.copy(), 0.0, 0.0
        if match:
            visible, agree = match.found.visible, match.found.residuals < TOLERANCE
            belief[visible] += LEARNING * (agree - belief[visible])
            support = key.frame.anchor.weights[visible] @ agree / key.frame.anchor.weights[visible].sum()
            spread = _area(key.frame.anchor.points[visible[agree]]) / _area(key.frame.anchor.points)
        lately = support if key.support is None else key.support + LEARNING * (support - key.support)
        shape, key_from_frame = key.frame.view.shape, np.linalg.solve(key.scene_from_frame, self.scene_from_previous)
        travel = key.travel + _distance(self.step, shape)
        self.key = _Keyframe(key.frame, key.scene_from_frame, belief, lately, max(key.best_support, lately), travel)

        # While the camera stays, a blurred or blocked frame is no reason to give up a keyframe, and would make a
        # poor one. Once it moves on, a subject can sweep away all but a strip of the points, which pins nothing down.
        health = lately / self.key.best_support
        moving_on = _distance(key_from_frame, shape) > max(0.8 * travel, 0.05 * max(shape))
        worn = health < WORN / 2 or (health < WORN and placed and support > 0.8 * lately)
        if not (
            worn or (moving_on and placed and spread < LEAST_SPREAD) or overlap(key_from_frame, shape) < LEAST_OVERLAP
        ):
            return False
        self.key = _keyframe(self.previous, self.scene_from_previous)
        if match and len(self.key.belief):
            self.key = replace(self.key, belief=_inherit(belief, match.found, self.previous.anchor.points))
        return True


def _merit(match: _Match | None) -> tuple[bool, float]:
    return (match.widespread, match.found.inlier_ratio) if match else (False, 0.0)


def _distance(matrix: np.ndarray, shape: Shape) -> float:
    return float(length(transform_points(matrix, centre(shape)[None])[0] - centre(shape)))


def _area(points: np.ndarray) -> float:
    centred = points - points.mean(0)
    (xx, xy), (_, yy) = centred.T @ centred / len(points)
    return float(np.sqrt(max(xx * yy - xy**2, 1)))


def _parallax(match: _Match, view: View) -> bool:
    """Whether most points miss the homography narrowly, soon after the keyframe. A mover's points miss it by far."""
    narrowly = (match.found.residuals > 0.6 * TOLERANCE) & (match.found.residuals < NEAR_MISS)
    return view.index - match.key.frame.view.index <= 10 and narrowly.mean() > 0.55


def _inherit(belief: np.ndarray, found: Registration, points: np.ndarray) -> np.ndarray:
    """Hand what the old keyframe's points showed about their surroundings to the nearest new ones."""
    tracked = np.isfinite(found.residuals)
    belief, targets = belief[found.visible[tracked]], found.targets[tracked]
    distances = np.hypot(points[:, :1] - targets[:, 0], points[:, 1:] - targets[:, 1])
    return np.where(distances.min(1) < 20, 0.7 * belief[distances.argmin(1)] + 0.3 * UNDECIDED, UNDECIDED)
