"""Masks for frames that have no place in the scene, and so no background to be held against."""

from dataclasses import replace
from typing import Any

import numpy as np

from japols_jax.background.prediction import Prediction
from japols_jax.config import Config
from japols_jax.motion.features import MEASURED, MotionFeatures
from japols_jax.segmentation.network import Weights
from japols_jax.segmentation.segmenting import Segmented, pack
from japols_jax.segmentation.step import CERTAIN, network_logits


def segment_by_motion(frame: MotionFeatures, weights: Weights, overlay: np.ndarray, config: Config) -> Segmented:
    """Logits from the flow to the frame's neighbours, or none if there is no such flow."""
    if config.foreground.method != "network" or not frame.channels[..., MEASURED].any():
        return Segmented(frame)
    anywhere = replace(frame.tracked, pose=replace(frame.tracked.pose, scene_from_frame=np.eye(3)))
    packed, (usable,) = pack([replace(frame, tracked=anywhere)], np.eye(3), overlay)
    nothing: Any = np.zeros(packed.usable.shape, np.uint8)
    logits = np.asarray(network_logits(weights, packed, Prediction(packed.colour, nothing, nothing)))[0]
    return Segmented(frame, np.where(usable, logits.clip(-CERTAIN, CERTAIN), -CERTAIN))
