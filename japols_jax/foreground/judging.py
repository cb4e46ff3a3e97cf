"""From a frame's evidence to its foreground log-odds."""

from importlib.resources import files

import cv2
import jax
import numpy as np

from japols_jax.cluster import once_per_device
from japols_jax.config import ForegroundConfig
from japols_jax.foreground import network
from japols_jax.foreground.evidence import gather
from japols_jax.geometry.homography import resize

CERTAIN = 6.0
"""Log-odds are clipped here, so that one confident frame cannot outvote its neighbours."""


@once_per_device
def _weights() -> network.Weights:
    with (files(__package__) / "weights.npz").open("rb") as file:
        return jax.device_put({name: array.astype(np.float32) for name, array in np.load(file).items()})


_log_odds = jax.jit(network.log_odds)


def log_odds(
    frame: np.ndarray,
    maps: np.ndarray,
    background: np.ndarray,
    quality: np.ndarray,
    new_footage: bool,
    config: ForegroundConfig,
) -> np.ndarray:
    """(h, w) float32, positive on foreground."""
    if config.method == "threshold":
        error = np.square(cv2.absdiff(frame, background) / np.float32(255)) @ np.full(3, 1 / 3, np.float32)
        known = resize(quality[..., 1], error.shape) > 0
        odds = 3 * np.log((error * known + 1e-6) / np.float32(config.threshold + 1e-6))
    else:
        evidence = gather(frame, maps, background, quality * config.model, new_footage)
        odds = np.asarray(_log_odds(_weights(), network.Evidence(*(part[None] for part in evidence))))[0]
    return np.clip(odds, -CERTAIN, CERTAIN)
