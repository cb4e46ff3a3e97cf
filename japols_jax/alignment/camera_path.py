"""From the tracker's fixes to the camera's final path: loops closed, gaps bridged, input pixels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from japols_jax.alignment.loops import KeyframeGraph
from japols_jax.alignment.tracking import Fix, Tracked
from japols_jax.errors import InputError
from japols_jax.geometry.homography import normalised
from japols_jax.results import Pose
from japols_jax.shelf import Shelf

FEWEST_FRAMES = 3
LONGEST_BRIDGE = 15


class CameraPath:
    """Collects a clip's fixes as they stream past."""

    def __init__(self, close_loops: bool) -> None:
        self.size = self.shape = (0, 0)
        self._fixes: list[Fix] = []
        self._graphs: dict[int, KeyframeGraph] = {}
        self._shelf = Shelf() if close_loops else None

    def record(self, frames: Iterable[Tracked]) -> Iterator[Tracked]:
        for frame in frames:
            view, fix = frame.view, frame.fix
            self.size, self.shape = view.full.shape[:2], view.shape
            self._fixes.append(fix)
            if self._shelf and fix.scene_from_frame is not None:
                graph = self._graphs.setdefault(fix.scene, KeyframeGraph(self._shelf))
                if fix.is_keyframe or graph.is_due(view.index):
                    graph.add(view, fix.scene_from_frame, fix.error)
            yield frame

    def finish(self) -> list[Fix]:
        if len(self._fixes) < FEWEST_FRAMES:
            raise InputError(
                f"too few frames to tell what moves: give at least {FEWEST_FRAMES}, not {len(self._fixes)}"
            )
        if not any(fix.recognised for fix in self._fixes):
            raise InputError("no two frames show the same scene: give consecutive frames with some detail in them")
        corrections: dict[int, np.ndarray] = {}
        for graph in self._graphs.values():
            corrections |= graph.corrections(self.shape)
        fixes: list[Fix] = []
        correction = np.eye(3)
        for index, fix in enumerate(self._fixes):
            correction = corrections.get(index, np.eye(3) if fix.is_keyframe else correction)
            known = fix.scene_from_frame
            fixes.append(fix if known is None else replace(fix, scene_from_frame=correction @ known))
        return _bridged(fixes)


def _bridged(fixes: list[Fix]) -> list[Fix]:
    """Interpolate across short runs of lost frames within a scene."""
    known = [(index, fix.scene_from_frame) for index, fix in enumerate(fixes) if fix.scene_from_frame is not None]
    for (first, start), (last, end) in pairwise(known):
        if fixes[first].scene == fixes[last].scene and 1 < last - first <= LONGEST_BRIDGE + 1:
            step = np.linalg.solve(start, end) - np.eye(3)
            for index in range(first + 1, last):
                between = normalised(start @ (np.eye(3) + step * (index - first) / (last - first)))
                fixes[index] = replace(fixes[index], status="bridged", scene_from_frame=between)
    return fixes


def as_pose(fix: Fix, previous: Fix | None, frame_from_input: np.ndarray, scene_from_input: np.ndarray) -> Pose:
    """A fix in input pixels, given the resizings to the working size of its frame and of the reference frame."""
    here, step = fix.scene_from_frame, None
    if here is not None and previous and previous.scene == fix.scene and previous.scene_from_frame is not None:
        step = normalised(np.linalg.solve(previous.scene_from_frame @ frame_from_input, here @ frame_from_input))
    return Pose(
        fix.scene,
        fix.status,
        step,
        None if here is None else normalised(np.linalg.solve(scene_from_input, here @ frame_from_input)),
        None if fix.error is None else float(fix.error / frame_from_input[0, 0]),
        fix.planar,
    )


def as_poses(fixes: list[Fix], working_from_input: np.ndarray) -> list[Pose]:
    return [
        as_pose(fix, last, working_from_input, working_from_input)
        for last, fix in zip([None, *fixes], fixes, strict=False)
    ]
