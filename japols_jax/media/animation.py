"""An animated PNG, WebP or AVIF file as a clip."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from japols_jax.media.clip import ASSUMED_RATE, Clip, Record
from japols_jax.media.images import ImageFile, UnreadableImageError, open_image


def animation(path: Path, picked: range) -> Clip | None:
    """The file's frames; or None, if it is a still picture or cannot be read."""
    try:
        file = open_image(path)
        with file.opened() as image:
            count = getattr(image, "n_frames", 1) if image.format in ("PNG", "WEBP", "AVIF") else 1
            # A PNG may begin with a still for programs that show no animation.
            pages = range(bool(image.info.get("default_image")), count)
    except UnreadableImageError:
        return None
    return _Animation(file, picked, pages) if count > 1 else None


class _Animation(Clip):
    is_video = True

    def __init__(self, file: ImageFile, picked: range, pages: range) -> None:
        super().__init__(file.path, picked)
        self._file, self._pages = file, pages[: picked.stop]
        self.shape, self.rate = file.shape, ASSUMED_RATE / picked.step
        self.expected = len(self._pages[picked.start :: picked.step])
        if not self.expected:
            raise self._nothing_to_read()

    def _frames(self) -> Iterator[tuple[Record, np.ndarray]]:
        index, time = 0, 0.0
        try:
            with self._file.opened() as image:
                for index, page in enumerate(self._pages):
                    image.seek(page)
                    pixels = self._file.orientation.upright(np.array(image.convert("RGBA"))[..., :3])
                    if index in self.picked:
                        yield Record(f"{index:05d}", index, time), pixels
                    time += image.info.get("duration", 0) / 1000 or 1 / ASSUMED_RATE
        except UnreadableImageError:
            self.damage = f"{self.path} is broken from frame {index} on"
