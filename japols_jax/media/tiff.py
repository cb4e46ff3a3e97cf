"""TIFF files of more than 8 bits a sample, many of which Pillow and OpenCV misread or refuse."""

import logging
from pathlib import Path

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from japols_jax.media.orientation import Orientation

_ORIENTATION = 274

# A broken file gets our one line, and not tifffile's account of it as well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def deep_header(path: Path) -> tuple[int, int, Orientation] | None:
    """The first page's stored height and width and its orientation; None if it has 8 bits a sample or fewer."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if np.max(page.bitspersample) <= 8:
            return None
        return page.imagelength, page.imagewidth, Orientation.from_exif(page.tags.valueof(_ORIENTATION))


def deep_pixels(path: Path) -> np.ndarray:
    """The first page as stored, in RGB. Raises ValueError if it is cut short, or in an unknown colour model."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        # Some releases of tifffile fill in what is missing.
        if np.add(page.dataoffsets, page.databytecounts).max() > file.filehandle.size:
            raise ValueError("the file is cut short")
        # The axes are planes, depth, rows, columns and interleaved samples.
        samples = np.concatenate(page.asarray(squeeze=False, maxworkers=1)[:, 0], axis=-1)
    white = 1 if samples.dtype.kind == "f" else 2**page.bitspersample - 1
    match page.photometric:
        case PHOTOMETRIC.RGB:
            return samples[..., :3]
        case PHOTOMETRIC.MINISBLACK:
            return samples[..., [0, 0, 0]]
        case PHOTOMETRIC.MINISWHITE:
            return white - samples[..., [0, 0, 0]]
        case PHOTOMETRIC.SEPARATED:
            return ((white - samples[..., :3]) * (1 - samples[..., 3:4] / white)).astype(samples.dtype)
    raise ValueError(f"unknown colour model {page.photometric}")
