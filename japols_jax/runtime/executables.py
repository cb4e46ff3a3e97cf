"""Compiled programs kept on disk by their arguments' shapes, so that a later process need not even trace them.

JAX's own cache finds a program by its lowered form, and tracing and lowering take a fifth of a short run. These files
lie in that cache's folder, and like its entries they hold machine code.
"""

import hashlib
import inspect
import pickle
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial, update_wrapper
from os import environ
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from japols_jax.runtime.atomic import atomic
from japols_jax.runtime.devices import on_cpu
from japols_jax.runtime.threads import CORES

_UNREADABLE = OSError, EOFError, ValueError, pickle.UnpicklingError, jax.errors.JaxRuntimeError
_setting = partial(getattr, jax.config)
_writing = Lock()
_loading: dict[Path, Lock] = {}
_used: list[Path] = []


class StoredJit:
    """`jax.jit` for a function of this package that takes positional arguments. Only a `config` among them is static.

    Programs are stored where JAX's compilation cache is in use, and the process has one device, a CPU.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._static = [place for place, name in enumerate(inspect.signature(function).parameters) if name == "config"]
        self._jitted = jax.jit(function, static_argnums=self._static)
        self._programs: dict[tuple, Callable[..., Any]] = {}
        self.trace, self.lower = self._jitted.trace, self._jitted.lower
        update_wrapper(self, function)

    def __call__(self, *arguments: Any) -> Any:
        folder = _setting("jax_compilation_cache_dir")
        dynamic = [argument for place, argument in enumerate(arguments) if place not in self._static]
        leaves, tree = jax.tree.flatten(dynamic)
        if not (folder and _is_storable(leaves)):
            return self._jitted(*arguments)
        key = self._name, tree, *map(jax.typeof, leaves), *(arguments[place] for place in self._static)
        if key not in self._programs:
            self._programs[key] = self._program(Path(folder), _digest(key, _sources()), arguments)
        return self._programs[key](*dynamic)

    def _program(self, folder: Path, call: str, arguments: tuple) -> jax.stages.Compiled:
        """One file holds the program. Another names it for this `call`, so that a change elsewhere only retraces it."""
        pointer = folder / f"{self._name}-{call}.call"
        with suppress(*_UNREADABLE):
            _used.append(path := folder / pointer.read_text())
            return _load(path)
        lowered = self.lower(*arguments)
        if "custom_call" in (text := lowered.as_text()):
            return lowered.compile()  # What it calls, LAPACK or Python, is made ready only by lowering.
        path = folder / f"{self._name}-{_digest(text, lowered.in_avals, lowered.out_tree)}.executable"
        try:
            program = _load(path)
        except _UNREADABLE:
            program = self._compiled_afresh(arguments)
            _write(path, pickle.dumps(serialize(program)))
        _write(pointer, path.name.encode())
        _used.append(path)
        return program

    def _compiled_afresh(self, arguments: tuple) -> jax.stages.Compiled:
        # A program that comes out of JAX's cache serialises without its code. Under a new name none is found there.
        renamed: Any = partial(self._jitted)
        renamed.__name__ = f"{self._name.rpartition('.')[2]}_{uuid4().hex}"
        return jax.jit(renamed, static_argnums=self._static).lower(*arguments).compile()


@contextmanager
def preloading(*job: Any) -> Iterator[None]:
    """During the block, load on another thread the programs that it used when it last did the same `job`."""
    if not (folder := _setting("jax_compilation_cache_dir")):
        yield
        return
    index, names, before = Path(folder, f"{_digest(job, _sources())}.programs"), [], len(_used)
    with suppress(*_UNREADABLE):
        names = index.read_text().split()
    with ThreadPoolExecutor(1) as pool:
        for name in names:
            pool.submit(_load, index.with_name(name))
        yield
    if new := [path.name for path in _used[before:] if path.name not in names]:
        _write(index, "\n".join(dict.fromkeys(names + new)).encode())


def _is_storable(leaves: list[Any]) -> bool:
    enabled = _setting("jax_enable_compilation_cache") and not _setting("jax_disable_jit")
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    return enabled and not traced and on_cpu() and jax.local_device_count() == 1


def _load(path: Path) -> jax.stages.Compiled:
    with _loading.setdefault(path, Lock()):
        return _read(path)


@cache
def _read(path: Path) -> jax.stages.Compiled:
    code, arguments, results = pickle.loads(path.read_bytes())
    return deserialize_and_load(code, arguments, results, execution_devices=jax.local_devices())


def _write(path: Path, content: bytes) -> None:
    with _writing, suppress(OSError), atomic(path) as temporary:
        temporary.write_bytes(content)


def _digest(*parts: Any) -> str:
    """Of the parts, and of all else that machine code depends on."""
    processor = platform.machine(), np.show_config("dicts")["SIMD Extensions"], CORES, jax.local_devices()
    software = jax.__version__, jax.lib.__version__, np.__version__, jax.config.values, environ.get("XLA_FLAGS")
    return hashlib.sha256(repr((parts, processor, software)).encode()).hexdigest()[:32]


@cache
def _sources() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
