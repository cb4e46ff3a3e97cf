"""How time and memory grow with a clip's length and its frames' size, and shrink with processes, on rendered clips."""

import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from experiments.benchmarks.inputs import Input, Inputs
from experiments.benchmarks.processes import JAPOLS, SAVE, Process, beside, best, execute, prepared
from experiments.benchmarks.timing import Row
from japols_jax.media.scoring import score
from japols_jax.runtime.threads import CORES


def _long_clip(inputs: Inputs) -> tuple[Input, int]:
    frames, shape = (60, (96, 160)) if inputs.experiment.quick else (3000, (360, 640))
    return inputs.video("jitter", frames, shape), frames


def _run(inputs: Inputs, size: str, clip: Input, *flags: object) -> Row:
    run = partial(execute, inputs, *JAPOLS, "run", clip.path, "--out", "OUT", *flags)
    process = prepared(inputs, run)()
    return Row("run", size, process.seconds, peak_mb=process.peak_mb)


def length(inputs: Inputs) -> Iterator[Row]:
    clip, frames = _long_clip(inputs)
    first, whole = (_run(inputs, f"{end} frames", clip, "--end", end) for end in (frames // 10, frames))
    yield first
    growth = f"{whole.seconds / first.seconds:.1f}x the time, {whole.peak_mb / first.peak_mb:.2f}x the memory"
    yield replace(whole, answers=growth)


def resolution(inputs: Inputs) -> Iterator[Row]:
    for size in () if inputs.experiment.quick else ((1080, 1920), (2160, 3840)):
        clip, label = inputs.video("pan", 90, (720, 1280), size), f"90 frames of {size[1]}x{size[0]}"
        yield _run(inputs, label, clip, "--save", "masks,background,panorama,transforms,report")


def processes(inputs: Inputs) -> Iterator[Row]:
    """Two processes on 127.0.0.1 beside one, each on a core of its own. It takes two cores and `taskset`."""
    if inputs.experiment.quick or CORES < 2 or not shutil.which("taskset"):
        return
    clip, cores = _long_clip(inputs)[0], sorted(os.sched_getaffinity(0))

    def run(rank: int, frames: int, *flags: object, out: Path | None = None) -> Process:
        command = *JAPOLS, "run", clip.path, "--out", "OUT", *SAVE, "--end", frames, *flags
        return execute(inputs, "taskset", "-c", cores[rank], *command, cache="cache of one core", out=out)

    def together(frames: int) -> Process:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address, out = f"127.0.0.1:{free.getsockname()[1]}", Path(tempfile.mkdtemp(dir=inputs.scratch), "out")
        with ThreadPoolExecutor(2) as pool:
            ranks = [
                pool.submit(run, rank, frames, "--coordinator", address, "--process", f"{rank}/2", out=out)
                for rank in range(2)
            ]
        return max((rank.result() for rank in ranks), key=lambda process: process.seconds)

    run(0, 24), together(24)
    two, one = best(inputs, partial(together, 2000), partial(run, 0, 2000))
    f = score(two.out, one.out)["pooled_f"]
    row = beside("run, two processes", "2000 frames", two, "one process", one, f"F {f:.3f} against the peer")
    yield replace(row, agree=f > 0.99)
