"""A frame with its pose, as the stages pass it on."""

from dataclasses import dataclass

import numpy as np

from japols_jax.imaging.views import View
from japols_jax.results import Status


@dataclass(frozen=True)
class FramePose:
    """One frame's place in the chain of keyframes, at the working size."""

    scene: int
    status: Status
    scene_from_frame: np.ndarray | None = None
    is_keyframe: bool = False
    error: float | None = None
    planar: bool = True
    recognised: bool = True
    """False for a frame, such as a black one, in which the scene could not be made out."""
    settled: bool = False
    """True once the pose is as good as a refinement against the model would make it."""
    chart: int | None = None
    """The chart that the frame was aligned in, if any."""
    take: int = 0
    """Frames that share it were followed from one to the next. There is no flow between separate photographs."""


@dataclass(frozen=True)
class Tracked:
    view: View
    pose: FramePose


def linked(a: FramePose, b: FramePose) -> bool:
    """Whether flow can be measured between two frames."""
    return a.recognised and b.recognised and (a.scene, a.take) == (b.scene, b.take)


def other_from_frame(other: FramePose, frame: FramePose) -> np.ndarray:
    assert other.scene_from_frame is not None and frame.scene_from_frame is not None
    return np.linalg.solve(other.scene_from_frame, frame.scene_from_frame)
