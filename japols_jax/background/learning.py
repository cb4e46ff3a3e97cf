"""From the survey of a clip to its model."""

from dataclasses import replace
from functools import partial
from itertools import groupby

import cv2
import numpy as np

from japols_jax.background.atlas import Atlas, learn_atlas
from japols_jax.background.samples import Sample
from japols_jax.background.survey import Survey
from japols_jax.config import Config
from japols_jax.imaging.resampling import resize
from japols_jax.model import Model
from japols_jax.progress import Progress
from japols_jax.runtime.spill import Deferred, Spilled, SpillFile
from japols_jax.runtime.threads import in_parallel
from japols_jax.segmentation import judging
from japols_jax.segmentation.motion import unsuspected
from japols_jax.segmentation.separating import cleanliness, weigh
from japols_jax.tracking.poses import FramePose

LARGE_MOVER = 0.12
"""The share of a frame in motion from which a mover counts as large."""


def learn(seen: Survey, config: Config, progress: Progress) -> tuple[Model, list[FramePose]]:
    """The model, and where its alignment puts each frame."""
    spill, samples = SpillFile(), seen.samples
    if config.atlas.exclude_foreground and config.foreground.method == "network":
        samples = list(
            in_parallel(lambda sample: _completed(sample, seen.sample_maps[sample.index], config, spill), samples)
        )
    atlas, fixes = learn_atlas(samples, seen.fixes, config, progress)
    paths = np.array(
        [np.full((3, 3), np.nan) if fix.scene_from_frame is None else fix.scene_from_frame for fix in fixes]
    )

    def finished(sample: Sample) -> Sample:
        # Few samples are ever painted, so each waits for its mask until then.
        clean = partial(_clean, sample, seen.sample_maps[sample.index], fixes[sample.index], atlas, config)
        return replace(sample, scene_from_frame=paths[sample.index], clean=Deferred(spill, clean))

    scenes = [list(map(finished, group)) for _, group in groupby(seen.samples, lambda sample: sample.scene)]
    cuts = np.flatnonzero(np.diff([fix.scene for fix in fixes])) + 1
    return Model(config, seen.size, seen.shape, atlas, scenes, np.split(paths, cuts), seen.overlay), fixes


def _completed(sample: Sample, maps: Spilled, config: Config, spill: SpillFile) -> Sample:
    """The sample with a large mover ruled out whole: flow misses its plain inside, which the network fills in."""
    motion = maps.get()
    if np.mean(unsuspected(motion) < 128) < LARGE_MOVER:
        return sample
    colour, clean = sample.colour.get(), sample.clean.get()
    odds = judging.log_odds(colour, motion, colour, np.zeros((*clean.shape, 2), np.uint8), False, config.foreground)
    covered = cv2.dilate(resize((odds > 0) * np.uint8(255), clean.shape), None) > 0
    return replace(sample, clean=spill.put(np.where(covered, np.minimum(clean, 1), clean)))


def _clean(sample: Sample, maps: Spilled, fix: FramePose, atlas: Atlas, config: Config) -> np.ndarray:
    """The sample's `clean` map by all the evidence, where the survey had only motion to go on."""
    colour, motion = sample.colour.get(), maps.get()
    usable = resize(cv2.compare(sample.clean.get(), 0, cv2.CMP_GT), colour.shape) > 127
    return cleanliness(colour, motion, usable, *weigh(atlas, colour, motion, usable, fix, config, new_footage=False))
