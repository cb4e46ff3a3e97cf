"""What the report keeps of a clip's objects: a picture, the span and a thinned path of the most prominent ones."""

from dataclasses import dataclass, field

import numpy as np

from japols_jax.geometry.boxes import grown
from japols_jax.imaging.resampling import resize
from japols_jax.results import Separation, TrackedObject

MOST_OBJECTS = 60
PATH_POINTS = 64
PICTURE_SIDE = 144


@dataclass
class Entry:
    """One object. Times are positions of frames."""

    id: int
    first: int
    last: int = 0
    kept: bool = False
    confidence: float = 0.0
    pixels: int = 0
    """Summed over its frames."""
    path: list[tuple[int, np.ndarray]] = field(default_factory=list)
    """Its centre in some of those frames."""
    picture: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 3), np.uint8))
    _stride: int = 1
    _shown: float = 0.0

    def add(self, position: int, frame: np.ndarray, found: TrackedObject) -> None:
        self.last, self.confidence, self.pixels = position, found.confidence, self.pixels + found.area
        if not self.path or position >= self.path[-1][0] + self._stride:
            self.path.append((position, found.centre))
            if len(self.path) > PATH_POINTS:
                self.path, self._stride = self.path[::2], 2 * self._stride
        left, top, width, height = found.box
        whole = min(left, top, frame.shape[1] - left - width, frame.shape[0] - top - height) > 0
        # A large view is a clear one, unless the border cuts it or stray pixels widen its box.
        if (quality := found.area**2.5 / found.mask.size**2 * (1 if whole else 0.4)) > 1.1 * self._shown:
            box = grown(found.slices, max(found.mask.shape) // 8 + 4)
            crop = frame[box] // 2
            own = crop[top - box[0].start :, left - box[1].start :][:height, :width]
            np.copyto(own, frame[found.slices], where=found.mask[..., None])
            scale = min(PICTURE_SIDE / max(crop.shape), 1)
            self.picture = resize(crop, tuple(max(round(side * scale), 1) for side in crop.shape[:2]))
            self._shown = quality


class Gallery:
    def __init__(self) -> None:
        self.count = 0
        """Of all the objects, listed or not."""
        self._entries: dict[int, Entry] = {}

    def add(self, position: int, result: Separation) -> None:
        for found in result.objects + result.kept:
            if found.id not in self._entries:
                self._entries[found.id] = Entry(found.id, position, kept=found in result.kept)
            self._entries[found.id].add(position, result.frame, found)
            self.count = max(self.count, found.id)
        if len(self._entries) > 8 * MOST_OBJECTS + len(result.objects + result.kept):
            present = [entry for entry in self._entries.values() if entry.last == position]
            self._entries = {entry.id: entry for entry in self._largest(4 * MOST_OBJECTS) + present}

    def listed(self) -> list[Entry]:
        """By id."""
        return sorted(self._largest(MOST_OBJECTS), key=lambda entry: entry.id)

    def _largest(self, count: int) -> list[Entry]:
        return sorted(self._entries.values(), key=lambda entry: -entry.pixels)[:count]
