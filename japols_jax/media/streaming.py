"""A container that arrives through a pipe, as a clip that can be read once."""

import os
import select
from collections.abc import Iterator
from itertools import chain, dropwhile
from pathlib import Path
from threading import Event

import av

from japols_jax.errors import InputError
from japols_jax.media.clip import Clip
from japols_jax.media.containers import open_container, picture_track, stated_period
from japols_jax.media.decoding import Stamped, VideoClip
from japols_jax.media.recovery import decode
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
        # A pipe has no stated length, so frames lost at its very end were cut off.
        self.records, self._stop, self._cut_short = SpillList(), stop, True
        remedy = "pipe in a container such as nut or MPEG-TS"
        try:
            # Counting frames to guess their rate would hold up the first.
            self._container = open_container(_Pipe(descriptor, stop), fpsprobesize="0")
        except av.FFmpegError as error:
            raise InputError(f"standard input holds no video; {remedy}") from error
        track = picture_track(self._container, self.path)
        # Threads over frames add delay, and those over slices hide damage.
        track.codec_context.thread_type = "NONE"
        slots = dropwhile(lambda slot: slot.frame is None, decode(self._container, track, cut_short=False))
        first = next(slots, None)
        if first is None or first.frame is None:
            raise InputError(f"standard input has no frame to read; {remedy}")
        self._period, self._slots, self.expected = stated_period(track), chain([first], slots), None
        self._describe(track, first.frame)

    def reaches(self, index: int) -> bool:
        return True

    def _decoded(self) -> Iterator[Stamped]:
        with self._container:
            yield from self._picked(self._container, self._slots)

    def _early_end(self, index: int) -> str | None:
        return None if self._stop.is_set() else super()._early_end(index)
