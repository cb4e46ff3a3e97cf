"""Covering a sparse region with a few rectangles, so that work on it need not visit the whole image."""

from collections.abc import Iterator

import cv2
import numpy as np

Box = tuple[slice, slice]


def cover(region: np.ndarray, spare: int, top: int = 0, left: int = 0) -> Iterator[Box]:
    """Disjoint boxes that hold every non-zero pixel of a uint8 `region` whose corner is at (`top`, `left`).

    A box is halved while it has more than `spare` zeros, which is about what one more box costs its user.
    """
    x, y, width, height = cv2.boundingRect(region)
    region, top, left = region[y : y + height, x : x + width], top + y, left + x
    if not region.size:
        return
    if region.size - cv2.countNonZero(region) <= spare:
        yield slice(top, top + height), slice(left, left + width)
    elif height > width:
        yield from cover(region[: height // 2], spare, top, left)
        yield from cover(region[height // 2 :], spare, top + height // 2, left)
    else:
        yield from cover(region[:, : width // 2], spare, top, left)
        yield from cover(region[:, width // 2 :], spare, top, left + width // 2)


def grown(box: Box, margin: int) -> Box:
    """The box with a margin all round, which stops at the image's top and left. Slicing stops it at the other sides."""
    rows, columns = (slice(max(span.start - margin, 0), span.stop + margin) for span in box)
    return rows, columns
