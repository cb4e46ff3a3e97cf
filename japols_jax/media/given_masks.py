"""A folder of the user's masks, one image a frame, as other tools really save them."""

from pathlib import Path

import numpy as np

from japols_jax.errors import InputError
from japols_jax.media.clip import Clip
from japols_jax.media.images import SUFFIXES, ImageFile, check_stems, list_images, open_image

SOFT_LEVELS = 24
"""A grey image with more levels than this is a soft matte, and one with fewer holds labels."""


class MaskFolder:
    """Gives the boolean mask of each frame that the `clip` has yielded, by its position."""

    def __init__(self, folder: Path, clip: Clip) -> None:
        if not folder.is_dir():
            raise InputError(f"--masks {folder} is not a folder: give the one that holds a mask for each frame")
        paths = list_images(folder)
        if not paths:
            raise InputError(f"--masks {folder} holds no images: give the folder that holds the masks themselves")
        check_stems(paths)
        self._folder, self._clip = folder, clip
        # An exact name wins.
        self._files = {_plain(path.stem): path for path in paths} | {path.stem: path for path in paths}

    def __getitem__(self, position: int) -> np.ndarray:
        name = self._clip.records[position].name
        if (path := self._files.get(name) or self._files.get(_plain(name))) is None:
            raise InputError(
                f"frame {name} has no mask: add {self._folder / name}.png, all black if nothing is to be marked"
            )
        file, (height, width) = open_image(path), self._clip.shape
        if file.shape != self._clip.shape:
            raise InputError(
                f"{path} is {file.shape[1]}x{file.shape[0]} but the frames are {width}x{height}: save it at their size"
            )
        return _foreground(file)


def _plain(stem: str) -> str:
    """A name without the frame's own suffix, as in `a.jpg.png`, and a number without its leading zeros."""
    stem = Path(stem).stem if Path(stem).suffix.lower() in SUFFIXES else stem
    return stem.lstrip("0").rjust(1, "0") if stem.isdecimal() else stem


def _alpha(file: ImageFile) -> np.ndarray | None:
    if not file.formats:
        return None
    with file.opened() as image:
        if not image.has_transparency_data:
            return None
        return file.orientation.upright(np.array(image.convert("RGBA").getchannel("A")))


def _foreground(file: ImageFile) -> np.ndarray:
    alpha = _alpha(file)
    if alpha is not None and alpha.min() <= alpha.max() // 2:
        return alpha > alpha.max() // 2
    if (labels := file.palette_indices()) is not None:
        # Tools that count objects put the background first. A painter's palette has black anywhere.
        black = file.pixels().max(-1) == 0
        return ~black if black.any() else labels > 0
    pixels = file.pixels()
    levels = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    highest = levels.max()
    # Soft edges and lossy formats leave small values on the background, so there the middle decides.
    lossy = file.path.suffix.lower() in (".jpg", ".jpeg")
    if lossy or levels.dtype.kind == "f" or (highest > 127 and len(np.unique(levels[levels > 0])) > SOFT_LEVELS):
        return levels > highest / 2
    return levels > 0
