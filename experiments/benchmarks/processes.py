"""Timing whole processes, with a compilation cache that starts empty."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import Row

CHECKOUT = Path(__file__).parents[2]
JAPOLS, SAVE = (sys.executable, "-m", "japols_jax"), ("--save", "masks,panorama")


class Process(NamedTuple):
    seconds: float
    peak_mb: float
    compiled: int
    """How many programs it added to the cache."""
    log: str
    out: Path


def execute(
    inputs: Inputs, *words: object, status: int = 0, cwd: Path = CHECKOUT, cache: str = "cache", out: Path | None = None
) -> Process:
    """Run a command, in which "OUT" stands for the path `out`, by default a new one."""
    folder, out = inputs.scratch / cache, out or Path(tempfile.mkdtemp(dir=inputs.scratch), "out")
    command = [str(out if word == "OUT" else word.resolve() if isinstance(word, Path) else word) for word in words]
    before = len(list(folder.glob("*-cache")))
    # An installed package has its bytecode, so a checkout must be able to keep its own.
    variables = {"JAX_COMPILATION_CACHE_DIR": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(
        [sys.executable, "-I", Path(__file__).with_name("stopwatch.py"), *command],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | variables,
    )
    if done.returncode != status:
        raise RuntimeError(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr}")
    seconds, peak = map(float, done.stdout.split())
    return Process(seconds, peak, len(list(folder.glob("*-cache"))) - before, done.stderr, out)


def warm(work: str, clip: str, process: Callable[[], Process]) -> tuple[Row, Path]:
    """Run again if the first run had to compile. Gives the row and what the process wrote."""
    first = process()
    last = process() if first.compiled else first
    return Row(work, clip, last.seconds, max(first.seconds - last.seconds, 0.0), last.peak_mb), last.out


def prepared(inputs: Inputs, run: Callable[..., Process]) -> Callable[..., Process]:
    """`run`, after it has compiled its programs on a few frames."""
    if not inputs.experiment.quick:
        run("--end", 12)
    return run


def best(inputs: Inputs, *sides: Callable[[], Process]) -> list[Process]:
    """Each side's quickest run. They take turns, so that a change in the machine's load meets all."""
    rounds = [[side() for side in sides] for _ in range(1 if inputs.experiment.quick else inputs.repeats)]
    return [min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True)]


def beside(work: str, clip: str, ours: Process, peer: str, theirs: Process, answers: str | None = None) -> Row:
    return Row(work, clip, ours.seconds, None, ours.peak_mb, peer, theirs.seconds, answers)
