"""What a scene usually looks like, by the vote of its patches, and where they disagree."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape
from japols_jax.rendering.compositing import fill
from japols_jax.rendering.patches import LINES, Patch

VOTES = 9
"""A cell's quartiles are taken over at most this many views, spread over the time for which it was seen."""
DISPUTE = 25
"""Views disagree where their quartiles are this many grey levels apart."""


class UsualView(NamedTuple):
    colour: np.ndarray
    """(h, w, 3) uint8."""
    busy: np.ndarray
    """The cells that foreground often covers."""
    disputed: np.ndarray
    """The cells in small regions where the backgrounds differ, as they do along a slow car's track."""
    uneven: np.ndarray
    """The other cells where they differ, as they do under parallax."""


def usual_view(patches: Sequence[Patch], grid: Shape) -> UsualView:
    """The median of the patches' backgrounds.

    A car that hardly moves would be its own median. So a busy cell is guessed from its surroundings, and a disputed
    one is as near that guess as the patches' quartiles allow.
    """
    clean, covered = np.zeros((2, *grid), np.int32)
    for patch in patches:
        clean[patch.box] += patch.clean
        covered[patch.box] += patch.inset > 0
    low, median, high = _quartiles(patches, clean)
    busy, differing = _narrow(clean < 0.7 * covered) & (covered > 3), ((high - low).max(-1) > DISPUTE) & (clean > 0)

    # A slow car's track is a small region of dispute. The edges of roofs, under parallax, run on.
    _, parts, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(differing.view(np.uint8), None))
    small = (np.arange(len(stats)) > 0) & (stats[:, cv2.CC_STAT_AREA] < LINES**2 / 8)
    guess = fill(median, (clean > 0) & ~busy & ~small[parts], cell=1)
    # A moving car uncovers what is like its surroundings. Beside a parked one, they lie between the car and the road.
    nearest = np.minimum(cv2.absdiff(guess, low), cv2.absdiff(guess, high))
    alike = (differing & (clean > 3)) * ((high - low) / np.float32(3) - nearest).sum(-1)
    disputed = (small & (np.bincount(parts.ravel(), alike.ravel()) > 0))[parts]

    colour = np.where(disputed[..., None], guess.clip(low, high), median)
    colour = np.where((busy | (clean == 0))[..., None], guess, colour)
    return UsualView(colour, busy, disputed, (parts > 0) & ~disputed & ~busy)


def _quartiles(patches: Sequence[Patch], counts: np.ndarray) -> list[np.ndarray]:
    """Of each colour, over the `counts` patches that show background in each cell."""
    votes, met = np.full((*counts.shape, VOTES), 0xFFFFFFFF, np.uint32), np.zeros_like(counts)
    for patch in patches:
        rows, columns = np.nonzero(own := patch.clean)
        slots = met[patch.box][own] * VOTES // np.maximum(counts[patch.box][own], VOTES)
        votes[patch.box][rows, columns, slots] = cv2.cvtColor(patch.colour, cv2.COLOR_RGB2RGBA).view(np.uint32)[own, 0]
        met[patch.box] += own
    ranked, last = np.sort(votes[..., None].view(np.uint8)[..., :3], 2), counts.clip(1, VOTES)[..., None, None] - 1
    return [np.take_along_axis(ranked, rank, 2)[:, :, 0] for rank in (last // 4, last // 2, last - last // 4)]


def _narrow(region: np.ndarray) -> np.ndarray:
    """Without its wide parts, of whose middle the surroundings say nothing."""
    return region & (cv2.morphologyEx(region.view(np.uint8), cv2.MORPH_OPEN, np.ones((LINES // 5,) * 2, np.uint8)) == 0)
