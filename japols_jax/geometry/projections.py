"""The projections of a scene onto a picture: a plane, or longitude and latitude."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

from japols_jax.geometry.homography import Shape, translation


@dataclass(frozen=True)
class Plane:
    """A flat picture, in which pixel (x, y) shows the ray (x, y, 1)."""

    name: ClassVar[Literal["plane"]] = "plane"
    shape: Shape
    scene_from_rays: np.ndarray

    def rays(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The (..., 3) rays of the pixels at `x` and `y`, which broadcast, in their type."""
        rays = np.ones((*np.broadcast_shapes(x.shape, y.shape), 3), x.dtype)
        rays[..., 0], rays[..., 1] = x, y
        return rays

    def pixels(self, points: np.ndarray) -> np.ndarray:
        """The (..., 2) positions of homogeneous points of the scene, NaN behind the picture."""
        rays = points @ np.linalg.inv(self.scene_from_rays).T
        return rays[..., :2] / np.where(rays[..., 2:] > 0, rays[..., 2:], np.nan)

    def window(self, shape: Shape, left: float = 0, top: float = 0, step: float = 1) -> Self:
        """A picture of `shape` whose pixel (x, y) is this one's (left + step x, top + step y)."""
        here_from_window = translation(left, top) @ np.diag([step, step, 1])
        return replace(self, shape=shape, scene_from_rays=self.scene_from_rays @ here_from_window)


@dataclass(frozen=True)
class Sphere:
    """An equirectangular picture: longitude across and latitude down, with the ray (0, 0, 1) at the pixel `origin`."""

    name: ClassVar[Literal["sphere"]] = "sphere"
    shape: Shape
    scene_from_rays: np.ndarray
    origin: tuple[float, float]
    pixels_per_radian: float

    def rays(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        across, down = (
            (at - float(zero)) / float(self.pixels_per_radian) for at, zero in zip((x, y), self.origin, strict=True)
        )
        rays = np.empty((*np.broadcast_shapes(x.shape, y.shape), 3), x.dtype)
        rays[..., 0], rays[..., 2] = np.sin(across) * np.cos(down), np.cos(across) * np.cos(down)
        rays[..., 1] = np.sin(down)
        return rays

    def pixels(self, points: np.ndarray) -> np.ndarray:
        x, y, z = np.moveaxis(points @ np.linalg.inv(self.scene_from_rays).T, -1, 0)
        return np.stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))], -1) * self.pixels_per_radian + self.origin

    def window(self, shape: Shape, left: float = 0, top: float = 0, step: float = 1) -> Self:
        origin = (self.origin[0] - left) / step, (self.origin[1] - top) / step
        return replace(self, shape=shape, origin=origin, pixels_per_radian=self.pixels_per_radian / step)


Surface = Plane | Sphere
Projection = Literal["auto", "plane", "sphere"]
