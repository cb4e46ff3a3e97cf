"""A panorama's files, which are transparent where the camera never looked."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from japols_jax.model import Sample
from japols_jax.mosaic import Mosaic
from japols_jax.rendering.panorama import paint
from japols_jax.results import Panorama

TILE = 512
_DECODED_PIXELS = 40_000_000
"""The frames kept decoded from one tile to the next hold at most this many."""


def numbered(name: str, scene: int) -> str:
    """The name of a scene's file, from that of the first scene's."""
    return name.replace(".", f"-{scene + 1}.") if scene else name


def write_transparent(path: Path, image: np.ndarray, seen: np.ndarray) -> None:
    """As a PNG."""
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGRA)
    pixels[..., 3] = seen * np.uint8(255)
    path.write_bytes(cv2.imencode(".png", pixels)[1].data)


def save_tiff(panorama: Panorama, path: str | Path) -> None:
    """Paint a panorama again at full resolution, however large, into a tiled RGBA TIFF. One tile is held at a time."""
    import tifffile

    if panorama.mosaic is None:
        raise ValueError("expected a panorama made by `panoramas`")
    height, width = panorama.mosaic.surface.shape
    tifffile.imwrite(
        path,
        _tiles(panorama.mosaic),
        shape=(height, width, 4),
        dtype=np.uint8,
        tile=(TILE, TILE),
        photometric="rgb",
        extrasamples=["unassalpha"],
        compression="zlib",
        compressionargs={"level": 1},
        predictor=True,
        bigtiff=height * width > 2**29,
        maxworkers=1,
        metadata=None,
    )


def _tiles(mosaic: Mosaic) -> Iterator[np.ndarray]:
    frame = np.prod(mosaic.layers[0].sample.shape) / np.linalg.det(mosaic.working_from_input) if mosaic.layers else 1
    decoded = lru_cache(max(int(_DECODED_PIXELS / frame), 2))(Sample.full)
    for top, left in product(*(range(0, side, TILE) for side in mosaic.surface.shape)):
        image, seen = paint(mosaic, (TILE, TILE), left, top, full=decoded)
        yield np.dstack([image, seen * np.uint8(255)])


def shrunk(name: str, panorama: Panorama) -> list[str]:
    """A sentence for the summary, if the limit on its size has shrunk the panorama."""
    if panorama.mosaic is None or panorama.mosaic.surface.shape == panorama.surface.shape:
        return []
    height, width = panorama.mosaic.surface.shape
    share = panorama.surface.shape[1] / width
    return [
        f"{name} is limited to {int(100 * share)}% of its full {width}x{height} pixels; --full-size writes them all."
    ]
