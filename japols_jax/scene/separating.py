"""Holding frames against a model: their masks, their clean backgrounds, and what is clean in the samples."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import cv2
import numpy as np

from japols_jax.config import Config
from japols_jax.foreground import judging, masks
from japols_jax.foreground.motion import Moving, unsuspected
from japols_jax.foreground.overlays import shown
from japols_jax.geometry.homography import resize, resizing
from japols_jax.scene.atlas import Atlas, Expectation
from japols_jax.scene.model import Model
from japols_jax.scene.pictures import clean_plate, nearby
from japols_jax.scene.samples import Sample
from japols_jax.shelf import Deferred, Shelf, Stored


def _weigh(
    atlas: Atlas,
    colour: np.ndarray,
    maps: np.ndarray,
    usable: np.ndarray,
    scene: int,
    scene_from_frame: np.ndarray,
    config: Config,
    new_footage: bool,
) -> tuple[np.ndarray, Expectation]:
    """A frame's log-odds, which are low wherever the boolean image `usable` is false, and what was expected of it."""
    clean, unusable = unsuspected(maps), None if usable.all() else resize(~usable * np.uint8(255), maps.shape)
    if unusable is not None:
        maps, clean = maps * (cv2.dilate(unusable, None, iterations=2) == 0)[..., None], clean * (unusable == 0)
    expected = atlas.expect(colour, clean, scene, scene_from_frame, config)
    quality = expected.quality if unusable is None else expected.quality * (unusable == 0)[..., None]
    odds = judging.log_odds(colour, maps, expected.background, quality, new_footage, config.foreground)
    odds[~usable] = -judging.CERTAIN
    return odds, expected


def judge(model: Model, config: Config, new_footage: bool, frame: Moving) -> masks.Judged:
    """Hold one frame against the model, and refine its pose on the way."""
    view, fix = frame.tracked.view, frame.tracked.fix
    if not fix.recognised or fix.scene_from_frame is None:
        return masks.Judged(frame, None, None)
    usable = (view.usable > 0) & ~shown(model.overlay, view.grey)
    odds, expected = _weigh(
        model.atlas, view.colour, frame.maps, usable, fix.scene, fix.scene_from_frame, config, new_footage
    )
    refined = replace(frame.tracked, fix=replace(fix, scene_from_frame=expected.scene_from_frame))
    return masks.Judged(replace(frame, tracked=refined), odds, expected.background)


def with_masks(sample: Sample, maps: Stored, atlas: Atlas, config: Config, shelf: Shelf) -> Sample:
    """The sample with all the evidence behind its `clean` map. Few samples are ever painted, so this waits until one is."""

    def clean() -> np.ndarray:
        colour, usable = sample.colour.get(), sample.clean.get() > 0
        odds, _ = _weigh(
            atlas,
            colour,
            maps.get(),
            resize(usable * np.uint8(255), colour.shape) > 127,
            sample.scene,
            sample.scene_from_frame,
            config,
            False,
        )
        covered = resize((odds > -1) * np.uint8(255), usable.shape) > 0
        return 255 - cv2.dilate((covered | ~usable) * np.uint8(255), None)

    return replace(sample, clean=Deferred(shelf, clean))


def background_maker(
    model: Model, config: Config, new_footage: bool
) -> Callable[[masks.Judged, np.ndarray], np.ndarray]:
    """The function from a judged frame and its mask to its clean background."""
    poses = [np.stack([sample.scene_from_frame for sample in samples]) for samples in model.samples]
    return partial(_background, model, config, new_footage, poses, lru_cache(16)(Sample.full))


def _background(
    model: Model,
    config: Config,
    new_footage: bool,
    poses: list[np.ndarray],
    full: Callable[[Sample], np.ndarray],
    judged: masks.Judged,
    mask: np.ndarray,
) -> np.ndarray:
    view, fix = judged.frame.tracked.view, judged.frame.tracked.fix
    if judged.background is None or fix.scene_from_frame is None:
        return view.full
    if config.foreground.method == "threshold":
        return resize(judged.background, mask.shape)
    samples = nearby(
        model.samples[fix.scene],
        poses[fix.scene],
        fix.scene_from_frame,
        view.shape,
        None if new_footage else view.index,
    )
    return clean_plate(view.full, mask, fix.scene_from_frame @ resizing(mask.shape, view.shape), samples, full)
