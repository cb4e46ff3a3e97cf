"""The eight ways in which a stored picture can be turned or mirrored."""

from typing import NamedTuple

import cv2
import numpy as np


class Orientation(NamedTuple):
    """The steps, in order, that make a stored picture upright."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_exif(cls, code: object) -> "Orientation":
        """From EXIF's tag 274. A value that EXIF does not define means upright."""
        return cls(code in (5, 6, 7, 8), code in (2, 3, 6, 7), code in (3, 4, 7, 8))

    @classmethod
    def from_display_matrix(cls, matrix: np.ndarray) -> "Orientation":
        """From FFmpeg's nine numbers, which send (x, y) to (a x + c y, b x + d y); to the nearest quarter turn."""
        a, b, _, c, d = matrix[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def shape(self, height: int, width: int) -> tuple[int, int]:
        """The upright (H, W) of a stored picture."""
        return (width, height) if self.transpose else (height, width)

    def upright(self, image: np.ndarray) -> np.ndarray:
        """The picture as it is meant to be seen, C-contiguous."""
        if self.transpose:
            image = cv2.transpose(image)
        if self.flip_x or self.flip_y:
            image = cv2.flip(image, -1 if self.flip_x and self.flip_y else int(self.flip_x))
        return np.ascontiguousarray(image)
