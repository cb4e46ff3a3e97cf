"""A frame as the tracker sees it. Each form of it is made when first needed."""

from functools import cached_property

import cv2
import numpy as np

from japols_jax.geometry.homography import lattice, rescaled, resizing, transform_points
from japols_jax.imaging.contrast import normalise_contrast
from japols_jax.imaging.features import Features, describe
from japols_jax.imaging.resampling import resize
from japols_jax.imaging.views import View, working_shape
from japols_jax.tracking.evidence import Texture, agreement, spread, texture
from japols_jax.tracking.registration import Anchor, anchor, best_shift

SAME_SHOT, SIMILAR = 0.71, 0.57
"""Frames of this `similarity` are of one shot: even if no point can be tracked, or if a few can."""
FAINTEST = 1.5
"""The root of a corner's lesser eigenvalue, in grey levels."""
COARSE_LINES = 160
CHANGED = 12
"""Grey levels by which a pixel must differ to have changed."""


class Frame:
    def __init__(self, view: View, usable: np.ndarray | None = None) -> None:
        """`usable` takes the place of the view's own, to leave out more."""
        self.view, self.usable = view, view.usable if usable is None else usable
        self.blank = cv2.meanStdDev(view.grey, mask=self.usable)[1].item() < 1.5

    def within(self, window: np.ndarray | None) -> "Frame":
        """The frame less the zeros of a uint8 mask."""
        return self if window is None else Frame(self.view, self.usable & window)

    def as_sharp(self, other: "Frame") -> bool:
        own, others = (
            cv2.mean(np.abs(cv2.Laplacian(frame.view.grey, cv2.CV_16S)), frame.usable)[0] for frame in (self, other)
        )
        return own > 0.8 * others

    @cached_property
    def extent(self) -> float:
        """The `spread` of the usable part."""
        return spread(lattice(cv2.boundingRect(self.usable)[:1:-1]))

    @cached_property
    def features(self) -> Features:
        return describe(self.view.grey, self.usable)

    @cached_property
    def coarse_features(self) -> Features:
        """From at most `COARSE_LINES`, in the frame's own pixels: enough for a guess, in under half the time."""
        small = working_shape(self.view.shape, COARSE_LINES)
        points, descriptors = describe(resize(self.view.grey, small), resize(self.usable, small))
        return Features(transform_points(resizing(small, self.view.shape), points).astype(np.float32), descriptors)

    @cached_property
    def normalised(self) -> np.ndarray:
        return normalise_contrast(self.view.grey)

    @cached_property
    def anchor(self) -> Anchor:
        return anchor(self.normalised, self.usable)

    @cached_property
    def distinct(self) -> np.ndarray:
        """Which of the anchor's points are more than what rounding and compression leave in a plain area."""
        columns, rows = self.anchor.points.astype(int).T
        return 255**2 * cv2.cornerMinEigenVal(self.view.grey, 5)[rows, columns] > FAINTEST**2

    @cached_property
    def texture(self) -> Texture:
        return texture(self.view.grey, self.usable)

    @cached_property
    def coarse_texture(self) -> Texture:
        """At a quarter of the size, where it outlasts motion blur."""
        small = self.view.shape[0] // 4, self.view.shape[1] // 4
        return texture(resize(self.view.grey, small), resize(self.usable, small))


def lines_up(a: Frame, b: Frame, a_from_b: np.ndarray) -> float:
    """The mean agreement under a motion, of fine and of coarse texture."""
    coarse = agreement(a.coarse_texture, b.coarse_texture, rescaled(a_from_b, a.view.shape, a.coarse_texture.shape))
    return float(agreement(a.texture, b.texture, a_from_b).mean() + coarse.mean()) / 2


def changed_part(a: Frame, b: Frame) -> np.ndarray | None:
    """A uint8 mask of where two frames differ, if that is much of the picture but not all."""
    changed = cv2.dilate(cv2.compare(cv2.absdiff(a.view.grey, b.view.grey), CHANGED, cv2.CMP_GT), None, iterations=4)
    changed = cv2.erode(changed, None, iterations=4)
    return changed if 0.4 < cv2.mean(changed, b.usable)[0] / 255 < 0.97 else None


def similarity(a: Frame, b: Frame) -> tuple[float, np.ndarray]:
    """How alike two frames are in layout and colours, up to 1, and the translation `a_from_b` that makes them so."""
    usable = a.usable & b.usable
    left, top, width, height = cv2.boundingRect(usable)
    if not width:
        return 0.0, np.eye(3)
    pictures, colours = [], []
    for view in (a.view, b.view):
        filled = cv2.copyTo(view.grey, usable, np.full_like(view.grey, cv2.mean(view.grey, usable)[0]))
        pictures.append(filled[top : top + height, left : left + width])
        counts = cv2.calcHist([view.colour], [0, 1, 2], usable, [8] * 3, [0, 256] * 3)
        colours.append(counts / counts.sum())
    shift, correlation = best_shift(*pictures)
    return float(correlation + np.minimum(*colours).sum()) / 2, shift
