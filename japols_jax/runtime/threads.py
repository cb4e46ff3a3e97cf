"""Work on a stream of frames, spread over threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import chain, islice
from typing import Any, TypeVar

from japols_jax.streams import deferred

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_THREADS = min(CORES, 8)
AHEAD = _THREADS + 2
"""How many items `in_parallel` reads beyond the one that it gives."""

# All stages share one thread for each core, the reader's among them. More would only queue for the interpreter.
_helpers = ThreadPoolExecutor(max(_THREADS - 1, 1), "japols")


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], most: int = AHEAD
) -> Generator[Result, None, None]:
    """`map` on threads, in order. OpenCV and XLA release the GIL. Calls may be nested."""
    pending: deque[tuple[Item, Future[Result]]] = deque()

    def oldest() -> Result:
        # Rather than wait, the reader takes over what no helper has begun.
        for position, (item, future) in enumerate(list(pending)):
            if pending[0][1].done():
                break
            if future.cancel():
                pending[position] = item, _here(function, item)
        result = pending[0][1].result()
        pending.popleft()
        return result

    try:
        for item in items:
            pending.append((item, _helpers.submit(function, item)))
            if len(pending) > most:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        # Not for ever: the garbage collector may close this generator from inside one of its own calls.
        wait([future for _, future in pending if not future.cancel()], timeout=2)


def reading_ahead(size: tuple[int, ...]) -> int:
    """`in_parallel`'s `most` for one of several stages that hold frames of this size: fewer beyond 1080p."""
    return AHEAD if size[0] * size[1] <= 1920 * 1088 else max(_THREADS // 2, 1)


def first_alone(
    function: Callable[[Item], Result], items: Iterable[Item], counts: Callable[[Item], bool] = lambda item: True
) -> Iterator[Result]:
    """`in_parallel` for JAX work. Up to the first item that `counts`, the calls run on the reader's thread alone.

    A first call traces, compiles and imports. Two threads would both do that, and Python 3.11's parser, which such
    loading reaches, can crash when two threads are in it.
    """
    source = iter(items)
    for item in source:
        yield function(item)
        if counts(item):
            break
    yield from in_parallel(function, source)


def _here(function: Callable[[Item], Result], item: Item) -> Future[Result]:
    """Call on this thread, and keep an error for its turn."""
    future: Future[Result] = Future()
    try:
        future.set_result(function(item))
    except Exception as error:
        future.set_exception(error)
    return future


def ahead(items: Iterable[Item], count: int = 2) -> Iterator[Item]:
    """The same items, produced up to `count` in advance on another thread."""
    source, end = iter(items), object()
    with ThreadPoolExecutor(1) as pool:
        pending: deque[Future[Any]] = deque(pool.submit(next, source, end) for _ in range(count))
        while (item := pending.popleft().result()) is not end:
            pending.append(pool.submit(next, source, end))
            yield item


def begun(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, of which a helper starts on the first at once. `in_parallel` does without it meanwhile."""
    source = iter(items)
    first = _helpers.submit(lambda: list(islice(source, 1)))
    return deferred(lambda: chain(first.result(), source))


def feeding(items: Iterable[Item]) -> Iterator[Item]:
    """`ahead`, for items bound for `in_parallel`. That fills two cores already, and a third thread would slow it."""
    return ahead(items) if CORES > 2 else iter(items)
