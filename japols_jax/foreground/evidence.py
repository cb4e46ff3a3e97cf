"""Gathering what the network needs to know about one frame."""

import cv2
import numpy as np

from japols_jax.foreground import motion
from japols_jax.foreground.network import Evidence
from japols_jax.geometry.homography import length, pixel_grid, resize

LARGEST_SHIFT = 5.0
"""Pixels of parallax that the background may be moved by."""
_BINS = 16
_CHROMA_BINS = np.clip(8 + 4 * np.arcsinh((np.arange(256) - 128) / 10), 0, _BINS - 1).astype(np.uint16)
_BIN_OFFSETS = np.arange(256, dtype=np.uint16) // 16 * _BINS**2, _CHROMA_BINS * _BINS, _CHROMA_BINS
_SPREAD = (np.eye(_BINS) + 0.25 * (np.eye(_BINS, k=1) + np.eye(_BINS, k=-1))).astype(np.float32)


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
    luma, red, blue = map(cv2.LUT, cv2.split(cv2.cvtColor(frame, cv2.COLOR_RGB2YCrCb)), _BIN_OFFSETS)
    bins = luma + red + blue
    some = bins[::2, ::2].astype(np.intp)
    weights = resize(foreground, some.shape).ravel()
    counts = np.array([np.bincount(some.ravel(), share**2, _BINS**3) for share in (weights, 1 - weights)], np.float32)
    counts = _SPREAD @ (_SPREAD @ counts.reshape(-1, _BINS, _BINS) @ _SPREAD).reshape(2, _BINS, -1)
    on, off = counts.reshape(2, -1) / (counts.sum((1, 2))[:, None] + 20) + 1e-4
    return np.clip(128 + 24 * np.log(on / off), 0, 255).astype(np.uint8).take(bins)
