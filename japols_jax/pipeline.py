"""The method from end to end: learn a scene, separate frames with it, measure the camera's motion."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import length_hint
from pathlib import Path
from typing import Literal

import numpy as np

from japols_jax.alignment.camera_path import CameraPath, as_pose, as_poses
from japols_jax.alignment.tracking import Fix, Tracked, chain, track
from japols_jax.config import Config
from japols_jax.errors import InputError
from japols_jax.foreground import masks
from japols_jax.foreground.motion import Moving, measure_motion
from japols_jax.geometry.homography import resizing
from japols_jax.progress import Progress, silent
from japols_jax.results import Panorama, Pose, Separation
from japols_jax.scene.atlas import learn_atlas
from japols_jax.scene.model import Model
from japols_jax.scene.pictures import panorama
from japols_jax.scene.separating import background_maker, judge, with_masks
from japols_jax.scene.survey import Survey, survey
from japols_jax.shelf import Shelf
from japols_jax.streams import ahead, in_parallel, windows
from japols_jax.views import View, views

Frames = Iterable[np.ndarray]
Wanted = bool | Callable[[int], bool]


def fit(
    frames: Frames,
    config: Config | None = None,
    *,
    ignore: np.ndarray | None = None,
    checkpoint: Path | None = None,
    progress: Progress = silent,
) -> Model:
    """Learn the scene from a clip, in one pass over it. A regressor's training resumes from the file `checkpoint`."""
    config, train = config or Config(), None
    if config.locating.method == "regressor":
        from japols_jax.locating.learning import trainer

        train = trainer(config.locating, checkpoint, progress)
    model = _learn(survey(track(_views(frames, config, ignore, progress, "tracking")), config), config, progress)[0]
    return replace(model, regressor=train(model)) if train else model


def run(
    frames: Frames,
    config: Config | None = None,
    *,
    ignore: np.ndarray | None = None,
    backgrounds: Wanted = True,
    progress: Progress = silent,
) -> tuple[Model, Iterator[Separation]]:
    """Learn the scene from a clip and separate that clip. `frames` is read twice, so it cannot be an iterator."""
    if iter(frames) is frames:
        raise TypeError("expected frames that can be read twice, such as an array, a list or `read_clip(path)`")
    config = config or Config()
    seen = survey(track(_views(frames, config, ignore, progress, "tracking")), config)
    model, fixes = _learn(seen, config, progress)
    tracked = map(Tracked, _views(frames, config, ignore, progress, "separating"), fixes)
    moving = (
        measure_motion(tracked, config.foreground)
        if seen.maps is None
        else map(Moving, tracked, (maps.get() for maps in seen.maps))
    )
    return model, _separate(model, moving, config, backgrounds, new_footage=False)


def separate(
    model: Model,
    frames: Frames,
    config: Config | None = None,
    *,
    ignore: np.ndarray | None = None,
    backgrounds: Wanted = True,
    progress: Progress = silent,
) -> Iterator[Separation]:
    """Separate footage that the model may never have seen, as it streams in."""
    from japols_jax.locating.placing import locate

    config = config or model.config
    shrunk = _views(frames, replace(config, lines=min(model.shape)), ignore, progress, "separating")
    moving = measure_motion(ahead(locate(model, shrunk, config)), config.foreground)
    return _separate(model, moving, config, backgrounds, new_footage=True)


@dataclass(frozen=True)
class Alignment:
    """The camera's motion through a clip."""

    poses: list[Pose]
    model: Model | None
    """What `panoramas` paints the mosaic from, unless none was asked for."""


def align(
    frames: Frames,
    config: Config | None = None,
    *,
    method: Literal["direct", "cnn", "lstm"] = "direct",
    weights: Path | None = None,
    ignore: np.ndarray | None = None,
    mosaic: bool = True,
    progress: Progress = silent,
) -> Alignment:
    """Measure the camera's motion, against keyframes (`direct`) or with a sequence network and its `weights`."""
    config = config or Config()
    shrunk = _views(frames, config, ignore, progress, "tracking")
    if method == "direct":
        if weights is not None:
            raise InputError("the direct method has no weights: choose the method cnn or lstm, or leave them out")
        tracked = track(shrunk)
    else:
        from japols_jax.sequence.estimating import estimate_motion

        # The mosaic is to show the network's own work, so nothing refines it.
        unrefined = replace(config.alignment, close_loops=False, start="tracker", jointly=False, refine=False)
        config, tracked = (
            replace(config, alignment=unrefined),
            chain(shrunk, partial(estimate_motion, method=method, weights=weights)),
        )
    if not mosaic:
        path = CameraPath(config.alignment.close_loops)
        deque(path.record(tracked), maxlen=0)
        return Alignment(as_poses(path.finish(), resizing(path.size, path.shape)), None)
    seen = survey(tracked, config)
    return Alignment(as_poses(seen.fixes, resizing(seen.size, seen.shape)), _learn(seen, config, progress)[0])


def panoramas(learnt: Model | Alignment) -> Iterator[Panorama]:
    """Each scene without its foreground."""
    model = learnt.model if isinstance(learnt, Alignment) else learnt
    if model is None:
        raise ValueError("expected an alignment made with mosaic=True")
    return (panorama(samples, path, model.size) for samples, path in zip(model.samples, model.paths, strict=True))


def _views(frames: Frames, config: Config, ignore: np.ndarray | None, progress: Progress, stage: str) -> Iterator[View]:
    return ahead(views(progress(frames, stage, length_hint(frames) or None), config.lines, ignore))


def _learn(seen: Survey, config: Config, progress: Progress) -> tuple[Model, list[Fix]]:
    """The model, and where its alignment puts each frame."""
    atlas, fixes = learn_atlas(seen.samples, seen.fixes, config, progress)
    shelf = Shelf()
    placed = (replace(sample, scene_from_frame=fixes[sample.index].scene_from_frame) for sample in seen.samples)
    samples = (with_masks(sample, seen.sample_maps[sample.index], atlas, config, shelf) for sample in placed)
    by_scene = [list(group) for _, group in groupby(samples, lambda sample: sample.scene)]
    paths = [
        np.array([np.full((3, 3), np.nan) if fix.scene_from_frame is None else fix.scene_from_frame for fix in group])
        for _, group in groupby(fixes, lambda fix: fix.scene)
    ]
    return Model(config, seen.size, seen.shape, atlas, by_scene, paths, seen.overlay), fixes


def _separate(
    model: Model, frames: Iterable[Moving], config: Config, backgrounds: Wanted, new_footage: bool
) -> Iterator[Separation]:
    background = background_maker(model, config, new_footage)

    def finish(window: tuple[list[masks.Judged], masks.Judged, list[masks.Judged]]) -> Separation:
        earlier, judged, later = window
        view, fix = judged.frame.tracked.view, judged.frame.tracked.fix
        mask = masks.mask(earlier, judged, later, config.foreground)
        wanted = backgrounds(view.index) if callable(backgrounds) else backgrounds
        resizings = resizing(view.full.shape, view.shape), resizing(model.size, model.shape)
        pose = as_pose(fix, earlier[0].frame.tracked.fix if earlier else None, *resizings)
        return Separation(view.full, mask, background(judged, mask) if wanted else None, pose)

    judged = in_parallel(partial(judge, model, config, new_footage), frames)
    reach = config.foreground.smoothing
    return in_parallel(finish, windows(judged, max(reach, 1), reach))
