"""`apply` as it goes: frames from standard input, and a line of JSON for each."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any, TextIO

import numpy as np

from japols_jax.cli.terminal import BAD_INPUT, complain
from japols_jax.errors import InputError
from japols_jax.media.reading import Clip, read_stream
from japols_jax.media.transforms import frame_row
from japols_jax.results import Separation

RESERVE_BYTES = 64 << 20
"""A stream is ended while the disk still has this much room, which finishing its outputs needs."""


class Stop(Event):
    """Set to end a stream early, with its results kept."""

    status = 0
    """The exit status that the cause calls for."""

    def because(self, status: int) -> None:
        self.status = status
        self.set()


@contextmanager
def stopped_by_signals(stop: Stop) -> Iterator[None]:
    """Within the block, Ctrl-C and SIGTERM set `stop` and interrupt nothing."""
    numbers = (signal.SIGINT, signal.SIGTERM)
    earlier = [signal.signal(number, lambda number, _: stop.because(128 + number)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, earlier, strict=True):
            signal.signal(number, handler)


def read_standard_input(picking: dict[str, Any], stop: Stop) -> Clip:
    """Wait for its first frame. `picking` holds `start`, `end` and `step`."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("nothing is piped in: try ffmpeg -i CAMERA -c:v rawvideo -f nut - | japols apply ...")
    try:
        return read_stream(sys.stdin.fileno(), **picking, stop=stop)
    except InputError:
        if stop.is_set():
            raise KeyboardInterrupt from None
        raise


def while_there_is_room(results: Iterable[Separation], folder: Path, stop: Stop) -> Iterator[Separation]:
    """The same results. Sets `stop` when the disk that holds `folder` is nearly full."""
    for result in results:
        if not stop.is_set() and shutil.disk_usage(folder).free < RESERVE_BYTES:
            complain("the disk is nearly full, so the stream was ended here; make room, or --save less")
            stop.because(BAD_INPUT)
        yield result


def printed(results: Iterable[Separation], clip: Clip, lines: TextIO, stop: Stop) -> Iterator[Separation]:
    """The same results, each printed first. Sets `stop` when nobody reads `lines` any more."""
    for position, result in enumerate(results):
        row = {"input": "-" if clip.once else str(clip.path), **frame_row(clip.records[position], result.pose)}
        row["foreground"] = round(np.count_nonzero(result.mask) / result.mask.size, 6)
        try:
            print(json.dumps(row, allow_nan=False), file=lines, flush=True)
        except BrokenPipeError:
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), lines.fileno())
            stop.set()
        yield result
