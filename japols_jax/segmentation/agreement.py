"""Clearing regions that neither move nor differ from the background, where the camera's motion was measured.

The network also marks a shape that stands out from plain ground and holds still, since the camera may be following it.
It cannot see the tracker's status.
"""

import cv2
import numpy as np

from japols_jax.background.prediction import Prediction
from japols_jax.imaging.resampling import resize, resize_mask
from japols_jax.motion.features import MotionFeatures, moving_share

UNLIKE = 18
"""Grey levels, at an ordinary contrast, by which a cell differs from the background."""
BOLD = 30.0
"""The mean range of grey round a region's cells, below which it is left alone."""
EXPLAINED = 0.8
"""The share of a region's cells that must be still and like the background."""


def without_explained(logits: np.ndarray, frame: MotionFeatures, prediction: Prediction, contrast: float) -> np.ndarray:
    """The logits, negated on each marked region that the background explains, if it explains the rest too."""
    cells = prediction.trust.shape
    if frame.tracked.pose.status != "ok" or not (marked := resize((logits > 0) * np.uint8(255), cells) > 60).any():
        return logits
    own, model = (resize(np.asarray(image), cells) for image in (frame.tracked.view.colour, prediction.background))
    alike = (cv2.inRange(cv2.absdiff(own, model), (0,) * 3, (UNLIKE / contrast,) * 3) > 0) & (prediction.trust > 0)
    alike &= ~marked | (moving_share(frame.channels) < 0.5)
    _, labels = cv2.connectedComponents(marked.view(np.uint8), ltype=cv2.CV_16U)
    explained = np.bincount(labels.ravel(), alike.ravel()) > EXPLAINED * np.bincount(labels.ravel())
    # A faint mover, as in fog, differs little however it moves.
    edges = cv2.morphologyEx(cv2.cvtColor(own, cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, None)
    explained[1:] &= np.bincount(labels.ravel(), edges.ravel() - BOLD)[1:] > 0
    if not (explained[0] and explained[1:].any()):
        return logits
    cleared, kept = (cv2.dilate((marked & flags[labels]).view(np.uint8), None) for flags in (explained, ~explained))
    return np.where(resize_mask(cleared > kept, logits.shape), -np.abs(logits), logits)
