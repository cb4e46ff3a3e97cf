"""Decoding a picture track that may be damaged, with an account of every frame that is lost."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import av
from av.container import InputContainer

from japols_jax.media.containers import packets

_LONGEST_WAIT = 64
"""No codec shows a packet's frame after that of one this many packets later."""


class Slot(NamedTuple):
    """One frame's place in the track."""

    frame: av.VideoFrame | None
    """None if the frame is lost, or is predicted from one that is."""
    stamp: float | None
    """Seconds on the container's clock, where it says."""


def decode(container: InputContainer, stream: av.VideoStream, cut_short: bool) -> Iterator[Slot]:
    """Every frame in the order shown. If the track lacks its end, one lost frame stands for the rest."""
    ledger, whole = _Ledger(container, float(stream.time_base or 0)), not cut_short
    source = packets(container, stream)
    if cut_short and container.format.name == "gif":  # Half a GIF frame decodes without complaint.
        source = (packet for packet, _ in pairwise(source))
    for number, packet in enumerate(source):
        if packet is None or (packet.is_corrupt and cut_short):
            whole = False
            continue
        ledger.send(number, packet)
        try:
            ledger.receive(stream.decode(packet))
        except av.FFmpegError:
            ledger.errors += 1
        yield from ledger.settled()
    try:
        held_back = stream.decode(None)
    except av.FFmpegError:
        held_back, ledger.errors = [], ledger.errors + 1
    # The frames kept for reordering may belong after ones that were cut off.
    ledger.receive(held_back if whole else held_back[: max(len(held_back) - stream.codec_context.reorder_depth, 0)])
    ledger.close(whole)
    yield from ledger.settled()
    if not whole:
        yield Slot(None, None)


class _Ledger:
    """Matches frames to their packets, since a decoder reports an error late and without saying where.

    A packet that is overtaken without having given a frame is a loss if there has been an error. Otherwise it is a
    second field, a hidden reference or the like. A loss spoils all that is decoded after it, up to the next key frame,
    so a frame is held until every packet before its own is accounted for.
    """

    def __init__(self, container: InputContainer, tick: float) -> None:
        self.errors = 0
        """Those that no lost packet explains yet."""
        # AVI stores no presentation times, so its frames take the times at which they leave the decoder.
        self._tick, self._timed = tick, container.format.name != "avi"
        # A broadcast or a raw stream may be joined between key frames, and has then lost nothing that could be shown.
        flags = av.format.Flags(container.format.flags)
        self._joining = bool(flags & (av.format.Flags.ts_discont | av.format.Flags.no_timestamps))
        self._group, self._broken = 0, False
        self._waiting: dict[int, tuple[int, float | None]] = {}
        """By a packet's number, its group of pictures and its stamp, which sort in the order shown."""
        self._held: deque[tuple[int, Slot]] = deque()
        self._damaged: set[int] = set()

    def send(self, number: int, packet: av.Packet) -> None:
        self._group += packet.is_keyframe
        if not packet.is_discard:
            self._waiting[number] = self._group, self._seconds(packet.pts) if self._timed else None
        packet.pts = number  # The frame inherits it.

    def receive(self, frames: list[av.VideoFrame]) -> None:
        for frame in frames:
            number = min(self._waiting, default=0) if frame.pts is None else frame.pts
            group, stamp = self._waiting.pop(number, (0, None))
            now = group, -math.inf if stamp is None else stamp
            if self._joining:
                self.errors, self._joining = 0, False
            self._give_up(
                [other for other in self._waiting if self._due(other) < now or other < number - _LONGEST_WAIT]
            )
            if frame.is_corrupt:
                self._damaged.add(number)
            self._held.append((number, Slot(frame, stamp if self._timed else self._seconds(frame.dts))))

    def close(self, whole: bool) -> None:
        # PyAV hides an error that follows a good frame while the decoder drains; then the last frames never come.
        self.errors += sum(stamp is not None for _, stamp in self._waiting.values()) > 1
        self._give_up(list(self._waiting) if whole else [])
        self._waiting.clear()

    def settled(self) -> Iterator[Slot]:
        """The frames that are now known to be intact or lost."""
        while self._held and self._held[0][0] < min(self._waiting, default=math.inf):
            number, slot = self._held.popleft()
            if slot.frame and slot.frame.key_frame:
                self._damaged, self._broken = {other for other in self._damaged if other >= number}, False
            self._broken = self._broken or min(self._damaged, default=math.inf) <= number
            yield Slot(None, slot.stamp) if self._broken else slot

    def _give_up(self, numbers: list[int]) -> None:
        for number in sorted(numbers, key=self._due):
            _, stamp = self._waiting.pop(number)
            if self.errors or self._damaged:
                self.errors = max(self.errors - 1, 0)
                self._damaged.add(number)
                self._held.append((number, Slot(None, stamp)))

    def _due(self, number: int) -> tuple[int, float]:
        group, stamp = self._waiting[number]
        return group, math.inf if stamp is None else stamp

    def _seconds(self, ticks: int | None) -> float | None:
        return None if ticks is None else ticks * self._tick
