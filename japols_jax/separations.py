"""The last stage: each frame's mask, clean background and pose, as users get them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import starmap

import numpy as np

from japols_jax.config import Config
from japols_jax.geometry.homography import resizing
from japols_jax.imaging.resampling import resize
from japols_jax.model import Model
from japols_jax.rendering.removal import Remover
from japols_jax.results import Separation
from japols_jax.segmentation.masks import Masked
from japols_jax.streams import Map
from japols_jax.tracking.camera_path import as_pose

Backgrounds = bool | Callable[[int], bool]
"""Whether to make clean backgrounds: for all frames, or as a function of a frame's position."""


def composite(
    frames: Iterable[Masked], model: Model, config: Config, backgrounds: Backgrounds, new_footage: bool, map: Map = map
) -> Iterator[Separation]:
    """Paint what lies behind each mask. `new_footage` is any but the clip that the model was learnt from.

    All the backgrounds of that clip are filled along the flow. Those of a few frames, or of a stream that must not
    wait for later frames, come from the atlas.
    """
    remover, projecting = Remover(model, new_footage), config.foreground.method == "threshold"

    def background(frame: Masked) -> np.ndarray | None:
        if not (backgrounds(frame.tracked.view.index) if callable(backgrounds) else backgrounds):
            return None
        if projecting and frame.projection is not None:
            return resize(frame.projection, frame.mask.shape)
        return remover.from_atlas(frame, quick=callable(backgrounds))

    def separation(frame: Masked, background: np.ndarray | None) -> Separation:
        view = frame.tracked.view
        resizings = resizing(view.full.shape, view.shape), resizing(model.size, model.shape)
        pose = as_pose(frame.tracked.pose, frame.previous, *resizings)
        return Separation(view.full, frame.mask, background, pose, frame.objects, frame.kept)

    if not backgrounds:
        return (separation(frame, None) for frame in frames)
    if callable(backgrounds) or new_footage or projecting:
        return map(lambda frame: separation(frame, background(frame)), frames)
    return starmap(separation, remover.along_flow(frames, map))
