"""High-dynamic-range video to ordinary 8-bit RGB, by one fixed curve so that a still scene stays still."""

from functools import cache

import cv2
import numpy as np

# Code points of ITU-T H.273, as FFmpeg tags frames with them.
PQ, HLG = 16, 18
BT709 = 1
RARE_MATRICES = {
    8: "YCgCo",
    10: "BT.2020 with constant luminance",
    11: "SMPTE 2085",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}

_WHITE_NITS = 203.0
_HLG_PEAK_NITS = 1000.0
_KNEE = 0.75
_ROOT_STEPS = 4096
_BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
_BT709_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def tone_map(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """(H, W, 3) uint16 RGB, coded by `PQ` or `HLG` (BT.2100), to uint8 BT.709 with gamma 2.4.

    Light is measured against a diffuse white of 203 nits. It is kept up to 0.75 of that and rolled off above,
    so highlights keep their order. Primaries other than `BT709` are taken as BT.2020.
    """
    light = _light_table(transfer).take(signal)
    if transfer == HLG:
        # HLG codes the scene's light; a 1000-nit display raises its luminance to the power 1.2.
        light *= (cv2.transform(light, _BT2020_LUMINANCE) ** 0.2 * (_HLG_PEAK_NITS / _WHITE_NITS))[..., None]
    if primaries != BT709:
        light = cv2.transform(light, _BT709_FROM_BT2020)
    root = np.sqrt(np.maximum(light, 0, out=light), out=light)
    root *= _ROOT_STEPS
    return _display_table().take(root.astype(np.uint16), mode="clip")


@cache
def _light_table(transfer: int) -> np.ndarray:
    """Linear light for each 16-bit code: in units of white for PQ, of the scene's peak for HLG."""
    code = np.linspace(0, 1, 2**16)
    if transfer == PQ:
        power = code ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        light = 10_000 / _WHITE_NITS * ratio ** (8192 / 1305)
    else:
        light = np.where(code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return light.astype(np.float32)


@cache
def _display_table() -> np.ndarray:
    """The 8-bit code for each step of the light's square root; even steps of light would band in the shadows."""
    light = (np.arange(8 * _ROOT_STEPS) / _ROOT_STEPS) ** 2
    excess = np.maximum(light - _KNEE, 0)
    shown = np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return np.rint(255 * shown ** (1 / 2.4)).astype(np.uint8)
