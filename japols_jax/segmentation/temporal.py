"""Logits along the flow: smoothed over neighbouring frames, or taken from them for frames that are skipped."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import tee

import cv2
import numpy as np

from japols_jax.background.prediction import Prediction
from japols_jax.config import Config
from japols_jax.geometry.homography import CELL, pixel_grid, rescaled
from japols_jax.imaging.flow import optical_flow
from japols_jax.imaging.resampling import displaced, remap, resample
from japols_jax.motion import features
from japols_jax.motion.features import MotionFeatures, mover_speed, positions_in
from japols_jax.segmentation.segmenting import Segmented
from japols_jax.segmentation.step import CERTAIN
from japols_jax.streams import windows
from japols_jax.tracking.overlays import shown
from japols_jax.tracking.poses import Tracked, linked, other_from_frame

SAME_PIXEL = 5.0
"""The difference in grey levels at which a neighbouring frame's pixel has half the weight."""
SLOW = 2.0
"""Working pixels from one of the stream's frames to the next."""
MISSED = 70
"""The `FLOW_ERROR` of about 33 grey levels."""
MOST_SHRINKING = 3
"""A larger input has movers too small for the flow to follow, and spends less of its time in the step."""
_SIMILARITY = (1 / (1 + (np.arange(256) / SAME_PIXEL) ** 2)).astype(np.float32)


class Interpolated(Segmented):
    """A frame whose results come from its two neighbours, and are therefore smooth already."""


def smooth_over_time(own: Segmented, neighbours: list[Segmented]) -> np.ndarray | None:
    """Average the logits along the flow, wherever the flow really leads to the same pixel."""
    if own.logits is None or not neighbours or (isinstance(own, Interpolated) and len(neighbours) <= 2):
        return own.logits
    return _averaged(own.frame, own.logits, 1, neighbours)


def propagate(own: Segmented, later: list[Segmented]) -> Iterator[np.ndarray | None]:
    """The logits of the frames that the stride skips after `own`, from it and from the `later` one, if there is one."""
    if own.logits is None or not (followers := own.frame.followers):
        yield from (None for _ in own.frame.followers)
        return
    pose = own.frame.tracked.pose
    sources = [own, *(one for one in later if one.logits is not None and linked(one.frame.tracked.pose, pose))]
    # Between two views of a slow mover, their blend puts the outline where the flow would.
    slow = all(mover_speed(source.frame.channels) * (len(followers) + 1) < SLOW for source in sources)
    for frame in followers:
        logits, weights = zip(*(_carried(source, frame, slow) for source in sources), strict=True)
        yield np.divide(sum(map(np.multiply, logits, weights)), sum(weights))


def _carried(source: Segmented, frame: Tracked, slow: bool) -> tuple[np.ndarray, np.ndarray | float]:
    """The source's logits in a frame, by the camera's motion and unless `slow` by the flow, and their weights."""
    assert source.logits is not None
    other, grey = source.frame.tracked, frame.view.grey
    matrix, nearness = other_from_frame(other.pose, frame.pose), 1 / abs(other.view.index - frame.view.index)
    logits = resample(source.logits, matrix, grey.shape)
    if slow:
        return logits, nearness
    aligned = resample(other.view.grey, matrix, grey.shape)
    positions = displaced(optical_flow(grey, aligned, 1), grey.shape)
    return remap(logits, positions), nearness * _similarity(aligned, positions, grey)


def interpolate(
    segment: Callable[[Iterable[MotionFeatures]], Iterator[Segmented]],
    frames: Iterable[MotionFeatures],
    overlay: np.ndarray,
    config: Config,
    known: Container[int] = (),
) -> Iterator[Segmented]:
    """`segment(frames)`, but every other frame is interpolated if all in it moves slowly, unless it is `known`."""
    if not config.interpolates:
        yield from segment(frames)
        return
    stride = config.foreground.stride
    planned, waiting = tee(
        (frame, frame.tracked.view.index not in known and _can_skip(frame, earlier + later, stride))
        for earlier, frame, later in windows(frames, 1, 1)
    )
    results = segment(frame for frame, skipped in planned if not skipped)
    merged = (Interpolated(frame) if skipped else next(results) for frame, skipped in waiting)
    for before, own, after in windows(merged, 1, 1):
        yield _between(before[0], own.frame, after[0], overlay) if isinstance(own, Interpolated) else own


def _can_skip(frame: MotionFeatures, neighbours: list[MotionFeatures], stride: int) -> bool:
    view, pose, channels = frame.tracked.view, frame.tracked.pose, frame.channels
    if view.index // stride % 2 == 0 or len(neighbours) < 2 or len(view.full) > MOST_SHRINKING * len(view.grey):
        return False
    if not channels[..., features.MEASURED].any():
        return False
    for other in (pose, *(neighbour.tracked.pose for neighbour in neighbours)):
        if not (other.recognised and linked(other, pose)) or other.doubtful or other.chart != pose.chart:
            return False
    # Something small and fast hardly shows in the mean speed, but both flows miss it.
    errors = np.minimum(*np.moveaxis(channels[..., features.FLOW_ERROR], -1, 0)).view(np.uint8)
    return cv2.erode(errors, np.ones((2, 2), np.uint8)).max() < MISSED and mover_speed(channels) * stride < SLOW


def _between(before: Segmented, frame: MotionFeatures, after: Segmented, overlay: np.ndarray) -> Interpolated:
    view, pose, last = frame.tracked.view, frame.tracked.pose, before.frame.tracked.pose
    assert before.prediction is not None and last.in_chart is not None
    logits = _averaged(frame, np.zeros(view.shape, np.float32), 0, [before, after])
    logits[shown(overlay, view.grey)] = -CERTAIN

    last_from_frame, coarse = other_from_frame(last, pose), frame.channels.shape[:2]
    background, *maps = map(np.asarray, before.prediction)
    maps = [resample(part, rescaled(last_from_frame, view.shape, coarse), coarse, extend=False) for part in maps]
    prediction = Prediction._make([resample(background, last_from_frame, view.shape), *maps])
    if not pose.settled:
        frame = replace(frame, tracked=Tracked(view, replace(pose, aligned=last.in_chart @ last_from_frame)))
    return Interpolated(frame, logits, prediction)


def _averaged(frame: MotionFeatures, logits: np.ndarray, share: float, neighbours: Sequence[Segmented]) -> np.ndarray:
    """The weighted mean of a frame's own `logits`, which have the weight `share`, and of its neighbours'."""
    total, weights, grey = logits * share, np.full_like(logits, share), frame.tracked.view.grey
    for other in neighbours:
        cells = positions_in(other.frame.tracked, frame)
        if cells is not None and other.logits is not None:
            positions = displaced((cells - pixel_grid(cells.shape[:2])) * CELL, grey.shape)
            weight = _similarity(other.frame.tracked.view.grey, positions, grey)
            cv2.accumulateProduct(weight, remap(other.logits, positions, cv2.INTER_NEAREST), total)
            weights += weight
    return total / weights


def _similarity(other: np.ndarray, positions: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Up to 1: how like each pixel of `grey` is to the `other` picture at its `positions`."""
    return cv2.LUT(cv2.blur(cv2.absdiff(remap(other, positions, cv2.INTER_NEAREST), grey), (3, 3)), _SIMILARITY)
