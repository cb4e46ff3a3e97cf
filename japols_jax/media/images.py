"""Still images: one file, or a folder of them as a clip."""

import re
import struct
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

_PHONE_SUFFIXES = {".heic", ".heif", ".hif", ".avif"}
SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm", *_PHONE_SUFFIXES}
# Pillow goes by content, not by name, and would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, struct.error, cv2.error)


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
    formats: tuple[str, ...] = _FORMATS
    """Those that Pillow may take it for; none for a deep TIFF, which it is not asked to read."""

    def pixels(self, mode: str = "RGB") -> np.ndarray:
        """Upright pixels in a Pillow mode. A deep image gives RGB in its own dtype."""
        if self.deep:
            with _reading(self.path):
                return self.orientation.upright(np.nan_to_num(self._deep_pixels(), posinf=0, neginf=0))
        with self.opened() as image:
            if mode == "RGB" and image.format in ("JPEG", "MPO") and image.mode != "CMYK":  # Spares Pillow's copies.
                return self.orientation.upright(self._by_opencv(cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION))
            if mode == "RGB":
                image.info.pop("transparency", None)  # Pillow warns when it has to drop a palette's itself.
            return self.orientation.upright(np.array(image if mode == image.mode else image.convert(mode)))

    def palette_indices(self) -> np.ndarray | None:
        """The upright indices of an image whose palette is not all grey; None for any other image."""
        if self.deep:
            return None
        with self.opened() as image:
            if image.mode != "P" or not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any():
                return None
            return self.orientation.upright(np.array(image))

    @contextmanager
    def opened(self) -> Iterator[Image.Image]:
        """The file in Pillow's hands. Any failure to decode it raises UnreadableImageError."""
        with _reading(self.path), self.path.open("rb") as file, Image.open(file, formats=self.formats) as image:
            yield image

    def _by_opencv(self, flags: int) -> np.ndarray:
        # From memory, because `imread` fills a truncated JPEG with grey.
        pixels = cv2.imdecode(np.fromfile(self.path, np.uint8), flags)
        if pixels is None:
            raise UnreadableImageError(self.path)
        return pixels

    def _deep_pixels(self) -> np.ndarray:
        if not self.formats:
            from japols_jax.media import tiff

            return tiff.deep_pixels(self.path)
        # Pillow keeps only the high byte of 16-bit colour, which leaves 4 bits of 12.
        stored = self._by_opencv(cv2.IMREAD_UNCHANGED)
        return np.dstack([stored] * 3) if stored.ndim == 2 else stored[..., 2::-1]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is past {SIZE_LIMIT}; scale it down") from error
    except _UNREADABLE as error:
        raise UnreadableImageError(path) from error


def open_image(path: Path) -> ImageFile:
    """Read an image's header. Raises InputError if that fails, or if the image is past the size limit."""
    with _reading(path), warnings.catch_warnings(action="ignore"):
        file = _described(path)
    check_size(path, *file.shape)
    return file


def _described(path: Path) -> ImageFile:
    with path.open("rb") as file:
        magic = file.read(8)
    # These two libraries load only for the files that need them.
    formats: tuple[str, ...] = _FORMATS
    if magic.startswith(_TIFF_MAGIC):
        from japols_jax.media import tiff

        if header := tiff.deep_header(path):
            height, width, orientation = header
            return ImageFile(path, orientation.shape(height, width), orientation, deep=True, formats=())
    elif magic.endswith(b"ftyp"):
        from pillow_heif import register_heif_opener

        register_heif_opener()
        formats = ("AVIF", "HEIF")
    with Image.open(path, formats=formats) as image:
        # Pillow turns a TIFF upright itself. The base method, because a PNG's own decodes the whole picture.
        code = None if image.format == "TIFF" else Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        orientation = Orientation.from_exif(code)
        deep = image.mode in ("I", "F") or (image.format == "PNG" and ";16" in str(image.tile))
        return ImageFile(path, orientation.shape(image.height, image.width), orientation, deep, formats)


def list_images(folder: Path) -> list[Path]:
    """The visible images directly in a folder, in natural order: `shot 2.JPG` before `Shot 10.jpg`."""
    named = (path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith("."))
    # A dangling link stays in, to be reported as a lost frame.
    images = [path for path in named if path.is_file() or not path.exists()]
    # A phone's photograph often lies beside its own copy as a JPEG.
    copied = {path.stem for path in images if path.suffix.lower() not in _PHONE_SUFFIXES}
    twins = {path for path in images if path.suffix.lower() in _PHONE_SUFFIXES and path.stem in copied}
    return sorted(set(images) - twins, key=natural_key)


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

    def decode_once(self) -> None:
        # Nothing may load on that thread, and other formats would load their codecs there.
        if all(file.path.suffix.lower() in (".jpg", ".jpeg", ".png") for file in self._files.values()):
            Image.preinit()
            self._keep(self._decode(self._files), 3 * self.shape[0] * self.shape[1])

    def _frames(self) -> Iterator[tuple[Record, np.ndarray]]:
        for index, pixels in self._kept_or(self._decode(self._files)):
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
