"""SE-Sync over the frames of one chart: pairwise rigid measurements to consistent poses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from japols_jax.alignment.pairwise import RigidMotion, fit_rigid, motion_graph, umeyama
from japols_jax.alignment.se_sync import se_sync
from japols_jax.config import AlignmentConfig
from japols_jax.geometry.homography import centre, lattice, length, transform_points, translation
from japols_jax.imaging.contrast import normalise_contrast
from japols_jax.imaging.features import describe, match
from japols_jax.tracking.registration import NEAR_MISS, TOLERANCE, anchor, follow_points

RIGID = 0.6
"""Where a smaller share of the tracks near a rigid motion fits it, it is that of one depth, not a drift."""


def synchronise(
    greys: Sequence[np.ndarray], usable: Sequence[np.ndarray], tracked: np.ndarray, config: AlignmentConfig
) -> tuple[np.ndarray, bool]:
    """`chart_from_frame` for frames in order of time, from the tracker's estimate, and whether SE-Sync certified it.

    With SIFT, as in the paper, the frames are measured as they are and the poses are rigid. With tracks they
    are measured once `tracked` has put them in the chart's plane, where even a zoom leaves only a rigid error.
    The middle frame stays where it is.
    """
    count, shape = len(greys), greys[0].shape
    pairs = [(i, j) for i in range(count) for j in range(i + 1, min(i + 1 + config.reach, count))]
    if config.matcher == "sift":
        flattened, threshold = np.tile(np.eye(3), (count, 1, 1)), 3.0
        features = [describe(grey, mask) for grey, mask in zip(greys, usable, strict=True)]
        matches = [match(features[i], features[j]) for i, j in pairs]
    else:
        flattened, threshold = tracked, TOLERANCE
        pairs += [(0, count - 1)] * (count > config.reach + 1)
        matches = _tracks(greys, usable, tracked, pairs)

    motions = {}
    for (i, j), (in_i, in_j) in zip(pairs, matches, strict=True):
        points, targets = transform_points(flattened[j], in_j), transform_points(flattened[i], in_i)
        motion = fit_rigid(points, targets, threshold)
        if motion and config.matcher == "tracks":
            residuals = length((transform_points(motion.target_from_point, points) - targets).T)
            motion = motion if motion.inliers.sum() > RIGID * (residuals < NEAR_MISS).sum() else None
        if motion is None and j == i + 1:
            # The tracker's word, at little weight, keeps the graph connected.
            grid = lattice(shape, 3)
            seen = transform_points(flattened[i] @ np.linalg.solve(tracked[i], tracked[j]), grid)
            rough = umeyama(transform_points(flattened[j], grid), seen)
            motion = RigidMotion(
                np.nan_to_num(rough) if np.isfinite(rough).all() else np.eye(3), 1.0, 1e4, np.zeros(0, bool)
            )
        if motion is not None:
            motions[i, j] = motion
    if not motions:
        return tracked, True
    middle = count // 2
    origin = transform_points(flattened[middle], centre(shape)[None])[0]
    solution = se_sync(motion_graph(motions, count, origin))
    poses = translation(*origin) @ solution.poses @ translation(*-origin) @ flattened
    return tracked[middle] @ np.linalg.solve(poses[middle], poses), solution.certified


def _tracks(
    greys: Sequence[np.ndarray], usable: Sequence[np.ndarray], tracked: np.ndarray, pairs: list[tuple[int, int]]
) -> list[tuple[np.ndarray, np.ndarray]]:
    images = [normalise_contrast(grey) for grey in greys]
    anchors = [anchor(image, mask) for image, mask in zip(images[:-1], usable, strict=False)]
    # A rigid fit needs far fewer points than a homography.
    anchors = [replace(full, points=full.points[::3], weights=full.weights[::3]) for full in anchors]
    found = [follow_points(anchors[i], images[j], np.linalg.solve(tracked[i], tracked[j])) for i, j in pairs]
    return [(anchors[i].points[visible], targets) for (i, _), (visible, targets) in zip(pairs, found, strict=True)]
