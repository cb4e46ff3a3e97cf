"""Masks that the user gives, in place of those that were found."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Protocol

import cv2
import numpy as np

from japols_jax.background.survey import Candidate
from japols_jax.imaging.resampling import resize, resize_mask
from japols_jax.imaging.views import View
from japols_jax.segmentation.masks import Masked
from japols_jax.segmentation.step import CERTAIN
from japols_jax.streams import Store, in_memory

NEIGHBOUR = 0.3
"""What was found near a given mask is another object if it has this share of that mask's area, and else an effect."""


class Masks(Protocol):
    """An (n, H, W) array, or anything that gives an (H, W) one for a frame's position. 0 is background."""

    def __getitem__(self, position: int, /) -> np.ndarray: ...


def checked(views: Iterable[View], masks: Masks) -> Iterator[View]:
    """The views, each once its mask is known to be there and to fit, so that a bad one fails before the long work."""
    for view in views:
        try:
            shape = np.shape(masks[view.index])
        except IndexError:
            raise ValueError(f"expected a mask for every frame, but frame {view.index} has none") from None
        if shape != view.full.shape[:2]:
            raise ValueError(f"expected mask {view.index} to have the frames' shape {view.full.shape[:2]}, not {shape}")
        yield view


def covered(masks: Masks, sample: Candidate) -> np.ndarray:
    """bool on the sample's coarse grid: the cells that its mask touches."""
    return resize((np.asarray(masks[sample.frame.index]) != 0) * np.uint8(255), sample.moving.shape) > 0


def with_given_mover(sample: Candidate, masks: Masks, store: Store = in_memory) -> Candidate:
    """The sample with its mask ruled out of the learning, whether or not anything moves there."""
    return replace(sample, moving=store(np.maximum(sample.moving, covered(masks, sample))))


def with_given_mask(frame: Masked, masks: Masks) -> Masked:
    """The frame with the user's mask. The movers that it leaves out are noted, lest they be taken for its effects."""
    view = frame.tracked.view
    mask = np.ascontiguousarray(np.asarray(masks[view.index]) != 0)
    small = resize_mask(mask, view.shape)
    near = cv2.dilate(small.view(np.uint8), None, iterations=2)
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(resize_mask(frame.mask, view.shape) & (1 - near))
    _, given, given_stats, _ = cv2.connectedComponentsWithStats(near)
    areas = np.append(0, given_stats[1:, cv2.CC_STAT_AREA]).astype(np.float32)
    largest, side = np.zeros(count, np.float32), 2 * min(view.shape) // 3 | 1
    np.maximum.at(largest, pieces[pieces > 0], cv2.dilate(areas[given], np.ones((side, side), np.uint8))[pieces > 0])
    unmarked = (stats[:, cv2.CC_STAT_AREA] >= NEIGHBOUR * largest)[pieces] & (pieces > 0)
    return replace(frame, mask=mask, logits=np.full(view.shape, CERTAIN, np.float32), unmarked=unmarked)
