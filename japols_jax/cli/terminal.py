"""What the command shows while it works and when it ends."""

import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from japols_jax.errors import InputError

DONE, FAILED, BAD_INPUT, DAMAGED, INTERRUPTED = 0, 1, 2, 3, 130
"""Exit statuses."""


def say(line: str, stream: TextIO | None = None) -> None:
    """Print one line, whatever characters a file name brought into it."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    print(" ".join(line.splitlines()).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def complain(line: str) -> None:
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr)  # Clears the bar of a stage that was cut short.
    say(f"japols: {line}", sys.stderr)


def explain(error: BaseException) -> str:
    """The cause and the remedy, for an InputError or an OSError."""
    if not isinstance(error, OSError):
        return str(error)
    where = f" ({error.filename})" if error.filename else ""
    return f"{error.strerror or error}{where}: check the free space and the permissions, then run again"


def report(error: Exception, subject: object = "") -> int:
    """Print an error that the command will outlive, naming its `subject`, and return the status that it calls for."""
    if not isinstance(error, InputError | OSError):
        traceback.print_exception(error)
        return FAILED
    line = explain(error)
    complain(line if str(subject) in line else f"{subject}: {line}")
    return BAD_INPUT


class Stages:
    """A `Progress` that draws a bar with the time left when stderr is a terminal, and times each stage."""

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self.timings: dict[str, float] = {}
        """Seconds for each stage that has ended, and last the total up to then."""

    def __call__(self, items: Iterable[Any], stage: str, total: int | None) -> Iterator[Any]:
        began = time.perf_counter()
        if sys.stderr.isatty():
            from tqdm import tqdm

            items = tqdm(items, stage, total, leave=False, unit="", dynamic_ncols=True)
        try:
            yield from items
        finally:  # A process that has only a block of the frames leaves the stage before its end.
            self.timings.pop("total", None)
            self.timings[stage] = self.timings.get(stage, 0) + time.perf_counter() - began
            self.timings["total"] = self.elapsed()

    def elapsed(self) -> float:
        return time.perf_counter() - self._began
