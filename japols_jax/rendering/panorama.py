"""A scene's panorama."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from japols_jax.geometry.homography import Shape, centre, resizing
from japols_jax.imaging.resampling import resize
from japols_jax.model import Sample
from japols_jax.rendering.compositing import DOUBTS, Painting, fill
from japols_jax.rendering.surfaces import surface_for
from japols_jax.results import Panorama


def panorama(samples: Sequence[Sample], scene_from_frames: np.ndarray, size: Shape) -> Panorama:
    """One scene at the input's `size`, with the path of the frames whose poses are given (NaN where unknown)."""
    shape = samples[0].shape
    surface = surface_for(np.stack([sample.scene_from_frame for sample in samples]), shape, size[0] / shape[0])
    painting = Painting(surface, Sample.full)
    # From the middle outwards and large pieces first, so that seams are few.
    waiting = [
        samples[index] for index in np.argsort(np.abs(np.arange(len(samples)) - len(samples) // 2), kind="stable")
    ]
    for least_share in (0.25, 0.04, 0.004):
        waiting = [sample for sample in waiting if not painting.paint(sample, least_share=least_share)]
    for doubt in DOUBTS[1:]:
        painting.open[painting.open < 0.5] = 0
        for sample in samples:
            painting.paint(sample, least_share=0.004, most_doubt=doubt)
    image, weight = painting.result()
    known = weight > 0.005
    image[~known] = 0
    hidden = (resize(painting.looked * np.uint8(255), image.shape) > 127) & ~known
    if hidden.any():
        image[hidden] = fill(image, known)[hidden]
    path = surface.pixels(scene_from_frames @ np.append(centre(shape), 1))
    surface = replace(surface, scene_from_rays=resizing(shape, size) @ surface.scene_from_rays)
    return Panorama(image, known | hidden, path, surface)
