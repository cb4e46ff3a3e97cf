"""Matching one picture's exposure and white balance to another's."""

from typing import Any

import cv2
import numpy as np

from japols_jax.imaging.robust import geman_mcclure

FEWEST_PIXELS = 30
UNCHANGED = np.array([[1.0, 1.0, 1.0], [0.0, 0.0, 0.0]])
_CLIPPED = 248
_FLAT = 20.0
"""The deviation, in grey levels, below which a picture gets a gain and no offset."""


def fit_exposure(source: Any, target: Any, used: Any) -> Any:
    """(2, 3): each channel's robust gain and offset from (n, 3) `source` levels to `target`, on the `used` rows.

    It takes NumPy or JAX floats, and can be traced. Too few rows give no change.
    """
    xp = source.__array_namespace__()
    # A clipped pixel says nothing about the gain.
    used = (used & xp.all(xp.maximum(source, target) <= _CLIPPED, axis=1)).astype(source.dtype)

    def mean(values: Any, weights: Any) -> Any:
        return xp.sum(values * weights, axis=-1, keepdims=True) / (xp.sum(weights) + 1e-6)

    source, target = source.T, target.T
    gain, offset = xp.exp(mean(xp.log((target + 4) / (source + 4)), used)), 0
    for _ in range(4):
        residuals = xp.sum(xp.abs(source * gain + offset - target), axis=0)
        # The geometric mean stands in for the median, which would need a sort.
        weights = used * geman_mcclure((residuals / (1.5 * xp.exp(mean(xp.log(residuals + 1), used)))) ** 2)
        levels = mean(source, weights), mean(target, weights)
        # The ratio of spreads, unlike a regression, does not shrink with misalignment.
        wanted = mean((target - levels[1]) ** 2, weights) + (_FLAT * (levels[1] + 1) / (levels[0] + 1)) ** 2
        gain = xp.sqrt(wanted / (mean((source - levels[0]) ** 2, weights) + _FLAT**2))
        offset = levels[1] - gain * levels[0]
    return xp.where(xp.sum(used) < FEWEST_PIXELS, UNCHANGED.astype(np.float32), xp.stack([gain, offset])[..., 0])


def match_exposure(image: np.ndarray, reference: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """`fit_exposure` from a small aligned uint8 `image` to `reference`, on some of the `shared` pixels."""
    chosen = np.flatnonzero(shared)
    chosen = chosen[:: 1 + len(chosen) // 600]
    # With the pixels along memory, NumPy's inner loops are long.
    source, target = (picture.reshape(-1, 3)[chosen].astype(np.float32, "F") for picture in (image, reference))
    return fit_exposure(source, target, np.ones(len(chosen), bool))


def expose(image: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Apply a gain and an offset to each channel of a uint8 image."""
    return cv2.transform(image, np.column_stack([np.diag(exposure[0]), exposure[1]]))


def fading_gains(image: np.ndarray, reference: np.ndarray, shared: np.ndarray, reach: float) -> np.ndarray:
    """(h, w, 3) gains that match a small `image` to `reference` on the `shared` pixels and fade to 1 within `reach`."""
    side, weight = 2 * round(reach / 3) + 1, cv2.merge([shared.astype(np.float32)] * 3)
    source, target, near = (
        cv2.blur(cv2.blur(values * weight, (side, side)), (side, side)) for values in (image, reference, 1)
    )
    steadying = 8 * near + 1e-3
    return ((target + steadying) / (source + steadying)).clip(0.4, 2.5) ** (0.92 * near / (near + 0.02))
