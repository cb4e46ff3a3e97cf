"""Finding the shadows in samples. A slow one is learnt by the subspaces, so only the other samples can reveal it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from japols_jax.geometry.homography import rescaled
from japols_jax.imaging.resampling import resample, resize
from japols_jax.imaging.robust import median
from japols_jax.model import Sample
from japols_jax.streams import Store, in_memory

OTHERS = (-9, -5, -2, 2, 5, 9)
"""The samples, counted from its own place, that a sample is compared with."""
DARKER = 0.25
"""What is darker than in two of them by this logarithm, and touches foreground, is a shadow."""


def without_shadows(samples: Sequence[Sample], store: Store = in_memory) -> list[Sample]:
    """One scene's samples, whose cast shadows no longer count as background."""
    levels = lru_cache(2 * len(OTHERS) + 8)(lambda position: _levels(samples[position]))

    def unshaded(position: int, sample: Sample) -> Sample:
        own = levels(position)
        if own.all():
            return sample
        most, second = np.zeros((2, *own.shape), np.float32)
        for other in sorted({min(max(position + step, 0), len(samples) - 1) for step in OTHERS} - {position}):
            matrix = np.linalg.solve(samples[other].scene_from_frame, sample.scene_from_frame)
            # The darkest of each neighbourhood, so that a misaligned edge is no shadow.
            there = cv2.erode(levels(other), None)
            there = resample(there, rescaled(matrix, sample.shape, own.shape), own.shape, extend=False)
            shared = (own > 0) & (there > 0)
            if shared[::3, ::3].any():
                darker = (there - own - median((there - own)[::3, ::3][shared[::3, ::3]])) * shared
                most, second = np.maximum(most, darker), np.maximum(second, np.minimum(most, darker))
        dark = cv2.dilate((second > DARKER).view(np.uint8), None, iterations=2)
        labels = cv2.connectedComponents(dark)[1]
        shadows = (dark > 0) & np.isin(labels, labels[own == 0])
        if not shadows.any():
            return sample
        return replace(sample, background=store(np.asarray(sample.background) & ~shadows))

    return [unshaded(position, sample) for position, sample in enumerate(samples)]


def _levels(sample: Sample) -> np.ndarray:
    """The logarithm of the grey levels on the coarse grid, and 0 off the background."""
    grey = cv2.cvtColor(resize(np.asarray(sample.colour), sample.background.shape), cv2.COLOR_RGB2GRAY)
    return np.log(grey + np.float32(10)) * np.asarray(sample.background)
