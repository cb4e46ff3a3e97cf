"""Arrays kept on disk until they are needed, so that memory does not grow with a clip's length."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


class SpillFile:
    """An unnamed temporary file, which disappears with the last array stored in it or with the process."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, array: np.ndarray) -> "Spilled":
        with self._lock:
            offset = self._file.seek(0, 2)
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return Spilled(self, offset, array.shape, array.dtype)

    def get(self, stored: "Spilled") -> np.ndarray:
        array = np.empty(stored.shape, stored.dtype)
        with self._lock:
            self._file.seek(stored.offset)
            self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array


@dataclass(frozen=True, slots=True)
class Spilled:
    """An array on a spill."""

    spill: SpillFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def get(self) -> np.ndarray:
        return self.spill.get(self)


class Deferred:
    """An array that is worked out when first asked for, and shelved from then on."""

    def __init__(self, spill: SpillFile, compute: Callable[[], np.ndarray]) -> None:
        self._shelf, self._compute = spill, compute
        self._stored: Spilled | None = None

    def settle(self, shortcut: Callable[[], np.ndarray]) -> Spilled:
        """Work it out now, unless that is done, by a `shortcut` to the very same array."""
        if self._stored is None:
            self._stored = self._shelf.put(shortcut())
        return self._stored

    def get(self) -> np.ndarray:
        return self.settle(self._compute).get()
