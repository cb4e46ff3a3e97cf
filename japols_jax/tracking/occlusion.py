"""Which of two moving layers covers the other. Two frames cannot tell; a third can."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from japols_jax.imaging.resampling import resample
from japols_jax.tracking.frames import CHANGED, Frame
from japols_jax.tracking.registration import polish, register


def in_front(key: Frame, frame: Frame, key_from_frames: Sequence[np.ndarray], later: Frame) -> int | None:
    """Which of two motions' layers is seen in a `later` frame where both are headed, or None if that is unclear."""
    shape = frame.view.shape
    fits = [cv2.blur(frame.texture * resample(key.texture, motion, shape), (5, 5)) for motion in key_from_frames]
    layers = [(own - np.maximum(other, 0) > 0.2).view(np.uint8) for own, other in (fits, fits[::-1])]
    columns, rows = frame.anchor.points.astype(int).T
    on = [layer[rows, columns] > 0 for layer in layers]
    anchors = [replace(frame.anchor, points=frame.anchor.points[own], weights=frame.anchor.weights[own]) for own in on]

    # The camera shakes, so one layer is tracked. The other's motion relative to it carries on.
    bold, faint = (0, 1) if on[0].sum() > on[1].sum() else (1, 0)
    ahead = (later.view.index - frame.view.index) / (frame.view.index - key.view.index)
    if not (first := register(anchors[bold], later.normalised, _times(key_from_frames[bold], ahead))):
        return None
    relative = _times(np.linalg.solve(key_from_frames[bold], key_from_frames[faint]), ahead)
    if not (second := polish(anchors[faint], later.normalised, relative @ first.anchor_from_frame)):
        return None
    motions = {bold: first.anchor_from_frame, faint: second.anchor_from_frame}
    contested = np.all([resample(layers[a], motion, shape, extend=False) for a, motion in motions.items()], 0)
    if contested.mean() < 0.005:
        return None
    errors = [cv2.absdiff(later.view.grey, resample(frame.view.grey, motions[a], shape))[contested] for a in (0, 1)]
    wins = [np.count_nonzero(cv2.subtract(other, own) > CHANGED) for own, other in (errors, errors[::-1])]
    return int(np.argmax(wins)) if max(wins) > 2 * min(wins) + 0.05 * len(errors[0]) else None


def passes_behind(key: Frame, frame: Frame, key_from_frame: np.ndarray, later: Sequence[Frame]) -> bool:
    """Whether what stands still covers what moves, as a border covers the scene. A mover would cover its background."""
    grey = frame.view.grey
    moved = resample(key.view.grey, key_from_frame, grey.shape)
    unchanged = cv2.dilate(cv2.absdiff(grey, key.view.grey), np.ones((5, 5), np.uint8)) < CHANGED
    still = unchanged & (cv2.absdiff(grey, moved) > 2 * CHANGED) & (frame.usable > 0)
    if len(later) < 2 or still.mean() < 0.01:
        return False
    covered = np.any([cv2.absdiff(grey, other.view.grey)[still] > 2 * CHANGED for other in later], 0)
    return bool(covered.mean() < 0.02)


def _times(motion: np.ndarray, factor: float) -> np.ndarray:
    """A small motion, scaled."""
    return np.eye(3) + factor * (motion - np.eye(3))
