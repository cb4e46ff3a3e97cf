"""Joining learnt charts into an atlas."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from japols_jax.background.survey import Survey
from japols_jax.config import Config
from japols_jax.model import Atlas, Chart
from japols_jax.tracking.poses import FramePose

SETTLED = 12
"""The tracker drifts too little within this many frames of an aligned sample for a refinement to help."""


def join_charts(
    learnt: Iterable[tuple[Chart, dict[int, np.ndarray]]], survey: Survey, config: Config
) -> tuple[Atlas, list[FramePose]]:
    """The atlas, and each frame's pose moved as the alignment moved the sample nearest to it in time."""
    charts, placements = zip(*learnt, strict=True)
    atlas, moved = Atlas(charts), []
    aligned = config.alignment.jointly or config.alignment.start != "tracker" or config.atlas.single_chart
    for index, pose in enumerate(survey.poses):
        if aligned and pose.scene_from_frame is not None:
            chart = atlas.chart_for(pose.scene, pose.scene_from_frame, survey.shape)
            placed = placements[chart]
            nearest = min(placed, key=lambda other: abs(other - index))
            sample_from_frame = np.linalg.solve(
                np.asarray(survey.poses[nearest].scene_from_frame), pose.scene_from_frame
            )
            settled = abs(nearest - index) <= SETTLED and not pose.doubtful and config.alignment.matcher == "tracks"
            pose = pose.realigned(placed[nearest] @ sample_from_frame, config.atlas.single_chart)
            pose = replace(pose, settled=settled, chart=chart)
        moved.append(pose)
    return atlas, moved
