"""What differs between a CPU and an accelerator."""

from collections.abc import Callable
from itertools import cycle
from typing import TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def batch_size() -> int:
    """Frames in one call of the compiled step. One stays in a CPU's cache; an accelerator needs several to be busy."""
    return 1 if on_cpu() else 8


def each(function: Callable[[Item], Result], batch: Item) -> Result:
    """Map over a pytree's first axis. One item at a time stays in a CPU's cache; an accelerator wants all at once."""
    return jax.lax.map(function, batch) if on_cpu() else jax.vmap(function)(batch)


def unfused(values: jax.Array) -> jax.Array:
    """The same `values`, computed once and by themselves.

    On a CPU, XLA computes them again in each loop that uses them, and one gather or transposition makes a whole loop
    scalar. It fuses through `optimization_barrier`, but not through a loop, even one that changes nothing.
    """
    if not on_cpu():
        return values
    first = (0,) * values.ndim
    return jax.lax.fori_loop(0, (values[first] == 113).astype(int), lambda _, kept: kept.at[first].set(113), values)


def on_devices(function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """`function`, with each call's JAX work on the next of this process's devices."""
    if jax.local_device_count() == 1:
        return function
    devices = cycle(jax.local_devices())

    def placed(item: Item) -> Result:
        with jax.default_device(next(devices)):
            return function(item)

    return placed
