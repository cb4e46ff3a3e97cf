"""The pictures that are made of a frame and its mask, and their bytes as image files."""

from pathlib import Path

import cv2
import numpy as np

RIM = 1 / 160
"""As a share of the frame's shorter side: 3 pixels at 480p."""


def encoded(image: np.ndarray, suffix: str) -> bytes:
    """An RGB, grey or boolean image as a `.png` or `.jpg` file. True becomes 255."""
    pixels = image * np.uint8(255) if image.dtype == bool else image
    pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels
    png = [cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE] if image.dtype == bool else []
    options = [cv2.IMWRITE_JPEG_QUALITY, 82] if suffix == ".jpg" else png
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def write_png(path: Path, image: np.ndarray) -> None:
    """Unlike `cv2.imwrite`, this takes any file name, makes the parent folder and raises on a full disk."""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(encoded(image, ".png"))


def clean(frame: np.ndarray, mask: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The background under the mask and a thin rim around it, and the frame's own pixels everywhere else.

    This is for the paper's background, which is a projection all over.
    """
    # An object's blurred edge lies just outside its mask, and would stay behind as an outline.
    side = 2 * round(RIM * min(mask.shape)) + 1
    return cv2.copyTo(background, cv2.dilate(mask.astype(np.uint8), np.ones((side, side), np.uint8)), frame.copy())
