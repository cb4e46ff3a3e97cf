"""Dividing a region among the tracks that touch in it, by where each should be and by its colours."""

from collections.abc import Sequence

import cv2
import numpy as np

from japols_jax.segmentation.objects.regions import COLOURS, Box, Foreground, Region, region_of
from japols_jax.segmentation.objects.tracks import BANDS, Track

VISIBLE = 0.15
"""A track that is given less than this share of its usual area counts as hidden."""


def divide(
    frame: Foreground, planes: np.ndarray, labels: np.ndarray, whole: Region, tracks: Sequence[Track], unused: int
) -> list[Region | None]:
    """Each track's share of the region, or None if it is hidden, and the tracks corrected by their shares.

    The shares are written to `labels`, numbered from `unused`.
    """
    window = frame.slices(whole.box)
    codes, logits, pixels = planes[0][window], planes[1][window], labels[window] == whole.label
    scores = [_log_likelihood(track, codes, pixels, whole.box) for track in tracks]
    owners = _best(scores, range(len(tracks)))
    shares = np.bincount(owners[pixels], minlength=len(tracks)) / [track.area for track in tracks]
    visible = np.flatnonzero(shares >= min(VISIBLE, shares.max())).tolist()
    owners = owners if len(visible) == len(tracks) else _best(scores, visible)

    regions: list[Region | None] = [None] * len(tracks)
    for index, track in enumerate(tracks):
        if index not in visible:
            track.hide_in(whole.box)
            continue
        own = pixels & (owners == index)
        regions[index] = region = region_of(unused + index, own, logits, int(whole.box[0]), int(whole.box[1]))
        labels[window][own] = region.label
        track.correct(region, frame.shape, whole.box)
        if track.seen % 4 == 0 and region.area > 0.6 * track.area:
            track.learn_colours(frame, planes, labels, region)
    return regions


def _best(scores: list[np.ndarray], among: Sequence[int]) -> np.ndarray:
    """The index of the highest score at each pixel."""
    best, owners = scores[among[0]], np.full(scores[0].shape, among[0], np.uint16)
    for index in among[1:]:
        owners[scores[index] > best] = index
        best = np.maximum(best, scores[index])
    return owners


def _log_likelihood(track: Track, codes: np.ndarray, pixels: np.ndarray, window: Box) -> np.ndarray:
    """Of each pixel of the window, if it is the track's."""
    left, top, right, bottom = track.box
    x, y = (
        (np.arange(window[axis], window[axis + 2], dtype=np.float32) + 0.5 - (low + high) / 2) / (high - low + 1) * 2
        for axis, low, high in ((0, left, right), (1, top, bottom))
    )
    assert track.colours is not None
    shares = track.colours / np.maximum(track.colours.sum(1, keepdims=True), 1)
    table = np.log(0.85 * shares + 0.15 * shares.mean(0) + 0.3 / COLOURS)
    table -= table.min()
    bands = ((y + 1) * (BANDS / 2)).clip(0, BANDS - 1).astype(np.intp)
    colour = table.take(bands[:, None] * COLOURS + codes) * pixels
    # Neighbours mostly share an owner.
    side = 2 * round(min(codes.shape) / 40) + 3
    colour = cv2.blur(colour, (side, side)) / np.maximum(cv2.blur(pixels.astype(np.float32), (side, side)), 1e-3)
    return colour + _log_prior(y)[:, None] + _log_prior(x)


def _log_prior(offsets: np.ndarray) -> np.ndarray:
    """Offsets are from the box's centre, and 1 at its side."""
    distances = np.abs(offsets)
    return -0.5 * (np.minimum(distances, 1) ** 2) - 5 * np.maximum(distances - 1, 0)
