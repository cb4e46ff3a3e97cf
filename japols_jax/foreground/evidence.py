"""Gathering what the network needs to know about one frame."""

import cv2
import numpy as np

from japols_jax.foreground import motion
from japols_jax.foreground.network import Evidence
from japols_jax.geometry.homography import length, pixel_grid, resize

LARGEST_SHIFT = 5.0
"""Pixels of parallax that the background may be moved by."""
_BINS = 16


def gather(
    frame: np.ndarray, maps: np.ndarray, background: np.ndarray, quality: np.ndarray, new_footage: bool
) -> Evidence:
    """Compare a frame with its background. In `new_footage` the place that an object has left is foreground too."""
    shape, coarse = frame.shape[:2], maps.shape[:2]
    unknown = resize(cv2.compare(quality[..., 1], 0, cv2.CMP_EQ), shape)
    background = cv2.copyTo(frame, unknown, background.copy())
    grey, expected = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (frame, background))
    shift = motion.optical_flow(grey, expected, 2)
    shifted = motion.pull(background, np.clip(shift, -LARGEST_SHIFT, LARGEST_SHIFT) + pixel_grid(shape))
    moved = length(resize(shift, coarse).transpose(2, 0, 1))
    place = np.dstack(
        [quality, (255 * moved / (moved + 2)).astype(np.uint8), np.full(coarse, 255 * new_footage, np.uint8)]
    )
    return Evidence(
        frame, background, shifted, likeness(frame, 1 - motion.unsuspected(maps) / np.float32(255)), place, maps
    )


def likeness(frame: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """uint8: 128 plus 24 times the log-ratio of each colour's frequency on and off a coarse, soft `foreground`."""
    luma, red, blue = cv2.split(cv2.cvtColor(frame, cv2.COLOR_RGB2YCrCb))
    chroma = (np.clip(8 + 4 * np.arcsinh((np.arange(256) - 128) / 10), 0, _BINS - 1)).astype(np.uint16)
    bins = (
        cv2.LUT(luma, (np.arange(256, dtype=np.uint16) >> 4) << 8) + cv2.LUT(red, chroma << 4) + cv2.LUT(blue, chroma)
    )
    some = bins[::2, ::2]
    weights = resize(foreground, some.shape).ravel()
    counts: np.ndarray = np.stack(
        [np.bincount(some.ravel(), share, _BINS**3) for share in (weights**2, (1 - weights) ** 2)]
    )
    counts = counts.reshape(2, _BINS, _BINS, _BINS)
    for axis in (1, 2, 3):
        counts = np.moveaxis(np.tensordot(counts, _SPREAD, (axis, 0)), -1, axis)
    on, off = counts.reshape(2, -1) / (counts.sum((1, 2, 3))[:, None] + 20) + 1e-4
    return np.clip(128 + 24 * np.log(on / off), 0, 255).astype(np.uint8).take(bins)


_SPREAD = np.eye(_BINS) + 0.25 * (np.eye(_BINS, k=1) + np.eye(_BINS, k=-1))
