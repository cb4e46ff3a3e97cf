"""Filling a frame's holes from other frames that saw each place, along the background's flow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import resizing
from japols_jax.imaging.resampling import remap, resample
from japols_jax.rendering.background_flow import follow
from japols_jax.rendering.blending import ALIKE, RING, levelled, matched, paste
from japols_jax.rendering.holes import CLEAR, DOUBTFUL, Plate, Region, widened
from japols_jax.rendering.tiles import Tiling

MINOR = 0.12
"""A frame adds nothing to a place where its weight is less than this share of the greatest."""
LAST_RESORT = 0.05
"""The weight of a doubtful cell against a clear one."""
_TRUST = (
    np.interp(np.arange(256), (DOUBTFUL - 1, DOUBTFUL, DOUBTFUL + 1, CLEAR), (0, LAST_RESORT**0.5, 0.7, 1)).astype(
        np.float32
    )
    ** 2
)
"""For each level of a cell's fourth channel."""
_ROW = 256
"""Points are warped as an image of this width."""


class Link(NamedTuple):
    """One frame further along in time, either way."""

    flow: np.ndarray
    """To that frame from the one before it in the chain."""
    source: Plate | None
    """None for a frame that is only passed through."""
    weight: float = 1.0


def _reached(cells: np.ndarray, chains: Sequence[Sequence[Link]]) -> Iterator[tuple[Plate, float, np.ndarray]]:
    """Each source with its weight and the positions of `cells` in it."""
    for chain in chains:
        for link, positions in zip(chain, follow(cells, (link.flow for link in chain)), strict=True):
            if link.source:
                yield link.source, link.weight, positions


def seen_at(cells: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Another frame's `cells` at `positions`, and 0 beyond its border."""
    return cv2.remap(cells, positions, None, cv2.INTER_LINEAR)


def propagate(plate: Plate, chains: Sequence[Sequence[Link]], kernel: int = cv2.INTER_CUBIC) -> None:
    """Fill what the sources show of the plate's hole with their weighted mean, in place. Each is resampled once.

    With `INTER_NEAREST`, whole pixels are copied, so that what is handed on again and again keeps its texture.
    """
    for region in plate.regions() if any(chains) else ():
        patch, painted = _gather(plate, region, chains, kernel)
        patch = levelled(plate, region, patch, painted)
        paste(plate, region, patch if kernel == cv2.INTER_NEAREST else matched(plate, region, patch, painted), painted)


def _gather(
    plate: Plate, region: Region, chains: Sequence[Sequence[Link]], kernel: int
) -> tuple[np.ndarray, np.ndarray]:
    """The region's pixels as the sources show them, and the cells that they do show."""
    tiling, hole = Tiling(region), plate.hole[region.cells]
    wanted = resample(widened(hole, RING + 1) * np.uint8(255), tiling.cells_from_nodes, tiling.shape) > 0
    # A few nodes all round serve to compare the exposures.
    followed = wanted.copy()
    followed[::3, ::3] = True
    nodes = np.flatnonzero(followed)
    nodes = np.pad(nodes, (0, -len(nodes) % _ROW), "edge")
    cells = np.stack(np.divmod(nodes, tiling.shape[1])[::-1], -1).reshape(-1, _ROW, 2).astype(np.float32)
    cells = cv2.transform(cells, tiling.cells_from_nodes[:2]) + np.array(
        [span.start for span in region.cells[::-1]], np.float32
    )

    sources, priors, positions = zip(*_reached(cells, chains), strict=True)
    seen = np.array([remap(source.cells, at) for source, at in zip(sources, positions, strict=True)])
    seen, places = seen.reshape(len(sources), -1, 4), np.reshape(positions, (len(sources), -1, 2))
    trust = _TRUST.take(seen[..., 3]) * _inset(places, cells.reshape(-1, 2), region.grid)
    gains = _gains(remap(plate.cells, cells).reshape(-1, 4), seen, trust > 0)
    weights = trust * np.array(priors, np.float32)[:, None]
    weights = np.maximum(weights - MINOR * weights.max(0), 0)
    weights /= weights.sum(0) + 1e-12

    numbers = np.full(tiling.shape, -1, np.int32)
    numbers.flat[nodes] = np.where(weights.any(0), np.arange(len(nodes)), -1)
    whole = (numbers >= 0) & wanted
    tiles = np.argwhere(whole[:-1, :-1] & whole[:-1, 1:] & whole[1:, :-1] & whole[1:, 1:])
    corners = numbers.take((tiles @ (tiling.shape[1], 1))[:, None] + (0, 1, tiling.shape[1], tiling.shape[1] + 1))
    pixels = cv2.transform(places, resizing(region.grid, region.size)[:2])
    layers = zip((source.full for source in sources), pixels, weights, gains, strict=True)
    return tiling.blend(plate.full[region.pixels], tiles, corners, layers, kernel), tiling.covered(tiles)


def _inset(places: np.ndarray, own: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """From 1 well inside a source to 0 beyond its border. A node on the frame's border may lie on the source's too."""
    height, width = grid
    inside = [
        np.minimum(width / 2 - np.abs(at[..., 0] - (width - 1) / 2), height / 2 - np.abs(at[..., 1] - (height - 1) / 2))
        for at in (places, own)
    ]
    return np.clip((inside[0] - np.minimum(inside[1] - 0.5, 0)) / 3, 0, 1) ** 2


def _gains(own: np.ndarray, seen: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """(sources, 3): the factors that bring the colours `seen` in each source to the frame's `own`."""
    chosen = np.flatnonzero(own[:, 3] >= DOUBTFUL)
    chosen = chosen[:: 1 + len(chosen) // 500]
    ours, theirs = own[chosen, :3].astype(np.float32), seen[:, chosen, :3].astype(np.float32)
    gains = np.ones((len(seen), 3), np.float32)
    for _ in range(3):
        weights = shown[:, chosen] / (1 + ((theirs[..., 1] * gains[:, 1:2] - ours[:, 1]) / ALIKE) ** 2)
        gains = (weights @ ours + 50) / ((weights[:, None] @ theirs)[:, 0] + 50)
    return gains
