"""Arrays kept on disk until they are needed, so that memory does not grow with a clip's length."""

import array as packed
import pickle
import tempfile
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

Item = TypeVar("Item")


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


class SpillList(Sequence[Item]):
    """A list of small objects that only grows, and keeps 8 bytes of each in memory."""

    def __init__(self) -> None:
        self._file, self._offsets = SpillFile(), packed.array("q", [0])

    def append(self, item: Item) -> None:
        spilled = self._file.put(np.frombuffer(pickle.dumps(item), np.uint8))
        self._offsets.append(spilled.offset + spilled.shape[0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, key: Any) -> Any:
        picked = range(len(self))[key]
        if isinstance(picked, range):
            return [self[position] for position in picked]
        start, stop = self._offsets[picked : picked + 2]
        return pickle.loads(self._file.get(Spilled(self._file, start, (stop - start,), np.dtype(np.uint8))).data)
