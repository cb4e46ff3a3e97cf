"""Homographies on the host, in float64: the bookkeeping between frames, charts and scenes."""

from functools import cache

import numpy as np

Shape = tuple[int, int]


def normalised(matrix: np.ndarray) -> np.ndarray:
    """The same homographies at determinant 1, which keeps the sign that tells in front from behind."""
    return matrix / np.cbrt(np.linalg.det(matrix))[..., None, None]


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0.0, x], [0.0, 1.0, y], [0.0, 0.0, 1.0]])


def resizing(source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """`target_from_source` for an image resized from one (height, width) to another."""
    y, x = target[0] / source[0], target[1] / source[1]
    return np.array([[x, 0.0, (x - 1) / 2], [0.0, y, (y - 1) / 2], [0.0, 0.0, 1.0]])


def unit_from_pixel(shape: Shape, length: float | None = None) -> np.ndarray:
    """To coordinates centred on an image, in which `length` pixels are 1: by default, half the longer side."""
    scale = 1 / (length or max(shape) / 2)
    return np.diag([scale, scale, 1]) @ translation(*-centre(shape))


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


CELL = 4


def coarse_shape(shape: Shape, cell: int = CELL) -> Shape:
    return -(-shape[0] // cell), -(-shape[1] // cell)


def remoteness(sample_from_frame: np.ndarray, shape: Shape, sample_shape: Shape) -> np.ndarray:
    """How far a frame is from samples, for (..., 3, 3) transforms: its offset in sample sizes plus its log zoom."""
    offset = transform_points(sample_from_frame, centre(shape)[None])[..., 0, :] - centre(sample_shape)
    zoom = magnification(sample_from_frame, shape) * min(shape) / min(sample_shape)
    return np.nan_to_num(np.linalg.norm(offset / sample_shape[::-1], axis=-1) + np.abs(np.log(zoom)), nan=np.inf)


_HELD = 0.94
"""A chart serves the frames of which it holds this share."""

_MOST_ZOOM = 1.4


def chart_fitness(chart_from_frame: np.ndarray, shape: Shape, canvas: Shape) -> np.ndarray:
    """How well charts serve frames, for (..., 3, 3) transforms: positive where they do, and more so near the middle."""
    points = transform_points(chart_from_frame, lattice(shape, 8))
    held = inside(points, canvas).mean(-1)
    zoom = np.abs(np.log(magnification(chart_from_frame, shape)))
    offset = np.nan_to_num(np.abs(points.mean(-2) / centre(canvas) - 1).max(-1), nan=1).clip(0, 1)
    return held - _HELD - 0.5 * (zoom - np.log(_MOST_ZOOM)).clip(0, 1) + 0.003 * (1 - offset - zoom.clip(0, 1))
