"""How time and memory grow with a clip's length and with its frames' size, on rendered clips."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2

from experiments.benchmarks.commands import JAPOLS, python, warm
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import Row
from japols_jax.geometry.homography import Shape
from japols_jax.imaging.resampling import resize
from japols_jax.synthetic.clips import stream


def scaling(inputs: Inputs) -> Iterator[Row]:
    quick = inputs.experiment.quick
    short, shape = (6, (96, 160)) if quick else (300, (360, 640))

    def run(size: str, clip: Path, *flags: object) -> Row:
        return warm("run", size, partial(python, inputs, *JAPOLS, "run", clip, "--out", "OUT", *flags))[0]

    clip = _video(inputs, "jitter", 10 * short, shape, shape)
    first, whole = (run(f"{end} frames", clip, "--end", end) for end in (short, 10 * short))
    yield first
    growth = f"{whole.seconds / first.seconds:.1f}x the time, {whole.peak_mb / first.peak_mb:.2f}x the memory"
    yield replace(whole, answers=growth)
    for size in () if quick else ((1080, 1920), (2160, 3840)):
        clip = _video(inputs, "pan", 90, (720, 1280), size)
        yield run(f"90 frames of {size[1]}x{size[0]}", clip, "--save", "masks,background,panorama,transforms,report")


def _video(inputs: Inputs, kind: str, frames: int, shape: Shape, size: Shape) -> Path:
    path = inputs.scratch / f"{kind}-{size[0]}.mp4"
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, size[::-1])
    for rendered in stream(kind, frames=frames, shape=shape, seed=inputs.experiment.seed):
        video.write(cv2.cvtColor(resize(rendered.frame, size), cv2.COLOR_RGB2BGR))
    video.release()
    return path
