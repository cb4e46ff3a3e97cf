"""From the survey of a clip to its model."""

from dataclasses import replace
from functools import partial
from itertools import groupby

import cv2
import numpy as np

from japols_jax.alignment.tracking import Fix
from japols_jax.config import Config
from japols_jax.foreground.motion import unsuspected
from japols_jax.geometry.homography import resize
from japols_jax.progress import Progress
from japols_jax.scene.atlas import Atlas, learn_atlas
from japols_jax.scene.model import Model
from japols_jax.scene.samples import DOUBTFUL, Sample
from japols_jax.scene.separating import weigh
from japols_jax.scene.survey import Survey
from japols_jax.shelf import Deferred, Shelf, Stored


def learn(seen: Survey, config: Config, progress: Progress) -> tuple[Model, list[Fix]]:
    """The model, and where its alignment puts each frame."""
    atlas, fixes = learn_atlas(seen.samples, seen.fixes, config, progress)
    paths = np.array(
        [np.full((3, 3), np.nan) if fix.scene_from_frame is None else fix.scene_from_frame for fix in fixes]
    )
    shelf = Shelf()

    def finished(sample: Sample) -> Sample:
        # Few samples are ever painted, so each waits for its mask until then.
        clean = partial(_clean, sample, seen.sample_maps[sample.index], fixes[sample.index], atlas, config)
        return replace(sample, scene_from_frame=paths[sample.index], clean=Deferred(shelf, clean))

    samples = [list(map(finished, group)) for _, group in groupby(seen.samples, lambda sample: sample.scene)]
    cuts = np.flatnonzero(np.diff([fix.scene for fix in fixes])) + 1
    return Model(config, seen.size, seen.shape, atlas, samples, np.split(paths, cuts), seen.overlay), fixes


def _clean(sample: Sample, maps: Stored, fix: Fix, atlas: Atlas, config: Config) -> np.ndarray:
    """The sample's `clean` map by all the evidence, where the survey had only motion to go on."""
    colour, motion, usable = sample.colour.get(), maps.get(), (sample.clean.get() > 0) * np.uint8(255)
    odds, expected = weigh(atlas, colour, motion, resize(usable, colour.shape) > 127, fix, config, new_footage=False)
    covered = resize((odds > -1) * np.uint8(255), usable.shape) > 0
    unlike = resize(cv2.cvtColor(cv2.absdiff(colour, expected.background), cv2.COLOR_RGB2GRAY), usable.shape)
    unlike = unlike / (12 + expected.quality[..., 0] / 2)
    doubt = np.maximum(unlike, (255 - unsuspected(motion)) / 128) + np.maximum(resize(odds, usable.shape) + 5, 0) / 2
    levels = np.where(doubt < 1, 255, 1 + (DOUBTFUL - 1) / np.maximum(doubt, 1)).astype(np.uint8)
    return cv2.erode(levels * (usable > 0) * ~covered, None)
