"""From the tracker's poses to the camera's final path: loops closed, gaps bridged, input pixels."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from japols_jax.errors import InputError
from japols_jax.geometry.homography import normalised
from japols_jax.results import Pose
from japols_jax.streams import Store, in_memory
from japols_jax.tracking.loops import KeyframeGraph
from japols_jax.tracking.poses import FramePose, Tracked

PERSISTENCE = 5
"""Parallax is reported where most frames within this many show it: a blurred or blocked frame fits badly too."""
LONGEST_BRIDGE = 15


class CameraPath:
    """Collects a clip's poses as they stream past."""

    def __init__(self, close_loops: bool, store: Store = in_memory) -> None:
        self.size = self.shape = (0, 0)
        self._poses: list[FramePose] = []
        self._graphs: dict[int, KeyframeGraph] = {}
        self._close_loops, self._store = close_loops, store

    def add(self, frame: Tracked) -> None:
        view, pose = frame.view, frame.pose
        self.size, self.shape = view.full.shape[:2], view.shape
        self._poses.append(pose)
        if self._close_loops and pose.scene_from_frame is not None:
            graph = self._graphs.setdefault(pose.scene, KeyframeGraph(self._store))
            if pose.is_keyframe or graph.is_due(view.index):
                graph.add(view, pose.scene_from_frame, pose.error)

    def finish(self, fewest: int = 2) -> list[FramePose]:
        if len(self._poses) < fewest:
            raise InputError(f"too few frames to tell what moves: give at least {fewest}, not {len(self._poses)}")
        if not any(pose.recognised for pose in self._poses):
            raise InputError("no two frames show the same scene: give consecutive frames with some detail in them")
        corrections: dict[int, np.ndarray] = {}
        for graph in self._graphs.values():
            corrections |= graph.corrections(self.shape)
        poses: list[FramePose] = []
        correction = np.eye(3)
        for index, pose in enumerate(self._poses):
            correction = corrections.get(index, np.eye(3) if pose.is_keyframe else correction)
            known = pose.scene_from_frame
            poses.append(pose if known is None else replace(pose, scene_from_frame=correction @ known))
        return _bridged(_without_dissolves(_with_lasting_parallax(poses)))


def _with_lasting_parallax(poses: list[FramePose]) -> list[FramePose]:
    warped = np.pad([not pose.planar for pose in poses], PERSISTENCE, "reflect")
    lasting = np.convolve(warped, np.ones(2 * PERSISTENCE + 1), "valid") > PERSISTENCE
    return [replace(pose, planar=not flag) for pose, flag in zip(poses, lasting, strict=True)]


def _without_dissolves(poses: list[FramePose]) -> list[FramePose]:
    """A blend of two scenes has a place in neither."""
    for end, began in enumerate([pose.dissolved_from for pose in poses]):
        for index in range(end if began is None else began, end):
            scene, followed = poses[index].scene, poses[index].followed
            poses[index] = FramePose(scene, "lost", recognised=False, reason="dissolve", take_from_frame=followed)
    return poses


def _bridged(poses: list[FramePose]) -> list[FramePose]:
    """Interpolate across short runs of lost frames within a scene."""
    known = [(index, pose.scene_from_frame) for index, pose in enumerate(poses) if pose.scene_from_frame is not None]
    for (first, start), (last, end) in pairwise(known):
        if poses[first].scene == poses[last].scene and 1 < last - first <= LONGEST_BRIDGE + 1:
            step = np.linalg.solve(start, end) - np.eye(3)
            for index in range(first + 1, last):
                between = normalised(start @ (np.eye(3) + step * (index - first) / (last - first)))
                poses[index] = replace(poses[index], status="bridged", scene_from_frame=between)
    return poses


def as_pose(
    pose: FramePose, previous: FramePose | None, frame_from_input: np.ndarray, scene_from_input: np.ndarray
) -> Pose:
    """A pose in input pixels, given the resizings to the working size of its frame and of the reference frame."""
    here, step = pose.scene_from_frame, None
    if here is not None and previous and previous.scene == pose.scene and previous.scene_from_frame is not None:
        step = normalised(np.linalg.solve(previous.scene_from_frame @ frame_from_input, here @ frame_from_input))
    return Pose(
        pose.scene,
        pose.status,
        step,
        None if here is None else normalised(np.linalg.solve(scene_from_input, here @ frame_from_input)),
        None if pose.error is None else float(pose.error / frame_from_input[0, 0]),
        pose.planar,
        pose.reason,
    )


def as_poses(poses: list[FramePose], working_from_input: np.ndarray) -> list[Pose]:
    return [
        as_pose(pose, last, working_from_input, working_from_input)
        for last, pose in zip([None, *poses], poses, strict=False)
    ]
