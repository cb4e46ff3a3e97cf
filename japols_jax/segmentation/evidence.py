"""Gathering what the network needs to know about one frame."""

from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import CELL, Shape, length
from japols_jax.imaging.resampling import resize
from japols_jax.segmentation import motion
from japols_jax.segmentation.network import BLOCK, Cells

LARGEST_SHIFT = 5.0
"""Pixels of parallax that the background may be moved by."""
_BINS = 16
_CHROMA_BINS = np.clip(8 + 4 * np.arcsinh((np.arange(256) - 128) / 10), 0, _BINS - 1).astype(np.uint16)
_BIN_OFFSETS = np.arange(256, dtype=np.uint16) // 16 * _BINS**2, _CHROMA_BINS * _BINS, _CHROMA_BINS
_SPREAD = (np.eye(_BINS) + 0.25 * (np.eye(_BINS, k=1) + np.eye(_BINS, k=-1))).astype(np.float32)


class Evidence(NamedTuple):
    """All that is known about one frame. Images are uint8 at the working size."""

    frame: np.ndarray
    background: np.ndarray
    """The projection on the local subspaces, at the frame's exposure."""
    shifted: np.ndarray
    """The same, moved by the few pixels of smooth flow that take up parallax."""
    likeness: np.ndarray
    """(h, w): above 128 where the colour is more common among moving pixels than among the rest."""
    place: np.ndarray
    """(h/4, w/4, 4): the place's noise, the trust in its model, the length of the shift, and 255 in new footage."""
    motion: np.ndarray
    """(h/4, w/4, CHANNELS) int8."""


def gather(
    frame: np.ndarray, maps: np.ndarray, background: np.ndarray, quality: np.ndarray, new_footage: bool
) -> Evidence:
    """Compare a frame with its background. In `new_footage` the place that an object has left is foreground too."""
    shape, coarse = frame.shape[:2], maps.shape[:2]
    unknown = resize(cv2.compare(quality[..., 1], 0, cv2.CMP_EQ), shape)
    background = cv2.copyTo(frame, unknown, background.copy())
    grey, expected = (resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), coarse) for image in (frame, background))
    shift = CELL * motion.optical_flow(grey, expected, 0, spacing=7)
    positions = motion.displaced(shift.clip(-LARGEST_SHIFT, LARGEST_SHIFT), shape)
    # OpenCV moves four channels nearly twice as fast as three.
    shifted = cv2.cvtColor(motion.remap(cv2.cvtColor(background, cv2.COLOR_RGB2RGBA), positions), cv2.COLOR_RGBA2RGB)
    moved = length(shift.transpose(2, 0, 1))
    place = np.dstack(
        [quality, (255 * moved / (moved + 2)).astype(np.uint8), np.full(coarse, 255 * new_footage, np.uint8)]
    )
    return Evidence(
        frame, background, shifted, likeness(frame, 1 - motion.unsuspected(maps) / np.float32(255)), place, maps
    )


def as_cells(evidence: Evidence) -> Cells:
    """The network's input. XLA has vector code for whole words in rows, but not for interleaved bytes."""
    pictures = [cv2.cvtColor(image, cv2.COLOR_RGB2RGBA) for image in evidence[:3]]
    cv2.insertChannel(evidence.likeness, pictures[0], 3)
    pixels = np.stack([by_cell(picture.view(np.int32)[..., 0]) for picture in pictures])
    return Cells(pixels, evidence.place, evidence.motion)


def by_cell(image: np.ndarray) -> np.ndarray:
    """An (h, w) image as (h/4, w/4, 16), with its edge repeated to fill whole blocks."""
    image = cv2.copyMakeBorder(image, 0, -image.shape[0] % BLOCK, 0, -image.shape[1] % BLOCK, cv2.BORDER_REPLICATE)
    rows, columns = motion.coarse_shape(image.shape)
    return _runs(image).reshape(rows, CELL, columns).swapaxes(1, 2).copy().view(image.dtype)


def by_pixel(cells: np.ndarray, shape: Shape) -> np.ndarray:
    """The inverse of `by_cell`, for an image of this `shape`."""
    image = _runs(cells).swapaxes(1, 2).copy().view(cells.dtype).reshape(CELL * len(cells), -1)
    return image[: shape[0], : shape[1]]


def _runs(array: np.ndarray) -> np.ndarray:
    """Each run of `CELL` values as one item, which NumPy moves at once."""
    return array.view(f"V{CELL * array.itemsize}")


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
