"""Frames as the pipeline sees them: checked, and shrunk to the working size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import length_hint
from os import PathLike

import cv2
import numpy as np

from japols_jax.errors import InputError
from japols_jax.geometry.homography import Shape
from japols_jax.imaging.resampling import resize
from japols_jax.progress import Progress, silent
from japols_jax.streams import Store, Stored

Frames = Iterable[np.ndarray]

SMALLEST_SIDE = 48
BLACK = 20
WIDEST = 2.4
"""A frame more oblong than this is given fewer lines, so that the work stays bounded."""
MOST_REPLAYED = 250_000_000
"""Pixels, which take 1 GB."""


@dataclass(frozen=True)
class View:
    index: int
    full: np.ndarray
    """(H, W, 3) uint8 at the input's size."""
    colour: np.ndarray
    """(h, w, 3) uint8 at the working size."""
    grey: np.ndarray
    usable: np.ndarray
    """(h, w) uint8: 255, or 0 on letterbox bars and where the user asked to ignore the picture."""

    @property
    def shape(self) -> Shape:
        return self.grey.shape


def working_shape(shape: Shape, lines: int) -> Shape:
    """`shape` shrunk until its shorter side has at most `lines` pixels."""
    scale = min(1.0, lines / min(shape), max(WIDEST * lines / max(shape), SMALLEST_SIDE / min(shape)))
    return round(shape[0] * scale), round(shape[1] * scale)


def as_rgb(frame: object) -> np.ndarray:
    """A frame given in Python as (H, W, 3) uint8."""
    array = np.asarray(frame)
    if array.dtype != np.uint8 and array.dtype.kind != "f":
        raise TypeError(f"expected frames of uint8, or of floats in [0, 1], not {array.dtype}")
    if array.ndim != 3 or array.shape[2] not in (1, 3):
        raise ValueError(
            f"expected a sequence of (height, width, 3) RGB or (height, width, 1) frames, not {array.shape}"
        )
    if min(array.shape[:2]) < SMALLEST_SIDE:
        raise InputError(
            f"frames of {array.shape[1]}x{array.shape[0]} are too small: use at least {SMALLEST_SIDE} a side"
        )
    if array.dtype != np.uint8:
        if not (array.min() >= 0 and array.max() <= 1):
            raise ValueError("expected float frames in [0, 1] with no NaN: scale them, or pass uint8")
        array = np.rint(array * 255).astype(np.uint8)
    return np.ascontiguousarray(array) if array.shape[2] == 3 else np.repeat(array, 3, axis=2)


def views(
    frames: Frames, lines: int, ignore: np.ndarray | None = None, progress: Progress = silent, stage: str = "reading"
) -> Iterator[View]:
    """Check and shrink each frame. All must have the size of the first, as must the boolean image `ignore`."""
    if isinstance(frames, str | PathLike):
        raise TypeError("expected frames, not a path: open it with `read_clip(path)`")
    for index, frame in enumerate(progress(frames, stage, length_hint(frames) or None)):
        full = as_rgb(frame)
        if index == 0:
            size, shape = full.shape[:2], working_shape(full.shape[:2], lines)
            usable = _usable(ignore, size, shape)
        if full.shape[:2] != size:
            raise InputError(f"frame {index} has shape {full.shape[:2]} after {size}: give frames of one size")
        # A camera's reader may hand over the same buffer again and again.
        full = full.copy() if np.may_share_memory(full, frame) else full
        colour = resize(full, shape, antialias=True)
        grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
        yield View(index, full, colour, grey, _without_bars(usable, grey))


class Replay:
    """A pass over a clip, kept at the working size for a later pass that needs no more than that."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._size: tuple[int, ...] = ()
        self._frames: list[tuple[Stored, Stored]] = []
        self.complete = True
        """False once the clip has proved too long to keep."""

    def record(self, frames: Iterable[View]) -> Iterator[View]:
        for view in frames:
            self.complete = self.complete and len(self._frames) * view.grey.size < MOST_REPLAYED
            if self.complete:
                self._size = view.full.shape
                self._frames.append((self._store(view.colour), self._store(view.usable)))
            yield view

    def __iter__(self) -> Iterator[View]:
        """The views again, with `full` black."""
        full = np.broadcast_to(np.uint8(0), self._size)
        for index, frame in enumerate(self._frames):
            colour, usable = map(np.asarray, frame)
            yield View(index, full, colour, cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), usable)


def blank_views(count: int, size: Shape, shape: Shape) -> Iterator[View]:
    """Black frames that take no memory, for a pass that needs no pixels."""
    full, colour, grey = (np.broadcast_to(np.uint8(0), sides) for sides in ((*size, 3), (*shape, 3), shape))
    return (View(index, full, colour, grey, grey) for index in range(count))


def _usable(ignore: np.ndarray | None, size: Shape, shape: Shape) -> np.ndarray:
    if ignore is None:
        return np.full(shape, 255, np.uint8)
    if np.shape(ignore) != size:
        raise ValueError(f"expected `ignore` to have the frames' shape {size}, not {np.shape(ignore)}")
    # Grown, because fitting a mask to the input's edges spreads it by up to two pixels.
    return (cv2.dilate(resize(np.asarray(ignore, bool) * np.uint8(255), shape), None, iterations=2) == 0) * np.uint8(
        255
    )


def _without_bars(usable: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """`usable` less black bars on opposite sides, and the blurred line that borders each."""
    for axis in (0, 1):
        if grey.take([0, -1], axis).max() < BLACK:
            lit = grey.max(1 - axis) >= BLACK
            first, last = int(lit.argmax()), int(lit[::-1].argmax())
            if lit.any() and abs(first - last) <= 2:
                usable = usable.copy()
                usable.swapaxes(0, axis)[: first + 1] = usable.swapaxes(0, axis)[-last - 1 :] = 0
    return usable
