"""Streams of frames in bounded memory: windows over time, and work spread over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = min((os.cpu_count() or 1) + 1, 8)
"""One more than the cores, since a thread often waits for XLA or for the interpreter."""


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on threads, in order, reading at most `WORKERS` items ahead. OpenCV and XLA release the GIL."""
    with ThreadPoolExecutor(WORKERS) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > WORKERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def ahead(items: Iterable[Item], count: int = 2) -> Iterator[Item]:
    """The same items, produced up to `count` in advance on another thread."""
    source, end = iter(items), object()
    with ThreadPoolExecutor(1) as pool:
        pending: deque[Future[Any]] = deque(pool.submit(next, source, end) for _ in range(count))
        while (item := pending.popleft().result()) is not end:
            pending.append(pool.submit(next, source, end))
            yield item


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
