"""Timing one piece of work beside its peer."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from experiments.memory import with_peak_memory

_ENOUGH_SECONDS, _MOST_CALLS = 0.4, 25


@dataclass(frozen=True)
class Row:
    """One line of the benchmark's table."""

    work: str
    size: str
    seconds: float
    """The median of the warm calls, or the best of a command's warm runs."""
    compile_seconds: float | None = None
    """How much longer the first call took."""
    peak_mb: float | None = None
    """A whole process's peak, or else by how much this process grew during a warm call."""
    peer: str | None = None
    peer_seconds: float | None = None
    answers: str | None = None
    """How the two sides' answers compare."""
    agree: bool | None = None
    """Whether they lie within the tolerance; None where the methods differ, so that no tolerance applies."""

    @property
    def speed_up(self) -> float | None:
        return self.peer_seconds and self.peer_seconds / self.seconds


@dataclass(frozen=True)
class Peer:
    name: str
    work: Callable[[], Any]
    difference: Callable[[Any, Any], float]
    """Between our answer and the peer's."""
    unit: str
    tolerance: float


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The answer, once the device has finished it, and the seconds it took."""
    began = time.perf_counter()
    return jax.block_until_ready(work()), time.perf_counter() - began


def compare(name: str, size: str, work: Callable[[], Any], peer: Peer | None = None) -> Row:
    """Time `work` and its peer in turns, so that a change in the machine's load meets both."""
    answer, first = timed(work)
    (_, seconds), peak = with_peak_memory(lambda: timed(work))
    ours, theirs = [seconds], []
    while True:
        if peer:
            expected, seconds = timed(peer.work)
            theirs.append(seconds)
        if sum(ours + theirs) > _ENOUGH_SECONDS or len(ours) == _MOST_CALLS:
            break
        ours.append(timed(work)[1])
    warm = statistics.median(ours)
    own = name, size, warm, max(first - warm, 0.0), peak
    if peer is None:
        return Row(*own)
    difference = float(peer.difference(answer, expected))
    answers = f"{difference:.1e} {peer.unit}"
    return Row(*own, peer.name, statistics.median(theirs), answers, difference <= peer.tolerance)
