"""The first pass over a clip: the camera's path, what moves, and the frames to learn from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from japols_jax.background.sampling import Kept, Sampler
from japols_jax.config import Config
from japols_jax.geometry.homography import Shape, coarse_shape, rescaled
from japols_jax.imaging.resampling import resize, resize_mask
from japols_jax.motion import pauses
from japols_jax.motion.features import MotionFeatures, moving_share
from japols_jax.streams import Store, Stored, in_memory
from japols_jax.tracking.camera_path import CameraPath
from japols_jax.tracking.overlays import OverlayFinder
from japols_jax.tracking.poses import FramePose, other_from_frame

FEWEST_FRAMES = 3
"""Two frames can be aligned, but do not tell which of them shows the background."""
MOST_REMEMBERED = 12_000
"""A longer clip has its flow measured again in the second pass, which bounds the temporary file at about 2 GB."""
RESTING_WEIGHT = 0.25
"""The weight of a cell in which something rests: enough to lose to a clear view, and to beat what is seen to move."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A sample before there is a model to hold it against. Its maps lie on the coarse grid."""

    frame: Kept
    scene: int
    scene_from_frame: np.ndarray
    usable: Stored
    """bool: false on what is left out of the picture."""
    moving: Stored
    """float16, from 0 to 1: how surely something moves there."""
    resting: Stored
    """The same for something that has moved, or will."""

    @property
    def shape(self) -> Shape:
        return self.frame.colour.shape[0], self.frame.colour.shape[1]

    def weights(self) -> np.ndarray:
        """float32, from 0 to 1: how far each cell can be taken for background."""
        moving, resting = np.asarray(self.moving, np.float32), np.asarray(self.resting, np.float32)
        suspect = cv2.dilate(np.maximum(moving, (1 - RESTING_WEIGHT) * resting), None)
        # Never quite zero: where every sample is suspect, the least suspect ones are still used.
        return (1 - 0.996 * suspect) * np.asarray(self.usable)

    def grey_and_mask(self) -> tuple[np.ndarray, np.ndarray]:
        """The frame in grey, and a boolean mask of its likely background."""
        grey = cv2.cvtColor(np.asarray(self.frame.colour), cv2.COLOR_RGB2GRAY)
        return grey, resize_mask(self.weights() > 0.5, grey.shape)


@dataclass(frozen=True)
class Survey:
    size: Shape
    """The input's."""
    shape: Shape
    """The working size."""
    poses: list[FramePose]
    samples: list[Candidate]
    motion: list[Stored] | None
    """Every measured frame's motion features, unless there are too many."""
    overlay: np.ndarray
    """What is fixed to the picture, as `OverlayFinder.overlay` gives it."""


def pick_samples(
    frames: Iterable[MotionFeatures], config: Config, store: Store = in_memory, fewest: int = FEWEST_FRAMES
) -> Survey:
    """Keep a bounded set of each place's frames, and settle the camera's path once the clip has ended."""
    path, overlays = CameraPath(config.alignment.close_loops, store), OverlayFinder()
    sampler = Sampler(store, config.atlas.sample_stride, config.atlas.samples_per_place)
    motion: list[Stored] = []
    summaries: dict[int, Stored] = {}
    for frame in frames:
        for tracked in (frame.tracked, *frame.followers):
            path.add(tracked)
        sampler.offer(frame)
        overlays.watch(frame.tracked)
        summaries[frame.tracked.view.index] = store(pauses.summarise(frame.channels))
        if len(motion) < MOST_REMEMBERED:
            motion.append(store(frame.channels))
    poses, kept, overlay = path.finish(fewest), sampler.finish(), overlays.overlay()

    excluding, coarse = config.atlas.exclude_foreground, coarse_shape(path.shape)
    resting = dict.fromkeys(kept, store(np.zeros(coarse, np.float16)))
    for order in (sorted(summaries), sorted(summaries, reverse=True)) if excluding else ():
        for index, paused in zip(order, pauses.resting(_steps(order, summaries, poses, path.shape)), strict=True):
            if index in kept:
                resting[index] = store(np.maximum(resting[index], paused).astype(np.float16))
    samples = [
        Candidate(
            frame,
            poses[index].scene,
            scene_from_frame,
            usable=store(resize(np.asarray(frame.usable) * (overlay == 0), coarse) == 255),
            moving=store((moving_share(np.asarray(frame.motion)) * excluding).astype(np.float16)),
            resting=resting[index],
        )
        for index, frame in kept.items()
        if (scene_from_frame := poses[index].scene_from_frame) is not None
    ]
    return Survey(path.size, path.shape, poses, samples, motion if len(motion) == len(summaries) else None, overlay)


def _steps(
    order: list[int], summaries: Mapping[int, Stored], poses: list[FramePose], shape: Shape
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """What `pauses.resting` needs of the frames in `order`."""
    yield np.asarray(summaries[order[0]]), None
    for before, index in pairwise(order):
        last, pose = poses[before], poses[index]
        joined = last.scene == pose.scene and "lost" not in (last.status, pose.status)
        step = rescaled(other_from_frame(last, pose), shape, coarse_shape(shape)) if joined else None
        yield np.asarray(summaries[index]), step
