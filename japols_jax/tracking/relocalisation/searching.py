"""The supplement's ablation in section 4.2: the refinement's SIFT matching against whole mean images, with no guess."""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

from japols_jax.imaging.features import Features, describe, homography_from_matches, match
from japols_jax.imaging.views import View
from japols_jax.model import Atlas
from japols_jax.tracking.relocalisation.landmarks import Guess, Landmarks, Match, Proposer

FEATURES_PER_FRAME = 1000


def proposer(atlas: Atlas, landmarks: Landmarks) -> Proposer:
    """One guess for each chart whose mean image matches the frame."""

    @cache
    def features(index: int) -> Features:
        mean, known = (np.asarray(atlas.charts[index].subspaces[name]) for name in ("mean_image", "known"))
        limit = FEATURES_PER_FRAME * known.sum() // np.prod(landmarks.shape)
        return describe(cv2.cvtColor(mean, cv2.COLOR_RGB2GRAY), known, limit)

    def propose(view: View, last: Match | None, step: np.ndarray | None) -> Iterator[Guess]:
        own = describe(view.grey, limit=FEATURES_PER_FRAME)
        for index, chart in enumerate(atlas.charts):
            if (chart_from_frame := homography_from_matches(*match(own, features(index)))) is not None:
                pose = np.linalg.solve(chart.chart_from_scene, chart_from_frame)
                yield from landmarks.near(chart.scene, pose, view.shape, 2)

    return propose
