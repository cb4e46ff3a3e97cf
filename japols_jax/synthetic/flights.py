"""Flights over flat ground with traffic, and their exact camera motion."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from japols_jax.geometry.homography import Shape, centre, inside, lattice, normalised, transform_points, translation
from japols_jax.imaging.resampling import resize
from japols_jax.synthetic import textures
from japols_jax.synthetic.textures import log_uniform

# Lengths and speeds below are in ground units: the pixels of a frame whose shorter side is this long.
_LINES = 720
_LANDMARK_INTERVAL = 30
_BOX = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


@dataclass(frozen=True)
class Flight:
    frames: np.ndarray
    """(n, H, W, 3) uint8 RGB."""
    scene_from_frame: np.ndarray
    """(n, 3, 3), exact, to the pixels of the first frame."""
    landmarks: np.ndarray
    """Rows `frame1 x1 y1 frame2 x2 y2` of ground points, 30 frames apart, or end to end in a shorter flight."""


@dataclass(frozen=True)
class _Vehicle:
    parts: np.ndarray
    """(2, 4, 2): the body's and the cabin's corners at frame 0, in ground units."""
    colours: list[list[float]]
    velocity: np.ndarray


def render_flight(
    seed: int,
    photos: Sequence[np.ndarray] = (),
    *,
    frames: int = 61,
    shape: Shape = (720, 1280),
    rough: bool = False,
    traffic: bool = True,
    compressed: bool = False,
) -> Flight:
    """A drone that drifts, turns, climbs, tilts and shakes, at 30 frames a second.

    The ground is one of the uint8 RGB `photos`, or a patchwork of textures when there are none. `traffic` adds
    vehicles, down to a fifth of a pixel a frame at 720p. `rough` adds haze, and blur and exposure that change.
    `compressed` passes the frames through H.264, whose errors follow the motion as no added noise does; it needs
    even sides. Flights of one seed share their ground and path, whatever these three options are.
    """
    if frames < 2 or min(shape) < 16 or (compressed and (shape[0] % 2 or shape[1] % 2)):
        raise ValueError(f"expected at least 2 frames of 16x16, with even sides if compressed; got {frames} of {shape}")
    ground_rng, path_rng, traffic_rng, camera_rng = np.random.default_rng(seed).spawn(4)
    ground, photo_from_ground = _ground(ground_rng, photos, min(shape) / _LINES)
    ground_from_frame = _path(path_rng, frames, shape)
    vehicles = _traffic(traffic_rng, ground_from_frame, shape) if traffic else []

    images = np.empty((frames, *shape, 3), np.uint8)
    for index, pose in enumerate(ground_from_frame):
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        cv2.warpPerspective(ground, photo_from_ground @ pose, shape[::-1], images[index], flags, cv2.BORDER_REFLECT)
        _draw(images[index], vehicles, index, np.linalg.inv(pose))
    _degrade(camera_rng, images, rough)
    if compressed:
        compress(images, quality=int(camera_rng.integers(24, 33) if rough else camera_rng.integers(18, 29)))
    scene_from_frame = normalised(np.linalg.inv(ground_from_frame[0]) @ ground_from_frame)
    return Flight(images, scene_from_frame, _landmarks(scene_from_frame, shape))


def _ground(rng: Generator, photos: Sequence[np.ndarray], pixels_per_unit: float) -> tuple[np.ndarray, np.ndarray]:
    """An image no finer than the frames, so that warping does not alias, and `image_from_ground`."""
    image = photos[int(rng.integers(len(photos)))] if len(photos) else _patchwork(rng)
    scale = log_uniform(rng, 0.45, 1.3)
    if scale > pixels_per_unit:
        image = resize(image, tuple(max(round(side * pixels_per_unit / scale), 1) for side in image.shape[:2]))
        scale = pixels_per_unit
    return image, translation(*rng.uniform(0.25, 0.75, 2) * image.shape[1::-1]) @ np.diag([scale, scale, 1])


def _patchwork(rng: Generator, shape: Shape = (640, 640)) -> np.ndarray:
    image = textures.mottled(rng, shape)
    for _ in range(2):
        border = 30 * (textures.fractal_noise(rng, shape, 256, 0.3) - 0.5)
        image = textures.blend(image, textures.texture(rng, shape), border)
    return textures.to_bytes(image)


def _wander(rng: Generator, frames: int, periods: tuple[float, float]) -> np.ndarray:
    """A smooth signal of deviation near 1, with periods in the given range of frames."""
    angles = 2 * np.pi * (np.arange(frames)[:, None] / rng.uniform(*periods, 4) + rng.random(4))
    return np.sin(angles).sum(-1) / np.sqrt(2)


def _path(rng: Generator, frames: int, shape: Shape) -> np.ndarray:
    """(frames, 3, 3) `ground_from_frame`."""
    speed, shake = log_uniform(rng, 0.7, 7), log_uniform(rng, 0.1, 2)

    def slow() -> np.ndarray:
        return _wander(rng, frames, (150, 500))

    def fast() -> np.ndarray:
        return shake * _wander(rng, frames, (3, 25))

    yaw = rng.uniform(0, 2 * np.pi) + np.cumsum(0.002 * slow()) + 0.001 * fast()
    height = np.exp(0.08 * slow())
    poses = np.tile(np.eye(3), (frames, 1, 1))
    poses[:, 0, 0] = poses[:, 1, 1] = height * np.cos(yaw)
    poses[:, 1, 0], poses[:, 0, 1] = height * np.sin(yaw), -height * np.sin(yaw)
    tilts = np.tile(np.eye(3), (frames, 1, 1))
    for axis in range(2):
        poses[:, axis, 2] = np.cumsum(speed * slow()) + fast()
        tilts[:, 2, axis] = (0.07 * slow() + 0.001 * fast()) / (_LINES * max(shape) / min(shape))
    return poses @ tilts @ np.diag([_LINES / min(shape)] * 2 + [1]) @ translation(*-centre(shape))


def _traffic(rng: Generator, ground_from_frame: np.ndarray, shape: Shape) -> list[_Vehicle]:
    """Vehicles that each cross the view at some time. Many share one road's heading, so their pulls add up."""
    size, pace, road, on_road = log_uniform(rng, 25, 70), log_uniform(rng, 0.5, 3), rng.uniform(0, 7), rng.random()
    vehicles = []
    for _ in range(int(rng.uniform(5, 60) * (1 + len(ground_from_frame) / 200) * min(45 / size, 1) ** 2)):
        heading = road if rng.random() < on_road else rng.uniform(0, 2 * np.pi)
        axes = np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])
        body = _BOX * size * [log_uniform(rng, 0.7, 1.8), rng.uniform(0.35, 0.55)]
        velocity = axes[0] * pace * log_uniform(rng, 0.4, 2.5)
        seen = int(rng.integers(len(ground_from_frame)))
        place = transform_points(ground_from_frame[seen], rng.random((1, 2)) * shape[::-1]) - seen * velocity
        paint = 255 * textures.colour(rng, vivid=0.6)
        parts = np.stack([body, body * [rng.uniform(0.2, 0.6), 0.8]]) @ axes + place
        vehicles.append(_Vehicle(parts, [paint.tolist(), (paint * rng.uniform(0.1, 1)).tolist()], velocity))
    return vehicles


def _draw(image: np.ndarray, vehicles: list[_Vehicle], index: int, frame_from_ground: np.ndarray) -> None:
    for vehicle in vehicles:
        points = transform_points(frame_from_ground, (vehicle.parts + index * vehicle.velocity).reshape(-1, 2))
        if inside(points, image.shape[:2], margin=-min(image.shape[:2]) / 8).all():
            for outline, colour in zip(points.reshape(2, 4, 2), vehicle.colours, strict=True):
                cv2.fillConvexPoly(image, np.round(outline * 256).astype(np.int32), colour, cv2.LINE_AA, shift=8)


def _degrade(rng: Generator, images: np.ndarray, rough: bool) -> None:
    """Haze, blur, exposure and sensor noise, in place."""
    count, height, width, _ = images.shape
    haze = rng.uniform(0.2, 0.6) if rough else 0.0
    blurs = (rng.uniform(0.8, 2) * np.exp(0.3 * _wander(rng, count, (4, 40)))) * min(height, width) / _LINES
    gains = np.exp((0.08 if rough else 0.01) * _wander(rng, count, (15, 120)))
    # Shifted views of one field cost far less than fresh noise for every frame.
    noise = rng.standard_normal(2 * images[0].size, np.float32) * (rng.uniform(2, 5) if rough else rng.uniform(0.5, 2))
    grain = np.round(noise).astype(np.int8)
    for image, blur, gain in zip(images, blurs, gains, strict=True):
        if rough:
            cv2.GaussianBlur(image, (0, 0), blur, image)
        start = rng.integers(image.size)
        speckle = grain[start : start + image.size].reshape(image.shape)
        cv2.addWeighted(image, gain * (1 - haze), speckle, 1.0, gain * haze * 170, image, cv2.CV_8U)


def compress(images: np.ndarray, quality: int, preset: str = "faster") -> None:
    """Encode at the constant rate factor `quality` and decode again, in place."""
    import av

    video = io.BytesIO()
    with av.open(video, "w", format="h264") as container:
        # Otherwise the encoder's output depends on the number of threads, and with AVX-512 on chance.
        repeatable = {"threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", 30, options={"crf": str(quality), "preset": preset} | repeatable)
        stream.codec_context.height, stream.codec_context.width = images.shape[1:3]
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    with av.open(io.BytesIO(video.getvalue()), "r", format="h264") as encoded:
        for image, frame in zip(images, encoded.decode(video=0), strict=True):
            image[:] = frame.to_ndarray(format="rgb24")


def _landmarks(scene_from_frame: np.ndarray, shape: Shape) -> np.ndarray:
    interval, points, rows = min(_LANDMARK_INTERVAL, len(scene_from_frame) - 1), lattice(shape, 4), []
    for first in range(0, len(scene_from_frame) - interval, interval):
        last = first + interval
        moved = transform_points(np.linalg.inv(scene_from_frame[last]) @ scene_from_frame[first], points)
        rows.append(np.c_[np.full(len(points), first), points, np.full(len(points), last), moved][inside(moved, shape)])
    return np.concatenate(rows)
