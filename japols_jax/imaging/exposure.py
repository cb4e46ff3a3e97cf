"""Matching one picture's exposure and white balance to another's."""

import cv2
import numpy as np

from japols_jax.imaging.robust import median

FEWEST_PIXELS = 30
_BAND = 8
UNCHANGED = np.array([[1.0, 1.0, 1.0], [0.0, 0.0, 0.0]])


def match_exposure(image: np.ndarray, reference: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """(2, 3): each channel's gain and offset from a small aligned `image` to `reference`, on the `shared` pixels."""
    # A clipped pixel says nothing about the gain.
    chosen = np.flatnonzero(shared & (cv2.inRange(cv2.max(image, reference), (0, 0, 0), (248, 248, 248)) > 0))
    if len(chosen) < FEWEST_PIXELS:
        return UNCHANGED
    chosen = chosen[:: 1 + len(chosen) // 600]
    source, target = (picture.reshape(-1, 3)[chosen].astype(np.float32) for picture in (image, reference))
    gain, offset = median((target + 4) / (source + 4)), np.zeros(3)
    for _ in range(2):
        residuals = np.abs(source * gain + offset - target).sum(1)
        weights = 1 / (1 + (residuals / (2 * median(residuals) + 1)) ** 2) ** 2
        weights /= weights.sum()
        source_mean, target_mean = weights @ source + 1e-3, weights @ target
        # The ratio of spreads, unlike a regression, does not shrink with misalignment. A flat picture gets gain alone.
        flat = 20.0**2 * ((target_mean + 1) / (source_mean + 1)) ** 2, 20.0**2
        gain = np.sqrt(
            (weights @ (target - target_mean) ** 2 + flat[0]) / (weights @ (source - source_mean) ** 2 + flat[1])
        )
        offset = target_mean - gain * source_mean
    return np.stack([gain, offset])


def undo(exposure: np.ndarray) -> np.ndarray:
    return np.stack([1 / exposure[0], -exposure[1] / exposure[0]])


def expose(image: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Apply a gain and an offset to each channel of a uint8 image."""
    return cv2.transform(image, np.column_stack([np.diag(exposure[0]), exposure[1]]))


def fading_gains(image: np.ndarray, reference: np.ndarray, shared: np.ndarray, reach: float) -> np.ndarray:
    """(h, w, 3) gains that match a small `image` to `reference` on the `shared` pixels and fade to 1 within `reach`.

    Because they fade, exposure cannot drift along a chain of pictures that are each matched to the last.
    """
    side, weight = 2 * round(reach / 3) + 1, cv2.merge([shared.astype(np.float32)] * 3)
    source, target, near = (
        cv2.blur(cv2.blur(values * weight, (side, side)), (side, side)) for values in (image, reference, 1)
    )
    steadying = 8 * near + 1e-3
    return ((target + steadying) / (source + steadying)).clip(0.4, 2.5) ** (0.92 * near / (near + 0.02))


def tone_matched(image: np.ndarray, small: np.ndarray, reference: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """`image` bent by the tone curve that takes its `small` copy to `reference` on the `shared` pixels.

    It makes up for what a gain cannot: highlights and shadows that were clipped at another exposure.
    """
    source, target = (
        cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[shared].astype(np.int32) for picture in (small, reference)
    )
    # One sort puts each band of brightness together, with its differences in order.
    ranked = np.sort(source // _BAND * 512 + target - source + 256)
    bounds = np.searchsorted(ranked, np.arange(256 // _BAND + 1) * 512)
    filled = np.diff(bounds) > max(0.01 * len(ranked), FEWEST_PIXELS)
    medians = ranked[(bounds[:-1] + bounds[1:])[filled] // 2] % 512 - 256
    if np.abs(medians).max(initial=0) < 4:
        return image
    curve = np.arange(256) + np.interp(np.arange(256), (np.flatnonzero(filled) + 0.5) * _BAND, medians)
    return cv2.LUT(image, curve.clip(0, 255).round().astype(np.uint8))
