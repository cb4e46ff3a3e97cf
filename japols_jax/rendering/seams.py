"""Which sample paints each cell of a panorama: few samples, each where it is good, joined where they agree."""

import heapq
from collections.abc import Sequence

import cv2
import numpy as np

from japols_jax.geometry.boxes import grown
from japols_jax.rendering.consensus import UsualView
from japols_jax.rendering.patches import FOREGROUND, LINES, Patch

EMPTY = 40
"""The cost of a cell that nothing paints."""
SEAM = 0.25
"""The cost of a seam, for each cell along it and each grey level by which the two views differ there."""
_WORTHWHILE = 60
"""A sample is decoded and painted only if it saves this much."""
_SLIGHT = 10
"""The same for one more piece of a sample that is painted anyway."""


def costs(patches: Sequence[Patch], usual: UsualView) -> list[np.ndarray]:
    """What speaks against each patch in each of its cells; infinite where it shows no background."""
    # Within a cell of an edge, a slight misalignment is no outlier.
    low, high = (
        cv2.copyTo(usual.colour, usual.busy.view(np.uint8), spread(usual.colour, None))
        for spread in (cv2.erode, cv2.dilate)
    )
    trust = np.where(usual.uneven, np.float32(0.25), np.float32(1))

    def cost(patch: Patch) -> np.ndarray:
        box = patch.box
        red, green, blue = cv2.split(cv2.subtract(patch.colour, high[box]) | cv2.subtract(low[box], patch.colour))
        beyond = np.maximum(np.maximum(red, green), blue) * (patch.inset > 0)
        near = cv2.dilate(beyond, None)
        missed = usual.busy[box] & (near > 20) & (patch.doubt > 1)
        outlying = (near / np.float32(4) - 2).clip(0, 4)
        outlying += (beyond / np.float32(4) - 2).clip(0, 10) * usual.disputed[box]
        # Where no view is the usual one, to prefer each cell's most usual would tear the picture.
        suspect = (3 * (patch.doubt - 0.7).clip(0, 2) + outlying) * trust[box]
        border = np.interp(patch.inset, (0, 1.2 / LINES, 1.3 / LINES, 0.2), (5, 4, 1, 0)).astype(np.float32)
        total = 2.5 * patch.enlargement.clip(0, 2.5) + border + suspect
        return np.where((patch.inset > -1 / LINES) & (patch.doubt < FOREGROUND) & ~missed, total, np.inf)

    return [cost(patch) for patch in patches]


def assign(
    patches: Sequence[Patch], costs: Sequence[np.ndarray], disputed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's patch, or -1, and the colours that gives. Seams are cheap in the `disputed` cells.

    It is alpha expansion. The patch that promises most goes first, and takes what is worth its seams.
    """
    grid = disputed.shape
    labels, painted = np.full(grid, -1, np.int32), np.zeros((*grid, 3), np.uint8)
    current = np.full(grid, EMPTY, np.float32)

    def promise(index: int) -> float:
        return float(np.maximum(current[patches[index].box] - costs[index] - 0.7, 0).sum())

    def expand(index: int, least: float) -> None:
        patch, box = patches[index], patches[index].box
        difference = cv2.transform(cv2.absdiff(patch.colour, painted[box]).astype(np.float32), np.ones((1, 3)) / 3)
        taken = _expansion(current[box], costs[index], difference, disputed[box], least)
        labels[box][taken], painted[box][taken], current[box][taken] = index, patch.colour[taken], costs[index][taken]

    # A promise hardly ever grows, so it is measured again only when it comes to the top.
    queue = [(-promise(index), abs(index - len(patches) // 2), index) for index in range(len(patches))]
    heapq.heapify(queue)
    while queue and queue[0][0] <= -_WORTHWHILE:
        stale, order, index = heapq.heappop(queue)
        if (fresh := -promise(index)) > stale:
            heapq.heappush(queue, (fresh, order, index))
        else:
            expand(index, _WORTHWHILE)
    for index in np.unique(labels[labels >= 0]):
        if promise(index) > _SLIGHT:
            expand(index, 0)
    return labels, painted


def _expansion(
    old: np.ndarray, new: np.ndarray, difference: np.ndarray, disputed: np.ndarray, least: float
) -> np.ndarray:
    """The cells that go from their `old` costs to the `new`: none, unless that saves more than `least`."""
    empty, blind = old == EMPTY, np.isinf(new)
    saving = np.where(blind, 0, old - new)
    # The cut knows nothing of costs, so they settle the clear cases first: fewer where the views differ all round.
    smooth = cv2.blur(np.where(empty, 0, saving), (3, 3))
    clear = 1 + cv2.blur(np.minimum(difference, 30) * ~(empty | blind), (LINES // 2,) * 2) * SEAM
    wanted, refused = ((smooth > clear) | empty) & ~blind, ((smooth < -clear) | blind) & ~empty
    visible = np.minimum(1 + difference + difference**2 / 10, 300)
    lengths = np.where(empty | blind, np.float32(60), visible) * ~(empty & blind)
    taken = (_cut(~wanted, ~refused, lengths) | wanted) & ~blind

    count, pieces = cv2.connectedComponents(taken.view(np.uint8))
    seams = cv2.dilate((~taken & ~empty).view(np.uint8), None)
    # A slow car may have to be taken out in halves.
    harm = np.minimum(SEAM * seams * visible, np.where(disputed, 3, 25))
    profits = np.bincount(pieces.ravel(), np.where(empty, saving, saving - harm).ravel(), count)
    profits[0] = 0
    kept = profits > _SLIGHT
    return kept[pieces] if profits[kept].sum() > least else np.zeros_like(taken)


def _cut(old: np.ndarray, new: np.ndarray, difference: np.ndarray) -> np.ndarray:
    """Which of the cells that both may have go to `new`, by the seam along which the `difference` is least."""
    taken = np.zeros_like(new)
    left, top, width, height = cv2.boundingRect((old & new).view(np.uint8))
    box = grown((slice(top, top + height), slice(left, left + width)), 2)
    if not width or not (new & ~old)[box].any():
        return taken
    # On cells of twice the size, the cut takes a fifth of the time.
    shape = taken[box].shape
    half = (shape[1] + 1) // 2, (shape[0] + 1) // 2
    only_old, only_new = (
        cv2.resize(only[box] * np.uint8(255), half, interpolation=cv2.INTER_AREA) for only in (old & ~new, new & ~old)
    )
    # The finder sums squared differences of colour. Between two seams of equal cost it may cut anywhere, so none are.
    tilt = np.add.outer(*(np.linspace(10, 10.2, side, dtype=np.float32) for side in half[::-1]))
    lengths = np.sqrt(tilt * cv2.resize(difference[box], half, interpolation=cv2.INTER_AREA))
    images = [np.zeros((*half[::-1], 3), np.float32), cv2.merge([lengths] * 3)]
    masks = [(only_new <= only_old).view(np.uint8), (only_old <= only_new).view(np.uint8)]
    found = cv2.detail.GraphCutSeamFinder("COST_COLOR", 1e7, 0).find(images, [(0, 0)] * 2, masks)[1].get()
    taken[box] = cv2.resize(found * np.uint8(255), shape[::-1]) > 127
    return taken & new
