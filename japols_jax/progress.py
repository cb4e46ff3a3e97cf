"""How long-running functions report progress without printing."""

from collections.abc import Callable, Iterable
from typing import Any

Progress = Callable[[Iterable[Any], str, int | None], Iterable[Any]]
"""`progress(items, stage, total)` yields `items` unchanged and may show how far they have got. `tqdm.tqdm` is one."""


def silent(items: Iterable[Any], stage: str, total: int | None) -> Iterable[Any]:
    """The `Progress` that shows nothing."""
    return items
