"""Features of the motion that the camera does not explain, on a grid four times coarser than the working size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from japols_jax.geometry.homography import CELL, length, pixel_grid, rescaled
from japols_jax.tracking.poses import Tracked, linked, other_from_frame

FAR = 2
"""Flow is measured one frame back, for fast movers, and this many frames on, for slow ones."""

# The channels of a frame's motion features. All are int8, with 127 standing for 1.
# A pair holds the measure against the near neighbour in time, then against the far one.
NEAR_FLOW, FAR_FLOW = slice(0, 2), slice(2, 4)
UNEXPLAINED = slice(4, 6)
"""The flow's length against the frame's median."""
ALONG_CAMERA = slice(6, 8)
"""The flow's component along the camera's, which parallax makes positive on near things."""
FLOW_ERROR = slice(8, 10)
MEASURED = slice(10, 12)
FLOW_GAIN = slice(12, 14)
"""How much better the flow explains the neighbour than the camera alone does."""
CHANGE = slice(14, 18)
"""The lesser difference from the two neighbours, in each quarter of the cell."""
CAMERA_SPEED, MOVING, CARRIED_FORWARDS, CARRIED_BACKWARDS = 18, 19, 20, 21
OFF_EPIPOLAR, ALONG_EPIPOLAR = 22, 23
"""The far flow's components across and along its epipolar line. Parallax has only the second."""
RIGIDITY = 24
"""The same in every cell: how widely spread over the frame the flow is that follows those lines."""
CHANNELS = 25


@dataclass(frozen=True)
class MotionFeatures:
    """A frame with its motion."""

    tracked: Tracked
    channels: np.ndarray
    """(h/4, w/4, CHANNELS), zero where nothing could be measured."""
    followers: Sequence[Tracked] = ()
    """The frames after this one that a stride skips."""


def squash(pixels: np.ndarray) -> np.ndarray:
    """Lengths from a tenth of a pixel to 40, on a scale that fits [-1, 1]."""
    return np.arcsinh(pixels * 4) / 5.8


_CELLS_A_FRAME = np.sinh(np.arange(256).astype(np.int8) * np.float32(5.8 / 127)) / (4 * CELL)


def moving_share(channels: Any) -> Any:
    """float32 on the coarse grid, from 0 to 1: how surely a cell moves. It takes NumPy and JAX arrays alike."""
    return (channels[..., CARRIED_FORWARDS].astype(np.float32) + channels[..., CARRIED_BACKWARDS]) / 254


def mover_speed(channels: np.ndarray) -> float:
    """The mean speed of what moves, in pixels a frame, by whichever flow gives more. It is 0 if nothing does."""
    shares = moving_share(channels)
    moving = shares > 0.3
    cells = channels[moving].view(np.uint8)
    near, far = (length(_CELLS_A_FRAME[cells[:, flow].T]) for flow in (NEAR_FLOW, FAR_FLOW))
    return float(CELL * np.maximum(near, far / FAR) @ shares[moving] / (shares[moving].sum() + 1))


def positions_in(other: Tracked, frame: MotionFeatures) -> np.ndarray | None:
    """Where each cell of `frame` is in the coarse grid of `other`, by the camera's motion and its own."""
    if not linked(other.pose, frame.tracked.pose):
        return None
    coarse, gap = frame.channels.shape[:2], other.view.index - frame.tracked.view.index
    flow = frame.channels[..., NEAR_FLOW].view(np.uint16).copy().view(np.uint8)  # a pair at a time is quicker
    moved = pixel_grid(coarse) + cv2.LUT(flow, _CELLS_A_FRAME * gap)
    return cv2.perspectiveTransform(
        moved, rescaled(other_from_frame(other.pose, frame.tracked.pose), other.view.shape, coarse)
    )
