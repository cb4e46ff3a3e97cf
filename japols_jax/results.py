"""What the pipeline hands back."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from japols_jax.model import Model

Status = Literal["ok", "bridged", "lost"]


@dataclass(frozen=True)
class Pose:
    """Where one frame lies. Matrices are 3x3 with determinant 1, in input pixels, and None where unknown."""

    scene: int
    """Counts from 0 and changes at a cut."""
    status: Status
    """`ok`: measured. `bridged`: taken from the neighbours. `lost`: unknown."""
    previous_from_frame: np.ndarray | None
    scene_from_frame: np.ndarray | None
    """To the plane of the scene's reference frame. In a wide pan the third coordinate goes negative."""
    error: float | None = None
    """The median distance, in input pixels, by which tracked points miss the homography."""
    planar: bool = True
    """False where no homography fits the scene, as when driving forward."""


@dataclass(frozen=True)
class Separation:
    """One frame, split into what moves and what stays."""

    frame: np.ndarray
    """(H, W, 3) uint8, the input."""
    mask: np.ndarray
    """(H, W) bool, true on foreground."""
    background: np.ndarray | None
    """(H, W, 3) uint8, the frame without its foreground; None unless asked for."""
    pose: Pose


@dataclass(frozen=True)
class Panorama:
    """One scene without its foreground."""

    image: np.ndarray
    """(H, W, 3) uint8, black where the camera never looked."""
    path: np.ndarray
    """(frames of the scene, 2): where each frame's centre lies in the image, NaN for a lost frame."""
    projection: Literal["plane", "sphere"]


@dataclass(frozen=True)
class Alignment:
    """The camera's motion through a clip."""

    poses: list[Pose]
    model: Model | None
    """What `panoramas` paints the mosaic from, unless none was asked for."""
