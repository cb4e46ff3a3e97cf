"""A zip of a JSON manifest and plain arrays: written the same way every time, and read without trust."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from japols_jax.runtime.atomic import atomic

MANIFEST = "manifest.json"
MOST_EXPANSION, ALLOWANCE = 100, 64 << 20
"""An archive may unpack to this many times its size, plus this many bytes. Pictures unpack to a few times theirs."""
LARGEST_MANIFEST = 64 << 20


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def manifest(self, content: dict[str, Any]) -> None:
        self._archive.writestr(_entry(MANIFEST, True), json.dumps(content, allow_nan=False))

    def array(self, name: str, array: np.ndarray, *, compress: bool = True) -> None:
        packed = io.BytesIO()
        np.lib.format.write_array(packed, np.ascontiguousarray(array), (1, 0), allow_pickle=False)
        self._archive.writestr(_entry(f"{name}.npy", compress), packed.getbuffer(), compresslevel=1)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[Writer]:
    """The archive appears at `path` when the block succeeds."""
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        yield Writer(archive)


def _entry(name: str, compress: bool) -> zipfile.ZipInfo:
    """With no clock and no operating system in it."""
    entry = zipfile.ZipInfo(name)
    entry.create_system, entry.compress_type = 3, zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    return entry


class Reader:
    """Raises ValueError, with the reason, before it allocates for anything implausible."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive = archive
        unpacked = sum(entry.file_size for entry in archive.infolist())
        if unpacked > MOST_EXPANSION * size + ALLOWANCE:
            raise ValueError(f"its {size} bytes would unpack to {unpacked}")

    def manifest(self) -> Any:
        if (size := self._archive.getinfo(MANIFEST).file_size) > LARGEST_MANIFEST:
            raise ValueError(f"its manifest has {size} bytes")
        with self._open(MANIFEST) as member:
            return json.loads(member.read(size))

    def array(self, name: str, dtype: DTypeLike, shape: tuple[int | None, ...] | None) -> np.ndarray:
        """The read-only array of this `dtype` and `shape`, in which None allows any length."""
        with self._open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            found, fortran_order, kind = np.lib.format.read_array_header_1_0(member)
            wanted = found if shape is None else shape
            fits = len(found) == len(wanted) and all(b in (a, None) for a, b in zip(found, wanted, strict=True))
            if not fits or fortran_order or kind != dtype:
                raise ValueError(f"{name} is {kind.name} of shape {found}")
            size = math.prod(found) * kind.itemsize
            if size != self._archive.getinfo(f"{name}.npy").file_size - member.tell():
                raise ValueError(f"{name} does not hold the shape {found} that it claims")
            return np.frombuffer(member.read(size), kind).reshape(found)

    def _open(self, name: str) -> Any:
        # Only these two stop unpacking at the size that an entry declares.
        if self._archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is compressed in an unknown way")
        return self._archive.open(name)
