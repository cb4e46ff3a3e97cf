"""How a rendered camera moves, and what its sensor adds."""

import cv2
import numpy as np
from numpy.random import Generator

from japols_jax.geometry.homography import Shape, centre, translation


def wander(rng: Generator, frames: int, period: float) -> np.ndarray:
    """(frames,) smooth random values of deviation near 1, which swing back and forth about every `period` frames."""
    rates = 2 * np.pi / period * rng.uniform(0.6, 1.5, (4, 1))
    return np.sin(rates * np.arange(frames) + rng.uniform(0, 2 * np.pi, (4, 1))).sum(0) / np.sqrt(2)


def lens(shape: Shape, focal: float) -> np.ndarray:
    """`pixel_from_camera` for a pinhole whose focal length is `focal` pixels."""
    return translation(*centre(shape)) @ np.diag([focal, focal, 1])


def rotation(yaw: float, pitch: float = 0.0, roll: float = 0.0) -> np.ndarray:
    """`world_from_camera` for x right, y down and z ahead. Positive radians look right, look down, roll clockwise."""
    about_x, about_y, about_z = (cv2.Rodrigues(axis)[0] for axis in np.diag([-pitch, yaw, roll]))
    return about_y @ about_x @ about_z


class Sensor:
    """Turns canvases into RGB frames with Gaussian noise of `noise` grey levels."""

    def __init__(self, rng: Generator, shape: Shape, noise: float) -> None:
        self.rng, self.size = rng, shape[0] * shape[1] * 3
        # Each frame takes a random stretch of one pool, since fresh noise would cost more than all the rest.
        self.pool = np.rint(noise * rng.standard_normal(2 * self.size + 2**18, np.float32)).astype(np.int8)

    @staticmethod
    def expose(canvas: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """The canvas's colours times the RGB `gain`, without noise."""
        return cv2.transform(cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB), np.diag(gain))

    def record(self, canvas: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """`expose`, with noise."""
        image, start = self.expose(canvas, gain), self.rng.integers(len(self.pool) - self.size)
        return cv2.add(image, self.pool[start : start + self.size].reshape(image.shape), dtype=cv2.CV_8U)
