"""The pipeline's stage: better logits for a stream of frames, a bounded number of frames late.

describe    a keyframe's patch features, its objectness, and its confident patches
refine      a classifier from the keyframes around it, then SAM's outlines
carry       every frame from the keyframes on both sides of it
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from japols_jax.config import Config, PretrainedConfig
from japols_jax.imaging.resampling import resize
from japols_jax.segmentation.pretrained import networks
from japols_jax.segmentation.pretrained.carrying import Logits, carry
from japols_jax.segmentation.pretrained.objectness import (
    Moments,
    classifier,
    confident_patches,
    moments,
    patch_features,
    shipped_head,
)
from japols_jax.segmentation.pretrained.outlines import Sam, outline
from japols_jax.segmentation.segmenting import Segmented
from japols_jax.segmentation.step import CERTAIN
from japols_jax.segmentation.temporal import smooth_over_time
from japols_jax.streams import Map, windows
from japols_jax.tracking.poses import Tracked, linked

BEHIND, AHEAD = 32, 16
"""The frames before and after a keyframe whose patches its classifier learns from. Those ahead wait in memory."""
_SPILL = 0.8
"""Taken off the patches' logits, which reach past an object's outline."""


@dataclass(frozen=True)
class Networks:
    """Either may be left out."""

    dinov2: Callable[..., Any] | None
    head: np.ndarray
    sam: Sam | None

    @classmethod
    def load(cls, config: PretrainedConfig) -> "Networks":
        """Raises InputError if the weights cannot be had."""
        return cls(
            networks.load_dinov2(networks.weights_file(networks.DINOV2, config)) if config.dinov2 else None,
            shipped_head(),
            networks.load_sam(networks.weights_file(networks.SAM, config)) if config.sam else None,
        )


class _Patches(NamedTuple):
    features: np.ndarray
    objectness: np.ndarray
    moments: Moments


@dataclass(frozen=True)
class _Frame:
    segmented: Segmented
    motion: np.ndarray | None
    """Its logits, smoothed over time, with the sensitivity's bias."""
    is_keyframe: bool
    patches: _Patches | None = None
    refined: np.ndarray | None = None

    @property
    def tracked(self) -> Tracked:
        return self.segmented.frame.tracked


def reach(config: Config) -> int:
    """How many frames on either side of one can change its result."""
    return (BEHIND + config.pretrained.spacing + 1) * config.foreground.stride


def refine(frames: Iterable[Segmented], nets: Networks, config: Config, map: Map = map) -> Iterator[Segmented]:
    """The same frames with better logits. The networks run on this thread, as XLA spreads them over the cores."""
    described = (_describe(window, nets, config) for window in windows(frames, 1, 1))
    spacing = config.pretrained.spacing
    return map(partial(_carry, config.foreground.bias), windows(_refine(described, nets), spacing, spacing))


def _describe(window: tuple[list[Segmented], Segmented, list[Segmented]], nets: Networks, config: Config) -> _Frame:
    earlier, own, later = window
    tracked, logits = own.frame.tracked, smooth_over_time(own, earlier + later)
    if logits is None:
        return _Frame(own, None, False)
    logits = logits + np.float32(config.foreground.bias)
    # By index, so that processes that start at different frames agree.
    due = tracked.view.index // config.foreground.stride % config.pretrained.spacing == 0
    is_keyframe = due or not (earlier and linked(earlier[0].frame.tracked.pose, tracked.pose))
    if not is_keyframe or nets.dinov2 is None:
        return _Frame(own, logits, is_keyframe)
    features = patch_features(nets.dinov2, tracked.view.full)
    objectness = features @ nets.head
    patches = _Patches(features, objectness, moments(features, *confident_patches(logits, objectness)))
    return _Frame(own, logits, True, patches)


def _refine(frames: Iterable[_Frame], nets: Networks) -> Iterator[_Frame]:
    def lesson(frame: _Frame) -> tuple[int, Moments | None]:
        return frame.tracked.pose.scene, frame.patches.moments if frame.patches else None

    # Only the moments of earlier frames are kept, and not their pictures.
    earlier: deque[tuple[int, Moments | None]] = deque(maxlen=BEHIND + 1)
    for _, frame, later in windows(frames, 0, AHEAD):
        earlier.append(lesson(frame))
        if frame.is_keyframe:
            around = [part for scene, part in (*earlier, *map(lesson, later)) if part and scene == earlier[-1][0]]
            frame = replace(frame, patches=None, refined=_keyframe_logits(frame, around, nets.sam))
        yield frame


def _keyframe_logits(frame: _Frame, around: list[Moments], sam: Sam | None) -> np.ndarray:
    assert frame.motion is not None
    evidence = possible = frame.motion
    view = frame.tracked.view
    if frame.patches:
        alike = resize(frame.patches.features @ classifier(around), view.shape)
        objectness = resize(frame.patches.objectness, view.shape)
        # Motion that is sure of the background, at -6, outweighs all but a close likeness to what moves.
        evidence = 0.5 * frame.motion + alike + 0.25 * objectness.clip(-4, 4) - _SPILL
        possible = np.maximum(evidence, np.minimum(objectness, alike + 1))
    evidence = np.where(view.usable > 0, evidence, -CERTAIN)
    return evidence if sam is None else outline(sam, view.full, evidence, possible) + 0.25 * (evidence + frame.motion)


def _carry(bias: float, window: tuple[list[_Frame], _Frame, list[_Frame]]) -> Segmented:
    def logits(frame: _Frame) -> Logits:
        assert frame.motion is not None
        return Logits(frame.tracked.view.grey, frame.motion, frame.refined)

    earlier, own, later = window
    if own.motion is None:
        return own.segmented
    near = (frame for frame in earlier + later if linked(frame.tracked.pose, own.tracked.pose))
    carried = carry(logits(own), [logits(frame) for frame in near if frame.is_keyframe])
    return replace(own.segmented, logits=carried - np.float32(bias))
