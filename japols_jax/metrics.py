"""Scores against truth: pixel F, J and boundary F for masks, PSNR for backgrounds, MACE for camera motion."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np


class Counts(NamedTuple):
    """The scored pixels of one frame."""

    hits: int
    """Moving, and marked."""
    false_alarms: int
    """Still, but marked."""
    moving: int
    still: int


def count(found: np.ndarray, moving: np.ndarray, scored: np.ndarray | None = None) -> Counts:
    """Compare a mask with the truth, within `scored` if given. All are bool arrays of one shape."""
    scored = np.ones_like(moving) if scored is None else scored
    masks = (found, moving, scored)
    if any(mask.dtype != bool or mask.shape != found.shape for mask in masks):
        raise ValueError(f"expected bool masks of one shape, got {[f'{mask.dtype} {mask.shape}' for mask in masks]}")
    moving, still = moving & scored, ~moving & scored
    return Counts(*(int(np.count_nonzero(mask)) for mask in (found & moving, found & still, moving, still)))


def mask_scores(counts: Iterable[Counts]) -> dict[str, float]:
    """Pixel F = 2 hits / (hits + false alarms + moving), and the share of still pixels that are marked.

    `f` is the mean over the frames that hold foreground, NaN if none does. `pooled_f` and `false_alarms` add up
    the pixels of all frames first; `pooled_f` is 0 where nothing moves.
    """
    hits, false, moving, still = np.array(list(counts), float).reshape(-1, 4).T
    total = hits + false + moving
    return {
        "f": float(np.mean(2 * hits[moving > 0] / total[moving > 0])) if moving.any() else math.nan,
        "pooled_f": float(2 * hits.sum() / max(total.sum(), 1)),
        "false_alarms": float(false.sum() / still.sum()) if still.any() else math.nan,
    }


def region_similarity(found: np.ndarray, moving: np.ndarray) -> float:
    """DAVIS's J: the intersection over the union of two boolean masks, and 1 if both are empty."""
    union = np.count_nonzero(found | moving)
    return np.count_nonzero(found & moving) / union if union else 1.0


def boundary_f(found: np.ndarray, moving: np.ndarray, tolerance: float = 0.008) -> float:
    """DAVIS's boundary F: how well two boolean masks' outlines match, to within `tolerance` of the diagonal."""
    outlines = _outline(found), _outline(moving)
    if not all(outline.any() for outline in outlines):
        return float(not any(outline.any() for outline in outlines))
    reach = math.ceil(tolerance * math.hypot(*found.shape))
    left, top, width, height = cv2.boundingRect((outlines[0] | outlines[1]).view(np.uint8))
    ours, theirs = (outline[top : top + height, left : left + width] for outline in outlines)
    precision, recall = (
        np.mean(cv2.distanceTransform((~other).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[own] <= reach + 1e-3)
        for own, other in ((ours, theirs), (theirs, ours))
    )
    return float(2 * precision * recall / max(precision + recall, 1e-12))


def davis_statistics(per_frame: Sequence[float]) -> tuple[float, float, float]:
    """DAVIS's mean, recall and decay of J or boundary F over a clip's frames, given without its first and last.

    Recall is the share of frames above 0.5. Decay is the mean of the first quarter of the frames less that of the last,
    with the toolkit's quarters, which share their end frames. Without frames all are NaN.
    """
    if not len(values := np.array(per_frame, float)):
        return math.nan, math.nan, math.nan
    first_ends, last_begins = (math.floor(quarter * (len(values) - 1) / 4 + 0.5) for quarter in (1, 3))
    decay = values[: first_ends + 1].mean() - values[last_begins:].mean()
    return float(values.mean()), float(np.mean(values > 0.5)), float(decay)


def _outline(mask: np.ndarray) -> np.ndarray:
    """The pixels that differ from the one to the right, below, or between those. The frame's border is no outline."""
    wider = np.pad(mask, ((0, 1), (0, 1)), "edge")
    return (mask ^ wider[:-1, 1:]) | (mask ^ wider[1:, :-1]) | (mask ^ wider[1:, 1:])


def background_scores(frames: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> dict[str, float]:
    """PSNR = 10 log10(255² / mean squared error) in dB, from (background, clean plate, moving) for each frame.

    `psnr` pools all pixels and `psnr_hidden` those behind the objects. No error gives infinity, no pixels NaN.
    """
    errors, pixels = np.zeros(2), np.zeros(2)
    for background, clean, moving in frames:
        error = np.square(background.astype(np.float32) - clean)
        errors += error.sum(dtype=float), error[moving].sum(dtype=float)
        pixels += error.size, error[moving].size
    with np.errstate(divide="ignore", invalid="ignore"):
        whole, hidden = 10 * np.log10(255**2 * pixels / errors)
    return {"psnr": float(whole), "psnr_hidden": float(hidden)}


def landmark_scores(previous_from_frame: Mapping[int, np.ndarray | None], landmarks: np.ndarray) -> dict[str, float]:
    """MACE in pixels: the mean distance by which the chained motion misses a frame pair's landmarks, over the pairs.

    `previous_from_frame` maps a frame's index to the homography onto the nearest earlier frame that it holds.
    `landmarks` has rows `frame1 x1 y1 frame2 x2 y2`; distances are taken in the earlier frame. `pairs` counts the pairs
    with both frames present, and `mace` is NaN without one. A step that is None counts as no motion, and its pairs as
    `unaligned_pairs`, so that giving up on a hard stretch cannot improve the score.
    """
    indices = np.array(sorted(previous_from_frame))
    rows = np.where(landmarks[:, :1] > landmarks[:, 3:4], np.roll(landmarks, 3, axis=1), landmarks)
    rows = rows[np.isin(rows[:, [0, 3]], indices).all(axis=1)]
    rows = rows[np.lexsort((rows[:, 3], rows[:, 0]))]
    starts = np.unique(rows[:, [0, 3]], axis=0, return_index=True)[1]
    errors, unaligned = [], 0
    for start, stop in pairwise([*starts, len(rows)]):
        pair = rows[start:stop]
        first, last = np.searchsorted(indices, pair[0, [0, 3]])
        steps = [previous_from_frame[index] for index in indices[first + 1 : last + 1]]
        first_from_last = np.eye(3)
        for step in steps:
            first_from_last = first_from_last if step is None else first_from_last @ step
        unaligned += any(step is None for step in steps)
        mapped = cv2.perspectiveTransform(pair[None, :, 4:].astype(float), first_from_last)[0]
        errors.append(np.linalg.norm(mapped - pair[:, 1:3], axis=1).mean())
    return {"mace": float(np.mean(errors)) if errors else math.nan, "pairs": len(errors), "unaligned_pairs": unaligned}
