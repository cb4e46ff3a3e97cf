"""SIFT features, their matches, and the homography that those give."""

from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import normalised, transform_points

_RATIO, _EXACT_RATIO = 0.7, 0.75
_FEWEST_MATCHES = 12
_ORDINARY_DETAIL = 12.0
"""Grey levels by which a pixel differs from its surroundings, on average."""


class Features(NamedTuple):
    """The SIFT keypoints of one image, strongest first."""

    points: np.ndarray
    """(n, 2) float32 (x, y)."""
    descriptors: np.ndarray
    """(n, 128) uint8."""


def describe(grey: np.ndarray, mask: np.ndarray | None = None, limit: int = 1000) -> Features:
    """The `limit` strongest SIFT features of a uint8 image where `mask` is not zero. A blank image has none."""
    usable = None if mask is None else (mask != 0).astype(np.uint8)
    sift = cv2.SIFT_create(
        # OpenCV applies its limit before the mask, so a masked object could use it all up.
        nfeatures=limit if mask is None else 0,
        nOctaveLayers=3,
        contrastThreshold=0.04 * _relative_contrast(grey, usable),
        edgeThreshold=10,
        sigma=1.6,
        descriptorType=cv2.CV_8U,
        # The default upscaling shifts every point by a quarter of a pixel.
        enable_precise_upscale=True,
    )
    keypoints, descriptors = sift.detectAndCompute(grey, usable)
    if not keypoints:
        return Features(np.empty((0, 2), np.float32), np.empty((0, 128), np.uint8))
    strongest = np.argsort([-keypoint.response for keypoint in keypoints], kind="stable")[:limit]
    return Features(cv2.KeyPoint_convert(keypoints)[strongest], descriptors[strongest])


def _relative_contrast(grey: np.ndarray, usable: np.ndarray | None) -> float:
    """Up to 1: the strength of the image's detail against an ordinary picture's. Haze can leave its range wide."""
    detail = cv2.mean(cv2.absdiff(grey, cv2.blur(grey, (15, 15))), usable)[0]
    return float(np.clip(detail / _ORDINARY_DETAIL, 0.1, 1))


def match(a: Features, b: Features) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 2) points of `a` and of `b` that FLANN pairs up and that pass Lowe's ratio test at 0.7."""
    if len(a.points) == 0 or len(b.points) < 2:
        return a.points[:0], b.points[:0]
    # FLANN draws its trees from this thread's OpenCV generator.
    cv2.setRNGSeed(0)
    known = b.descriptors.astype(np.float32)
    kd_trees = cv2.flann_Index(known, {"algorithm": 1, "trees": 4})
    nearest, squared = kd_trees.knnSearch(a.descriptors.astype(np.float32), 2, params={"checks": 32})
    return _ratio_test(a, b, nearest[:, 0], squared[:, 0], squared[:, 1], _RATIO)


def match_exactly(a: Features, b: Features) -> tuple[np.ndarray, np.ndarray]:
    """`match` by one matrix product, which for a few hundred features is quicker than building FLANN's trees."""
    if len(b.points) < 2:
        return a.points[:0], b.points[:0]
    these, those = a.descriptors.astype(np.float32), b.descriptors.astype(np.float32)
    squared = these @ (-2 * those.T) + np.vecdot(those, those) + np.vecdot(these, these)[:, None]
    rows, nearest = np.arange(len(these)), squared.argmin(1)
    best = squared[rows, nearest]
    squared[rows, nearest] = np.inf
    return _ratio_test(a, b, nearest, best, squared.min(1), _EXACT_RATIO)


def _ratio_test(
    a: Features, b: Features, nearest: np.ndarray, best: np.ndarray, second: np.ndarray, ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Lowe's test, on the squared distances from each feature of `a` to its two nearest in `b`."""
    distinct = best < ratio**2 * second
    return a.points[distinct], b.points[nearest[distinct]]


def homography_from_matches(points: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """`target_from_point` by RANSAC, or None if too few matches agree or they would mirror the picture."""
    if len(points) < _FEWEST_MATCHES:
        return None
    matrix, inliers = cv2.findHomography(points, targets, cv2.USAC_MAGSAC, 2.0)
    if matrix is None or inliers.sum() < _FEWEST_MATCHES or abs(np.linalg.det(matrix)) < 1e-4:
        return None
    matrix = normalised(matrix)
    return matrix if np.isfinite(transform_points(matrix, points[inliers[:, 0] > 0])).all() else None
