"""What a stage needs to know of a long clip: windows over time, and that its caller may map and store for it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, Protocol, TypeVar

import numpy as np

Item = TypeVar("Item")


class Stored(Protocol):
    """An array, or a handle that `np.asarray` turns into one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __array__(self) -> np.ndarray: ...


Store = Callable[[np.ndarray], Stored]
"""Where a stage puts the arrays that grow in number with the clip."""
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
"""The built-in `map`, or one that gives the same results in the same order."""


def in_memory(array: np.ndarray) -> Stored:
    """The `Store` that keeps each array as it is."""
    return array


def deferred(start: Callable[[], Iterable[Item]]) -> Iterator[Item]:
    """The items of `start()`, which is not called until the first is asked for."""
    yield from start()


def windows(items: Iterable[Item], before: int, after: int) -> Iterator[tuple[list[Item], Item, list[Item]]]:
    """Each item with up to `before` earlier and `after` later ones, both lists nearest first."""
    source = iter(items)
    earlier: deque[Item] = deque(maxlen=before)
    later = deque(islice(source, after))
    while True:
        later.extend(islice(source, 1))
        if not later:
            return
        item = later.popleft()
        yield list(earlier), item, list(later)
        earlier.appendleft(item)
