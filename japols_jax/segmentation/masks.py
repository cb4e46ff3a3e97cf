"""From logits to masks that hold steady over time and follow the edges of the input frame."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise

import cv2
import numpy as np

from japols_jax.config import ForegroundConfig
from japols_jax.geometry.boxes import cover, grown
from japols_jax.geometry.homography import resizing, translation
from japols_jax.imaging.guided import guided_upsample
from japols_jax.imaging.resampling import resize
from japols_jax.imaging.views import View
from japols_jax.results import TrackedObject
from japols_jax.segmentation.segmenting import Segmented
from japols_jax.segmentation.small_movers import small_movers
from japols_jax.segmentation.temporal import propagate, smooth_over_time
from japols_jax.streams import Map, windows
from japols_jax.tracking.poses import FramePose, Tracked

FLAT = 50.0
"""The colour variance below which a neighbourhood has no edge to follow."""
CONFIRMED = 2.0
"""The logit of a small mover."""
_SPARE = 60_000
"""Input pixels that take about as long to outline as one more box."""


@dataclass(frozen=True)
class Masked:
    """A frame with its mask."""

    tracked: Tracked
    previous: FramePose | None
    """The pose of the frame before."""
    mask: np.ndarray
    """bool, at the input's size."""
    logits: np.ndarray | None
    """(h, w) float32 at the working size, as they were thresholded."""
    projection: np.ndarray | None
    """The predicted background at the working size, unless the stride skipped the frame."""
    objects: tuple[TrackedObject, ...] = ()
    """What `mask` is made of, once objects have been tracked."""
    kept: tuple[TrackedObject, ...] = ()
    """The objects that the user chose to leave in the picture. They are not in `mask`."""
    unmarked: np.ndarray | None = None
    """(h, w) bool: the movers that the user's own mask leaves out. None unless `mask` is the user's."""


def make_masks(frames: Iterable[Segmented], config: ForegroundConfig, map: Map = map) -> Iterator[Masked]:
    """The mask of every frame, those that the stride skipped included."""
    return chain.from_iterable(map(partial(_masks, config), windows(frames, config.reach, config.reach)))


def _masks(config: ForegroundConfig, window: tuple[list[Segmented], Segmented, list[Segmented]]) -> list[Masked]:
    def masked(
        frame: Tracked, previous: FramePose | None, logits: np.ndarray | None, projection: np.ndarray | None
    ) -> Masked:
        return Masked(frame, previous, threshold(logits, frame.view, config), logits, projection)

    earlier, own, later = window
    frames = [own.frame.tracked, *own.frame.followers]
    previous = [earlier[0].frame.tracked, *earlier[0].frame.followers][-1].pose if earlier else None
    logits = smooth_over_time(own, earlier[: config.smoothing] + later[: config.smoothing])
    results = [masked(frames[0], previous, logits, np.asarray(own.prediction.background) if own.prediction else None)]
    if config.small_movers and config.method == "network":
        results[0] = _with_small_movers(results[0], own, [*earlier[1:2], *later[1:2], *earlier[:1], *later[:1]], config)
    for (last, frame), carried in zip(pairwise(frames), propagate(own, later[:1]), strict=True):
        results.append(masked(frame, last.pose, carried, None))
    return results


def _with_small_movers(frame: Masked, own: Segmented, neighbours: list[Segmented], config: ForegroundConfig) -> Masked:
    if frame.logits is None or config.bias <= -CONFIRMED:
        return frame
    logits, scales = frame.logits.copy(), np.divide(frame.logits.shape, frame.mask.shape)
    # Fitting the outline can erase a spot that the network has only just found.
    for box, mask in small_movers(own, logits > 1 - config.bias, [other.frame.tracked for other in neighbours]):
        frame.mask[box] |= mask
        cells = (slice(int(span.start * s), math.ceil(span.stop * s)) for span, s in zip(box, scales, strict=True))
        logits[tuple(cells)] = CONFIRMED
    return replace(frame, logits=logits)


def threshold(logits: np.ndarray | None, view: View, config: ForegroundConfig) -> np.ndarray:
    """The boolean mask at the input's size."""
    result = np.zeros(view.full.shape[:2], bool)
    if logits is None:
        return result
    logits = logits + np.float32(config.bias)
    logits[view.usable == 0] = -10
    if not config.snap_edges:
        return resize(logits, result.shape) > 0
    # Only what may be foreground needs work at the input's size.
    scales, full_from_small = np.divide(result.shape, logits.shape), resizing(logits.shape, result.shape)
    for box in cover(cv2.dilate((logits > -0.5).view(np.uint8), None, iterations=2), round(_SPARE / scales.prod())):
        rows, columns = (
            slice(round(span.start * scale), round(span.stop * scale)) for span, scale in zip(box, scales, strict=True)
        )
        near = grown(box, 3)
        matrix = translation(-columns.start, -rows.start) @ full_from_small @ translation(near[1].start, near[0].start)
        values, full = logits[near].clip(-4, 4), view.full[rows, columns]
        result[rows, columns] = guided_upsample(values, view.colour[near], full, matrix, radius=1, epsilon=FLAT) > 0
    return result
