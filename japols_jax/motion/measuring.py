"""Measuring a clip's motion features: optical flow less the camera's, carried forwards and backwards in time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial

import cv2
import numpy as np

from japols_jax.config import ForegroundConfig
from japols_jax.geometry.homography import CELL, Shape, centre, coarse_shape, length, pixel_grid, rescaled
from japols_jax.imaging.contrast import contrast_gain
from japols_jax.imaging.flow import optical_flow
from japols_jax.imaging.resampling import displaced, remap, resample, resize
from japols_jax.imaging.robust import geman_mcclure, median
from japols_jax.motion import features
from japols_jax.motion.features import FAR, MotionFeatures, positions_in, squash
from japols_jax.motion.parallax import epipolar_components
from japols_jax.streams import Map, Stored, windows
from japols_jax.tracking.poses import Tracked, linked, other_from_frame

CARRY = 5
"""Evidence is carried back from this many frames."""
SMALL, FEWEST_TO_HALVE = 170, 100
"""Lines: of an input, and of the pyramid level at which flow is measured."""
REPEAT = 12
"""A frame within this many grey levels of another at every pixel repeats it, and would say that nothing moves."""

Group = list[Tracked]
Window = tuple[list[Group], Group, list[Group]]
"""What `measure_motion` maps over: the groups before, the one to measure, and those after."""


def grouped(frames: Iterable[Tracked], stride: int) -> Iterator[Group]:
    """Runs of up to `stride` linked frames. Only the first of each is measured."""
    group: Group = []
    for frame in frames:
        if group and not linked(group[0].pose, frame.pose):
            yield group
            group = []
        group.append(frame)
        if len(group) == stride:
            yield group
            group = []
    if group:
        yield group


def measure_motion(frames: Iterable[Tracked], config: ForegroundConfig, map: Map = map) -> Iterator[MotionFeatures]:
    """The motion features of every `config.stride`-th frame, `FAR + CARRY` of those behind the input."""
    return _carry(map(partial(_measure, config), windows(grouped(frames, config.stride), FAR + 1, FAR)))


def recall_motion(
    frames: Iterable[Tracked], stored: Sequence[Stored] | None, config: ForegroundConfig, map: Map = map
) -> Iterator[MotionFeatures]:
    """`measure_motion`, from the channels that an earlier pass over the same frames has `stored`, if it has."""
    if stored is None:
        return measure_motion(frames, config, map)
    groups = zip(grouped(frames, config.stride), stored, strict=True)
    return (MotionFeatures(group[0], np.asarray(channels), group[1:]) for group, channels in groups)


def _measure(config: ForegroundConfig, window: Window) -> MotionFeatures:
    frame, *followers = window[1]
    earlier = [other for group in window[0] for other in group[::-1]][: FAR + 1]
    later = [other for group in (followers, *window[2]) for other in group][:FAR]
    coarse = coarse_shape(frame.view.shape)
    planes = np.zeros((features.CHANNELS, *coarse), np.float32)
    contrast = contrast_gain(frame.view.grey, frame.view.usable)

    def usable(other: Tracked) -> bool:
        return (
            config.motion
            and linked(other.pose, frame.pose)
            and cv2.norm(other.view.grey, frame.view.grey, cv2.NORM_INF) > REPEAT / contrast
        )

    near, far = (next(filter(usable, order), None) for order in (earlier + later, later[::-1] + earlier[::-1]))
    if near and far:
        # A small input is not enlarged, so its flow has to go one level further to show the same detail.
        scale = max(config.flow_scale - (min(frame.view.full.shape[:2]) <= SMALL), 0)
        # The far flow is for slow movers, which show only in fine texture. The near one does with half the detail.
        shrink = 2 if min(frame.view.shape) >> scale >= FEWEST_TO_HALVE else 1
        change = cv2.min(
            _compare(frame, near, planes, 0, shrink, scale, contrast),
            _compare(frame, far, planes, 1, 1, scale, contrast),
        )
        change = _brightness(resize(change, (2 * coarse[0], 2 * coarse[1])), contrast)
        planes[features.CHANGE] = change[::2, ::2], change[::2, 1::2], change[1::2, ::2], change[1::2, 1::2]
        weights = ((np.sinh(planes[features.UNEXPLAINED] * 5) - 2) / 3).clip(0, 1)
        # Flow spills past an object's outline, where the camera's motion explains the picture better.
        weights *= (0.3 + 5 * planes[features.FLOW_GAIN]).clip(0, 1)
        planes[features.MOVING] = weights.sum(0) / np.maximum(planes[features.MEASURED].sum(0), 1)
    channels = cv2.transpose(cv2.multiply(planes.reshape(len(planes), -1), 127, dtype=cv2.CV_8S)).clip(-127)
    return MotionFeatures(frame, channels.reshape(*coarse, -1), followers)


def _brightness(levels: np.ndarray, contrast: float) -> np.ndarray:
    """uint8 differences of grey, on a scale that fits [0, 1]."""
    return cv2.LUT(levels, np.log1p(np.arange(256, dtype=np.float32) * (contrast / 3)) / 4.5)


def _in_whole_cells(image: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(image, 0, -image.shape[0] % CELL, 0, -image.shape[1] % CELL, cv2.BORDER_REPLICATE)


def _compare(
    frame: Tracked, other: Tracked, planes: np.ndarray, slot: int, shrink: int, scale: int, contrast: float
) -> np.ndarray:
    """Fill one neighbour's `planes`, and return how much each pixel differs from that neighbour.

    The flow is measured on pictures `shrink` times smaller, down to their pyramid level `scale`.
    """
    grey, coarse = _in_whole_cells(frame.view.grey), planes.shape[1:]
    matrix, gap = other_from_frame(other.pose, frame.pose), other.view.index - frame.view.index
    moved = cv2.perspectiveTransform(pixel_grid(coarse), rescaled(matrix, grey.shape, coarse))
    own, others = (resize(_in_whole_cells(one.view.usable), coarse) for one in (frame, other))
    seen = cv2.inRange(own & cv2.remap(others, moved, None, cv2.INTER_LINEAR), 255, 255)
    aligned = resample(other.view.grey, matrix, grey.shape)
    levels = [cv2.mean(resize(image, coarse), seen)[0] + 1 for image in (grey, aligned)]
    unseen = cv2.resize(~seen, grey.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    aligned = cv2.copyTo(grey, unseen, cv2.convertScaleAbs(aligned, alpha=levels[0] / levels[1]))
    change, measured = cv2.absdiff(grey, aligned), seen > 0

    if cv2.countNonZero(seen) > 0.05 * seen.size:
        grey, aligned = (resize(image, (len(grey) // shrink, grey.shape[1] // shrink)) for image in (grey, aligned))
        dense = optical_flow(grey, aligned, scale)
        flow = np.array(cv2.split(cv2.resize(dense, coarse[::-1]))) * shrink
        flow = _less_trend(flow, measured) * (measured * np.sign(np.float32(gap)))
        camera = np.array(cv2.split(moved - pixel_grid(coarse))) * (CELL / gap)
        distance, speed = length(flow), length(camera)
        followed = remap(aligned, displaced(dense, grey.shape))
        before, after = (resize(cv2.absdiff(grey, image), coarse) for image in (aligned, followed))
        gain = cv2.subtract(before, after, dtype=cv2.CV_32F) / (cv2.add(before, after, dtype=cv2.CV_32F) + 2 / contrast)
        planes[features.FAR_FLOW if slot else features.NEAR_FLOW] = squash(flow if slot else flow / abs(gap))
        planes[features.UNEXPLAINED][slot] = np.arcsinh(distance / (median(distance[measured][::5]) + 0.06)) / 5
        planes[features.ALONG_CAMERA][slot] = squash((flow[0] * camera[0] + flow[1] * camera[1]) / (speed + 0.3))
        planes[features.FLOW_ERROR][slot] = _brightness(after, contrast)
        planes[features.FLOW_GAIN][slot] = cv2.blur(gain, (3, 3))
        planes[features.MEASURED][slot] = measured
        planes[features.CAMERA_SPEED] = squash(speed)
        if slot:
            across, along, rigidity = epipolar_components(flow, measured)
            planes[features.OFF_EPIPOLAR], planes[features.ALONG_EPIPOLAR] = squash(across), squash(along)
            planes[features.RIGIDITY] = rigidity
    return change


@cache
def _quadratics(shape: Shape) -> np.ndarray:
    x, y = np.moveaxis((pixel_grid(shape) / centre(shape) - 1).astype(np.float32), -1, 0)
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y]).reshape(6, -1)


def _less_trend(flow: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """(2, h, w) flow without the quadratic trend that lens distortion and a rolling shutter leave in it."""
    terms, chosen = _quadratics(measured.shape), np.flatnonzero(measured)[::9]
    design, observed = terms.take(chosen, 1), flow.reshape(2, -1).take(chosen, 1)
    trend, ridge = np.zeros((2, 6), np.float32), np.eye(6, dtype=np.float32)
    for _ in range(4):
        residuals = length(observed - trend @ design)
        weighted = design * geman_mcclure((residuals / (median(residuals) + 0.03)) ** 2)
        trend = cv2.solve(weighted @ design.T + ridge, weighted @ observed.T)[1].T
    return flow - (trend @ terms).reshape(flow.shape)


def _carry(frames: Iterable[MotionFeatures]) -> Iterator[MotionFeatures]:
    """Average `MOVING` along each cell's path, once from the past and once from the future."""

    def link(
        window: tuple[list[MotionFeatures], MotionFeatures, list[MotionFeatures]],
    ) -> tuple[MotionFeatures, np.ndarray, list[np.ndarray | None]]:
        earlier, frame, later = window
        positions = [positions_in(side[0].tracked, frame) if side else None for side in (earlier, later)]
        return frame, frame.channels[..., features.MOVING].astype(np.float32), positions

    def blend(own: np.ndarray, positions: np.ndarray | None, carried: np.ndarray | None) -> np.ndarray:
        return (
            own
            if positions is None or carried is None
            else cv2.addWeighted(own, 0.3, remap(carried, positions), 0.7, 0)
        )

    forwards = None
    for _, current, following in windows(map(link, windows(frames, 1, 1)), 0, CARRY - 1):
        backwards = None
        for _, own, (_, in_next) in [*following[::-1], current]:
            backwards = blend(own, in_next, backwards)
        frame, own, (in_previous, _) = current
        forwards = blend(own, in_previous, forwards)
        frame.channels[..., features.CARRIED_FORWARDS], frame.channels[..., features.CARRIED_BACKWARDS] = (
            forwards,
            backwards,
        )
        yield frame
