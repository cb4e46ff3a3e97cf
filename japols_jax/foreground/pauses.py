"""Remembering an object while it stands still, so that it stays out of the background model."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from japols_jax.foreground import motion
from japols_jax.geometry.homography import resample

LONGEST_PAUSE = 600
"""Frames after which something that has stopped counts as part of the scene."""


def summarise(maps: np.ndarray) -> np.ndarray:
    """What `suspicion` needs of a frame's motion maps: (2, h, w) uint8 planes of movement and of any activity."""
    forwards, backwards = maps[..., motion.CARRIED_FORWARDS], maps[..., motion.CARRIED_BACKWARDS]
    moving = forwards.view(np.uint8) + backwards.view(np.uint8)
    return np.stack([moving, (maps[..., motion.MOVING] > 40) | (maps[..., motion.CHANGE.start] > 55)])


def suspicion(steps: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> Iterator[np.ndarray]:
    """Where, from 0 to 1, something moves or has come to rest, for frames in either order of time.

    Each step is a frame's summary and the coarse `last_from_frame` to the step before, or None after a break.
    """
    memory, still_for = None, np.zeros(0, np.float32)
    for (moving, active), last_from_frame in steps:
        present = moving.astype(np.float32) / 254
        if memory is None or last_from_frame is None:
            memory, still_for = present, np.zeros_like(present)
            yield present
            continue
        memory, still_for = (
            resample(image, last_from_frame, present.shape, extend=False) for image in (memory, still_for)
        )
        count, blobs = cv2.connectedComponents((memory > 0.45).view(np.uint8))
        areas = np.bincount(blobs.ravel(), minlength=count)
        # A whole blob rests or fades: a mover's trail is joined to the mover, and so fades.
        resting = np.bincount(blobs.ravel(), active.ravel(), count) < 0.12 * areas
        resting[0] = False
        held = resting[blobs] & (still_for < LONGEST_PAUSE)
        still_for = cv2.dilate((still_for + 1) * resting[blobs], None)
        # Stretching about a half undoes the blur of resampling without moving the outline.
        kept = np.clip(1.3 * memory - 0.15, 0, 1) * cv2.dilate(held.view(np.uint8), None)
        memory = np.maximum(np.maximum(present, 0.85 * memory), kept)
        yield np.maximum(present, kept)
