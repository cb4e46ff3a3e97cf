"""What the pipeline hands back."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from japols_jax.geometry.projections import Surface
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
    seen: np.ndarray
    """(H, W) bool, false there."""
    path: np.ndarray
    """(frames of the scene, 2): where each frame's centre lies in the image, NaN for a lost frame."""
    surface: Surface
    """The image's geometry, over the same plane as `Pose.scene_from_frame`."""

    @property
    def projection(self) -> Literal["plane", "sphere"]:
        return self.surface.name

    def from_frame(self, points: ArrayLike, pose: Pose) -> np.ndarray:
        """Where (..., 2) points (x, y) of a frame of this scene lie in the image, or beyond its border.

        They are NaN for a lost frame, and beyond the horizon of a flat panorama.
        """
        points = np.asarray(points, float)
        return self.surface.pixels(np.insert(points, 2, 1, axis=-1) @ _placement(pose).T)

    def to_frame(self, points: ArrayLike, pose: Pose) -> np.ndarray:
        """The inverse of `from_frame`. Points are NaN for a lost frame, and behind the frame's camera."""
        rays = self.surface.rays(*np.moveaxis(np.asarray(points, float), -1, 0))
        mapped = rays @ (np.linalg.inv(_placement(pose)) @ self.surface.scene_from_rays).T
        return mapped[..., :2] / np.where(mapped[..., 2:] > 0, mapped[..., 2:], np.nan)


def _placement(pose: Pose) -> np.ndarray:
    return np.full((3, 3), np.nan) if pose.scene_from_frame is None else pose.scene_from_frame


@dataclass(frozen=True)
class Alignment:
    """The camera's motion through a clip."""

    poses: list[Pose]
    model: Model | None
    """What `panoramas` paints the mosaic from, unless none was asked for."""
