"""The commands as whole processes, beside the OpenCV baseline, with a compilation cache that starts empty."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.benchmarks.inputs import Input, Inputs
from experiments.benchmarks.timing import Row
from japols_jax.geometry.homography import corners, transform_points
from japols_jax.media.reading import read_clip
from japols_jax.media.scoring import score

_CHECKOUT = Path(__file__).parents[2]
JAPOLS, _BASELINE = ("-m", "japols_jax"), ("-m", "experiments.benchmarks.opencv_baseline")
_SAVE = "--save", "masks,panorama"
_TARGETS = {("default", "tennis"): 2.0, ("default", "street-pan-roll"): 4.0, ("fast", "street-pan-roll"): 10.0}


class _Process(NamedTuple):
    seconds: float
    peak_mb: float
    compiled: int
    """How many programs it added to the cache."""
    log: str
    out: Path


def python(inputs: Inputs, *arguments: object, status: int = 0) -> _Process:
    """Run Python on the arguments, in which "OUT" stands for a new path."""
    folder, out = inputs.scratch / "cache", Path(tempfile.mkdtemp(dir=inputs.scratch), "out")
    words = [
        str(out) if word == "OUT" else str(word.resolve() if isinstance(word, Path) else word) for word in arguments
    ]
    before = len(list(folder.glob("*-cache")))
    done = subprocess.run(
        [sys.executable, "-m", "experiments.benchmarks.stopwatch", *words],
        capture_output=True,
        text=True,
        cwd=_CHECKOUT,
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder)},
    )
    if done.returncode != status:
        raise RuntimeError(f"python {' '.join(words)} ended with status {done.returncode}:\n{done.stderr}")
    seconds, peak = map(float, done.stdout.split())
    return _Process(seconds, peak, len(list(folder.glob("*-cache"))) - before, done.stderr, out)


def warm(work: str, clip: str, process: Callable[[], _Process]) -> tuple[Row, Path]:
    """Run again if the first run had to compile. Gives the row and what the process wrote."""
    first = process()
    last = process() if first.compiled else first
    return Row(work, clip, last.seconds, max(first.seconds - last.seconds, 0.0), last.peak_mb), last.out


def startup(inputs: Inputs) -> Iterator[Row]:
    """No JAX for help and usage errors, the first run against a warm one, and nothing new for another length.

    It needs the cache empty, and so comes before `commands`.
    """
    start, clip = partial(python, inputs), inputs.small
    for work, word, status in (("japols --help", "--help", 0), ("a usage error", "run", 2)):
        process = start(*JAPOLS, word, status=status)
        log = start("-X", "importtime", *JAPOLS, word, status=status).log
        clean = not any(line.split("|")[-1].strip() == "jax" for line in log.splitlines())
        answers = "imports no JAX" if clean else "imports JAX"
        yield Row(work, "", process.seconds, peak_mb=process.peak_mb, answers=answers, agree=clean)
    run = partial(start, *JAPOLS, "run", clip.path, "--out", "OUT", *_SAVE)
    yield warm("run, first against warm", clip.name, run)[0]
    frames = sum(1 for _ in read_clip(clip.path)) * 3 // 4
    process = run("--end", frames)
    row = Row(f"run, {frames} frames only", clip.name, process.seconds, peak_mb=process.peak_mb)
    yield replace(row, answers=f"{process.compiled} new compilations", agree=not process.compiled)


def commands(inputs: Inputs) -> Iterator[Row]:
    japols, baseline = (partial(python, inputs, *program) for program in (JAPOLS, _BASELINE))
    for clip in inputs.clips:
        theirs = baseline("masks", clip.path, "OUT")
        for preset in ("default",) if inputs.experiment.quick else ("default", "fast"):
            run = partial(japols, "run", clip.path, "--out", "OUT", "--preset", preset, *_SAVE)
            row, out = warm(f"run --preset {preset}", clip.name, run)
            target, answers = _TARGETS.get((preset, clip.name)), _masks_compared(clip, out, theirs.out)
            yield replace(row, peer="OpenCV baseline", peer_seconds=theirs.seconds, target=target, answers=answers)
        yield warm("score", clip.name, partial(japols, "score", out, clip.truth or theirs.out))[0]

        theirs = baseline("klt", clip.path, "OUT")
        row, out = warm("align", clip.name, partial(japols, "align", clip.path, "--out", "OUT", "--save", "transforms"))
        answers = _steps_compared(out, theirs.out)
        yield replace(row, peer="OpenCV KLT", peer_seconds=theirs.seconds, answers=answers)

        row, model = warm("fit", clip.name, partial(japols, "fit", clip.path, "--out", "OUT"))
        yield row
        yield warm("apply", clip.name, partial(japols, "apply", model, clip.path, "--out", "OUT", *_SAVE))[0]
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
