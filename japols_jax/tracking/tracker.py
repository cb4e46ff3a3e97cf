"""Following the camera through a clip, against keyframes, across gaps and up to each cut."""

from collections.abc import Callable, Iterable, Iterator
from itertools import tee

import numpy as np

from japols_jax.geometry.homography import rescaled
from japols_jax.imaging.views import View
from japols_jax.streams import windows
from japols_jax.tracking.frames import Frame
from japols_jax.tracking.poses import FramePose, Tracked
from japols_jax.tracking.shots import Shot

PATIENCE = 4
"""Frames for which the picture may be unrecognisable, as in a flash, before that counts as a cut."""


def track(views: Iterable[View]) -> Iterator[Tracked]:
    """Place each view in its scene, `PATIENCE` frames behind the input.

    Frames are measured against a keyframe, not against each other: by the time the keyframe is
    replaced, slow movers have gone far enough to be told from the background, and cannot drag the camera along.
    """
    scene, shot = -1, None
    for _, frame, later in windows(map(Frame, views), 0, PATIENCE):
        later = [other for other in later if not other.blank]
        pose = None if frame.blank or shot is None else shot.follow(frame, later)
        if pose is None and not frame.blank and not (shot and any(map(shot.recognises, later))):
            fresh = Shot(scene + 1, frame)
            if any(fresh.recognises(other, wide=other is later[0]) for other in later):
                scene, shot, pose = scene + 1, fresh, FramePose(scene + 1, "ok", np.eye(3), is_keyframe=True)
        yield Tracked(frame.view, pose or FramePose(max(scene, 0), "lost", recognised=False))


def chain(views: Iterable[View], steps: Callable[[Iterable[np.ndarray]], Iterable[np.ndarray]]) -> Iterator[Tracked]:
    """Place each view by chaining the `previous_from_frame` that `steps` gives for each input-sized frame."""
    measured, waiting = tee(views)
    scene_from_frame = np.eye(3)
    for step, view in zip(steps(view.full for view in measured), waiting, strict=True):
        scene_from_frame = scene_from_frame @ rescaled(step, view.full.shape[:2], view.shape)
        yield Tracked(view, FramePose(0, "ok", scene_from_frame))
