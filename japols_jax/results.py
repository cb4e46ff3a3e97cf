"""What the pipeline hands back."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from japols_jax.geometry.projections import Surface
from japols_jax.model import Model
from japols_jax.mosaic import Mosaic

Status = Literal["ok", "bridged", "lost"]
Reason = Literal["plain", "unsteady", "blank", "dissolve", "unrecognised"]


@dataclass(frozen=True)
class Pose:
    """Where one frame lies. Matrices are 3x3 with determinant 1, in input pixels, and None where unknown."""

    scene: int
    """Counts from 0 and changes at a cut."""
    status: Status
    """`ok`: measured. `bridged`: estimated. `lost`: unknown."""
    previous_from_frame: np.ndarray | None
    scene_from_frame: np.ndarray | None
    """To the plane of the scene's reference frame. In a wide pan the third coordinate goes negative."""
    error: float | None = None
    """The median distance, in input pixels, by which tracked points miss the homography."""
    planar: bool = True
    """False where no homography fits the scene, as when driving forward."""
    reason: Reason | None = None
    """Why the status is not `ok`."""


@dataclass(frozen=True, eq=False)
class TrackedObject:
    """One object as one frame shows it, in input pixels."""

    id: int
    """From 1, in order of appearance. It is the same in every frame."""
    confidence: float
    """From 0 to 1: how strong the evidence of its track is."""
    left: int
    top: int
    mask: np.ndarray
    """bool: its pixels within its bounding box, whose first column and row are `left` and `top`."""

    @property
    def box(self) -> tuple[int, int, int, int]:
        """(left, top, width, height)."""
        return self.left, self.top, self.mask.shape[1], self.mask.shape[0]

    @property
    def slices(self) -> tuple[slice, slice]:
        """The box's rows and columns: `frame[slices][mask]` are the object's pixels."""
        return slice(self.top, self.top + self.mask.shape[0]), slice(self.left, self.left + self.mask.shape[1])

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def centre(self) -> np.ndarray:
        """The (x, y) centroid of its pixels."""
        counts = self.mask.sum(0), self.mask.sum(1)
        return np.array([count @ np.arange(len(count)) / count.sum() for count in counts]) + self.box[:2]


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
    objects: tuple[TrackedObject, ...] = ()
    """By id. Each pixel of `mask` belongs to exactly one."""
    kept: tuple[TrackedObject, ...] = ()
    """The objects that `only` or `keep` left in the picture. They are not in `mask`."""

    @property
    def labels(self) -> np.ndarray:
        """(H, W) int32: each pixel's object id, and 0 on background."""
        labels = np.zeros(self.mask.shape, np.int32)
        for found in self.objects:
            labels[found.slices][found.mask] = found.id
        return labels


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
    mosaic: Mosaic | None = None
    """What it was painted from. Its own surface is larger where the limit on pixels has shrunk the image."""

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
