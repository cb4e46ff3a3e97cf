"""From log-odds to a mask that holds steady over time and follows the edges of the input frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from japols_jax.config import ForegroundConfig
from japols_jax.geometry.boxes import cover, grown
from japols_jax.geometry.homography import pixel_grid, resizing, translation
from japols_jax.imaging.resampling import resample, resize
from japols_jax.imaging.views import View
from japols_jax.segmentation import motion
from japols_jax.tracking.poses import Tracked

SAME_PIXEL = 5.0
"""The difference in grey levels at which a neighbouring frame's pixel has half a vote."""
FLAT = 50.0
"""The colour variance below which a neighbourhood has no edge to follow."""
_SPARE = 60_000
"""Input pixels that take about as long to outline as one more box."""


@dataclass(frozen=True)
class Judged:
    frame: motion.Moving
    log_odds: np.ndarray | None
    """(h, w) float32; None for a frame in which the scene was not recognised."""
    background: np.ndarray | None
    """The projection on the subspaces, at the working size."""


def outline(odds: np.ndarray | None, view: View, config: ForegroundConfig) -> np.ndarray:
    """The boolean mask at the input's size."""
    result = np.zeros(view.full.shape[:2], bool)
    if odds is None:
        return result
    odds = odds - np.float32(10 * (0.5 - config.sensitivity))
    odds[view.usable == 0] = -10
    if not config.snap_edges:
        return resize(odds, result.shape) > 0
    # Only what may be foreground needs work at the input's size.
    scales, full_from_small = np.divide(result.shape, odds.shape), resizing(odds.shape, result.shape)
    for box in cover(cv2.dilate((odds > -0.5).view(np.uint8), None, iterations=2), round(_SPARE / scales.prod())):
        rows, columns = (
            slice(round(span.start * scale), round(span.stop * scale)) for span, scale in zip(box, scales, strict=True)
        )
        near = grown(box, 3)
        matrix = translation(-columns.start, -rows.start) @ full_from_small @ translation(near[1].start, near[0].start)
        result[rows, columns] = _guided(odds[near], view.colour[near], view.full[rows, columns], matrix) > 0
    return result


def borrowed(judged: Judged, frame: Tracked) -> np.ndarray | None:
    """The log-odds of a skipped frame, taken from a judged neighbour along the flow between them."""
    if judged.log_odds is None:
        return None
    source, grey = judged.frame.tracked, frame.view.grey
    matrix = motion.other_from_frame(source.pose, frame.pose)
    flow = motion.optical_flow(grey, resample(source.view.grey, matrix, grey.shape), 1)
    return motion.remap(resample(judged.log_odds, matrix, grey.shape), motion.displaced(flow, grey.shape))


def steadied(judged: Judged, neighbours: list[Judged]) -> np.ndarray | None:
    """Average the log-odds along the flow, wherever the flow really leads to the same pixel."""
    odds = judged.log_odds
    if odds is None or not neighbours:
        return odds
    total, weight, grey = odds.copy(), np.ones_like(odds), judged.frame.tracked.view.grey
    votes = (1 / (1 + (np.arange(256) / SAME_PIXEL) ** 2)).astype(np.float32)
    for other in neighbours:
        cells = motion.positions_in(other.frame.tracked, judged.frame)
        if cells is not None and other.log_odds is not None:
            positions = motion.displaced((cells - pixel_grid(cells.shape[:2])) * motion.CELL, odds.shape)
            unlike = cv2.absdiff(motion.remap(other.frame.tracked.view.grey, positions, cv2.INTER_NEAREST), grey)
            vote = cv2.LUT(cv2.blur(unlike, (3, 3)), votes)
            cv2.accumulateProduct(vote, motion.remap(other.log_odds, positions, cv2.INTER_NEAREST), total)
            weight += vote
    return total / weight


def _guided(odds: np.ndarray, colour: np.ndarray, full: np.ndarray, full_from_small: np.ndarray) -> np.ndarray:
    """Fit the log-odds locally as a linear function of colour, and evaluate that at full size: a guided filter.

    Along an edge colours lie on a line, so the covariance's trace stands in for the matrix.
    """
    odds, planes = np.clip(odds, -4, 4), [plane.astype(np.float32) - 128 for plane in cv2.split(colour)]
    mean_odds, *means = (cv2.blur(plane, (3, 3)) for plane in (odds, *planes))
    variance = cv2.blur(sum(plane**2 for plane in planes), (3, 3)) - sum(mean**2 for mean in means) + FLAT
    slopes = [
        (cv2.blur(plane * odds, (3, 3)) - mean * mean_odds) / variance
        for plane, mean in zip(planes, means, strict=True)
    ]
    offset = mean_odds - sum(slope * (mean + 128) for slope, mean in zip(slopes, means, strict=True))
    fitted = resample(cv2.blur(cv2.merge([*slopes, offset]), (3, 3)), np.linalg.inv(full_from_small), full.shape[:2])
    terms = cv2.multiply(fitted, cv2.cvtColor(full, cv2.COLOR_RGB2RGBA), dtype=cv2.CV_32F)
    return cv2.transform(terms, np.array([[1, 1, 1, 1 / 255]]))
