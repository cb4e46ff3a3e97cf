"""The host's side of the compiled step: packing frames into a batch, and what their logits say of the samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import jax
import numpy as np

from japols_jax.background.prediction import ChartArrays, Prediction
from japols_jax.background.survey import Candidate
from japols_jax.config import Config
from japols_jax.imaging.contrast import contrast_gain
from japols_jax.imaging.resampling import resize
from japols_jax.imaging.views import View
from japols_jax.model import OVERRULED, Sample
from japols_jax.motion.features import MotionFeatures, moving_share
from japols_jax.segmentation.agreement import without_explained
from japols_jax.segmentation.network import Weights
from japols_jax.segmentation.outline import with_fitted_outline
from japols_jax.segmentation.step import CERTAIN, Frames, foreground_logits, network_logits
from japols_jax.streams import Store, in_memory
from japols_jax.tracking.overlays import shown
from japols_jax.tracking.poses import FramePose, Tracked
from japols_jax.tracking.refinement import ChartImage

LARGE_MOVER = 0.12
"""The share of a frame in motion from which a mover counts as large."""


@dataclass(frozen=True)
class Segmented:
    """A frame after the compiled step. Both results are None where the scene was not recognised."""

    frame: MotionFeatures
    """With its pose refined."""
    logits: np.ndarray | None = None
    """(h, w) float32."""
    prediction: Prediction | None = None


@dataclass(frozen=True)
class OpenChart:
    """A chart, ready for frames."""

    arrays: ChartArrays
    chart_from_scene: np.ndarray
    image: ChartImage | None
    """None unless poses are to be refined."""


def segment(
    frames: Sequence[MotionFeatures],
    chart: OpenChart,
    weights: Weights,
    overlay: np.ndarray,
    config: Config,
    *,
    new_footage: bool = False,
    batch: int = 1,
) -> list[Segmented]:
    """Hold up to `batch` placed frames against one chart, in one call of the compiled step."""
    frames = [_refined(frame, chart.image, config) for frame in frames]
    packed, usable = pack(frames, chart.chart_from_scene, overlay, new_footage, batch)
    logits, predictions = jax.device_get(foreground_logits(weights, chart.arrays, packed, config))
    results = []
    for row, (frame, mask) in enumerate(zip(frames, usable, strict=True)):
        own, prediction = np.where(mask, logits[row], -CERTAIN), Prediction(*(part[row] for part in predictions))
        if config.foreground.method == "network":
            own = without_explained(own, frame, prediction, float(packed.contrast[row]))
            if config.foreground.snap_edges and prediction.trust.any():
                own = with_fitted_outline(own, frame.tracked.view.colour, np.asarray(prediction.background))
        results.append(Segmented(frame, own, prediction))
    return results


def _refined(frame: MotionFeatures, image: ChartImage | None, config: Config) -> MotionFeatures:
    view, pose = frame.tracked.view, frame.tracked.pose
    if image is None or pose.settled or pose.in_chart is None:
        return frame
    refine = image.refine_by_sift if config.alignment.matcher == "sift" else image.refine_by_tracks
    return replace(
        frame, tracked=Tracked(view, pose.refined(refine(view.grey, pose.in_chart), config.atlas.single_chart))
    )


def pack(
    frames: Sequence[MotionFeatures],
    chart_from_scene: np.ndarray,
    overlay: np.ndarray,
    new_footage: bool = False,
    batch: int = 1,
) -> tuple[Frames, list[np.ndarray]]:
    """The step's input, and each frame's usable pixels. The last frame repeats to fill the `batch`."""
    rows, masks = [], []
    for frame in frames:
        view, motion = frame.tracked.view, frame.channels
        masks.append((view.usable > 0) & ~shown(overlay, view.grey))
        cells = resize(masks[-1] * np.uint8(255), motion.shape) == 255
        if not cells.all():
            motion = motion * cv2.erode(cells.view(np.uint8), None, iterations=2).view(np.int8)[..., None]
        chart_from_frame = (chart_from_scene @ frame.tracked.pose.in_chart).astype(np.float32)
        contrast = np.float32(contrast_gain(view.grey, view.usable))
        rows.append((view.colour, chart_from_frame, motion, cells, contrast, new_footage, frame.tracked.pose.planar))
    return Frames._make(map(np.stack, zip(*rows, *rows[-1:] * (batch - len(rows)), strict=True))), masks


def as_frame(sample: Candidate, pose: FramePose) -> MotionFeatures:
    """A sample as the frame that it was, but for its pixels at the input's size."""
    colour = np.asarray(sample.frame.colour)
    grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
    view = View(sample.frame.index, colour, colour, grey, np.asarray(sample.frame.usable))
    return MotionFeatures(Tracked(view, pose), np.asarray(sample.frame.motion))


def has_large_mover(sample: Candidate) -> bool:
    return bool(np.mean(np.asarray(sample.moving) > 0.5) > LARGE_MOVER)


def complete_mover(sample: Candidate, weights: Weights, overlay: np.ndarray, store: Store = in_memory) -> Candidate:
    """The sample with a large mover ruled out whole: flow misses its plain inside, which the network fills in."""
    frame = as_frame(sample, FramePose(sample.scene, "ok", np.eye(3)))
    frames = pack([frame], np.eye(3), overlay)[0]
    nothing: Any = np.zeros(frames.usable.shape, np.uint8)
    logits = np.asarray(network_logits(weights, frames, Prediction(frames.colour, nothing, nothing)))[0]
    covered = resize((logits > 0) * np.uint8(255), sample.moving.shape) > 0
    return replace(sample, moving=store(np.maximum(sample.moving, covered)))


def finish_sample(
    sample: Candidate, segmented: Segmented, store: Store = in_memory, given: np.ndarray | None = None
) -> Sample:
    """The sample with its background marked by all the evidence, where the survey had only motion to go on.

    The cells of a mask that the user has `given` replace those that were found.
    """
    tracked, logits, prediction = segmented.frame.tracked, segmented.logits, segmented.prediction
    assert logits is not None and prediction is not None and tracked.pose.scene_from_frame is not None
    coarse = sample.moving.shape
    found = resize((logits > -1) * np.uint8(255), coarse) > 0
    background = ~(found if given is None else given) & np.asarray(sample.usable)
    unlike = resize(cv2.cvtColor(cv2.absdiff(tracked.view.colour, prediction.background), cv2.COLOR_RGB2GRAY), coarse)
    doubt = np.maximum(unlike / (12 + prediction.noise / 2), 2 * moving_share(segmented.frame.channels))
    doubt += np.maximum(resize(logits, coarse) + 4, 0) / 2
    if given is not None:
        doubt[found] = OVERRULED
    return Sample(
        sample.frame.index,
        sample.scene,
        tracked.pose.scene_from_frame,
        sample.frame.colour,
        sample.frame.jpeg,
        background=store(cv2.erode(background.view(np.uint8), None).view(bool)),
        doubt=store(cv2.dilate(doubt, None).astype(np.float16)),
        aligned=tracked.pose.aligned,
    )
