"""Movers too small for the network: spots that differ from the background, checked at the input's resolution."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.background.prediction import Prediction
from japols_jax.geometry.homography import CELL, resizing, transform_points, translation
from japols_jax.imaging.resampling import resample, resize
from japols_jax.imaging.views import View
from japols_jax.segmentation.segmenting import Segmented
from japols_jax.tracking.poses import Tracked, linked, other_from_frame

SPOT, REACH = 4, 12
"""Working pixels from a spot's centre: to its edge, and to where a neighbouring frame may show it."""
FINEST = 3
"""The most pixels of a patch to one working pixel."""
MATCH = 0.4
"""The greatest squared error of a spot's match in a neighbouring frame, against that of having stayed or vanished."""
_RING = np.pad(np.zeros((3, 3), np.float32), 1, constant_values=1 / 16)


class SmallMover(NamedTuple):
    box: tuple[slice, slice]
    """In the input frame."""
    mask: np.ndarray


def small_movers(own: Segmented, found: np.ndarray, neighbours: Sequence[Tracked]) -> Iterator[SmallMover]:
    """The spots, away from what has been `found`, that two linked `neighbours` show on one straight course."""
    frame = own.frame.tracked
    neighbours = [other for other in neighbours if linked(other.pose, frame.pose)][:2]
    if own.prediction is None or len(neighbours) < 2:
        return
    background = cv2.cvtColor(np.asarray(own.prediction.background), cv2.COLOR_RGB2GRAY)
    for centre in _spots(frame.view, background, own.prediction, found):
        if mover := _confirmed(frame, background, centre, neighbours):
            yield mover


def _spots(view: View, background: np.ndarray, prediction: Prediction, found: np.ndarray) -> np.ndarray:
    """The (x, y) of isolated peaks in the difference from the grey `background`."""
    # The finest detail aliases, and is never predicted. A blur cancels that error and keeps a spot's.
    blurred = (cv2.GaussianBlur(image, (3, 3), 0) for image in (view.grey, background))
    difference, cells = cv2.absdiff(*blurred), prediction.trust.shape
    peaks = cv2.dilate(difference, np.ones((CELL, CELL), np.uint8))
    peaks = cv2.resize(peaks, cells[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    ring = cv2.filter2D(resize(difference, cells), cv2.CV_32F, _RING)
    strength = peaks / (ring + prediction.noise / 8 + 1)
    taken = cv2.dilate(resize(found * np.uint8(255), cells), None) > 0
    known = cv2.erode(np.asarray(prediction.trust), None, iterations=2) > 0
    # The more that shrinking has hidden, the fainter and the more numerous are the spots worth a look.
    scale = len(view.full) / len(view.grey)
    rows, columns = np.nonzero(
        (strength > 0.5 + 12 / scale) & (strength == cv2.dilate(strength, None)) & known & ~taken
    )
    spots = set()
    for index in np.argsort(-strength[rows, columns], kind="stable")[: round(2 * scale**1.5)]:
        top, left = (max(CELL * axis[index] - 1, 0) for axis in (rows, columns))
        x, y = cv2.minMaxLoc(difference[top : top + CELL + 2, left : left + CELL + 2])[3]
        spots.add((left + x, top + y))
    return np.array(sorted(spots))


def _confirmed(
    frame: Tracked, background: np.ndarray, centre: np.ndarray, neighbours: Sequence[Tracked]
) -> SmallMover | None:
    """The spot at `centre` as a mover, if it is compact and both neighbours show it displaced at one velocity."""
    view = frame.view
    full_from_small = resizing(view.shape, view.full.shape[:2])
    zoom = min(full_from_small[0, 0], FINEST)
    half = round((SPOT + REACH) * zoom)
    small_from_patch = translation(*centre) @ np.diag([1 / zoom, 1 / zoom, 1]) @ translation(-half, -half)
    expected = resample(background, small_from_patch, (2 * half + 1,) * 2)

    def residual(other: Tracked) -> np.ndarray:
        matrix = full_from_small @ other_from_frame(other.pose, frame.pose) @ small_from_patch
        patch = cv2.cvtColor(resample(other.view.full, matrix, expected.shape), cv2.COLOR_RGB2GRAY)
        return cv2.subtract(patch, expected, dtype=cv2.CV_32F)

    own = residual(frame)
    size = np.abs(own)
    near = np.s_[half - round(zoom) : half + round(zoom) + 1]
    seed = np.add(cv2.minMaxLoc(size[near, near])[3], near.start)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats((size > 0.4 * size[near, near].max()).view(np.uint8))
    label = labels[seed[1], seed[0]]
    left, top, width, height, _ = boxes[label]
    if not label or max(width, height) > 2 * SPOT * zoom:
        return None
    corner = np.array([left, top]) - 1
    template = own[top - 1 : top + height + 1, left - 1 : left + width + 1]
    velocities = []
    for other in neighbours:
        costs = cv2.matchTemplate(residual(other), template, cv2.TM_SQDIFF)
        least, _, place, _ = cv2.minMaxLoc(costs)
        if least > MATCH * min(1.5 * np.square(template).sum(), costs[corner[1], corner[0]]):
            return None
        velocities.append((place - corner) / (other.view.index - view.index))
    if np.linalg.norm(np.subtract(*velocities)) > 0.6 + 0.15 * np.linalg.norm(np.add(*velocities)):
        return None

    # A mover with light and dark parts falls into pieces, since the difference passes through zero between them.
    gap = np.ones((int(zoom) | 1,) * 2, np.uint8)
    pieces = cv2.connectedComponents(cv2.morphologyEx((labels > 0).view(np.uint8), cv2.MORPH_CLOSE, gap))[1]
    body = pieces == pieces[seed[1], seed[0]]
    body = body if max(cv2.boundingRect(body.view(np.uint8))[2:]) <= 3 * SPOT * zoom else labels == label
    left, top, width, height = cv2.boundingRect(body.view(np.uint8))
    full_from_patch = full_from_small @ small_from_patch
    ends = transform_points(full_from_patch, np.array([[left - 1.0, top - 1], [left + width, top + height]]))
    low, high = np.rint(np.add(ends, [[0], [1]])).astype(int).clip(0, view.full.shape[1::-1])
    shape = high[1] - low[1], high[0] - low[0]
    mask = resample(body * np.uint8(255), np.linalg.solve(full_from_patch, translation(*low)), shape)
    return SmallMover((slice(low[1], high[1]), slice(low[0], high[0])), mask > 127)
