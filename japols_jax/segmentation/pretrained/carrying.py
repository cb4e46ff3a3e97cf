"""From the keyframes' logits to every frame's, along the optical flow in both directions."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import inside
from japols_jax.imaging.flow import optical_flow
from japols_jax.imaging.resampling import displaced, remap
from japols_jax.segmentation.pretrained.objectness import TOKENS
from japols_jax.segmentation.step import CERTAIN
from japols_jax.segmentation.temporal import SAME_PIXEL

OWN_KEYFRAME = 3.0
"""The weight of a keyframe's own result, where each neighbour has up to 1."""
_OWN_MOTION = 0.5
"""This share of a frame's motion logits is its own, and is not carried: flow loses a limb that swings fast."""
_FALLBACK = 0.02
"""The weight of motion alone, which decides where no keyframe matches."""


class Logits(NamedTuple):
    """A frame with its logits, all (h, w)."""

    grey: np.ndarray
    motion: np.ndarray
    """As they were before the pretrained networks."""
    refined: np.ndarray | None
    """None unless it is a keyframe."""

    @property
    def correction(self) -> np.ndarray:
        assert self.refined is not None
        return self.refined - _OWN_MOTION * self.motion


def carry(frame: Logits, keyframes: Sequence[Logits]) -> np.ndarray:
    """The mean of the `keyframes`' results and the frame's own, each as far as the flow leads to the same pixel."""
    grey = frame.grey
    total, weights = _FALLBACK * (1 - _OWN_MOTION) * frame.motion, np.full_like(frame.motion, _FALLBACK)
    if frame.refined is not None:
        total, weights = total + OWN_KEYFRAME * frame.correction, weights + OWN_KEYFRAME
    for other in keyframes:
        # Aligning the frames first would put a subject that the camera follows out of the flow's reach.
        positions = displaced(optical_flow(grey, other.grey, 0, 4), grey.shape)
        unlike = cv2.blur(cv2.absdiff(remap(other.grey, positions), grey), (3, 3))
        weight = inside(positions, grey.shape) / (1 + np.square(unlike / np.float32(SAME_PIXEL)))
        total += weight * remap(other.correction, positions)
        weights += weight
    return with_small_movers((total / weights + _OWN_MOTION * frame.motion).clip(-CERTAIN, CERTAIN), frame.motion)


def with_small_movers(logits: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """`logits` with the `motion` put back on movers smaller than a patch, unless they lie beside a larger object."""
    patch = motion.size / TOKENS

    def larger(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        return labels, stats[:, cv2.CC_STAT_AREA] > patch

    labels, is_large = larger(logits > 0)
    reach = np.ones((2 * round(patch**0.5 / 2) + 1,) * 2, np.uint8)
    beside = cv2.dilate((is_large[labels] & (labels > 0)).view(np.uint8), reach).view(bool)
    labels, is_large = larger(motion > 0)
    is_large[labels[beside]] = is_large[0] = True
    small = cv2.dilate((~is_large)[labels].view(np.uint8), None).view(bool)
    return np.where(small, np.maximum(logits, motion), logits)
