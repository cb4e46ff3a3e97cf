"""Still images: one file, or a folder of them as a clip."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from japols_jax.errors import InputError
from japols_jax.media.clip import ASSUMED_RATE, SIZE_LIMIT, Clip, Record, check_size
from japols_jax.media.orientation import Orientation

SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm"}
# Pillow goes by content, not by name, and would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_UNREADABLE = (OSError, SyntaxError, ValueError, cv2.error)


class UnreadableImageError(InputError):
    """A file that is not an image, or a broken one."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} cannot be read as an image; copy or export it again")


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image whose header has been read and whose size is within the limit."""

    path: Path
    shape: tuple[int, int]
    """Upright (H, W)."""
    orientation: Orientation
    """What is left to do after decoding."""
    deep: bool
    """Whether a sample has more than 8 bits."""

    def pixels(self, mode: str = "RGB") -> np.ndarray:
        """Upright pixels in a Pillow mode. A deep image gives RGB in its own dtype."""
        with self._opened() as image:
            if self.deep:
                return self.orientation.upright(self._deep_pixels())
            if mode == "RGB" and image.format in ("JPEG", "MPO") and image.mode != "CMYK":  # Spares Pillow's copies.
                return self.orientation.upright(self._by_opencv(cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION))
            if mode == "RGB":
                image.info.pop("transparency", None)  # Pillow warns when it has to drop a palette's itself.
            return self.orientation.upright(np.array(image if mode == image.mode else image.convert(mode)))

    def palette_indices(self) -> np.ndarray | None:
        """The upright indices of an image whose palette is not all grey; None for any other image."""
        with self._opened() as image:
            if image.mode != "P" or not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any():
                return None
            return self.orientation.upright(np.array(image))

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        try:
            with self.path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
                yield image
        except _UNREADABLE as error:
            raise UnreadableImageError(self.path) from error

    def _by_opencv(self, flags: int) -> np.ndarray:
        # From memory, because `imread` fills a truncated JPEG with grey.
        pixels = cv2.imdecode(np.fromfile(self.path, np.uint8), flags)
        if pixels is None:
            raise UnreadableImageError(self.path)
        return pixels

    def _deep_pixels(self) -> np.ndarray:
        # Pillow keeps only the high byte of 16-bit colour, which leaves 4 bits of 12.
        stored = self._by_opencv(cv2.IMREAD_UNCHANGED)
        return np.nan_to_num(np.dstack([stored] * 3) if stored.ndim == 2 else stored[..., 2::-1], posinf=0, neginf=0)


def open_image(path: Path) -> ImageFile:
    """Read an image's header. Raises InputError if that fails, or if the image is past the size limit."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.format == "TIFF":  # Both decoders turn a TIFF upright themselves.
                orientation = Orientation()
                deep = np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 1)) > 8
            else:  # The base method, because a PNG's own decodes the whole picture.
                orientation = Orientation.from_exif(Image.Image.getexif(image).get(ExifTags.Base.Orientation))
                deep = image.mode in ("I", "F") or (image.format == "PNG" and ";16" in str(image.tile))
            shape = orientation.shape(image.height, image.width)
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is past {SIZE_LIMIT}; scale it down") from error
    except _UNREADABLE as error:
        raise UnreadableImageError(path) from error
    check_size(path, *shape)
    return ImageFile(path, shape, orientation, bool(deep))


def list_images(folder: Path) -> list[Path]:
    """The visible images directly in a folder, in natural order: `shot 2.JPG` before `Shot 10.jpg`."""
    named = (path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith("."))
    # A dangling link stays in, to be reported as a lost frame.
    return sorted((path for path in named if path.is_file() or not path.exists()), key=natural_key)


def natural_key(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name


def check_stems(paths: list[Path]) -> None:
    """Refuse two images whose results would share a name, on file systems that ignore case too."""
    seen: dict[str, Path] = {}
    for path in paths:
        if (first := seen.setdefault(path.stem.casefold(), path)) != path:
            raise InputError(f"{first} and {path.name} would give results of one name; rename or remove one")


class ImageClip(Clip):
    """Images of one size. An unreadable one is skipped, and named in `damage`."""

    is_video = False

    def __init__(self, path: Path, picked: range, paths: list[Path]) -> None:
        super().__init__(path, picked)
        check_stems(paths)
        self._unreadable: dict[int, Path] = {}
        self._files: dict[int, ImageFile] = {}
        for index in range(picked.start, min(picked.stop, len(paths)), picked.step):
            try:
                self._files[index] = open_image(paths[index])
            except UnreadableImageError:
                self._skip(index, paths[index])
        if not self._files:
            raise self._nothing_to_read()
        self.shape = _common_shape(list(self._files.values()))
        self.expected = len(self._files)
        self.rate = ASSUMED_RATE / picked.step
        self._white = self._deep_white()

    def _frames(self) -> Iterator[tuple[Record, np.ndarray]]:
        for index, pixels in self._decode(self._files):
            file = self._files[index]
            if file.deep:
                pixels = cv2.convertScaleAbs(pixels.clip(min=0).astype(np.float32), alpha=255 / self._white)
            yield Record(file.path.stem, index, index / ASSUMED_RATE), pixels

    def _decode(self, files: dict[int, ImageFile]) -> Iterator[tuple[int, np.ndarray]]:
        for index, file in files.items():
            try:
                yield index, file.pixels()
            except UnreadableImageError:
                self._skip(index, file.path)

    def _deep_white(self) -> float:
        """The value shown as 255 in every deep image: the top of the fewest bits that hold the brightest sample."""
        white = 1.0
        for _, pixels in self._decode({index: file for index, file in self._files.items() if file.deep}):
            peak = pixels.max()
            white = max(white, float(peak) if pixels.dtype.kind == "f" else 2 ** max(int(peak).bit_length(), 8) - 1)
        return white

    def _skip(self, index: int, path: Path) -> None:
        self._unreadable[index] = path
        first, others = min(self._unreadable), len(self._unreadable) - 1
        self.damage = f"{self._unreadable[first]} (frame {first}) cannot be read"
        if others:
            self.damage += f", nor can {others} more after it"


def _common_shape(files: list[ImageFile]) -> tuple[int, int]:
    first = files[0]
    for file in files:
        if file.shape != first.shape:
            raise InputError(
                f"{file.path} is {file.shape[1]}x{file.shape[0]} but {first.path.name} is "
                f"{first.shape[1]}x{first.shape[0]}; keep only frames of one size in the folder"
            )
    return first.shape
