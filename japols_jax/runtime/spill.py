"""Arrays kept on disk until they are needed, so that memory does not grow with a clip's length."""

import tempfile
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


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

    def get(self, spilled: "Spilled") -> np.ndarray:
        array = np.empty(spilled.shape, spilled.dtype)
        with self._lock:
            self._file.seek(spilled.offset)
            self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array


@dataclass(frozen=True, slots=True)
class Spilled:
    """An array in a spill file. `np.asarray` reads it, and it pickles and copies as the array itself."""

    file: SpillFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.file.get(self), dtype)

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()
