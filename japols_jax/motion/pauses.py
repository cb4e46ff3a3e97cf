"""Remembering an object while it stands still, so that it stays out of the background model."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from japols_jax.imaging.resampling import resample
from japols_jax.motion import features
from japols_jax.motion.features import moving_share

LONGEST_PAUSE = 600
"""Frames after which something that has stopped counts as part of the scene."""


def summarise(channels: np.ndarray) -> np.ndarray:
    """What `resting` needs of the motion features: (3, h, w) uint8 planes of carried motion, motion and change."""
    change = sum(
        channels[..., channel].astype(np.int16) for channel in range(features.CHANGE.start, features.CHANGE.stop)
    )
    return np.stack(
        [
            (255 * moving_share(channels)).astype(np.uint8),
            2 * channels[..., features.MOVING].view(np.uint8),
            change > 4 * 55,
        ]
    )


def resting(steps: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> Iterator[np.ndarray]:
    """Where, from 0 to 1, something has come to rest, for frames in either order of time.

    Each step is a frame's summary and the coarse `last_from_frame` to the step before, or None after a break.
    """
    memory = np.zeros(0, np.float32)
    for (carried, moving, changed), last_from_frame in steps:
        present, now = carried / np.float32(255), moving / np.float32(255)
        if last_from_frame is None:
            memory = np.zeros((*present.shape, 3), np.float32)
        else:
            memory = resample(memory, last_from_frame, present.shape, extend=False)
        recent, paused, waited = cv2.split(memory)
        # What moved a moment ago has stopped if nothing moves near it now; otherwise it is only a mover's trail.
        busy = cv2.dilate((moving > 80) | changed, None, iterations=2) > 0
        stopped = cv2.morphologyEx(recent * ~busy, cv2.MORPH_OPEN, None)
        recent = np.maximum(
            now * (present > 0.45) * cv2.dilate(changed, None, iterations=2),
            recent * np.where(busy, np.float32(0.75), np.float32(0.85)),
        )
        # It sets off as a whole, so that someone passing in front does not release it.
        stays = (_blob_share(paused, (moving > 80) | changed) < 0.5) & (waited < LONGEST_PAUSE)
        # Stretching about a half undoes the blur of resampling without moving the outline.
        paused = np.maximum(np.clip(1.3 * paused - 0.15, 0, 1) * stays, stopped > 0.45)
        memory = cv2.merge([recent, paused, cv2.dilate((waited + 1) * (paused > 0.5), None)])
        yield cv2.dilate(paused, None, iterations=2)


def _blob_share(layer: np.ndarray, flag: np.ndarray) -> np.ndarray:
    """The share of each blob of `layer` that has the flag, written over the blob and its rim; 1 elsewhere."""
    count, blobs = cv2.connectedComponents((layer > 0.4).view(np.uint8), ltype=cv2.CV_16U)
    flagged, areas = (np.bincount(blobs.ravel(), weights, count)[1:] for weights in (flag.ravel(), None))
    return np.append(1, flagged / areas).astype(np.float32)[cv2.dilate(blobs, None)]
