"""The last stage: each frame's mask, clean background and pose, as users get them."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np

from japols_jax.config import Config
from japols_jax.geometry.homography import resizing
from japols_jax.imaging.resampling import resize
from japols_jax.model import Model, Sample
from japols_jax.rendering.plates import clean_plate, nearby
from japols_jax.results import Separation
from japols_jax.segmentation.masks import Masked
from japols_jax.streams import Map
from japols_jax.tracking.camera_path import as_pose

Backgrounds = bool | Callable[[int], bool]
"""Whether to make clean backgrounds: for all frames, or as a function of a frame's position."""


def composite(
    frames: Iterable[Masked], model: Model, config: Config, backgrounds: Backgrounds, new_footage: bool, map: Map = map
) -> Iterator[Separation]:
    """Paint what lies behind each mask. `new_footage` is any but the clip that the model was learnt from."""
    poses = [np.stack([sample.scene_from_frame for sample in samples]) for samples in model.samples]
    decoded = lru_cache(16)(Sample.full)

    def background(frame: Masked) -> np.ndarray:
        view, pose = frame.tracked.view, frame.tracked.pose
        if not pose.recognised or pose.scene_from_frame is None:
            return view.full
        if config.foreground.method == "threshold" and frame.projection is not None:
            return resize(frame.projection, frame.mask.shape)
        time = None if new_footage else view.index
        samples = nearby(model.samples[pose.scene], poses[pose.scene], pose.scene_from_frame, view.shape, time)
        scene_from_pixels = pose.scene_from_frame @ resizing(frame.mask.shape, view.shape)
        return clean_plate(view.full, frame.mask, scene_from_pixels, samples, decoded, pose.error or 0.0)

    def separation(frame: Masked) -> Separation:
        view = frame.tracked.view
        wanted = backgrounds(view.index) if callable(backgrounds) else backgrounds
        resizings = resizing(view.full.shape, view.shape), resizing(model.size, model.shape)
        pose = as_pose(frame.tracked.pose, frame.previous, *resizings)
        return Separation(view.full, frame.mask, background(frame) if wanted else None, pose, frame.objects, frame.kept)

    return map(separation, frames) if backgrounds else (separation(frame) for frame in frames)
