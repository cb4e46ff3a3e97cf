"""A container that arrives through a pipe, as a clip that can be read once."""

import os
import select
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from threading import Event

import numpy as np

from japols_jax.errors import InputError
from japols_jax.media.clip import Clip, Record
from japols_jax.media.decoding import VideoClip, open_container
from japols_jax.runtime.spill import SpillList

_POLL_SECONDS = 0.1


class _Pipe:
    """Gives bytes as soon as any have come, and ends once `stop` is set, even if the writer has stalled."""

    def __init__(self, descriptor: int, stop: Event) -> None:
        self._descriptor, self._stop = descriptor, stop

    def read(self, size: int) -> bytes:
        while not self._stop.is_set():
            if select.select([self._descriptor], [], [], _POLL_SECONDS)[0]:
                return os.read(self._descriptor, size)
        return b""


class StreamClip(VideoClip):
    """The pictures that arrive on a file descriptor, until they end or `stop` is set."""

    once = True

    def __init__(self, descriptor: int, picked: range, stop: Event) -> None:
        Clip.__init__(self, Path("standard input"), picked)
        self.records, self._stop, self._cut_short = SpillList(), stop, False
        try:
            self._container = open_container(_Pipe(descriptor, stop))
        except (OSError, ValueError, EOFError) as error:
            raise InputError("standard input holds no video; pipe in a container such as nut or MPEG-TS") from error
        self._track = self._stream(self._container)
        decoded = self._decode(self._container, self._track)
        self._period = self._stated_period(self._track)
        first = next(filter(None, decoded), None)
        if first is None:
            raise InputError("standard input has no frame to read; pipe in a container such as nut or MPEG-TS")
        self._describe(self._track, first)
        self._decoded, self.expected = chain([first], decoded), None

    def _frames(self) -> Iterator[tuple[Record, np.ndarray]]:
        with self._container:
            yield from self._upright(self._intact(self._container, self._track, self._decoded))
