"""Images that are mostly zero, kept small."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from japols_jax.streams import Store, Stored


@dataclass(frozen=True, slots=True)
class RunLengths:
    """A run-length encoded array, which `np.asarray` decodes."""

    shape: tuple[int, ...]
    lengths: Stored
    """Of the runs of zeros and of other values, in turn."""
    values: Stored | None
    """Those other values. A boolean array needs none."""

    @classmethod
    def of(cls, array: np.ndarray, store: Store) -> "RunLengths":
        flat = array.reshape(-1)
        filled = flat.astype(bool, copy=False)
        ends = np.flatnonzero(filled[1:] != filled[:-1]) + 1
        edges = np.concatenate([[0, 0] if filled[:1].any() else [0], ends, [flat.size]])
        lengths = (edges[1:] - edges[:-1]).astype(np.uint32)
        return cls(array.shape, store(lengths), None if array.dtype == bool else store(flat[filled]))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        lengths = np.asarray(self.lengths)
        array = filled = (np.arange(len(lengths)) % 2 == 1).repeat(lengths).reshape(self.shape)
        if self.values is not None:
            values = np.asarray(self.values)
            array = np.zeros(self.shape, values.dtype)
            array[filled] = values
        return np.asarray(array, dtype)
