"""From the survey of a clip to its model."""

from dataclasses import replace
from functools import partial
from itertools import groupby

import cv2
import numpy as np

from japols_jax.alignment.tracking import Fix
from japols_jax.config import Config
from japols_jax.geometry.homography import resize
from japols_jax.progress import Progress
from japols_jax.scene.atlas import Atlas, learn_atlas
from japols_jax.scene.model import Model
from japols_jax.scene.samples import Sample
from japols_jax.scene.separating import cleanliness, weigh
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
    colour, motion = sample.colour.get(), maps.get()
    usable = resize(cv2.compare(sample.clean.get(), 0, cv2.CMP_GT), colour.shape) > 127
    return cleanliness(colour, motion, usable, *weigh(atlas, colour, motion, usable, fix, config, new_footage=False))
