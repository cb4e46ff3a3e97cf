"""What a video and a folder of images have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from japols_jax.errors import InputError
from japols_jax.runtime.spill import SpillList

Item = TypeVar("Item")

MAX_PIXELS = 40_000_000
MAX_SIDE = 16_384
SIZE_LIMIT = f"the limit of {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE} pixels a side"
ASSUMED_RATE = 25.0
"""Frames a second, where the input does not say."""
MOST_KEPT = 320_000_000
"""Bytes of decoded frames."""


@dataclass(frozen=True, slots=True)
class Record:
    """Where a frame comes from."""

    name: str
    """The image's stem, or the five-digit index for a video."""
    index: int
    """The frame's place in the whole input, from 0."""
    time: float
    """Seconds since the first frame of the whole input; always increasing."""


@dataclass(frozen=True)
class Soundtrack:
    """Where a clip's sound is, if it has any, and how it lines up with the frames."""

    path: Path
    origins: list[float]
    """What to take off the file's timestamps to get `Record.time`: one value for each recording that is joined in it.
    The list grows as the frames are read."""


class Clip(ABC):
    """Upright (H, W, 3) uint8 RGB frames, decoded as they are asked for, and the same on every pass."""

    is_video: bool
    once = False
    """Whether the frames can be read only once, as those of a pipe."""
    sound: Soundtrack | None = None
    shape: tuple[int, int]
    """(H, W) of every frame."""
    expected: int | None
    """How many frames a pass should yield. For progress only: a video's header can be wrong or silent."""
    rate: float
    """Picked frames a second, on average. An estimate until one pass has given the frames' own times."""

    def __init__(self, path: Path, picked: range) -> None:
        self.path = path
        self.picked = picked
        """The input's indices that were asked for; they may run past its end."""
        self.records: list[Record] | SpillList[Record] = []
        """One for each frame yielded so far; complete after one pass."""
        self.damage: str | None = None
        """One line that says where the input broke; final after one pass."""
        self._kept: list[Future[Any]] = []

    def decode_once(self) -> None:  # noqa: B027
        """If the clip is short, start decoding it on another thread, and keep it in memory for every pass."""

    def _keep(self, decoded: Iterator[Any], frame_bytes: int) -> None:
        if self.expected and self.expected * frame_bytes <= MOST_KEPT:
            pool = ThreadPoolExecutor(1)
            # A few more than the header promises, so that the end is among them.
            self._kept = [pool.submit(next, decoded, None) for _ in range(self.expected + 8)]
            pool.shutdown(wait=False)

    def _kept_or(self, decoded: Iterator[Item]) -> Iterator[Item]:
        """The items of `decoded`, which is read only if they have not all been kept."""
        for future in self._kept:
            if (item := future.result()) is None:
                return
            yield item
        yield from islice(decoded, len(self._kept), None)

    @abstractmethod
    def _frames(self) -> Iterator[tuple[Record, np.ndarray]]:
        """The picked frames that can be read. Sets `damage` where one cannot."""

    def __iter__(self) -> Iterator[np.ndarray]:
        for position, (record, frame) in enumerate(self._frames()):
            if position == len(self.records):
                self.records.append(record)
            yield frame
        if not self.records:
            raise self._nothing_to_read()
        first, last = self.records[0], self.records[-1]
        if last.time > first.time:
            self.rate = (last.index - first.index) / self.picked.step / (last.time - first.time)

    def reaches(self, index: int) -> bool:
        """Whether the input goes on to that frame, as far as can be told without decoding."""
        return index <= self.picked[: self.expected][-1]

    def __length_hint__(self) -> int:
        return self.expected or 0

    def _nothing_to_read(self) -> InputError:
        if self.damage:
            return InputError(f"{self.damage}, which leaves no frame to read; copy or export the footage again")
        return InputError(f"{self.path} ends before frame {self.picked.start}; choose an earlier start")


def check_size(path: Path, height: int, width: int) -> None:
    """Refuse a frame past the size limit."""
    if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise InputError(f"{path} is {width}x{height}, past {SIZE_LIMIT}; scale it down")
