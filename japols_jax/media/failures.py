"""Outputs that fail one by one, while the others go on."""

import errno
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from japols_jax.errors import InputError


class Failures:
    """The first error of each of the outputs `words`.

    An error is raised after all if it leaves no output, or if the disk is full and the run is `replacing` earlier
    results, which are then worth more than what would fit.
    """

    def __init__(self, words: Collection[str], replacing: bool = False) -> None:
        self._words, self._replacing = set(words), replacing
        self.causes: dict[str, str] = {}
        """For each output that has failed, why."""

    @contextmanager
    def guard(self, word: str) -> Iterator[None]:
        """An error in the block counts against this output alone."""
        try:
            yield
        except Exception as error:
            self.causes.setdefault(word, _cause(error))
            full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            if self._words <= self.causes.keys() or (full and self._replacing):
                raise

    def attempt(self, word: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(*arguments)`; or None, if that fails or the output has failed before."""
        if word not in self.causes:
            with self.guard(word):
                return function(*arguments)
        return None

    @contextmanager
    def writer(self, word: str, manager: AbstractContextManager[Callable[..., None]]) -> Iterator[Callable[..., None]]:
        """`manager`, with its opening, each call of the function that it yields, and its closing guarded."""
        with ExitStack() as stack:
            yield partial(self.attempt, word, self.attempt(word, stack.enter_context, manager))
            with self.guard(word):
                stack.close()


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    return getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
