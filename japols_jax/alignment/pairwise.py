"""Rigid motion between two frames: SIFT, FLANN, and Umeyama's fit in RANSAC."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from japols_jax.alignment.pose_graph import PoseGraph, to_matrices, unit
from japols_jax.geometry.homography import translation

_MIN_INLIERS = 6
# In square pixels. Without it, the edge between two copies of a frame would weigh infinitely.
_MIN_VARIANCE = 0.05**2
_DRAWS_PER_BATCH = 64
_MAX_BATCHES = 16
_MISS_PROBABILITY = 1e-4
_REFITS = 4


class RigidMotion(NamedTuple):
    """A rigid fit to n inliers p, taken about their centroid, whose residual has variance s² in each coordinate."""

    target_from_point: np.ndarray
    """(3, 3) rotation and translation."""
    tau: float
    """n / s², the precision of the translation."""
    kappa: float
    """Σ|p|² / (2s²), the precision of the rotation."""
    inliers: np.ndarray
    """One bool for each given point."""


def _in_complex_plane(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    if np.shape(points) != np.shape(targets) or np.shape(points)[-1:] != (2,):
        raise ValueError(
            f"expected points and targets of one shape (n, 2), not {np.shape(points)}, {np.shape(targets)}"
        )
    return np.array([points, targets], np.float64, order="C").view(np.complex128)[..., 0]


def _umeyama(points: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the complex plane, the SVD of the cross-covariance comes down to the phase of one sum."""
    source, target = points.mean(-1), targets.mean(-1)
    rotation = unit(np.vecdot(points - source[..., None], targets - target[..., None]))
    return rotation, target - rotation * source


def umeyama(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The (..., 3, 3) rigid `target_from_point` that minimises Σ|R p + t − q|² over (..., n, 2) points and targets.

    It never reflects or scales. Points that all coincide give no rotation.
    """
    return to_matrices(*_umeyama(*_in_complex_plane(points, targets)))


def _consensus(points: np.ndarray, targets: np.ndarray, threshold: float) -> np.ndarray:
    """The largest set of inliers among the motions through two random matches."""
    random = np.random.default_rng(0)
    best = np.zeros(len(points), bool)
    for batch in range(1, _MAX_BATCHES + 1):
        pairs = random.integers(len(points), size=(_DRAWS_PER_BATCH, 2))
        rotations, shifts = _umeyama(points[pairs], targets[pairs])
        agree = np.abs(rotations[:, None] * points + shifts[:, None] - targets) < threshold
        best = max(best, agree[agree.sum(1).argmax()], key=np.count_nonzero)
        if (1 - best.mean() ** 2) ** (batch * _DRAWS_PER_BATCH) < _MISS_PROBABILITY:
            break
    return best


def fit_rigid(points: np.ndarray, targets: np.ndarray, threshold: float) -> RigidMotion | None:
    """The rigid motion that takes the most of the (n, 2) `points` to within `threshold` pixels of their `targets`.

    RANSAC is seeded, so equal input gives equal output. A match with a NaN is an outlier. Returns None when fewer than
    six matches agree, or when those lie too close together to show a rotation.
    """
    source, target = _in_complex_plane(points, targets)
    if len(source) < _MIN_INLIERS:
        return None
    agree = _consensus(source, target, threshold)
    for _ in range(_REFITS):
        inliers, count = agree, int(np.count_nonzero(agree))
        if count < _MIN_INLIERS:
            return None
        rotation, shift = _umeyama(source[inliers], target[inliers])
        errors = np.abs(rotation * source + shift - target)
        agree = errors < threshold
        if (agree == inliers).all():
            break
    spread = float(source[inliers].var())
    if spread <= threshold**2:
        return None
    variance = max(float(np.square(errors[inliers]).sum()) / (2 * count - 3), _MIN_VARIANCE)
    return RigidMotion(to_matrices(rotation, shift), count / variance, count * spread / (2 * variance), inliers)


def motion_graph(motions: Mapping[tuple[int, int], RigidMotion], nodes: int, centre: np.ndarray) -> PoseGraph:
    """The pose graph in which `motions[i, j]` takes points of frame j to targets in frame i.

    Errors of rotation and translation are independent only about the middle of the points, so the graph has its origin
    at the pixel `centre`. With C = translation(*centre), a solved pose P is C P C⁻¹ in pixels.
    """
    i_from_j = np.reshape([motion.target_from_point for motion in motions.values()], (-1, 3, 3))
    pixel_from_centred = translation(*centre)
    return PoseGraph(
        edges=np.array(list(motions)),
        i_from_j=np.linalg.solve(pixel_from_centred, i_from_j @ pixel_from_centred),
        tau=np.array([motion.tau for motion in motions.values()]),
        kappa=np.array([motion.kappa for motion in motions.values()]),
        nodes=nodes,
    )
