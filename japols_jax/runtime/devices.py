"""Spreading work over one process's devices."""

from collections.abc import Callable
from functools import cache
from itertools import cycle
from typing import TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def each(function: Callable[[Item], Result], batch: Item) -> Result:
    """Map over a pytree's first axis. One item at a time stays in a CPU's cache; an accelerator wants all at once."""
    return jax.lax.map(function, batch) if on_cpu() else jax.vmap(function)(batch)


def on_devices(function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """`function`, with each call's JAX work on the next of this process's devices."""
    if jax.local_device_count() == 1:
        return function
    devices = cycle(jax.local_devices())

    def placed(item: Item) -> Result:
        with jax.default_device(next(devices)):
            return function(item)

    return placed


def once_per_device(load: Callable[[], Result]) -> Callable[[], Result]:
    """`load`, remembered for each device of `on_devices`, so that its arrays are not copied over at every use."""
    loaded = cache(lambda device: load())
    return lambda: loaded(jax.default_device.value)
