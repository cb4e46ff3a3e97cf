"""Running the compiled step over a clip: batches, threads, devices, and the few charts that are open at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, cycle

import jax
import numpy as np

from japols_jax.background.prediction import Prediction, chart_arrays
from japols_jax.config import Config
from japols_jax.model import Atlas
from japols_jax.motion.features import MotionFeatures
from japols_jax.runtime.devices import batch_size
from japols_jax.runtime.threads import first_alone
from japols_jax.segmentation.network import Weights
from japols_jax.segmentation.segmenting import OpenChart, Segmented, segment
from japols_jax.segmentation.unplaced import segment_by_motion
from japols_jax.streams import Store, Stored
from japols_jax.tracking.poses import FramePose
from japols_jax.tracking.refinement import ChartImage

OPEN_CHARTS = 4


@dataclass(frozen=True)
class Remembered:
    """A `Segmented` without its frame, so that `run` need not segment a sample twice."""

    pose: FramePose
    logits: Stored
    prediction: list[Stored]

    @classmethod
    def of(cls, result: Segmented, store: Store) -> "Remembered":
        parts = [store(np.asarray(part)) for part in (result.logits, *(result.prediction or ()))]
        return cls(result.frame.tracked.pose, parts[0], parts[1:])

    def recall(self, frame: MotionFeatures) -> Segmented:
        frame = replace(frame, tracked=replace(frame.tracked, pose=self.pose))
        return Segmented(frame, np.asarray(self.logits), Prediction._make(map(np.asarray, self.prediction)))


def segment_frames(
    frames: Iterable[MotionFeatures],
    atlas: Atlas,
    weights: Weights,
    overlay: np.ndarray,
    config: Config,
    *,
    new_footage: bool = False,
    remembered: Mapping[int, Remembered] | None = None,
) -> Iterator[Segmented]:
    """`segment` for any number of frames, in their order."""
    remembered, size = remembered or {}, batch_size()
    # Everything is loaded on the reader's thread. The others get only what is ready.
    placed = {device: jax.device_put(weights, device) for device in jax.local_devices()}
    image = lru_cache(OPEN_CHARTS)(lambda index: ChartImage(atlas.charts[index]))
    arrays = lru_cache(OPEN_CHARTS * len(placed))(
        lambda index, to: jax.device_put(chart_arrays(atlas.charts[index]), to)
    )

    def chart_of(frame: MotionFeatures) -> int | None:
        view, pose = frame.tracked.view, frame.tracked.pose
        if view.index in remembered or not pose.recognised or pose.scene_from_frame is None:
            return None
        return atlas.chart_for(pose.scene, pose.scene_from_frame, view.shape) if pose.chart is None else pose.chart

    def job(index: int | None, fresh: list[MotionFeatures], device: jax.Device) -> Callable[[], list[Segmented]]:
        if index is None:
            return list
        refining = config.alignment.refine and not all(frame.tracked.pose.settled for frame in fresh)
        chart = OpenChart(
            arrays(index, device), atlas.charts[index].chart_from_scene, image(index) if refining else None
        )
        return partial(segment, fresh, chart, placed[device], overlay, config, new_footage=new_footage, batch=size)

    def by_motion(frame: MotionFeatures) -> Segmented:
        return segment_by_motion(frame, next(iter(placed.values())), overlay, config)

    def finish(work: tuple[list[MotionFeatures], Callable[[], list[Segmented]]]) -> Iterator[Segmented]:
        done = {result.frame.tracked.view.index: result for result in work[1]()}
        indexed = ((frame.tracked.view.index, frame) for frame in work[0])
        return (
            remembered[index].recall(frame) if index in remembered else done.get(index) or by_motion(frame)
            for index, frame in indexed
        )

    batches = zip(_batches(frames, chart_of, size), cycle(placed))
    jobs = ((span, job(index, fresh, device)) for (index, span, fresh), device in batches)
    return chain.from_iterable(first_alone(finish, jobs, counts=lambda work: work[1] is not list))


def _batches(
    frames: Iterable[MotionFeatures], chart_of: Callable[[MotionFeatures], int | None], size: int
) -> Iterator[tuple[int | None, list[MotionFeatures], list[MotionFeatures]]]:
    """Runs of up to `size` frames that need at most one chart: that chart, the run, and its frames that need it."""
    chart: int | None = None
    span: list[MotionFeatures] = []
    fresh: list[MotionFeatures] = []
    for frame in frames:
        own = chart_of(frame)
        if fresh and own not in (None, chart):
            yield chart, span, fresh
            chart, span, fresh = None, [], []
        span.append(frame)
        if own is not None:
            chart = own
            fresh.append(frame)
        if len(span) == size:
            yield chart, span, fresh
            chart, span, fresh = None, [], []
    if span:
        yield chart, span, fresh
