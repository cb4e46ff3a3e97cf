"""From a frame's evidence to its foreground log-odds."""

from importlib.resources import files

import cv2
import jax
import numpy as np

from japols_jax.config import ForegroundConfig
from japols_jax.imaging.resampling import resize
from japols_jax.runtime.devices import once_per_device
from japols_jax.segmentation import network
from japols_jax.segmentation.evidence import as_cells, by_pixel, gather

CERTAIN = 6.0
"""Log-odds are clipped here, so that one confident frame cannot outvote its neighbours."""
BOLDNESS, DIRECT, EVEN = np.float32(0.9), np.float32(3), np.float32(25)
"""Added to the network's log-odds: a constant, and up to `DIRECT` either way as the RGB distance passes `EVEN`."""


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
    quality = quality * config.model
    known = resize(cv2.compare(quality[..., 1], 0, cv2.CMP_GT), frame.shape) == 255
    squared = cv2.transform(np.square(cv2.absdiff(frame, background), dtype=np.float32), np.ones((1, 3)))
    if config.method == "threshold":
        error = squared * known / (3 * 255**2)
        return np.clip(3 * np.log((error + 1e-6) / np.float32(config.threshold + 1e-6)), -CERTAIN, CERTAIN)
    cells = as_cells(gather(frame, maps, background, quality, new_footage))
    odds = by_pixel(np.asarray(_log_odds(_weights(), network.Cells(*(part[None] for part in cells))))[0], known.shape)
    # On real footage the network is a little shy, and its outlines gain from each pixel's own disagreement.
    distance = np.sqrt(squared)
    return odds.clip(-CERTAIN, CERTAIN) + BOLDNESS + DIRECT * known * (distance - EVEN) / (distance + EVEN)
