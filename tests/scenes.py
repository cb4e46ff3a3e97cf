"""Samples cut from a known picture by a known camera, for testing what is painted from them."""

import cv2
import numpy as np

from japols_jax.model import Sample
from japols_jax.synthetic.camera import lens, rotation

SHAPE = (120, 200)


def texture(shape, seed=0, blur=3):
    """Smooth uint8 colours, from about 60 to 180."""
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(*shape, 3)), (0, 0), blur)
    return (120 + 20 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def view(ground, ground_from_frame, shape=SHAPE):
    return cv2.warpPerspective(ground, ground_from_frame, shape[::-1], flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)


def sample(frame, scene_from_frame, foreground=None, doubt=0.0, index=0):
    coarse = frame.shape[1] // 4, frame.shape[0] // 4
    covered = np.zeros(frame.shape[:2]) if foreground is None else foreground.astype(float)
    background = cv2.dilate(cv2.resize(covered, coarse, interpolation=cv2.INTER_AREA), None) == 0
    encoded = cv2.imencode(".png", frame[..., ::-1])[1]
    return Sample(index, 0, scene_from_frame, frame, encoded, background, np.full(coarse[::-1], doubt, np.float16))


def flight(pitch, *, heading=0.4, length=2.0, focal=0.9, wobble=1.0, frames=30, shape=SHAPE, seed=0):
    """`ground_from_frames` of a camera at height 1 that looks `pitch` degrees down, and wobbles by `wobble` degrees."""
    angles = np.radians(np.random.default_rng(seed).normal(0, wobble, (frames, 3)) + np.array([0, pitch, 0]))
    poses = []
    for along, (yaw, tilt, roll) in zip(np.linspace(0, length, frames), angles, strict=True):
        # The world's second axis points down, and the ground's y runs against the third.
        x, z = along * np.sin(heading), along * np.cos(heading)
        ground_from_rays = np.array([[1, x, 0], [0, -z, -1], [0, 1, 0]])
        poses.append(
            ground_from_rays @ rotation(heading + yaw, tilt, roll) @ np.linalg.inv(lens(shape, focal * shape[1]))
        )
    return np.array(poses)


def pan(degrees, *, pitch=0.0, roll=0.0, zoom=1.0, frames=30, seed=0):
    """`world_from_frames` of a camera that turns about the vertical, with a random roll of deviation `roll` degrees."""
    rolls = np.random.default_rng(seed).normal(0, roll, frames)
    angles = np.radians(np.column_stack([np.linspace(0, degrees, frames), np.full(frames, pitch), rolls]))
    focals = np.geomspace(220, 220 * zoom, frames)
    return np.array([rotation(*turn) @ np.linalg.inv(lens(SHAPE, f)) for turn, f in zip(angles, focals, strict=True)])
