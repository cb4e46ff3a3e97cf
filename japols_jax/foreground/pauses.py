"""Remembering an object while it stands still, so that it stays out of the background model."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from japols_jax.foreground import motion
from japols_jax.foreground.motion import unsuspected
from japols_jax.geometry.homography import resample

LONGEST_PAUSE = 600
"""Frames after which something that has stopped counts as part of the scene."""
HELD = 0.75
"""The suspicion on what rests: enough to rule a sample out, yet less than on what is seen to move."""


def summarise(maps: np.ndarray) -> np.ndarray:
    """What `suspicion` needs of a frame's motion maps: (3, h, w) uint8 planes of carried motion, motion and change."""
    return np.stack([255 - unsuspected(maps), maps[..., motion.MOVING] > 40, maps[..., motion.CHANGE].mean(-1) > 55])


def suspicion(steps: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> Iterator[np.ndarray]:
    """Where, from 0 to 1, something moves or has come to rest, for frames in either order of time.

    Each step is a frame's summary and the coarse `last_from_frame` to the step before, or None after a break.
    Whole blobs come to rest and set off, never single cells: a mover's trail is joined to the mover, and so fades.
    """
    memory = np.zeros(0, np.float32)
    for (carried, moving, changed), last_from_frame in steps:
        present = carried / np.float32(255)
        if last_from_frame is None:
            memory = np.zeros((*present.shape, 3), np.float32)
        else:
            memory = resample(memory, last_from_frame, present.shape, extend=False)
        recent, resting, waited = cv2.split(memory)
        (still_moving, vanishing), (leaving, replaced) = (
            _blob_shares(layer, moving, changed) for layer in (recent, resting)
        )
        stays = (leaving < 0.6) & (replaced < 0.45) & (waited < LONGEST_PAUSE)
        stops = (still_moving < 0.25) & (vanishing < 0.3)
        # Stretching about a half undoes the blur of resampling without moving the outline.
        resting = np.clip(1.3 * np.maximum(resting * stays, recent * stops) - 0.15, 0, 1)
        recent = np.maximum(present, recent * np.where((still_moving < 0.25) & ~stops, 0.5, 0.9).astype(np.float32))
        memory = cv2.merge([recent, resting, cv2.dilate((waited + 1) * (resting > 0.5), None)])
        yield np.maximum(present, HELD * resting)


def _blob_shares(layer: np.ndarray, *flags: np.ndarray) -> list[np.ndarray]:
    """For each flag, the share of each blob of `layer` that has it, written over the blob and its rim; 1 elsewhere."""
    count, blobs = cv2.connectedComponents((layer > 0.4).view(np.uint8), ltype=cv2.CV_16U)
    areas, rimmed = np.bincount(blobs.ravel(), minlength=count), cv2.dilate(blobs, None)
    return [np.append(1, np.bincount(blobs.ravel(), flag.ravel(), count)[1:] / areas[1:])[rimmed] for flag in flags]
