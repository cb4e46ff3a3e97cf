"""The README's picture: a frame of a rendered pan, its mask and its background, over the panorama.

python -m experiments.cover --out docs
"""

import numpy as np

from experiments.common import Experiment, launch
from japols_jax import panoramas, run
from japols_jax.imaging.resampling import resize
from japols_jax.media.overlay import overlay
from japols_jax.media.pictures import encoded
from japols_jax.runtime.atomic import atomic


def draw(experiment: Experiment) -> None:
    frames = experiment.rendered("pan").open().frames
    shown = len(frames) // 3
    model, results = run(frames, experiment.preset("default"), backgrounds=lambda index: index == shown)
    result = list(results)[shown]
    top = np.hstack([result.frame, overlay(result.frame, result.objects), result.background])
    wide = next(panoramas(model)).image
    picture = np.vstack([top, resize(wide, (wide.shape[0] * top.shape[1] // wide.shape[1], top.shape[1]))])
    with atomic(experiment.out / "cover.jpg") as path:
        path.write_bytes(encoded(picture, ".jpg"))


if __name__ == "__main__":
    launch("cover", draw)
