"""Homographies on the host, in float64: the bookkeeping between frames, charts and scenes."""

from functools import cache

import cv2
import numpy as np

Shape = tuple[int, int]
_RIM = 8


def normalised(matrix: np.ndarray) -> np.ndarray:
    """The same homographies at determinant 1, which keeps the sign that tells in front from behind."""
    return matrix / np.cbrt(np.linalg.det(matrix))[..., None, None]


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0.0, x], [0.0, 1.0, y], [0.0, 0.0, 1.0]])


def resizing(source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """`target_from_source` for an image resized from one (height, width) to another."""
    y, x = target[0] / source[0], target[1] / source[1]
    return np.array([[x, 0.0, (x - 1) / 2], [0.0, y, (y - 1) / 2], [0.0, 0.0, 1.0]])


def rescaled(matrix: np.ndarray, source: Shape, target: Shape) -> np.ndarray:
    """A homography between two images of shape `source`, once both are resized to `target`."""
    return resizing(source, target) @ matrix @ resizing(target, source)


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(..., 3, 3) applied to (..., n, 2) points. A point that lands behind the camera becomes NaN."""
    # With the points along the last axis, NumPy's inner loops are long.
    mapped = matrix[..., :2] @ points.swapaxes(-1, -2) + matrix[..., 2:]
    return (mapped[..., :2, :] / np.where(mapped[..., 2:, :] > 0, mapped[..., 2:, :], np.nan)).swapaxes(-1, -2)


def length(vectors: np.ndarray) -> np.ndarray:
    """Of (2, ...) vectors. Quicker than `np.hypot`, and unlike `cv2.magnitude` the same to the last bit every time."""
    return np.sqrt(vectors[0] ** 2 + vectors[1] ** 2)


def middling(values: np.ndarray) -> np.ndarray:
    """The upper median along the first axis, in a fraction of `np.median`'s time on small arrays."""
    return np.sort(values, 0)[len(values) // 2]


def centre(shape: Shape) -> np.ndarray:
    return np.array([shape[1] - 1, shape[0] - 1]) / 2


def corners(shape: Shape) -> np.ndarray:
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * 2 * centre(shape)


@cache
def pixel_grid(shape: Shape) -> np.ndarray:
    """(height, width, 2) float32: each pixel's own (x, y)."""
    grid = np.stack(np.meshgrid(np.arange(shape[1]), np.arange(shape[0])), -1).astype(np.float32)
    grid.flags.writeable = False
    return grid


@cache
def lattice(shape: Shape, side: int = 12) -> np.ndarray:
    """(side², 2) points that each stand for an equal part of the image."""
    return transform_points(resizing((side, side), shape), pixel_grid((side, side)).reshape(-1, 2))


def inside(points: np.ndarray, shape: Shape, margin: float = 0.0) -> np.ndarray:
    x, y = points[..., 0], points[..., 1]
    return (x >= margin) & (x <= shape[1] - 1 - margin) & (y >= margin) & (y <= shape[0] - 1 - margin)


def coverage(target_from_source: np.ndarray, source: Shape, target: Shape) -> np.ndarray:
    """The share of the source image that lands inside the target, for (..., 3, 3) transforms."""
    return inside(transform_points(target_from_source, lattice(source)), target).mean(-1)


def magnification(matrix: np.ndarray, shape: Shape) -> np.ndarray:
    """By how much (..., 3, 3) transforms stretch lengths at the image's centre; infinite behind the camera."""
    depth = matrix[..., 2, :2] @ centre(shape) + matrix[..., 2, 2]
    with np.errstate(divide="ignore"):
        return np.sqrt(np.abs(np.linalg.det(matrix)) / np.maximum(depth, 0) ** 3)


def overlap(a_from_b: np.ndarray, shape: Shape) -> np.ndarray:
    """How much two frames of one shape have in common: the lesser of the two coverages."""
    return coverage(np.array([a_from_b, np.linalg.inv(a_from_b)]), shape, shape).min(0)


def resample(
    image: np.ndarray, image_from_output: np.ndarray, shape: Shape, *, extend: bool = True, cubic: bool = False
) -> np.ndarray:
    """Warp one host image. Beyond its border it repeats its edge if `extend`, and is zero otherwise."""
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR)
    border = cv2.BORDER_REPLICATE if extend else cv2.BORDER_CONSTANT
    return cv2.warpPerspective(image, image_from_output, (shape[1], shape[0]), flags=flags, borderMode=border)


def rimmed(image: np.ndarray, image_from_output: np.ndarray, shape: Shape, *, cubic: bool = False) -> np.ndarray:
    """`resample` into a larger output, repeating the edge only for a narrow rim, which halves the time."""
    wider = cv2.copyMakeBorder(image, _RIM, _RIM, _RIM, _RIM, cv2.BORDER_REPLICATE)
    return resample(wider, translation(_RIM, _RIM) @ image_from_output, shape, extend=False, cubic=cubic)


def resize(image: np.ndarray, shape: tuple[int, ...], *, antialias: bool = False) -> np.ndarray:
    """Resize one host image: by halving, which is OpenCV's fast case, then bilinearly, after a blur if `antialias`."""
    while image.shape[0] >= 2 * shape[0] and image.shape[1] >= 2 * shape[1] - 1:
        image = cv2.resize(image, ((image.shape[1] + 1) // 2, (image.shape[0] + 1) // 2))
    if antialias and (ratio := image.shape[0] / shape[0]) > 1.1:
        image = cv2.GaussianBlur(image, (3, 3), 0.5 * np.sqrt(ratio**2 - 1))
    return image if image.shape[:2] == tuple(shape[:2]) else cv2.resize(image, (shape[1], shape[0]))
