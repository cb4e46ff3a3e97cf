"""Iterating over a clip in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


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
