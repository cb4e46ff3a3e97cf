"""One track: where it is heading, what it looks like, and the evidence that it is an object."""

import math
from dataclasses import dataclass

import numpy as np

from japols_jax.geometry.homography import Shape
from japols_jax.segmentation.objects.regions import COLOURS, Box, Foreground, Region
from japols_jax.tracking.poses import FramePose

BANDS = 4
"""Colours are counted in this many rows of the box, which tells a dark coat from dark trousers."""
OBJECT_SCORE = 6.0
"""The evidence from which a track is an object, at a confidence of 0.5."""
INDEPENDENT = 8.0
"""The time apart from its neighbours, in frames, after which it is no part of theirs."""
PATIENCE = 12
"""An object is followed blind for this many frames. After that a new track must be recognised as it."""
LONGEST_HIDDEN = 60
"""The frames for which it may stay behind another object, or go on unseen."""


@dataclass(eq=False, repr=False, slots=True)
class Track:
    """Its box is in the latest frame. Its velocity is in pixels a frame, with the camera's motion taken out."""

    first: int
    """The position of its first frame."""
    box: Box
    area: float
    velocity: tuple[float, float] = (0.0, 0.0)
    seen: int = 1
    missed: int = 0
    """Frames since it was last seen."""
    hidden: int = 0
    """Frames that it has spent behind another track since then."""
    shared: int = 0
    """Frames since it last had a region to itself."""
    colours: np.ndarray | None = None
    """(BANDS, COLOURS) float32: how many of its pixels have each colour."""
    score: float = 0.0
    peak: float = 0.0
    """The highest that the score has been."""
    independence: float = 0.0
    """Frames spent apart from larger tracks. A frame beside one counts for less."""
    part_of: "Track | None" = None
    """The latest object that it lay beside, until it is one itself."""
    continues: "Track | None" = None
    """The earlier track of the same object."""
    last: "Place | None" = None
    """Its latest sighting, once it is an object."""
    id: int = 0

    @property
    def root(self) -> "Track":
        return self.continues.root if self.continues else self

    @property
    def is_object(self) -> bool:
        return self.last is not None

    @property
    def has_evidence(self) -> bool:
        return self.peak >= OBJECT_SCORE and self.independence >= min(INDEPENDENT, 0.6 * self.seen)

    @property
    def confidence(self) -> float:
        return self.peak / (self.peak + OBJECT_SCORE)

    @property
    def size(self) -> float:
        return math.sqrt((self.box[2] - self.box[0]) * (self.box[3] - self.box[1]))

    @property
    def is_moving(self) -> bool:
        """Through the scene, unlike a light that flickers or a leaf."""
        return math.hypot(*self.velocity) > 0.2

    @property
    def margin(self) -> float:
        """How far its box may be off, in pixels."""
        return 4 + 0.3 * self.size if self.seen == 1 else 1.5 + 0.5 * self.missed

    @property
    def has_ended(self) -> bool:
        return self.hidden > LONGEST_HIDDEN or self.missed > (PATIENCE if self.is_object else min(self.seen, 3))

    def predict(self, frame_from_previous: list[list[float]]) -> None:
        """Move on by one frame, given the camera's homography at determinant 1."""
        (left, top, right, bottom), (dx, dy) = self.box, self.velocity
        x, y = (left + right) / 2 + dx, (top + bottom) / 2 + dy
        u, v, depth = (a * x + b * y + c for a, b, c in frame_from_previous)
        (a, b, _), (c, d, _), _ = frame_from_previous
        depth = max(depth, 0.1)
        x, y, half = u / depth, v / depth, 0.5 / depth**1.5
        across, down = half * (right - left), half * (bottom - top)
        self.box = x - across, y - down, x + across, y + down
        self.velocity = (a * dx + b * dy) / depth, (c * dx + d * dy) / depth

    def correct(self, region: Region, shape: Shape, within: Box | None = None) -> None:
        """Move to the region that it was found in, which may be its share of a larger one, `within`."""
        box, velocity, gain = list(self.box), list(self.velocity), max(1 / self.seen, 0.25)
        for axis in (0, 1):
            sides = axis, axis + 2
            errors = [region.box[side] - box[side] for side in sides]
            cut = region.box[axis] <= 0, region.box[axis + 2] >= shape[1 - axis]
            shift = errors[cut[0]] if cut[0] != cut[1] else _common(*errors)
            velocity[axis] += shift * (gain if within is None else 0.1)
            for side, error, inwards in zip(sides, errors, (1, -1), strict=True):
                if within is None:
                    growth = max(gain, 0.5)
                else:
                    # A side that retreats inside the shared region is probably being covered.
                    growth = 0.02 if error * inwards > 0 and region.box[side] != within[side] else 0.15
                box[side] += shift + growth * (error - shift)
            box[axis + 2] = max(box[axis + 2], box[axis] + 1)
        self.box, self.velocity = (box[0], box[1], box[2], box[3]), (velocity[0], velocity[1])
        self.area += (region.area - self.area) * (gain if within is None else 0.05)
        self.seen, self.missed, self.hidden = self.seen + 1, 0, 0
        self.shared = 0 if within is None else self.shared + 1

    def hide_in(self, box: Box) -> None:
        """It is not seen, so it must be behind the region with this box."""
        left, top, right, bottom = self.box
        x, y = _common(box[0] - left, box[2] - right), _common(box[1] - top, box[3] - bottom)
        self.box, self.hidden = (left + x, top + y, right + x, bottom + y), self.hidden + 1
        self.shared += 1
        self.velocity = self.velocity[0] + 0.1 * x, self.velocity[1] + 0.1 * y

    def learn_colours(self, frame: Foreground, planes: np.ndarray, labels: np.ndarray, region: Region) -> None:
        window = frame.slices(region.box)
        codes = planes[0][window]
        bins = np.arange(len(codes))[:, None] * BANDS // len(codes) * COLOURS + codes
        counts = np.bincount(bins[labels[window] == region.label], minlength=BANDS * COLOURS)
        counts = counts.reshape(BANDS, COLOURS).astype(np.float32)
        self.colours = counts if self.colours is None else self.colours + 0.15 * (counts - self.colours)

    def add_evidence(self, amount: float) -> None:
        self.score = max(self.score + amount, 0.0)
        self.peak = max(self.peak, self.score)
        if self.continues:
            self.root.peak = max(self.root.peak, self.peak)


@dataclass(frozen=True, slots=True)
class Place:
    """Where and when a track was seen."""

    position: int
    box: Box
    velocity: tuple[float, float]
    pose: FramePose


@dataclass(slots=True)
class Sighting:
    """A track in one frame."""

    region: Region
    track: Track
    host: Track | None = None
    """The track beside it of which it may be a part."""


def colour_similarity(a: Track, b: Track) -> float:
    """The Bhattacharyya coefficient of their colours, whatever the bands."""
    assert a.colours is not None and b.colours is not None
    p, q = a.colours.sum(0), b.colours.sum(0)
    return float(np.sqrt(p * q).sum() / np.sqrt(p.sum() * q.sum()))


def _common(a: float, b: float) -> float:
    """The shift that two opposite sides agree on. One side alone moves when a limb swings or a part is hidden."""
    return 0.0 if a * b <= 0 else min(a, b, key=abs)
