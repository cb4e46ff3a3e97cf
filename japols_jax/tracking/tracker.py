"""Following the camera through a clip, against keyframes, across gaps and up to each cut."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, tee

import numpy as np

from japols_jax.geometry.homography import rescaled
from japols_jax.imaging.views import View
from japols_jax.results import Reason
from japols_jax.streams import windows
from japols_jax.tracking.dissolves import DissolveFinder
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
    scene, shot, dissolves = -1, None, DissolveFinder()
    for _, frame, later in windows(map(Frame, views), 0, PATIENCE):
        later = [other for other in later if not other.blank]
        pose = None if frame.blank or shot is None else shot.follow(frame, later)
        began = (
            dissolves.watch(frame.view, pose.scene_from_frame) if pose and pose.scene_from_frame is not None else None
        )
        if began is not None or (pose is None and _begins_scene(frame, later, shot)):
            scene += 1
            shot, dissolves = Shot(scene, frame), DissolveFinder()
            pose = FramePose(scene, "ok", np.eye(3), is_keyframe=True, dissolved_from=began)
        reason: Reason = "blank" if frame.blank else "unrecognised"
        yield Tracked(frame.view, pose or FramePose(max(scene, 0), "lost", recognised=False, reason=reason))


def _begins_scene(frame: Frame, later: list[Frame], shot: Shot | None) -> bool:
    """Whether the old shot is gone for good, and what follows belongs with this frame."""
    if frame.blank or (shot and any(map(shot.recognises, later))):
        return False
    fresh = Shot(0, frame)
    return any(fresh.recognises(other, wide=other is later[0]) for other in later)


def chain(views: Iterable[View], steps: Callable[[Iterable[np.ndarray]], Iterable[np.ndarray]]) -> Iterator[Tracked]:
    """Place each view by chaining the `previous_from_frame` that `steps` gives for each input-sized frame.

    `steps` starts afresh in each scene. The scenes and the statuses are the tracker's, since a network always answers.
    """
    for _, scene in groupby(track(views), lambda frame: frame.pose.scene):
        measured, waiting = tee(scene)
        found = iter(steps(frame.view.full for frame in measured if frame.pose.recognised))
        scene_from_frame = np.eye(3)
        for frame in waiting:
            view, pose = frame.view, frame.pose
            if pose.recognised:
                scene_from_frame = scene_from_frame @ rescaled(next(found), view.full.shape[:2], view.shape)
                pose = replace(pose, scene_from_frame=scene_from_frame, is_keyframe=False, error=None)
            yield Tracked(view, pose)
