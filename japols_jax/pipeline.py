"""The method from end to end, as a list of its stages.

    track, measure_motion, pick_samples              the first pass over a clip
    synchronise, align_samples, learn_subspaces      for each chart of the scene
    segment, refine, make_masks                      the second pass; `refine` only with pretrained networks
    track_objects, composite                         the objects of the whole clip, and the last pass

Each stage can be called alone, and then works on one thread and in memory. Here it is given threads and a spill file.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, tee
from pathlib import Path
from typing import get_args

import numpy as np

from japols_jax import cluster
from japols_jax.background.atlas import join_charts
from japols_jax.background.charts import ChartSamples, align_samples, learn_subspaces, plan_charts, synchronise
from japols_jax.background.survey import FEWEST_FRAMES, Survey, pick_samples
from japols_jax.config import Config, ForegroundConfig, check_learnable
from japols_jax.geometry.projections import Projection
from japols_jax.imaging.views import Frames, Replay, View, blank_views, views
from japols_jax.model import Atlas, Model
from japols_jax.motion.features import MotionFeatures
from japols_jax.motion.measuring import measure_motion, recall_motion
from japols_jax.progress import Progress, silent
from japols_jax.rendering.panorama import panorama, placed_by
from japols_jax.rendering.removal import REACH
from japols_jax.results import Alignment, Panorama, Separation
from japols_jax.runtime.devices import on_devices
from japols_jax.runtime.executables import preloading
from japols_jax.runtime.spill import SpillFile
from japols_jax.runtime.threads import ahead, feeding, first_alone, in_parallel, reading_ahead
from japols_jax.scheduling import Remembered, segment_frames
from japols_jax.segmentation.given import Masks, checked, covered, with_given_mask, with_given_mover
from japols_jax.segmentation.masks import Masked, make_masks
from japols_jax.segmentation.network import Weights, shipped_weights
from japols_jax.segmentation.objects.sharing import all_foregrounds
from japols_jax.segmentation.objects.stage import Choice, set_aside, track_clip, track_stream, with_objects
from japols_jax.segmentation.segmenting import Segmented, as_frame, complete_mover, finish_sample, has_large_mover
from japols_jax.segmentation.temporal import interpolate
from japols_jax.separations import Backgrounds, composite
from japols_jax.streams import Store, Stored, deferred
from japols_jax.tracking.poses import FramePose, Tracked
from japols_jax.tracking.relocalisation.placing import locate
from japols_jax.tracking.tracker import track


def run(
    frames: Frames,
    config: Config | None = None,
    *,
    ignore: np.ndarray | None = None,
    masks: Masks | None = None,
    backgrounds: Backgrounds = True,
    only: Collection[int] | None = None,
    keep: Collection[int] | None = None,
    pictures: bool = True,
    split: bool = False,
    progress: Progress = silent,
) -> tuple[Model, Iterator[Separation]]:
    """Learn the scene from a clip and separate that clip, reusing the camera's path and the optical flow.

    `frames` is read three times, so it cannot be an iterator. Without `pictures` and `backgrounds` the last reading is
    spared, and each separation's `frame` is black. With `split`, each process of `jax.distributed` separates only the
    frames of its `cluster.block`. `masks`, such as an (n, H, W) array that is 0 on background, replace those that
    would be found. The other arguments are those of `fit` and `separate`.
    """
    if isinstance(frames, Iterator):
        raise TypeError("expected frames that can be read twice or more, such as an array, a list or `read_clip(path)`")
    config, weights, choice = config or Config(), shipped_weights(), Choice.of(only, keep)
    refine, refining_reach = pretrained_stage(config)

    def read(stage: str) -> Iterator[View]:
        return feeding(views(frames, config.lines, ignore, progress, stage))

    first = read("tracking") if masks is None else checked(read("tracking"), masks)
    replay = None if config.uses_input_size else Replay(SpillFile().put)
    first = replay.record(first) if replay else first
    # Tracking is serial, and takes longer than the flow beside it, so its thread is spared the reading.
    learnt = learn(track(ahead(first)), config, weights, progress, masks)
    model, count = learnt.model, len(learnt.poses)

    def segment(moving: Iterable[MotionFeatures]) -> Iterator[Segmented]:
        return segment_frames(moving, model.atlas, weights, model.overlay, config, remembered=learnt.segmented)

    def remaining_passes(placed: Iterable[Tracked], motion: list[Stored] | None) -> Iterator[Separation]:
        moving = recall_motion(placed, motion, config.foreground, in_parallel)
        segmented = interpolate(segment, moving, model.overlay, config, learnt.segmented)
        masked = make_masks(refine(segmented), config.foreground, in_parallel)
        masked = masked if masks is None else in_parallel(partial(with_given_mask, masks=masks), masked)
        last = read("compositing") if pictures or backgrounds else blank_views(count, model.size, model.shape)
        # Even a speck of the user's is meant.
        choosing = config.foreground if masks is None else replace(config.foreground, drop_specks=False)
        masked = track_objects(masked, last, choosing, choice, cluster.block(count) if split else None)
        map = partial(in_parallel, most=reading_ahead(model.size))
        return composite(masked, model, config, backgrounds, False, map)

    second = progress(replay, "separating", count) if replay and replay.complete else read("separating")
    placed = (Tracked(view, pose) for view, pose in zip(second, learnt.poses, strict=True))
    if split:
        motion, reach = learnt.survey.motion, REACH if backgrounds is True else 0
        reach += refining_reach + config.interpolates
        return model, cluster.own_block(remaining_passes, placed, motion, learnt.poses, config.foreground, reach)
    return model, deferred(lambda: remaining_passes(placed, learnt.survey.motion))


def fit(
    frames: Frames,
    config: Config | None = None,
    *,
    ignore: np.ndarray | None = None,
    checkpoint: Path | None = None,
    progress: Progress = silent,
) -> Model:
    """Learn the scene from a clip, in one pass over it.

    `frames` is an (n, H, W, 3) array or any iterable of RGB frames, uint8 or floats in [0, 1]. The (H, W) boolean
    image `ignore` marks a region to leave out. A regressor's training resumes from the file `checkpoint`.
    """
    config, train = config or Config(), None
    if config.locating.method == "regressor":
        from japols_jax.tracking.regressor.learning import trainer  # Flax is slow to load.

        train = trainer(config.locating, checkpoint, progress)
    tracked = track(feeding(views(frames, config.lines, ignore, progress, "tracking")))
    model = learn(tracked, config, shipped_weights(), progress).model
    return replace(model, regressor=train(model)) if train else model


def separate(
    model: Model,
    frames: Frames,
    config: Config | None = None,
    *,
    ignore: np.ndarray | None = None,
    backgrounds: Backgrounds = True,
    only: Collection[int] | None = None,
    keep: Collection[int] | None = None,
    progress: Progress = silent,
) -> Iterator[Separation]:
    """Separate footage that the model may never have seen, as it streams in, in constant memory.

    Whatever differs from the learnt scene is foreground, moving or not. `config` defaults to the model's own.
    `backgrounds` says whether to make clean backgrounds, for all frames or as a function of a frame's position.
    With ids in `only`, just those objects count as foreground; with ids in `keep`, all but those.
    """
    config, choice = config or model.config, Choice.of(only, keep)
    refine, _ = pretrained_stage(config)
    placed = locate(model, feeding(views(frames, min(model.shape), ignore, progress, "separating")), config)
    moving = measure_motion(feeding(placed), config.foreground, in_parallel)
    segmented = segment_frames(moving, model.atlas, shipped_weights(), model.overlay, config, new_footage=True)
    masked = track_stream(make_masks(refine(segmented), config.foreground, in_parallel), config.foreground, choice)
    return composite(masked, model, config, backgrounds, True, in_parallel)


def panoramas(learnt: Model | Alignment, projection: Projection = "auto") -> Iterator[Panorama]:
    """Each scene without its foreground, at the input's resolution up to 12 megapixels.

    An alignment's is painted by its own poses, so that they map into it exactly.
    """
    if projection not in get_args(Projection):
        raise ValueError(f"expected a projection among {', '.join(get_args(Projection))}, not {projection!r}")
    model = learnt.model if isinstance(learnt, Alignment) else learnt
    if model is None:
        raise ValueError("expected an alignment made with mosaic=True")
    model = placed_by(model, learnt.poses) if isinstance(learnt, Alignment) else model
    scenes = zip(model.samples, model.paths, strict=True)
    return (panorama(samples, path, model.size, projection) for samples, path in scenes)


@dataclass(frozen=True)
class Learnt:
    """A clip's model, with what a second pass over that clip can reuse."""

    model: Model
    survey: Survey
    poses: list[FramePose]
    """Where the alignment has put each frame."""
    segmented: dict[int, Remembered]
    """The samples, by frame index."""


def learn(
    tracked: Iterable[Tracked],
    config: Config,
    weights: Weights,
    progress: Progress = silent,
    masks: Masks | None = None,
    fewest: int = FEWEST_FRAMES,
) -> Learnt:
    """From tracked frames to their model."""
    check_learnable(config)
    scratch = SpillFile().put
    moving = measure_motion(tracked, config.foreground, cluster.in_turns(in_parallel))
    survey = pick_samples(moving, config, scratch, fewest)
    if masks is not None:
        survey = replace(survey, samples=[with_given_mover(sample, masks, scratch) for sample in survey.samples])
    with preloading(config, survey.shape):
        return _learn_model(survey, config, weights, scratch, progress, masks)


def _learn_model(
    survey: Survey, config: Config, weights: Weights, scratch: Store, progress: Progress, masks: Masks | None
) -> Learnt:
    kept = SpillFile().put
    atlas, poses = learn_atlas(_with_whole_movers(survey, config, weights, scratch), config, kept, progress)

    frames = (as_frame(sample, poses[sample.frame.index]) for sample in survey.samples)
    results = segment_frames(frames, atlas, weights, survey.overlay, config)
    samples, segmented = [], {}
    for sample, result in zip(
        progress(survey.samples, "masking the samples", len(survey.samples)), results, strict=True
    ):
        samples.append(finish_sample(sample, result, kept, None if masks is None else covered(masks, sample)))
        segmented[sample.frame.index] = Remembered.of(result, scratch)
    scenes = [list(group) for _, group in groupby(samples, lambda sample: sample.scene)]
    model = Model(config, survey.size, survey.shape, atlas, scenes, _paths(poses), survey.overlay)
    return Learnt(model, survey, poses, segmented)


def learn_atlas(
    survey: Survey, config: Config, store: Store, progress: Progress = silent
) -> tuple[Atlas, list[FramePose]]:
    """JA-POLS in each chart: SE-Sync, the joint alignment, and the local subspaces."""

    def learn_chart(chart: ChartSamples) -> cluster.Learnt:
        chart = synchronise(chart, config)
        chart = align_samples(chart, config)
        return learn_subspaces(chart, config, store)

    plans = list(plan_charts(survey, config))
    own = cluster.own_jobs(plans, survey)
    charts = progress(first_alone(on_devices(learn_chart), own), "learning the scene", len(own))
    return join_charts(cluster.all_charts(charts, len(plans), store), survey, config)


def pretrained_stage(config: Config) -> tuple[Callable[[Iterable[Segmented]], Iterator[Segmented]], int]:
    """What the pretrained networks do to a stream, if `config` has any, and over how many frames each way.

    Their weights are read at once, so that InputError comes before any work if they cannot be had.
    """
    if not config.pretrained.any:
        return iter, 0
    from japols_jax.segmentation.pretrained import stage  # Flax is slow to load.

    networks = stage.Networks.load(config.pretrained)
    return partial(stage.refine, nets=networks, config=config, map=in_parallel), stage.reach(config)


def track_objects(
    masked: Iterable[Masked], frames: Iterable[View], config: ForegroundConfig, choice: Choice, block: range | None
) -> Iterator[Masked]:
    """Follow the objects through the whole clip, then give the masks back with them and with the `frames`' pixels.

    With a `block`, this process contributes those frames, and gets the rest from the other processes.
    """
    store = SpillFile().put
    # One process tracks each frame while the next are segmented.
    arriving, waiting = tee(set_aside(masked, config, store))
    found = (frame.foreground for frame in arriving if block is None or frame.index in block)
    everyones = found if block is None else all_foregrounds(list(found), cluster.gather, store)
    objects = track_clip(everyones, config, choice, store)
    held = list(waiting)
    return with_objects(held, objects, frames, choice, partial(in_parallel, most=reading_ahead(held[0].mask.shape)))


def _with_whole_movers(survey: Survey, config: Config, weights: Weights, store: Store) -> Survey:
    large = list(filter(has_large_mover, survey.samples)) if config.foreground.method == "network" else []
    complete = partial(complete_mover, weights=weights, overlay=survey.overlay, store=store)
    completed = dict(zip(large, first_alone(complete, large), strict=True))
    return replace(survey, samples=[completed.get(sample, sample) for sample in survey.samples])


def _paths(poses: list[FramePose]) -> list[np.ndarray]:
    known = [np.full((3, 3), np.nan) if pose.scene_from_frame is None else pose.scene_from_frame for pose in poses]
    return np.split(np.array(known), np.flatnonzero(np.diff([pose.scene for pose in poses])) + 1)
