"""Motion that the camera does not explain, measured on a grid four times coarser than the working size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from japols_jax.alignment.tracking import Tracked
from japols_jax.config import ForegroundConfig
from japols_jax.geometry.homography import (
    Shape,
    centre,
    inside,
    pixel_grid,
    resample,
    rescaled,
    resize,
    resizing,
    transform_points,
)
from japols_jax.streams import in_parallel, windows

CELL = 4
FAR = 2
"""Flow is measured one frame back, for fast movers, and this many frames on, for slow ones."""
CARRY = 5
"""Evidence is carried back from this many later frames."""

# The channels of a frame's motion maps. All are int8, with 127 standing for 1.
NEAR_FLOW, FAR_FLOW = slice(0, 2), slice(2, 4)
UNEXPLAINED = slice(4, 6)
ALONG_CAMERA = slice(6, 8)
FLOW_ERROR = slice(8, 10)
MEASURED = slice(10, 12)
FLOW_GAIN = slice(12, 14)
CHANGE = slice(14, 18)
CAMERA_SPEED, MOVING, CARRIED_FORWARDS, CARRIED_BACKWARDS = 18, 19, 20, 21
CHANNELS = 22


@dataclass(frozen=True)
class Moving:
    """A tracked frame and its (h/4, w/4, CHANNELS) motion maps, which are zero where nothing could be measured."""

    tracked: Tracked
    maps: np.ndarray


def coarse_shape(shape: Shape, cell: int = CELL) -> Shape:
    return -(-shape[0] // cell), -(-shape[1] // cell)


def _squash(pixels: np.ndarray) -> np.ndarray:
    """Lengths from a tenth of a pixel to 40, on a scale that fits [-1, 1]."""
    return np.arcsinh(pixels * 4) / 5.8


def optical_flow(grey: np.ndarray, other: np.ndarray, scale: int) -> np.ndarray:
    """(h, w, 2): how far each pixel of `grey` has moved in `other`, by DIS down to pyramid level `scale`."""
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    solver.setFinestScale(scale)
    solver.setGradientDescentIterations(8)
    solver.setPatchStride(5)
    return solver.calc(grey, other, None)


def pull(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`image` read at the (h, w, 2) `positions`."""
    return cv2.remap(image, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def velocity(maps: np.ndarray) -> np.ndarray:
    """Each cell's own motion, in cells a frame."""
    return np.sinh(maps[..., NEAR_FLOW] * np.float32(5.8 / 127)) / (4 * CELL)


def unsuspected(maps: np.ndarray) -> np.ndarray:
    """uint8 on the coarse grid: 255 where no motion was found, falling to 0 on what moves."""
    carried = cv2.add(maps[..., CARRIED_FORWARDS].view(np.uint8), maps[..., CARRIED_BACKWARDS].view(np.uint8))
    return 255 - carried


def other_from_frame(other: Tracked, frame: Tracked) -> np.ndarray | None:
    """The camera's motion between two frames, if they are neighbours in one shot."""
    here, there = frame.fix.scene_from_frame, other.fix.scene_from_frame
    if here is None or there is None or (other.fix.scene, other.fix.take) != (frame.fix.scene, frame.fix.take):
        return None
    return np.linalg.solve(there, here) if frame.fix.recognised and other.fix.recognised else None


def positions_in(other: Tracked, frame: Moving) -> np.ndarray | None:
    """Where each cell of `frame` is in the coarse grid of `other`, by the camera's motion and its own."""
    matrix = other_from_frame(other, frame.tracked)
    if matrix is None:
        return None
    coarse = frame.maps.shape[:2]
    moved = pixel_grid(coarse) + velocity(frame.maps) * (other.view.index - frame.tracked.view.index)
    return cv2.perspectiveTransform(moved, rescaled(matrix, other.view.shape, coarse))


def measure_motion(frames: Iterable[Tracked], config: ForegroundConfig) -> Iterator[Moving]:
    """Each frame's motion maps, `FAR + CARRY` frames behind the input."""
    flow_scale = config.flow_scale if config.motion else None
    return _carry(in_parallel(lambda window: _measure(*window, flow_scale), windows(frames, FAR + 1, FAR)))


def _measure(earlier: list[Tracked], frame: Tracked, later: list[Tracked], flow_scale: int | None) -> Moving:
    coarse = coarse_shape(frame.view.shape)
    maps = np.zeros((*coarse, CHANNELS), np.float32)

    def neighbour(candidates: list[Tracked]) -> Tracked | None:
        for other in candidates:
            # A repeated frame would say that nothing moves.
            if (
                other_from_frame(other, frame) is not None
                and cv2.norm(other.view.grey, frame.view.grey, cv2.NORM_INF) > 12
            ):
                return other
        return None

    if (
        flow_scale is not None
        and (near := neighbour(earlier + later))
        and (far := neighbour(later[::-1] + earlier[::-1]))
    ):
        changes = [_compare(frame, other, maps, slot, flow_scale) for slot, other in enumerate((near, far))]
        change = resize(cv2.min(*changes), (2 * coarse[0], 2 * coarse[1]))
        maps[..., CHANGE] = _brightness(change).reshape(coarse[0], 2, coarse[1], 2).swapaxes(1, 2).reshape(*coarse, 4)
        votes = np.clip((np.sinh(maps[..., UNEXPLAINED] * 5) - 2) / 3, 0, 1)
        # Flow spills past an object's outline, where the camera's motion explains the picture better.
        votes *= np.clip(0.3 + 5 * maps[..., FLOW_GAIN], 0, 1)
        maps[..., MOVING] = (votes[..., 0] + votes[..., 1]) / np.maximum(maps[..., 10] + maps[..., 11], 1)
    return Moving(frame, np.rint(np.clip(maps, -1, 1) * 127).astype(np.int8))


def _brightness(levels: np.ndarray) -> np.ndarray:
    return np.log1p(levels.astype(np.float32) / 3) / 4.5


def _compare(frame: Tracked, other: Tracked, maps: np.ndarray, slot: int, flow_scale: int) -> np.ndarray:
    """Fill one neighbour's channels of `maps`, and return how much each pixel differs from it."""
    grey, shape, coarse = frame.view.grey, frame.view.shape, maps.shape[:2]
    matrix, gap = other_from_frame(other, frame), other.view.index - frame.view.index
    assert matrix is not None
    seen = cv2.bitwise_and(resample(other.view.usable, matrix, shape, extend=False), frame.view.usable) == 255
    aligned = resample(other.view.grey, matrix, shape)
    means = [cv2.mean(image, seen.view(np.uint8))[0] + 1 for image in (grey, aligned)]
    aligned = cv2.copyTo(grey, (~seen).view(np.uint8), cv2.convertScaleAbs(aligned, alpha=means[0] / means[1]))

    dense = optical_flow(grey, aligned, flow_scale)
    change, error = cv2.absdiff(grey, aligned), cv2.absdiff(grey, pull(aligned, dense + pixel_grid(shape)))

    cells = transform_points(resizing(coarse, shape), pixel_grid(coarse).reshape(-1, 2)).astype(np.float32)
    moved = cv2.perspectiveTransform(cells[None], matrix)[0]
    measured = (resize(seen.view(np.uint8) * np.uint8(255), coarse) == 255) & inside(moved, shape).reshape(coarse)
    if measured.mean() > 0.05:
        flow = _less_smooth_part(resize(dense, coarse), measured) * (np.sign(gap) * measured[..., None]).astype(
            np.float32
        )
        length = np.hypot(flow[..., 0], flow[..., 1])
        camera = (moved - cells).reshape(flow.shape) / gap
        before, after = (resize(image, coarse).astype(np.float32) for image in (change, error))
        speed = np.hypot(camera[..., 0], camera[..., 1])
        maps[..., (NEAR_FLOW, FAR_FLOW)[slot]] = _squash(flow if slot else flow / abs(gap))
        maps[..., UNEXPLAINED.start + slot] = np.arcsinh(length / (np.median(length[measured][::5]) + 0.06)) / 5
        maps[..., ALONG_CAMERA.start + slot] = _squash(
            (flow[..., 0] * camera[..., 0] + flow[..., 1] * camera[..., 1]) / (speed + 0.3)
        )
        maps[..., FLOW_ERROR.start + slot] = _brightness(after)
        maps[..., FLOW_GAIN.start + slot] = cv2.blur((before - after) / (before + after + 2), (3, 3))
        maps[..., MEASURED.start + slot] = measured
        maps[..., CAMERA_SPEED] = _squash(speed)
    return change


@cache
def _quadratics(shape: Shape) -> np.ndarray:
    x, y = np.moveaxis((pixel_grid(shape) / centre(shape) - 1).astype(np.float32), -1, 0)
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], -1)


def _less_smooth_part(flow: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Remove the robust quadratic trend that lens distortion and a rolling shutter leave after a homography."""
    terms = _quadratics(flow.shape[:2])
    chosen = measured[::3, ::3]
    design, observed = terms[::3, ::3][chosen], flow[::3, ::3][chosen]
    trend = np.zeros((6, 2), np.float32)
    for _ in range(4 if len(design) else 0):
        misses = np.hypot(*(observed - design @ trend).T)
        weighted = design.T / (1 + (misses / (np.sort(misses)[len(misses) // 2] + 0.03)) ** 2) ** 2
        trend = np.linalg.solve(weighted @ design + np.eye(6, dtype=np.float32), weighted @ observed)
    return flow - (terms.reshape(-1, 6) @ trend).reshape(flow.shape)


def _carry(frames: Iterable[Moving]) -> Iterator[Moving]:
    """Average `MOVING` along each cell's path, once from the past and once from the future."""

    def blend(frame: Moving, positions: np.ndarray | None, carried: np.ndarray | None) -> np.ndarray:
        own = frame.maps[..., MOVING].astype(np.float32)
        if positions is None or carried is None:
            return own
        return 0.3 * own + 0.7 * pull(carried, positions)

    linked = (
        (
            frame,
            positions_in(earlier[0].tracked, frame) if earlier else None,
            positions_in(later[0].tracked, frame) if later else None,
        )
        for earlier, frame, later in windows(frames, 1, 1)
    )
    forwards = None
    for _, current, following in windows(linked, 0, CARRY - 1):
        frame, backwards = current[0], None
        for other, _, to_next in [*following[::-1], current]:
            backwards = blend(other, to_next, backwards)
        forwards = blend(frame, current[1], forwards)
        frame.maps[..., CARRIED_FORWARDS], frame.maps[..., CARRIED_BACKWARDS] = forwards, backwards
        yield frame
