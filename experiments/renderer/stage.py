"""The geometry and scenery of a layered clip: a ground plane and a backdrop, seen by a camera that moves.

Stage coordinates are the pixels of a reference view, counted from its centre. A point's nearness is its inverse depth.
Moving the camera adds `nearness * parallax` to the point (x, y, 1), and turning it applies one homography to all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from japols_jax.geometry.homography import Shape, corners, pixel_grid, transform_points, translation
from japols_jax.imaging.resampling import resize
from japols_jax.synthetic import textures
from japols_jax.synthetic.camera import lens, rotation, wander
from japols_jax.synthetic.sprites import opaque, placement
from japols_jax.synthetic.textures import log_uniform


@dataclass(frozen=True)
class Stage:
    shape: Shape
    focal: float  # pixels
    horizon: float  # the row at which the ground would have nearness 0
    base: float  # the row at which the ground meets the backdrop
    feet: float  # the row at which the ground has nearness 1

    @property
    def ground(self) -> np.ndarray:
        """The ground's nearness, as a linear function of (x, y, 1)."""
        return np.array([0, 1, -self.horizon]) / (self.feet - self.horizon)

    @property
    def overhead(self) -> bool:
        """Whether the camera looks down so steeply that figures lie along their paths instead of standing."""
        return self.feet - self.horizon > 6 * self.shape[0]

    @property
    def axes(self) -> np.ndarray:
        """Columns: unit steps to the right, away along the ground, and up, in (x, y, 1) times depth."""
        slope = np.hypot(self.horizon, self.focal)
        return np.array([[slope, 0, 0], [0, self.horizon, -self.focal], [0, 1, self.horizon / self.focal]]) / slope

    def nearness(self, row: np.ndarray | float) -> np.ndarray:
        """The nearness of the ground or the backdrop, whichever shows in that row."""
        return (np.maximum(row, self.base) - self.horizon) / (self.feet - self.horizon)


def random_stage(rng: Generator, shape: Shape, feet: float) -> Stage:
    """A level view, mostly, and otherwise one from above that has no backdrop in it."""
    height, focal = shape[0], max(shape) * log_uniform(rng, 0.8, 2.5)
    if rng.random() < 0.33:
        drop = height * log_uniform(rng, 1.7, 20)
        return Stage(shape, focal, feet - drop, feet - 1.6 * height, feet)
    drop = height * log_uniform(rng, 0.2, 1.3)
    return Stage(shape, focal, feet - drop, feet - drop * rng.uniform(0.2, 0.95), feet)


def road_stage(rng: Generator, shape: Shape) -> Stage:
    """A level view along a road, whose backdrop is far away."""
    horizon = shape[0] * rng.uniform(-0.2, 0.15)
    drop = 0.6 * (shape[0] / 2 - horizon)
    return Stage(
        shape, max(shape) * rng.uniform(0.7, 1.3), horizon, horizon + drop * rng.uniform(0.03, 0.12), horizon + drop
    )


@dataclass(frozen=True)
class Take:
    parallax: np.ndarray  # (frames, 3)
    frame_from_stage: np.ndarray  # (frames, 3, 3), for points at infinity

    def project(self, stage_from_plane: np.ndarray, nearness: np.ndarray) -> np.ndarray:
        """(frames, 3, 3) `frame_from_plane`, for a plane whose nearness is a linear function of its (x, y, 1)."""
        return self.frame_from_stage @ (stage_from_plane + self.parallax[:, :, None] * nearness[..., None, :])


def _effort(rng: Generator, frames: int) -> np.ndarray:
    """Distance covered at an uneven speed near 1 a frame, counted from the middle of the clip."""
    distance = np.cumsum(1 + log_uniform(rng, 0.03, 0.7) * wander(rng, frames, 50))
    return distance - distance[frames // 2]


def _translate(rng: Generator, stage: Stage, frames: int, subject: np.ndarray | None) -> np.ndarray:
    """The parallax of a camera that goes sideways, forwards or along with its subject, bobbing as it does."""
    nearest = float(stage.nearness(0.7 * stage.shape[0]))
    speed, heading = (
        min(log_uniform(rng, 0.25, 10), 20 / nearest),
        rng.choice([0, np.pi, -np.pi / 2, *rng.uniform(0, 7, 2)]),
    )
    distance = speed * _effort(rng, frames)
    forward = distance * np.sin(heading) / max(stage.feet - stage.horizon, stage.shape[1] / 2)
    forward /= max(abs(forward).max() * nearest / 0.5, 1)
    parallax = forward[:, None] * (0, stage.horizon, 1)
    if subject is not None and rng.random() < 0.4:
        parallax[:, 0] = (subject[frames // 2, 0] - subject[:, 0]) * rng.uniform(0.3, 1) / max(nearest / 2, 1)
    else:
        parallax[:, 0] = distance * np.cos(heading)
    parallax[:, 1] += min(speed, 2) * rng.random() * wander(rng, frames, 16)
    return parallax


def random_take(rng: Generator, stage: Stage, frames: int, subject: np.ndarray | None) -> Take:
    """A camera path. It follows `subject`, (frames, 3) of x, y and nearness, if there is one."""
    if subject is None and rng.random() < 0.25:
        return Take(np.zeros((frames, 3)), np.tile(lens(stage.shape, 1), (frames, 1, 1)))
    translates = rng.random() < (0.75 if stage.overhead else 0.5)
    parallax = _translate(rng, stage, frames, subject) if translates else np.zeros((frames, 3))
    gaze = np.zeros((frames, 2))
    if subject is not None:
        seen = np.c_[subject[:, :2], np.ones(frames)] + subject[:, 2:] * parallax
        gaze = cv2.blur(seen[:, :2] / seen[:, 2:], (1, 7), borderType=cv2.BORDER_REPLICATE)
        gaze = (gaze - gaze[frames // 2]) * (rng.uniform(0.8, 1.05), rng.uniform(0.2, 1))
    elif rng.random() < 0.5:
        direction = rng.choice([0, np.pi]) + rng.normal(0, 0.25)
        gaze = log_uniform(rng, 0.3, 20) * _effort(rng, frames)[:, None] * (np.cos(direction), np.sin(direction))
    roll, zoom = np.zeros(frames), np.ones(frames)
    if translates or gaze.any() or rng.random() < 0.6:
        tremor = log_uniform(rng, 0.05, 3) if rng.random() < 0.85 else rng.uniform(2, 9)
        sway = log_uniform(rng, 0.5, 8)
        hand = np.stack([tremor * wander(rng, frames, 5) + sway * wander(rng, frames, 40) for _ in range(3)], -1)
        gaze, roll = gaze + hand[:, :2], hand[:, 2] / stage.focal
        roll += (rng.random() < 0.15) * rng.normal(0, 0.15 / frames) * _effort(rng, frames)
        zoom = np.exp((rng.random() < 0.2) * rng.uniform(-0.5, 0.5) / frames * _effort(rng, frames))
    # A wide sweep gets a long lens, so that the flat scenery is never seen edge on.
    focal = max(stage.focal, 3 * abs(gaze).max())
    angles = np.c_[np.arctan(gaze / focal), roll]
    views = [
        lens(stage.shape, focal * factor) @ rotation(*turn).T @ placement(0, 0, scale=1 / focal)
        for turn, factor in zip(angles, zoom, strict=True)
    ]
    return Take(parallax, np.array(views))


def drive(rng: Generator, stage: Stage, frames: int) -> Take:
    """A camera that goes ahead, drifts in its lane and shakes a little."""
    forward = 0.2 - log_uniform(rng, 0.015, 0.11) * np.sqrt(24 / frames) * (np.arange(frames) - frames // 2 + 8)
    shake = log_uniform(rng, 0.05, 1.5) * np.stack([wander(rng, frames, 8) for _ in range(2)], -1)
    shake[:, 0] += log_uniform(rng, 1, 25) * wander(rng, frames, 200)
    views = [lens(stage.shape, 1) @ translation(*offset) for offset in shake]
    parallax = forward[:, None] * (rng.normal(0, 0.02 * stage.shape[1]), stage.horizon, 1)
    parallax[:, 0] += log_uniform(rng, 2, 30) * wander(rng, frames, 100)
    return Take(parallax, np.array(views))


def photograph(rng: Generator, shape: Shape, photos: Sequence[np.ndarray]) -> np.ndarray:
    """Part of a photograph, upright and in its own colours, so that real things are seen to stand still."""
    photo = photos[int(rng.integers(len(photos)))]
    scale = min(max(np.divide(shape, photo.shape[:2])) * rng.uniform(1, 1.8), 1.3)
    photo = resize(photo, [int(side * scale) + 1 for side in photo.shape[:2]], antialias=True)[
        :, :: rng.choice([-1, 1])
    ]
    photo = np.pad(photo, [(0, max(shape[axis] - photo.shape[axis], 0)) for axis in (0, 1)] + [(0, 0)], "reflect")
    top, left = rng.integers(np.subtract(photo.shape[:2], shape) + 1)
    return photo[top : top + shape[0], left : left + shape[1]] / np.float32(255)


def _patchwork(rng: Generator, shape: Shape, base: np.ndarray, photos: Sequence[np.ndarray], bare: float) -> np.ndarray:
    """A surface with bands and panels of other surfaces on it. Each is featureless with probability `bare`."""

    def surface(size: Shape, tone: np.ndarray | None) -> np.ndarray:
        return textures.plain(rng, size, tone) if rng.random() < bare else textures.texture(rng, size, photos, tone)

    if len(photos) and rng.random() > 0.7 + bare / 2:
        return photograph(rng, shape, photos)
    image = surface(shape, base)
    for _ in range(rng.integers(5) if bare < 1 else 0):
        height = int(shape[0] * rng.uniform(0.05, 0.5)) + 2
        width = shape[1] if rng.random() < 0.4 else int(shape[1] * rng.uniform(0.05, 0.4)) + 2
        top, left = rng.integers(shape[0] - height + 1), rng.integers(shape[1] - width + 1)
        part = image[top : top + height, left : left + width]
        inset = np.minimum.outer(*(np.bartlett(side + 2)[1:-1] * side / 2 for side in (height, width)))
        if rng.random() < 0.6:
            inset -= min(height, width) / 9 * (1.5 + textures.fractal_noise(rng, (height, width), 64, 0.6))
        tone = (base + textures.colour(rng, 0.3)) / 2 if rng.random() < 0.5 else None
        part[:] = textures.blend(part, surface((height, width), tone), inset / log_uniform(rng, 1, 8))
    return image


class Scenery:
    """The ground and the backdrop of a take, painted side by side on one canvas in stage coordinates."""

    def __init__(
        self,
        rng: Generator,
        stage: Stage,
        take: Take,
        tones: Sequence[np.ndarray],
        photos: Sequence[np.ndarray],
        bare: bool,
        paved: bool,
    ) -> None:
        """`bare` scenery is next to featureless, like sky, snow or a wall. If it is `paved`, the ground is."""
        self.stage = stage
        backdrop = np.array([0, 0, stage.nearness(stage.base)])
        self.stage_from_frame = [np.linalg.inv(take.project(np.eye(3), plane)) for plane in (backdrop, stage.ground)]
        seen = transform_points(np.concatenate(self.stage_from_frame), corners(stage.shape)).reshape(-1, 2)
        reach = np.array(stage.shape[::-1]) * (1.3, 0.8)
        low, high = np.clip([np.nanmin(seen, 0) - 2, np.nanmax(seen, 0) + 2], -reach, reach).astype(int).tolist()
        self.canvas_from_stage = translation(-low[0], -low[1])
        self.rows = np.arange(low[1], high[1])
        width, split = high[0] - low[0], int((self.rows < stage.base).sum())
        parts = []
        if split:
            parts.append(self._backdrop(rng, (max(split, 8), width), tones[0], photos, bare)[-split:])
        if split < len(self.rows):
            size = max(len(self.rows) - split, 8), width
            flat = _patchwork(rng, size, tones[1], photos, 1 if bare or paved else 0.25)
            parts.append(self._foreshortened(rng, flat, self.rows[split:]))
        self.canvas = opaque(np.concatenate(parts))

    @staticmethod
    def _backdrop(
        rng: Generator, shape: Shape, tone: np.ndarray, photos: Sequence[np.ndarray], bare: bool
    ) -> np.ndarray:
        image = _patchwork(rng, shape, tone, photos, 1 if bare else 0.15)
        if rng.random() < 0.55:
            return image
        sky, haze = textures.sky(rng, shape, rng.random() ** 3), rng.uniform(0, 0.5)
        outline = textures.fractal_noise(rng, (1, shape[1]), 128, rng.uniform(0.4, 0.8))
        if rng.random() < 0.3:
            outline = outline.round()
        skyline = shape[0] * (rng.uniform(0.2, 0.9) + rng.uniform(0.03, 0.2) * outline)
        return textures.blend(sky, image * (1 - haze) + 0.7 * haze, np.arange(shape[0])[:, None] - skyline)

    def _foreshortened(self, rng: Generator, flat: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The texture with detail that shrinks into the distance, though never so far that it is lost."""
        step = 1 / np.clip(self.stage.nearness(rows), 0.55, 1.6).astype(np.float32)[:, None]
        middle = flat.shape[1] / 2
        x = (np.arange(flat.shape[1], dtype=np.float32) - middle) * step + middle
        y = np.cumsum(step * (1 if self.stage.overhead else rng.uniform(1, 2.2)), 0) + np.zeros_like(x)
        return cv2.remap(flat, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)

    def view(self, index: int) -> np.ndarray:
        """The canvas as frame `index` sees it."""
        backdrop, ground = (
            cv2.warpPerspective(
                self.canvas,
                self.canvas_from_stage @ matrices[index],
                self.stage.shape[::-1],
                flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR,
                borderMode=cv2.BORDER_REFLECT,
            )
            for matrices in self.stage_from_frame
        )
        base_line = np.array([[0, 1, -self.stage.base]]) @ self.stage_from_frame[0][index]
        below = cv2.transform(pixel_grid(self.stage.shape), base_line) > 0
        return cv2.copyTo(ground, below.view(np.uint8), backdrop)
