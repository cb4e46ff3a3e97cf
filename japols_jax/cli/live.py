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

from japols_jax.cli.terminal import BAD_INPUT, complain, report
from japols_jax.errors import InputError
from japols_jax.media.reading import Clip, read_stream
from japols_jax.media.transforms import frame_row
from japols_jax.results import Separation, TrackedObject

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


def while_possible(results: Iterable[Separation], folder: Path, stop: Stop) -> Iterator[Separation]:
    """The same results. A stream cannot be read again, so an error or a nearly full disk only ends it."""
    begun = False
    try:
        for result in results:
            if not stop.is_set() and shutil.disk_usage(folder).free < RESERVE_BYTES:
                complain("the disk is nearly full, so the stream was ended here; make room, or --save less")
                stop.because(BAD_INPUT)
            begun = True
            yield result
    except Exception as error:
        if not begun:
            raise
        stop.because(report(error))


def printed(results: Iterable[Separation], clip: Clip, lines: TextIO, stop: Stop) -> Iterator[Separation]:
    """The same results, each printed first. Sets `stop` when nobody reads `lines` any more."""
    for position, result in enumerate(results):
        row = {"input": "-" if clip.once else str(clip.path), **frame_row(clip.records[position], result.pose)}
        row["foreground"] = round(np.count_nonzero(result.mask) / result.mask.size, 6)
        row["objects"] = [_described(found) for found in result.objects]
        try:
            print(json.dumps(row, allow_nan=False), file=lines, flush=True)
        except BrokenPipeError:
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), lines.fileno())
            stop.set()
        yield result


def _described(found: TrackedObject) -> dict[str, object]:
    return {
        "id": int(found.id),
        "confidence": round(float(found.confidence), 3),
        "box": [int(value) for value in found.box],
        "centre": found.centre.round(1).tolist(),
    }
