"""Bodies with flat faces, which show their depth as the camera or they themselves turn: cars, boats and buildings.

A solid is about 1 tall and stands on the origin. Its x points ahead, y to its left and z up.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from japols_jax.geometry.homography import Shape, transform_points
from japols_jax.synthetic.figures import box, oval, rod
from japols_jax.synthetic.sprites import Figure, Patch, Piece, Puppet, Skin, Wardrobe

_LIGHT = np.array([0.3, 0.4, 0.85])


@dataclass(frozen=True)
class Face:
    solid_from_face: np.ndarray  # (4, 3), for homogeneous points; x goes right and y down, as seen from outside
    figure: Figure


@dataclass(frozen=True)
class Solid:
    faces: list[Face]  # in an order in which they can be painted, if those that face away are left out
    corners: np.ndarray  # (n, 4), homogeneous

    @property
    def area(self) -> float:
        """Roughly that of its silhouette."""
        length, width, height = np.ptp(self.corners[:, :3], axis=0)
        return 0.6 * length * max(width, height)


def _face(corners: np.ndarray, skin: Skin, marks: Figure) -> Face:
    """`corners` go anticlockwise. The `marks` span 0 to 1 along the first edge, and 0 to -1 up from it."""
    right = (corners[1] - corners[0]) / np.linalg.norm(corners[1] - corners[0])
    normal = np.cross(right, corners[2] - corners[0])
    normal /= np.linalg.norm(normal)
    axes = np.stack([right, np.cross(right, normal)], 1)
    outline = (corners - corners[0]) @ axes
    size = outline[1, 0], -outline[:, 1].min()
    pieces = [
        Piece(skin, [outline]),
        *(replace(mark, outlines=[part * size for part in mark.outlines]) for mark in marks),
    ]
    light = 0.8 + 0.3 * normal @ _LIGHT
    lit = [replace(p, skin=replace(p.skin, colour=p.skin.colour * light, shading=p.skin.shading / 2)) for p in pieces]
    return Face(np.block([[axes, corners[:1].T], [np.array([0, 0, 1])]]), lit)


def _block(
    bottom: np.ndarray, top: np.ndarray, levels: tuple[float, float], skin: Skin, marks: Figure, lid: Figure
) -> Solid:
    """The faces between two anticlockwise outlines at two heights, with `marks` on the sides and `lid` on the top."""
    low, high = (np.c_[outline, np.full(len(outline), z)] for outline, z in zip((bottom, top), levels, strict=True))
    sides = [np.array([low[i - 1], low[i], high[i], high[i - 1]]) for i in range(len(low))]
    faces = [*(_face(side, skin, marks) for side in sides), _face(high, skin, lid)]
    return Solid(faces, np.c_[np.concatenate([low, high]), np.ones(2 * len(low))])


def _stacked(*blocks: Solid) -> Solid:
    return Solid([face for block in blocks for face in block.faces], np.concatenate([b.corners for b in blocks]))


def _windows(rng: Generator, skin: Skin, low: float, high: float) -> Figure:
    count, gap = rng.integers(1, 5), rng.uniform(0.02, 0.08)
    edges = np.linspace(0.08, 0.92, count + 1)
    return [Piece(skin, [box(left + gap, -high, left + 0.84 / count - gap, -low) for left in edges[:-1]])]


def _clutter(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """Ribs, hatches or nothing."""
    ribs = [rod((x, -0.03), (x, -0.97), 0.004) for x in np.linspace(0.05, 0.95, rng.integers(4, 24))]
    hatches = [box(x, -y - 0.15, x + 0.1, -y) for x, y in rng.uniform(0.1, 0.75, (rng.integers(1, 4), 2))]
    return [Piece(wardrobe.skin(), outlines) for outlines in (ribs, hatches) if rng.random() < 0.4]


def car(rng: Generator, wardrobe: Wardrobe) -> Solid:
    paint, half, side, waist = wardrobe.skin(), rng.uniform(1.1, 1.7), rng.uniform(0.5, 0.65), rng.uniform(0.5, 0.65)
    tyres = [Piece(wardrobe.skin((0.07, 0.07, 0.08)), [oval(x, -0.25, 0.09, 0.4) for x in (0.2, 0.8)])]
    trim = [Piece(wardrobe.skin(), [oval(x, -0.75, 0.07, 0.1, 0.5) for x in (0.12, 0.88)])]
    plan = box(-half, -side, half, side)
    cabin = box(-half * rng.uniform(0.5, 0.95), -0.95 * side, half * rng.uniform(0.35, 0.9), 0.95 * side)
    glass = _windows(rng, wardrobe.skin(np.array([0.16, 0.2, 0.25]) * rng.uniform(0.3, 2.5)), 0.12, 0.88)
    return _stacked(
        _block(plan, 0.96 * plan, (0.1, waist), paint, tyres + trim, _clutter(rng, wardrobe)[:1]),
        _block(cabin, cabin * rng.uniform((0.55, 0.75), 0.95), (waist, 1), paint, glass, []),
    )


def launch(rng: Generator, wardrobe: Wardrobe) -> Solid:
    half, side, deck = rng.uniform(1, 3), rng.uniform(0.35, 0.7), rng.uniform(0.3, 0.6)
    plan = np.array([(-half, -side), (0.5 * half, -side), (half, 0), (0.5 * half, side), (-half, side)])
    band = [Piece(wardrobe.skin(), [box(0, -rng.uniform(0.7, 1), 1, -rng.uniform(0.3, 0.6))])]
    cabin = box(-0.25 * half, -0.7 * side, 0.25 * half, 0.7 * side) + np.array([rng.uniform(-0.6, 0.3) * half, 0])
    return _stacked(
        _block(0.85 * plan, plan, (0, deck), wardrobe.skin(), band, _clutter(rng, wardrobe)),
        _block(cabin, cabin, (deck, 1), wardrobe.skin(), _windows(rng, wardrobe.skin(), 0.4, 0.8), []),
    )


def building(rng: Generator, wardrobe: Wardrobe) -> Solid:
    half, side, eaves = rng.uniform(0.5, 1.5), rng.uniform(0.4, 1), rng.uniform(0.55, 0.95)
    plan, slates = box(-half, -side, half, side), wardrobe.skin(contrast=rng.random() ** 3)
    ridge = plan * (rng.uniform(0.5, 1.05), 0.01 if eaves < 0.85 else 1)
    return _stacked(
        _block(plan, plan, (0, eaves), wardrobe.skin(), _windows(rng, wardrobe.skin(), 0.35, 0.7), []),
        _block(1.08 * plan, ridge, (eaves, 1), slates, _clutter(rng, wardrobe), _clutter(rng, wardrobe)),
    )


def wall(rng: Generator, wardrobe: Wardrobe) -> Solid:
    """A wall, a barrier or a hedge."""
    plan = box(-1, -1, 1, 1) * (rng.uniform(1, 4), rng.uniform(0.05, 0.4))
    skin = wardrobe.leaves() if rng.random() < 0.3 else wardrobe.skin()
    return _block(plan, plan, (0, 1), skin, _clutter(rng, wardrobe), [])


class Model:
    """A solid made ready to be drawn about `pixels` tall."""

    def __init__(self, solid: Solid, pixels: float) -> None:
        self.solid, self.puppets = solid, [Puppet(face.figure, pixels) for face in solid.faces]

    def draw(self, frame_from_solid: np.ndarray, shape: Shape, margin: int) -> Patch | None:
        """The solid under a (3, 4) camera matrix, with `margin` pixels around it; None if it is out of view."""
        canvas = np.zeros((*shape, 4), np.uint8)
        for face, puppet in zip(self.solid.faces, self.puppets, strict=True):
            matrix = frame_from_solid @ face.solid_from_face
            if np.linalg.det(matrix) > 1e-3 and (patch := puppet.draw(matrix, 0, shape)):
                # Twice, or the scenery would show between two faces.
                patch.paste(canvas)
                patch.paste(canvas)
        left, top, width, height = cv2.boundingRect(cv2.extractChannel(canvas, 3))
        rows, columns = (slice(max(a - margin, 0), a + size + margin) for a, size in ((top, height), (left, width)))
        return Patch(canvas[rows, columns], columns.start, rows.start) if width else None

    def shadow(self, frame_from_solid: np.ndarray, slope: np.ndarray, shape: Shape) -> Patch | None:
        """Its shadow, which reaches the (x, y) `slope` along the ground for each unit of height."""
        ground = self.solid.corners[:, :2] + self.solid.corners[:, 2:3] * slope
        points = transform_points(frame_from_solid[:, [0, 1, 3]], ground)
        if not np.abs(points).max() < 1e4:
            return None
        canvas = np.zeros((*shape, 4), np.uint8)
        cv2.fillConvexPoly(canvas, cv2.convexHull((16 * points).astype(np.int32)), (0, 0, 0, 255), shift=4)
        return Patch(canvas, 0, 0)
