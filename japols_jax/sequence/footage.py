"""Frames as the networks see them, and the sequences of patches that they train on."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape, resizing, translation
from japols_jax.imaging.resampling import resize
from japols_jax.runtime.threads import in_parallel
from japols_jax.sequence.config import NetworkConfig, TrainingConfig
from japols_jax.synthetic.flights import render_flight

WORKING_SHAPE = (180, 320)
RUN_LENGTH = 32
MOST_RUNS = 128


class Batch(NamedTuple):
    """Each clip in three views: a patch, a patch from another place, and an enlarged quarter of the first."""

    patches: np.ndarray
    """(clips, 3, length, patch, patch)."""
    first_from_view: np.ndarray
    """(clips, 3, 3, 3): from each view's pixels to the first view's."""
    seeds: np.ndarray
    """(clips,), for dropout."""


def working_frame(frame: np.ndarray) -> np.ndarray:
    """An (H, W, 3) uint8 RGB frame as float32 grey in [-1, 1], 320x180, or 180x320 if it is taller than wide."""
    if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8 or frame.shape[2:] != (3,) or not frame.size:
        raise ValueError(f"expected (H, W, 3) uint8 frames, not {np.shape(frame)} {np.asarray(frame).dtype}")
    shape = WORKING_SHAPE if frame.shape[0] <= frame.shape[1] else WORKING_SHAPE[::-1]
    grey = resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32), shape)
    # Bilinear warping shifts the finest detail by the wrong amount, a bias that a chain would add up.
    return cv2.GaussianBlur(grey, (5, 5), 0.7) / 127.5 - 1


def view_window(config: NetworkConfig, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """The rows and columns of a working frame that a network reads: all, or for BASE the central patch."""
    height, width = shape if config.design == "fitting" else (config.patch, config.patch)
    top, left = (shape[0] - height) // 2, (shape[1] - width) // 2
    return slice(top, top + height), slice(left, left + width)


def sample_runs(videos: Iterable[Iterable[np.ndarray]], config: TrainingConfig) -> list[np.ndarray]:
    """Runs of up to 32 consecutive working frames: a uniform sample of at most 128, or 470 MB, however long the videos.

    Raises InputError if no video is as long as a training sequence.
    """
    rng, seen = np.random.default_rng(config.seed), 0
    kept: list[np.ndarray] = []
    for video in videos:
        frames = map(working_frame, video)
        while len(run := list(islice(frames, max(RUN_LENGTH, config.length)))) >= config.length:
            seen += 1
            if len(kept) < MOST_RUNS:
                kept.append(np.array(run, np.float16))
            elif (slot := rng.integers(seen)) < MOST_RUNS:
                kept[slot] = np.array(run, np.float16)
    if not kept:
        raise InputError(f"no video has {config.length} frames, the length of a training sequence; give a longer one")
    return kept


def training_flights(
    count: int, photos: Sequence[np.ndarray], seed: int, shape: Shape = (720, 1280)
) -> Iterator[np.ndarray]:
    """The frames of short compressed flights. Half are rough, and three in four are over the `photos`, if any."""
    seeds = np.random.SeedSequence(seed).generate_state(count).tolist()

    def frames(index: int) -> np.ndarray:
        ground = photos if index % 8 < 6 else ()
        return render_flight(seeds[index], ground, frames=20, shape=shape, rough=index % 2 == 1, compressed=True).frames

    return in_parallel(frames, range(count))


def cut_patch(images: np.ndarray, corner: Sequence[int] | np.ndarray, side: int) -> np.ndarray:
    """The square of (..., h, w) images whose top left pixel is `corner` = (x, y)."""
    return images[..., corner[1] : corner[1] + side, corner[0] : corner[0] + side]


def batch_at(runs: Sequence[np.ndarray], config: TrainingConfig, step: int) -> Batch:
    """Random sequences from the runs, a function of the seed and the step alone."""
    rng, side = np.random.default_rng([config.seed, step]), config.network.patch
    patches = np.empty((config.clips, 3, config.length, side, side), np.float32)
    first_from_view = np.tile(np.eye(3, dtype=np.float32), (config.clips, 3, 1, 1))
    for views, places in zip(patches, first_from_view, strict=True):
        frames = _augmented(rng, runs[int(rng.integers(len(runs)))], config.length)
        first, second = rng.integers(np.array(frames.shape[:0:-1]) - side + 1, size=(2, 2))
        part = rng.integers(side // 2 + 1, size=2)
        views[0], views[1] = cut_patch(frames, first, side), cut_patch(frames, second, side)
        views[2] = [resize(image, (side, side)) for image in cut_patch(views[0], part, side // 2)]
        places[1] = translation(*(second - first))
        places[2] = translation(*part) @ resizing((side, side), (side // 2, side // 2))
    return Batch(patches, first_from_view, rng.integers(2**31, size=config.clips, dtype=np.int32))


def _augmented(rng: np.random.Generator, run: np.ndarray, length: int) -> np.ndarray:
    """Part of a run, perhaps at double speed, backwards, mirrored or transposed: no direction is worth guessing."""
    stride = 2 if rng.random() < 0.25 and len(run) >= 2 * length else 1
    start = rng.integers(len(run) - stride * (length - 1))
    frames = np.flip(run[start::stride][:length], tuple(np.flatnonzero(rng.random(3) < 0.5)))
    return frames.swapaxes(1, 2) if rng.random() < 0.5 else frames
