"""Finding what stood in a place for the start or the end of a clip, by its outline, though it was not seen to move."""

import cv2
import numpy as np

from japols_jax.imaging.contrast import colour_distance
from japols_jax.motion.pauses import LONGEST_PAUSE

UNLIKE = 18
"""Grey levels by which a place's first and last views differ, where something has come or gone."""
OWN_OUTLINE = 0.7
"""The share of a change's outline that one of the two views must have, for the object to be in that one."""
FEWEST_CELLS = 30


def standing(smalls: np.ndarray, sure: np.ndarray, times: np.ndarray) -> np.ndarray:
    """(n, h, w) bool: where each of the aligned (n, h, w, 3) `smalls` shows something that has left or will.

    `sure` is where motion takes a sample for background, and `times` are the samples' rising frame numbers.
    """
    found, cells = np.zeros_like(sure), np.indices(sure.shape[1:])
    first, last = (smalls[ends, *cells] for ends in (sure.argmax(0), len(sure) - 1 - sure[::-1].argmax(0)))
    changed = (colour_distance(first, last) > UNLIKE) & sure.any(0)
    changed = cv2.morphologyEx(cv2.morphologyEx(changed.view(np.uint8), cv2.MORPH_CLOSE, None), cv2.MORPH_OPEN, None)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(changed)
    for label in np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] >= FEWEST_CELLS) + 1:
        left, top, width, height, _ = boxes[label]
        box = np.s_[max(top - 2, 0) : top + height + 2, max(left - 2, 0) : left + width + 2]
        blob = labels[box] == label
        share = _outline_share(first[box], last[box], blob)
        if max(share, 1 - share) < OWN_OUTLINE:
            continue
        thing, behind = (first[box], last[box]) if share > 0.5 else (last[box], first[box])
        views = smalls[:, *box]
        like_thing = np.array([colour_distance(view, thing) < colour_distance(view, behind) / 2 for view in views])
        present = np.flatnonzero(like_thing[:, blob].mean(1) > 0.6)
        # What few samples show is trimmed from the model anyway, and parallax would pass for it.
        if len(present) >= max(3, len(smalls) / 4) and np.ptp(times[present]) < LONGEST_PAUSE:
            found[present, *box] |= cv2.dilate(blob.view(np.uint8), None).view(bool)
    return found


def _outline_share(first: np.ndarray, last: np.ndarray, blob: np.ndarray) -> float:
    """How much of the difference's gradient along the blob's outline is the first view's.

    It is a half for a shift, and where the views have one texture, as under a change of light.
    """
    own, other = (np.array(np.gradient(view.astype(np.float32), axis=(0, 1))) for view in (first, last))
    if (own * other)[:, blob].sum() > 0.5 * np.linalg.norm(own[:, blob]) * np.linalg.norm(other[:, blob]):
        return 0.5
    rim = cv2.morphologyEx(blob.view(np.uint8), cv2.MORPH_GRADIENT, None).view(bool)
    own, other = own[:, rim], other[:, rim]
    return float((own * (own - other)).sum() / (np.square(own - other).sum() + 1e-6))
