"""The commands as whole processes, beside an earlier commit, the OpenCV baseline and ffmpeg's vid.stab."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from experiments.benchmarks.inputs import Input, Inputs
from experiments.benchmarks.processes import CHECKOUT, JAPOLS, SAVE, Process, beside, best, execute, prepared, warm
from experiments.benchmarks.timing import Row
from japols_jax.geometry.homography import corners, transform_points
from japols_jax.media.encoding import H264
from japols_jax.media.reading import read_clip
from japols_jax.media.scoring import score

_BASELINE = sys.executable, "-m", "experiments.benchmarks.opencv_baseline"


def startup(inputs: Inputs) -> Iterator[Row]:
    """No JAX for help and usage errors, the first run against a warm one, and nothing new for another length.

    It needs the cache empty, and so comes before the other commands.
    """
    start, clip = partial(execute, inputs), inputs.small
    for work, word, status in (("japols --help", "--help", 0), ("a usage error", "run", 2)):
        process = start(*JAPOLS, word, status=status)
        log = start(JAPOLS[0], "-X", "importtime", *JAPOLS[1:], word, status=status).log
        clean = not any(line.split("|")[-1].strip() == "jax" for line in log.splitlines())
        answers = "imports no JAX" if clean else "imports JAX"
        yield Row(work, "", process.seconds, peak_mb=process.peak_mb, answers=answers, agree=clean)
    run = partial(start, *JAPOLS, "run", clip.path, "--out", "OUT", *SAVE)
    yield warm("run, first against warm", clip.name, run)[0]
    frames = sum(1 for _ in read_clip(clip.path)) * 3 // 4
    process = run("--end", frames)
    row = Row(f"run, {frames} frames only", clip.name, process.seconds, peak_mb=process.peak_mb)
    yield replace(row, answers=f"{process.compiled} new compilations", agree=not process.compiled)


def _warmed_run(inputs: Inputs, clip: Input, *flags: str, checkout: Path = CHECKOUT) -> Callable[[], Process]:
    run = partial(execute, inputs, *JAPOLS, "run", clip.path, "--out", "OUT", *SAVE, *flags, cwd=checkout)
    return prepared(inputs, run)


def earlier(inputs: Inputs) -> Iterator[Row]:
    """`run` beside that of `--earlier`, if it is given."""
    for clip in inputs.clips if inputs.earlier else ():
        ours, theirs = best(inputs, _warmed_run(inputs, clip), _warmed_run(inputs, clip, checkout=inputs.earlier))
        yield beside("run", clip.name, ours, "the earlier commit", theirs, _masks_compared(clip, ours.out, theirs.out))


def baseline(inputs: Inputs) -> Iterator[Row]:
    presets = ["default"] if inputs.experiment.quick else ["default", "fast"]
    for clip in inputs.clips:
        runs = [_warmed_run(inputs, clip, "--preset", preset) for preset in presets]
        theirs, *both = best(inputs, partial(execute, inputs, *_BASELINE, "masks", clip.path, "OUT"), *runs)
        for preset, ours in zip(presets, both, strict=True):
            answers = _masks_compared(clip, ours.out, theirs.out)
            yield beside(f"run --preset {preset}", clip.name, ours, "OpenCV baseline", theirs, answers)


def stabilise(inputs: Inputs) -> Iterator[Row]:
    """The peer is timed if ffmpeg is on the PATH. It must have libvidstab, and is given our encoder's settings."""
    clip, work = inputs.shaky, "align --save stabilised"
    ours = partial(execute, inputs, *JAPOLS, "align", clip.path, "--out", "OUT", "--save", "stabilised")
    if inputs.experiment.quick or not shutil.which("ffmpeg"):
        yield warm(work, clip.name, ours)[0]
        return

    def vidstab() -> Process:
        ffmpeg = partial(execute, inputs, "ffmpeg", "-y", "-i", clip.path, "-fps_mode", "vfr", cwd=inputs.scratch)
        first = ffmpeg("-an", "-vf", "vidstabdetect", "-f", "null", "-")
        settings = [word for name, value in H264.items() for word in (f"-{name}", value)]
        second = ffmpeg("-vf", "vidstabtransform", "-c:a", "copy", *settings, "vidstab.mp4")
        return second._replace(seconds=first.seconds + second.seconds)

    own, theirs = best(inputs, ours, vidstab)
    yield beside(work, clip.name, own, "ffmpeg's vid.stab", theirs)


def commands(inputs: Inputs) -> Iterator[Row]:
    """All but `run`, once each on the first two clips."""
    japols = partial(execute, inputs, *JAPOLS)
    for clip in inputs.clips[:2]:
        theirs = execute(inputs, *_BASELINE, "klt", clip.path, "OUT")
        row, out = warm("align", clip.name, partial(japols, "align", clip.path, "--out", "OUT", "--save", "transforms"))
        answers = _steps_compared(out, theirs.out)
        yield replace(row, peer="OpenCV KLT", peer_seconds=theirs.seconds, answers=answers)

        row, model = warm("fit", clip.name, partial(japols, "fit", clip.path, "--out", "OUT"))
        yield row
        row, out = warm("apply", clip.name, partial(japols, "apply", model, clip.path, "--out", "OUT", *SAVE))
        yield row
        yield warm("score", clip.name, partial(japols, "score", out, clip.truth or out))[0]
    if not inputs.experiment.quick:
        yield warm("demo", "", partial(japols, "demo", "--out", "OUT"))[0]
        for steps in (20, 200):
            budget = "--flights", 4, "--steps", steps, "--lstm-steps", steps // 4
            yield warm("train", f"{steps} + {steps // 4} steps", partial(japols, "train", "--out", "OUT", *budget))[0]


def _masks_compared(clip: Input, ours: Path, theirs: Path) -> str:
    if clip.truth:
        return "F {:.2f}, the peer's {:.2f}".format(*(score(out, clip.truth)["f"] for out in (ours, theirs)))
    return f"F {score(ours, theirs)['pooled_f']:.2f} against the peer"


def _steps_compared(ours: Path, theirs: Path) -> str:
    documents = [json.loads((out / "transforms.json").read_bytes()) for out in (ours, theirs)]
    points = corners((documents[0]["height"], documents[0]["width"]))
    steps = ([frame["previous_from_frame"] or np.eye(3) for frame in document["frames"]] for document in documents)
    a, b = (transform_points(np.array(side), points) for side in steps)
    return f"{np.nanmedian(np.linalg.norm(a - b, axis=-1)):.2f} pixels a step"
