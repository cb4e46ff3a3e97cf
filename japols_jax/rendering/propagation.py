"""Filling a frame's holes from other frames that saw each place, along the background's flow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import resizing
from japols_jax.imaging.resampling import remap
from japols_jax.rendering.background_flow import follow
from japols_jax.rendering.blending import ALIKE, RING, matched, paste
from japols_jax.rendering.holes import CLEAR, DOUBTFUL, Plate, Region, widened
from japols_jax.rendering.tiles import Tiling

MINOR = 0.12
"""A frame adds nothing to a place where its weight is less than this share of the greatest."""
LAST_RESORT = 0.05
"""The weight of a doubtful cell against a clear one."""
_TRUST = np.interp(np.arange(256), (DOUBTFUL - 1, DOUBTFUL, DOUBTFUL + 1, CLEAR), (0, LAST_RESORT, 0.5, 1))
"""For each level of a cell's fourth channel."""
_MOST_COMPARED, _LATTICE = 600, 8
"""A source is levelled to the frame from this many nodes, and its offsets lie this many cells apart."""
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
        paste(plate, region, patch if kernel == cv2.INTER_NEAREST else matched(plate, region, patch, painted), painted)


def _gather(
    plate: Plate, region: Region, chains: Sequence[Sequence[Link]], kernel: int
) -> tuple[np.ndarray, np.ndarray]:
    """The region's pixels as the sources show them, and the cells that they do show."""
    tiling = Tiling(region)
    wanted = tiling.touching(widened(plate.hole[region.cells], RING + 1))
    # A few nodes further out help to match the light.
    followed = wanted.copy()
    followed[::3, ::3] = True
    nodes = np.flatnonzero(followed)
    nodes = np.pad(nodes, (0, -len(nodes) % _ROW), "edge")
    cells = tiling.in_cells(nodes.reshape(-1, _ROW))

    sources, priors, positions = zip(*_reached(cells, chains), strict=True)
    seen = np.array([remap(source.cells, at).reshape(-1, 4) for source, at in zip(sources, positions, strict=True)])
    places = np.reshape(positions, (len(sources), -1, 2))
    trust = _TRUST.astype(np.float32).take(seen[..., 3]) * _inset(places, cells.reshape(-1, 2), region.grid)
    weights = trust * np.array(priors, np.float32)[:, None]
    weights = np.maximum(weights - MINOR * weights.max(0), 0)
    weights /= weights.sum(0) + 1e-12
    levels = _offsets(remap(plate.cells, cells).reshape(-1, 4), seen, trust > 0, cells)
    offsets = np.zeros((len(nodes), 4), np.float32)
    for weight, level in zip(weights, levels, strict=True):
        offsets += cv2.merge([weight] * 4).reshape(-1, 4) * level

    numbers = np.full(tiling.shape, -1, np.int32)
    numbers.flat[nodes] = np.where(weights.any(0) & wanted.flat[nodes], np.arange(len(nodes)), -1)
    pixels = cv2.transform(places, resizing(region.grid, region.size)[:2])
    layers = zip((source.full for source in sources), pixels, weights, strict=True)
    return tiling.blend(plate.full[region.pixels], numbers, layers, offsets[:, :3], kernel)


def _inset(places: np.ndarray, own: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """From 1 well inside a source to 0 beyond its border. A node on the frame's border may lie on the source's too."""
    height, width = grid
    inside = [
        np.minimum(width / 2 - np.abs(at[..., 0] - (width - 1) / 2), height / 2 - np.abs(at[..., 1] - (height - 1) / 2))
        for at in (places, own)
    ]
    return np.clip((inside[0] - np.minimum(inside[1] - 0.5, 0)) / 3, 0, 1) ** 2


def _offsets(own: np.ndarray, seen: np.ndarray, shown: np.ndarray, cells: np.ndarray) -> Iterator[np.ndarray]:
    """For each source, the smooth offsets at the (h, w, 2) `cells` that bring what is `seen` to the frame's `own`."""
    chosen = np.flatnonzero(own[:, 3] >= DOUBTFUL)
    chosen = chosen[:: 1 + len(chosen) // _MOST_COMPARED]
    differences = own[chosen] - seen[:, chosen].astype(np.float32)
    differences[..., 3] = 1
    usual = np.zeros((len(seen), 1), np.float32)
    for _ in range(3):
        weights = shown[:, chosen] / (1 + ((differences[..., 1] - usual) / ALIKE) ** 2)
        usual = (weights * differences[..., 1]).sum(1, keepdims=True) / (weights.sum(1, keepdims=True) + 1e-3)
    # Shepard's interpolation, onto a lattice.
    points = (cells - cells.min((0, 1))) / _LATTICE
    width, height = points.max((0, 1)).astype(int) + 2
    x, y = (
        np.subtract.outer(np.arange(side, dtype=np.float32), at) ** 2
        for side, at in zip((width, height), points.reshape(-1, 2)[chosen].T, strict=True)
    )
    nearness = 1 / (0.5 + x + y[:, None]).reshape(height * width, -1) ** 2
    for sums in nearness @ (differences * weights[..., None]):
        yield remap((sums / (sums[:, 3:] + 1e-4)).reshape(height, width, 4), points).reshape(-1, 4)
