"""Clips from a camera that turns on the spot in a painted landscape, with exact masks, backgrounds and motion."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from japols_jax.geometry.homography import Shape, normalised
from japols_jax.synthetic import figures
from japols_jax.synthetic.camera import Sensor, lens, rotation, wander
from japols_jax.synthetic.landscape import Landscape
from japols_jax.synthetic.sprites import Figure, Puppet, Wardrobe, area, placement

_PAINTS = np.array([(190, 45, 40), (40, 80, 170), (35, 45, 85), (130, 40, 55), (70, 135, 195), (120, 65, 40)])


@dataclass(frozen=True)
class _Shot:
    frames: int = 60  # the default length
    degrees: float = 0.0  # how far the camera turns
    shake: float = 0.0012  # deviation of the hand's tremor, in radians
    drift: float = 0.02  # deviation of the exposure, as a share
    noise: float = 2.0  # deviation of the sensor's noise, in grey levels
    view: float = 60.0  # degrees along the longer side


_SHOTS = {
    "jitter": _Shot(shake=0.0068, noise=4.9),
    "pan": _Shot(frames=90, degrees=100),
    "zoom": _Shot(),
    "circle": _Shot(frames=240, degrees=400),
    "still": _Shot(shake=0, drift=0),
    "empty": _Shot(degrees=20, shake=0.003),
    "swarm": _Shot(shake=0.003),
    "pause": _Shot(shake=0.003),
    "follow": _Shot(degrees=70),
    "revisit-train": _Shot(degrees=60),
    "revisit-test": _Shot(degrees=60),
    "narrow-pan": _Shot(frames=90, degrees=40, view=20),
}
KINDS = tuple(_SHOTS)


@dataclass(frozen=True)
class MaskedClip:
    frames: np.ndarray  # (n, height, width, 3) uint8 RGB
    masks: np.ndarray  # (n, height, width) bool: more than half of the pixel is foreground


@dataclass(frozen=True)
class RenderedClip(MaskedClip):
    clean: np.ndarray  # the frames without foreground and without noise
    scene_from_frame: np.ndarray  # (n, 3, 3) at determinant 1; the scene is the plane of the first frame


class RenderedFrame(NamedTuple):
    """One frame's entry in each field of `RenderedClip`."""

    frame: np.ndarray
    mask: np.ndarray
    clean: np.ndarray
    scene_from_frame: np.ndarray


class _Actor:
    """A figure `height` tall, with its feet `level` below the camera, in units of its distance from the camera."""

    def __init__(self, figure: Figure, height: float, level: float, azimuth: np.ndarray, focal: float) -> None:
        self.puppet, self.height, self.level, self.azimuth = Puppet(figure, height * focal), height, level, azimuth
        steps = np.diff(azimuth, prepend=azimuth[0])
        self.travel = np.cumsum(abs(steps)) / height
        self.facing = np.where(np.append(steps[1:], steps[-1]) < 0, -1, 1)

    def paint(self, canvas: np.ndarray, pixel_from_ray: np.ndarray, index: int) -> None:
        stand = placement(0, self.level, scale=self.height) @ np.diag([self.facing[index], 1, 1])
        image_from_figure = pixel_from_ray @ rotation(self.azimuth[index]) @ stand
        # A figure beside or behind the camera has no sensible projection, and is out of view anyway.
        if image_from_figure[2, 2] > 0.5 and (
            patch := self.puppet.draw(image_from_figure, self.travel[index], canvas.shape[:2])
        ):
            patch.paste(canvas)


def _wardrobe(rng: Generator) -> Wardrobe:
    return Wardrobe(rng, lambda: rng.choice(_PAINTS) / 255 * rng.uniform(0.8, 1.1))


def _patrol(rng: Generator, clock: np.ndarray, speed: float, reach: float) -> np.ndarray:
    """Back and forth within `reach` of 0 at a steady `speed`, passing near 0 half-way through."""
    phase = (clock - clock[-1] / 2) * speed * rng.choice([-1, 1]) / reach + rng.uniform(-0.3, 0.3)
    return reach * 2 / np.pi * np.arcsin(np.sin(np.pi / 2 * phase))


def _cast(kind: str, rng: Generator, yaw: np.ndarray, shape: Shape, focal: float, view: float) -> list[_Actor]:
    """The movers, from far to near."""
    frames, wardrobe = len(yaw), _wardrobe(rng)
    half_width, half_height = shape[1] / (2 * focal), shape[0] / (2 * focal)
    if kind == "empty":
        return []
    if kind == "follow":
        figure = figures.vehicle(rng, wardrobe)
        height = np.sqrt(4 * half_width * half_height / 3 / area(figure))
        return [_Actor(figure, height, 0.62 * height, yaw + 0.02 * wander(rng, frames, 50), focal)]

    # Maker, silhouette's side as a share of the frame's, and the feet's place between mid-frame and its bottom.
    roles: list[tuple[Callable[[Generator, Wardrobe], Figure], float, float]]
    roles = [(figures.animal, 0.039, 0.02), (figures.vehicle, 0.046, 0.25), (figures.walker, 0.084, 0.85)]
    if kind == "swarm":
        makers = (figures.ball, figures.vehicle, figures.animal, figures.blob, figures.vehicle, figures.ball)
        roles = [(maker, 0.045, 0.24 * row - 0.35) for row, maker in enumerate(makers)]
    elif kind.startswith("revisit"):
        roles = [(figures.animal, 0.08, 0.1), (figures.walker, 0.1, 0.88)]
    elif kind != "jitter":
        roles = [(figures.animal, 0.08, 0.1), (figures.vehicle, 0.13, 0.42), (figures.walker, 0.1, 0.88)]
    sweep = np.ptp(yaw)
    stations = min(int(sweep / view + 1.5), 6)
    # Fast enough to uncover the ground behind it in the frames that see it.
    speed = np.clip(0.4 * (1 + sweep / view) / frames, 0.004, 0.025) * half_width / 0.577
    actors = []
    for row, (maker, side, level) in enumerate(roles):
        for station in range(stations):
            figure, clock = maker(rng, wardrobe), np.arange(frames, dtype=float)
            height = 2 * side * np.sqrt(half_width * half_height / area(figure))
            if kind == "swarm" and row == 0:
                height = 12 / focal
            if kind == "pause" and row == 1:
                clock = 2.5 * (clock - np.clip(clock - 0.2 * frames, 0, 0.6 * frames))
            home = yaw.min() + min(sweep, 2 * np.pi) * (station + (row + 0.5) / len(roles)) / stations
            home += rng.uniform(-0.25, 0.25) * half_width
            azimuth = home + _patrol(rng, clock, speed * rng.uniform(0.9, 1.3), 0.5 * half_width)
            actors.append(_Actor(figure, height, level * half_height, azimuth, focal))
    return actors


def _parked(seed: int, azimuth: float, frames: int, focal: float) -> _Actor:
    rng = np.random.default_rng(seed)
    return _Actor(figures.vehicle(rng, _wardrobe(rng)), 0.085, 0.17, np.full(frames, azimuth), focal)


def _path(kind: str, rng: Generator, frames: int, degrees: float) -> tuple[np.ndarray, np.ndarray]:
    """The intended yaw, and the (frames, 3) yaw, pitch and roll of the hand that holds the camera."""
    progress, shake = np.linspace(-0.5, 0.5, frames), _SHOTS[kind].shake
    yaw = np.radians(degrees) * progress
    angles = np.stack([shake * (rng.normal(0, 0.8, frames) + 2 * wander(rng, frames, 25)) for _ in range(3)], -1)
    if kind == "revisit-test":
        yaw *= -0.8
        angles[:, 1:] += np.stack([0.02 * np.sin(7 * progress), 0.06 * progress], -1)
    angles[:, 0] += yaw
    return yaw, angles


def stream(
    kind: str, *, frames: int | None = None, shape: Shape = (360, 640), seed: int = 0, degrees: float | None = None
) -> Iterator[RenderedFrame]:
    """The frames of `render`, one at a time, for clips that are too long to hold."""
    if kind not in _SHOTS:
        raise ValueError(f"expected one of the kinds {', '.join(KINDS)}, got {kind!r}")
    shot = _SHOTS[kind]
    frames = shot.frames if frames is None else frames
    if frames < 1 or min(shape) < 16:
        raise ValueError(f"expected at least 1 frame of 16x16 pixels, got {frames} of shape {shape}")
    return _film(kind, frames, shape, seed, shot.degrees if degrees is None else degrees)


def _film(kind: str, frames: int, shape: Shape, seed: int, degrees: float) -> Iterator[RenderedFrame]:
    shot = _SHOTS[kind]
    view = np.radians(shot.view)
    focal = round(0.5 / math.tan(view / 2), 3) * max(shape)
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    yaw, angles = _path(kind, rng, frames, degrees)
    zoom = np.geomspace(0.75, 0.75 * 2.5, frames) if kind == "zoom" else np.ones(frames)
    gains = 1 + shot.drift * wander(rng, frames, 45)[:, None] * np.ones(3)
    actors = _cast(kind, rng, yaw, shape, focal, view)
    parked = _parked(seed, -0.2, frames, focal) if kind.startswith("revisit") else None
    if kind == "revisit-test":
        gains *= (0.86, 0.83, 0.79)
        actors.insert(0, _parked(seed, 0.22, frames, focal))
    landscape, sensor = Landscape(seed, focal), Sensor(rng, shape, shot.noise)
    lenses = [lens(shape, focal * factor) for factor in zoom]
    scene_from_ray = lenses[0] @ rotation(*angles[0]).T

    for index, (pixel_from_camera, gain) in enumerate(zip(lenses, gains, strict=True)):
        pixel_from_ray = pixel_from_camera @ rotation(*angles[index]).T
        ray_from_pixel = np.linalg.inv(pixel_from_ray)
        canvas = landscape.view(ray_from_pixel, shape)
        learnt = canvas.copy()
        if parked:
            parked.paint(learnt, pixel_from_ray, index)
            if kind == "revisit-train":
                canvas[..., :3] = learnt[..., :3]
            else:
                canvas[..., 3] = learnt[..., 3]
        for actor in actors:
            actor.paint(canvas, pixel_from_ray, index)
        scene_from_frame = normalised(scene_from_ray @ ray_from_pixel)
        yield RenderedFrame(
            sensor.record(canvas, gain), canvas[..., 3] > 127, sensor.expose(learnt, gain), scene_from_frame
        )


def render(
    kind: str, *, frames: int | None = None, shape: Shape = (360, 640), seed: int = 0, degrees: float | None = None
) -> RenderedClip:
    """A clip of `frames` frames (by default 60; 90 for a pan, 240 for a circle) of `shape` (height, width).

    `seed` picks the place, which is the same for every kind and shape. The view is 60 degrees along the longer side,
    and `degrees` replaces the angle through which the camera turns.

    | kind | what happens |
    |---|---|
    | jitter | strong shake and noise, three small movers |
    | pan, circle | the camera turns through 100 or 400 degrees |
    | narrow-pan | it turns through 40 degrees, with a view of only 20 |
    | zoom | it zooms in 2.5 times |
    | still | it stands on a tripod, at a fixed exposure |
    | empty | it turns through 20 degrees and nothing moves |
    | swarm | six small movers, the topmost a ball 12 pixels across |
    | pause | a vehicle stands for the middle 60% of the clip, and stays in the masks |
    | follow | the camera follows a vehicle that fills a third of the frame |
    | revisit-train | a pan of 60 degrees past a parked vehicle, which is background |
    | revisit-test | another path and exposure; the vehicle's new and old place are masked; `clean` has the old |
    """
    rendered = stream(kind, frames=frames, shape=shape, seed=seed, degrees=degrees)
    return RenderedClip(*(np.stack(field) for field in zip(*rendered, strict=True)))
