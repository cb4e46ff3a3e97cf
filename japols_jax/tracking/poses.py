"""A frame with its pose, as the stages pass it on."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from japols_jax.imaging.views import View
from japols_jax.results import Reason, Status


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
    aligned: np.ndarray | None = None
    """The `scene_from_frame` at which it fits that chart best, where that differs."""
    take: int = 0
    """Frames that share it were followed from one to the next. There is no flow between separate photographs."""
    reason: Reason | None = None
    doubtful: bool = False
    """True if a minority of the points gave the pose. It is fitted again once the movers are out of the scene."""
    take_from_frame: np.ndarray | None = None
    """For a frame that is lost, yet was followed from its neighbours: a pose that serves only to measure flow."""
    dissolved_from: int | None = None
    """For the first frame after a dissolve, the index at which that began."""

    @property
    def in_chart(self) -> np.ndarray | None:
        """The `scene_from_frame` at which to hold the frame against its chart."""
        return self.scene_from_frame if self.aligned is None else self.aligned

    def realigned(self, scene_from_frame: np.ndarray, single_chart: bool) -> "FramePose":
        """With a pose that was fitted to a chart.

        Under parallax each chart settles on a plane of its own, so the camera would seem to jump from one to the
        next. The measured pose therefore stays, unless there is one chart.
        """
        if single_chart:
            return replace(self, scene_from_frame=scene_from_frame, aligned=None)
        return replace(self, aligned=scene_from_frame)

    def refined(self, scene_from_frame: np.ndarray, single_chart: bool) -> "FramePose":
        """`realigned` by this frame's own pixels. A doubtful pose takes that correction, without the chart's offset."""
        assert self.scene_from_frame is not None and self.in_chart is not None
        corrected = self.scene_from_frame @ np.linalg.solve(self.in_chart, scene_from_frame)
        pose = replace(self, scene_from_frame=corrected) if self.doubtful else self
        return pose.realigned(scene_from_frame, single_chart)

    @property
    def followed(self) -> np.ndarray | None:
        """The pose among the frames of its take, unless there is nothing to see in it."""
        return self.scene_from_frame if self.recognised else self.take_from_frame


@dataclass(frozen=True)
class Tracked:
    view: View
    pose: FramePose


def linked(a: FramePose, b: FramePose) -> bool:
    """Whether flow can be measured between two frames."""
    return a.followed is not None and b.followed is not None and (a.scene, a.take) == (b.scene, b.take)


def other_from_frame(other: FramePose, frame: FramePose) -> np.ndarray:
    poses = [
        pose.take_from_frame if pose.scene_from_frame is None else pose.scene_from_frame for pose in (other, frame)
    ]
    assert poses[0] is not None and poses[1] is not None
    return cv2.solve(poses[0], poses[1])[1]  # in a fifth of NumPy's time
