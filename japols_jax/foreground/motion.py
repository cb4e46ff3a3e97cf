"""Maps of the motion that the camera does not explain, on a grid four times coarser than the working size."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from japols_jax.alignment.tracking import Fix, Tracked
from japols_jax.geometry.homography import Shape, pixel_grid, rescaled, resize

CELL = 4

# The channels of a frame's motion maps. All are int8, with 127 standing for 1.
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
CHANNELS = 22


@dataclass(frozen=True)
class Moving:
    tracked: Tracked
    maps: np.ndarray
    """(h/4, w/4, CHANNELS), zero where nothing could be measured."""
    followers: Sequence[Tracked] = ()
    """The frames after this one that a stride skips."""


def coarse_shape(shape: Shape, cell: int = CELL) -> Shape:
    return -(-shape[0] // cell), -(-shape[1] // cell)


def squash(pixels: np.ndarray) -> np.ndarray:
    """Lengths from a tenth of a pixel to 40, on a scale that fits [-1, 1]."""
    return np.arcsinh(pixels * 4) / 5.8


_CELLS_A_FRAME = np.sinh(np.arange(256).astype(np.int8) * np.float32(5.8 / 127)) / (4 * CELL)


def optical_flow(grey: np.ndarray, other: np.ndarray, scale: int, spacing: int = 5) -> np.ndarray:
    """(h, w, 2): how far each pixel of `grey` has moved in `other`, by DIS down to pyramid level `scale`.

    Its 8x8 patches lie `spacing` pixels of that level apart. Up to 7; wider is quicker, but loses fast movers' edges.
    """
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    solver.setFinestScale(scale)
    solver.setGradientDescentIterations(4)
    solver.setPatchStride(spacing)
    return solver.calc(grey, other, None)


def displaced(offsets: np.ndarray, shape: Shape) -> np.ndarray:
    """The positions, for `pull`, of the pixels of `shape` when moved by `offsets`, which may be on a coarser grid."""
    return resize(offsets, shape) + pixel_grid(shape)


def pull(image: np.ndarray, positions: np.ndarray, kernel: int = cv2.INTER_LINEAR) -> np.ndarray:
    """`image` read at the (h, w, 2) `positions`."""
    return cv2.remap(image, positions, None, kernel, borderMode=cv2.BORDER_REPLICATE)


def unsuspected(maps: np.ndarray) -> np.ndarray:
    """uint8 on the coarse grid: 255 where no motion was found, falling to 1 on what moves."""
    return 255 - maps[..., CARRIED_FORWARDS].view(np.uint8) - maps[..., CARRIED_BACKWARDS].view(np.uint8)


def linked(a: Fix, b: Fix) -> bool:
    """Whether flow can be measured between two frames."""
    return a.recognised and b.recognised and (a.scene, a.take) == (b.scene, b.take)


def other_from_frame(other: Fix, frame: Fix) -> np.ndarray:
    assert other.scene_from_frame is not None and frame.scene_from_frame is not None
    return np.linalg.solve(other.scene_from_frame, frame.scene_from_frame)


def positions_in(other: Tracked, frame: Moving) -> np.ndarray | None:
    """Where each cell of `frame` is in the coarse grid of `other`, by the camera's motion and its own."""
    if not linked(other.fix, frame.tracked.fix):
        return None
    coarse, gap = frame.maps.shape[:2], other.view.index - frame.tracked.view.index
    moved = pixel_grid(coarse) + cv2.LUT(frame.maps[..., NEAR_FLOW].view(np.uint8), _CELLS_A_FRAME * gap)
    return cv2.perspectiveTransform(
        moved, rescaled(other_from_frame(other.fix, frame.tracked.fix), other.view.shape, coarse)
    )
