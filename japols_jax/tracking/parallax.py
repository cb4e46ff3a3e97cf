"""Telling when no homography fits the scene."""

import numpy as np

from japols_jax.geometry.homography import centre, lattice, length, transform_points
from japols_jax.tracking.keyframe import Match
from japols_jax.tracking.registration import NEAR_MISS, TOLERANCE

RADIAL = np.cos(np.radians(15))
STREAMING = 0.23
"""The share of the points that must move radially. On water, up to a fifth do by chance."""


def has_parallax(match: Match) -> bool:
    return match.found.inlier_ratio < 0.8 and (_misses_narrowly(match) or _expands(match))


def _misses_narrowly(match: Match) -> bool:
    """Whether most points miss the homography narrowly, soon after the keyframe. A mover's points miss it by far."""
    narrowly = (match.found.residuals > 0.6 * TOLERANCE) & (match.found.residuals < NEAR_MISS)
    return bool(match.frame.view.index - match.key.frame.view.index <= 10 and narrowly.mean() > 0.55)


def _expands(match: Match) -> bool:
    """Whether the outliers stream out from one point to both sides, or in to it, as when driving."""
    found, shape = match.found, match.frame.view.shape
    tracked = np.isfinite(found.residuals) & match.key.frame.distinct[found.visible]
    outliers = tracked & ~found.inliers
    if outliers.sum() < 12:
        return False
    points = match.key.anchor.points[found.visible[outliers]]
    flow = transform_points(found.anchor_from_frame, found.targets[outliers]) - points
    rays = points - ((lattice(shape, 5) + centre(shape)) / 2)[:, None]
    cosines = (rays * flow).sum(-1) / (length(rays.T).T * length(flow.T) + 1e-6)
    radial, sideways = np.array([cosines > RADIAL, cosines < -RADIAL]), np.abs(rays[..., 0]) > np.abs(rays[..., 1])
    sides = [(radial & sideways & side).sum(-1) for side in (rays[..., 0] < 0, rays[..., 0] > 0)]
    shares = radial.sum(-1) / tracked.sum() * (np.minimum(*sides) >= 3)
    return bool(shares.max() > STREAMING)
