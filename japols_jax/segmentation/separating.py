"""Holding frames against a model: their masks and their clean backgrounds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise

import cv2
import numpy as np

from japols_jax.background.atlas import Atlas, Expectation
from japols_jax.background.samples import DOUBTFUL, Sample
from japols_jax.config import Config
from japols_jax.geometry.homography import resizing
from japols_jax.imaging.resampling import resize
from japols_jax.model import Model
from japols_jax.rendering.plates import clean_plate, nearby
from japols_jax.results import Separation
from japols_jax.runtime.devices import on_devices
from japols_jax.runtime.spill import Deferred
from japols_jax.runtime.threads import in_parallel
from japols_jax.segmentation import judging, masks
from japols_jax.segmentation.masks import Judged
from japols_jax.segmentation.motion import Moving, unsuspected
from japols_jax.streams import windows
from japols_jax.tracking.camera_path import as_pose
from japols_jax.tracking.overlays import shown
from japols_jax.tracking.poses import FramePose, Tracked, linked


def weigh(
    atlas: Atlas,
    colour: np.ndarray,
    maps: np.ndarray,
    usable: np.ndarray,
    fix: FramePose,
    config: Config,
    new_footage: bool,
) -> tuple[np.ndarray, Expectation]:
    """A frame's log-odds, which are low wherever the boolean image `usable` is false, and what was expected of it."""
    clean, cells = unsuspected(maps), (resize(usable * np.uint8(255), maps.shape) == 255).view(np.uint8)
    if not cells.all():
        maps, clean = maps * cv2.erode(cells, None, iterations=2).view(np.int8)[..., None], clean * cells
    expected = atlas.expect(colour, clean, fix, config)
    quality = expected.quality * cv2.merge([cells, cells])
    odds = judging.log_odds(colour, maps, expected.background, quality, new_footage, config.foreground)
    odds[~usable] = -judging.CERTAIN
    return odds, expected


def cleanliness(
    colour: np.ndarray, maps: np.ndarray, usable: np.ndarray, odds: np.ndarray, expected: Expectation
) -> np.ndarray:
    """A sample's `clean` map, from what `weigh` was given and what it returned."""
    coarse = maps.shape[:2]
    excluded = resize(((odds > -1) | ~usable) * np.uint8(255), coarse) > 0
    unlike = resize(cv2.cvtColor(cv2.absdiff(colour, expected.background), cv2.COLOR_RGB2GRAY), coarse)
    unlike = unlike / (12 + expected.quality[..., 0] / 2)
    doubt = np.maximum(unlike, (255 - unsuspected(maps)) / 128) + np.maximum(resize(odds, coarse) + 5, 0) / 2
    levels = np.where(doubt < 1, 255, 1 + (DOUBTFUL - 1) / np.maximum(doubt, 1)).astype(np.uint8)
    return cv2.erode(levels * ~excluded, None)


def separations(
    model: Model, frames: Iterable[Moving], config: Config, backgrounds: bool | Callable[[int], bool], new_footage: bool
) -> Iterator[Separation]:
    """Separate frames that are already placed. `new_footage` is any but the clip that the model was learnt from."""
    poses = [np.stack([sample.scene_from_frame for sample in samples]) for samples in model.samples]
    cleans = {} if new_footage else {sample.index: sample.clean for samples in model.samples for sample in samples}
    decoded = lru_cache(16)(Sample.full)

    def judge(frame: Moving) -> Judged:
        view, fix = frame.tracked.view, frame.tracked.pose
        if not fix.recognised:
            return Judged(frame, None, None)
        usable = (view.usable > 0) & ~shown(model.overlay, view.grey)
        odds, expected = weigh(model.atlas, view.colour, frame.maps, usable, fix, config, new_footage)
        if isinstance(clean := cleans.get(view.index), Deferred) and usable.all() and not model.overlay.any():
            clean.settle(partial(cleanliness, view.colour, frame.maps, usable, odds, expected))
        refined = replace(frame.tracked, fix=replace(fix, scene_from_frame=expected.scene_from_frame))
        return Judged(replace(frame, tracked=refined), odds, expected.background)

    def background(frame: Tracked, mask: np.ndarray, projection: np.ndarray | None) -> np.ndarray:
        view, fix = frame.view, frame.pose
        if not fix.recognised or fix.scene_from_frame is None:
            return view.full
        if config.foreground.method == "threshold" and projection is not None:
            return resize(projection, mask.shape)
        time = None if new_footage else view.index
        samples = nearby(model.samples[fix.scene], poses[fix.scene], fix.scene_from_frame, view.shape, time)
        return clean_plate(
            view.full, mask, fix.scene_from_frame @ resizing(mask.shape, view.shape), samples, decoded, fix.error or 0.0
        )

    def separation(
        frame: Tracked, previous: FramePose | None, odds: np.ndarray | None, projection: np.ndarray | None
    ) -> Separation:
        view, mask = frame.view, masks.outline(odds, frame.view, config.foreground)
        wanted = backgrounds(view.index) if callable(backgrounds) else backgrounds
        pose = as_pose(frame.pose, previous, resizing(view.full.shape, view.shape), resizing(model.size, model.shape))
        return Separation(view.full, mask, background(frame, mask, projection) if wanted else None, pose)

    def finish(window: tuple[list[Judged], Judged, list[Judged]]) -> list[Separation]:
        earlier, judged, later = window
        frames = [judged.frame.tracked, *judged.frame.followers]
        previous = [earlier[0].frame.tracked, *earlier[0].frame.followers][-1].pose if earlier else None
        odds = masks.steadied(judged, earlier[:reach] + later[:reach])
        results = [separation(frames[0], previous, odds, judged.background)]
        for position, (last, frame) in enumerate(pairwise(frames), 1):
            next_is_nearer = 2 * position > len(frames) and later and linked(later[0].frame.tracked.pose, frame.pose)
            results.append(
                separation(frame, last.pose, masks.borrowed(later[0] if next_is_nearer else judged, frame), None)
            )
        return results

    reach = config.foreground.smoothing
    judged = windows(in_parallel(on_devices(judge), frames), max(reach, 1), max(reach, 1))
    return (result for results in in_parallel(finish, judged) for result in results)
