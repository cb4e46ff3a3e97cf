"""Resizing and warping single images on the host."""

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, corners, pixel_grid, transform_points, translation

_RIM = 8


def resample(
    image: np.ndarray, image_from_output: np.ndarray, shape: Shape, *, extend: bool = True, cubic: bool = False
) -> np.ndarray:
    """Warp one host image. Beyond its border it repeats its edge if `extend`, and is zero otherwise."""
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR)
    border = cv2.BORDER_REPLICATE if extend else cv2.BORDER_CONSTANT
    if image_from_output[2].tolist() == [0, 0, 1]:  # twice as fast
        return cv2.warpAffine(image, image_from_output[:2], (shape[1], shape[0]), flags=flags, borderMode=border)
    return cv2.warpPerspective(image, image_from_output, (shape[1], shape[0]), flags=flags, borderMode=border)


def extended(image: np.ndarray, image_from_output: np.ndarray, shape: Shape) -> np.ndarray:
    """`resample` into what may be a larger output. Beyond the image, OpenCV is seven times as slow as on padding."""
    if shape[0] * shape[1] <= image.shape[0] * image.shape[1]:
        return resample(image, image_from_output, shape)
    reached = transform_points(image_from_output, corners(shape))
    beyond = np.ceil([1 - reached.min(0), reached.max(0) + 2 - image.shape[1::-1]]).clip(0)
    if not beyond.max() < 2 * max(image.shape):
        return resample(image, image_from_output, shape)
    (left, top), (right, bottom) = beyond.astype(int).tolist()
    padded = cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_REPLICATE)
    return resample(padded, translation(left, top) @ image_from_output, shape, extend=False)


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


def displaced(offsets: np.ndarray, shape: Shape) -> np.ndarray:
    """The positions, for `remap`, of the pixels of `shape` when moved by `offsets`, which may be on a coarser grid."""
    return resize(offsets, shape) + pixel_grid(shape)


def remap(image: np.ndarray, positions: np.ndarray, kernel: int = cv2.INTER_LINEAR) -> np.ndarray:
    """`image` read at the (h, w, 2) `positions`."""
    return cv2.remap(image, positions, None, kernel, borderMode=cv2.BORDER_REPLICATE)


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A boolean image at another size, true where it covers more than half of a pixel."""
    return resize(mask * np.uint8(255), shape) > 127
