"""The method from end to end: learn a scene, separate frames with it, measure the camera's motion.

The stages that need JAX are imported where they run, since `align` can finish in the time that JAX takes to load.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from japols_jax.background.survey import Survey, survey
from japols_jax.config import Config
from japols_jax.errors import InputError
from japols_jax.geometry.homography import resizing
from japols_jax.imaging.views import View, views
from japols_jax.progress import Progress, silent
from japols_jax.rendering.panorama import panorama
from japols_jax.results import Panorama, Pose, Separation
from japols_jax.runtime.spill import Spilled
from japols_jax.runtime.threads import ahead, feeding
from japols_jax.segmentation.measuring import grouped, measure_motion
from japols_jax.segmentation.motion import Moving
from japols_jax.tracking.camera_path import CameraPath, as_poses
from japols_jax.tracking.poses import FramePose, Tracked
from japols_jax.tracking.tracker import chain, track

if TYPE_CHECKING:
    from japols_jax.model import Model

Frames = Iterable[np.ndarray]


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
        from japols_jax.tracking.regressor.learning import trainer

        train = trainer(config.locating, checkpoint, progress)
    shrunk = feeding(_views(frames, config, ignore, progress, "tracking"))
    _, model, _ = _learn(track(shrunk), config, progress)
    return replace(model, regressor=train(model)) if train else model


def separate(
    model: Model,
    frames: Frames,
    config: Config | None = None,
    *,
    ignore: np.ndarray | None = None,
    backgrounds: bool | Callable[[int], bool] = True,
    progress: Progress = silent,
) -> Iterator[Separation]:
    """Separate footage that the model may never have seen, as it streams in, in constant memory.

    Whatever differs from the learnt scene is foreground, moving or not. `config` defaults to the model's own.
    `backgrounds` says whether to make clean backgrounds, for all frames or as a function of a frame's position.
    """
    from japols_jax.segmentation.separating import separations
    from japols_jax.tracking.relocalisation.placing import locate

    config = config or model.config
    shrunk = _views(frames, replace(config, lines=min(model.shape)), ignore, progress, "separating")
    moving = measure_motion(feeding(locate(model, feeding(shrunk), config)), config.foreground)
    return separations(model, moving, config, backgrounds, new_footage=True)


def run(
    frames: Frames,
    config: Config | None = None,
    *,
    ignore: np.ndarray | None = None,
    backgrounds: bool | Callable[[int], bool] = True,
    split: bool = False,
    progress: Progress = silent,
) -> tuple[Model, Iterator[Separation]]:
    """Learn the scene from a clip and separate that clip, reusing the camera's path and the optical flow.

    `frames` is read twice, so it cannot be an iterator. With `split`, each process of `jax.distributed` separates
    only the frames of its `cluster.block`. The other arguments are those of `fit` and `separate`.
    """
    if isinstance(frames, Iterator):
        raise TypeError("expected frames that can be read twice, such as an array, a list or `read_clip(path)`")
    config = config or Config()
    shrunk = feeding(_views(frames, config, ignore, progress, "tracking"))
    seen, model, fixes = _learn(track(shrunk), config, progress)
    from japols_jax.cluster import own_block
    from japols_jax.segmentation.separating import separations

    again = feeding(_views(frames, config, ignore, progress, "separating"))
    tracked = (Tracked(view, fix) for view, fix in zip(again, fixes, strict=True))

    def separated(tracked: Iterable[Tracked], remembered: list[Spilled] | None) -> Iterator[Separation]:
        if remembered is None:
            moving = measure_motion(tracked, config.foreground)
        else:
            groups = zip(grouped(tracked, config.foreground.stride), remembered, strict=True)
            moving = (Moving(group[0], maps.get(), group[1:]) for group, maps in groups)
        return separations(model, moving, config, backgrounds, new_footage=False)

    if split:
        return model, own_block(separated, tracked, seen.maps, fixes, config.foreground)
    return model, separated(tracked, seen.maps)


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
        tracked = track(feeding(shrunk) if mosaic else ahead(shrunk))
    else:
        from japols_jax.sequence.estimating import estimate_motion

        tracked = chain(ahead(shrunk), partial(estimate_motion, method=method, weights=weights))
        # The mosaic is to show the network's own work, so nothing refines it.
        config = replace(config, alignment=replace(config.alignment, start="tracker", jointly=False, refine=False))
    if not mosaic:
        path = CameraPath(config.alignment.close_loops)
        deque(path.record(tracked), maxlen=0)
        return Alignment(as_poses(path.finish(), resizing(path.size, path.shape)), None)
    seen, model, _ = _learn(tracked, config, progress)
    return Alignment(as_poses(seen.fixes, resizing(seen.size, seen.shape)), model)


def panoramas(learnt: Model | Alignment) -> Iterator[Panorama]:
    """Each scene without its foreground, at the input's resolution up to 12 megapixels."""
    model = learnt.model if isinstance(learnt, Alignment) else learnt
    if model is None:
        raise ValueError("expected an alignment made with mosaic=True")
    return (panorama(samples, path, model.size) for samples, path in zip(model.samples, model.paths, strict=True))


def _learn(tracked: Iterable[Tracked], config: Config, progress: Progress) -> tuple[Survey, Model, list[FramePose]]:
    """Survey the clip, while JAX loads on another thread, and learn its model."""
    with ThreadPoolExecutor(1) as pool:
        learning = pool.submit(import_module, "japols_jax.background.learning")
        seen = survey(tracked, config)
    model, fixes = learning.result().learn(seen, config, progress)
    return seen, model, fixes


def _views(frames: Frames, config: Config, ignore: np.ndarray | None, progress: Progress, stage: str) -> Iterator[View]:
    return iter(progress(views(frames, config.lines, ignore), stage, length_hint(frames) or None))
