"""Things that stay where they are. A plant's `travel` is the time for which the wind has blown on it."""

import numpy as np
from numpy.random import Generator

from japols_jax.synthetic.figures import box, lump, oval, rod, swing
from japols_jax.synthetic.sprites import Figure, Piece, Wardrobe

_BARK = (0.3, 0.23, 0.17)


def _crown(rng: Generator, wardrobe: Wardrobe, y: float, half_width: float, half_height: float) -> Figure:
    """Three clumps of leaves that sway out of step."""
    leaves, pieces = wardrobe.leaves(), []
    for _ in range(3):
        spots = rng.uniform(-1, 1, (8, 2)) * (half_width, half_height) + (0, y)
        sizes = [0.7, *rng.uniform(0.08, 0.3, 7)]
        spots[0] = (spots[0] + np.array([0, y])) / 2
        clumps = [
            lump(rng, at[0], at[1], s * half_width, s * half_height, 0.25) for at, s in zip(spots, sizes, strict=True)
        ]
        pieces.append(Piece(leaves, clumps, swing((0, 0), 0, 0.025, rng.uniform(0.6, 1.5), rng.random())))
    return pieces


def tree(rng: Generator, wardrobe: Wardrobe) -> Figure:
    stem = Piece(wardrobe.skin(_BARK, 0.8), [rod((0, 0), (0, -0.6), rng.uniform(0.02, 0.04), 0.6)])
    return [stem, *_crown(rng, wardrobe, -0.62, rng.uniform(0.16, 0.32), 0.3)]


def bush(rng: Generator, wardrobe: Wardrobe) -> Figure:
    return _crown(rng, wardrobe, -0.4, rng.uniform(0.5, 0.9), 0.42)


def house(rng: Generator, wardrobe: Wardrobe) -> Figure:
    half, eaves, hip = rng.uniform(0.45, 0.9), rng.uniform(-0.7, -0.55), rng.uniform(0.1, 0.4)
    plaster = np.array([0.86, 0.8, 0.7]) * rng.normal(1, 0.06, 3)
    tiles = np.array([rng.uniform(0.3, 0.7), 0.28, 0.24])
    roof = np.array([(-half - 0.07, eaves), (hip - half, -1), (half - hip, -1), (half + 0.07, eaves)])
    columns = np.linspace(-half, half, rng.integers(5, 8))[1:-1]
    openings = [box(x - 0.05, y, x + 0.05, y + 0.14) for x in columns for y in (-0.5, -0.26) if rng.random() < 0.85]
    door = rng.choice(columns)
    return [
        Piece(wardrobe.skin(plaster, 0.25), [box(-half, eaves, half, 0), box(0.1, -1.1, 0.2, -0.9)]),
        Piece(wardrobe.skin(tiles, 0.6), [roof]),
        Piece(wardrobe.skin((0.2, 0.24, 0.3), 0.5), [*openings, box(door - 0.07, -0.28, door + 0.07, 0)]),
    ]


def rock(rng: Generator, wardrobe: Wardrobe) -> Figure:
    outline = lump(rng, 0, -0.35, rng.uniform(0.5, 1.1), 0.6, 0.2)
    return [Piece(wardrobe.stone(), [np.minimum(outline, (np.inf, 0))])]


def mound(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """A wide swell of uneven ground."""
    outline = lump(rng, 0, 0, rng.uniform(1.5, 3.5), 0.8, 0.15)
    return [Piece(wardrobe.skin(contrast=1.0), [np.minimum(outline, (np.inf, 0.1))])]


def pole(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """A post or a bare trunk, sometimes with a sign."""
    pieces = [Piece(wardrobe.skin(), [rod((0, 0), (rng.normal(0, 0.04), -1), 0.005 * 14 ** rng.random(), 0.8)])]
    if rng.random() < 0.3:
        pieces.append(Piece(wardrobe.skin(), [oval(0, -0.85, rng.uniform(0.06, 0.25), 0.1, rng.random())]))
    return pieces


def fence(rng: Generator, wardrobe: Wardrobe) -> Figure:
    half, thickness = rng.uniform(1, 3), rng.uniform(0.008, 0.05)
    posts = [box(x - thickness, -1, x + thickness, 0) for x in np.arange(-half, half, rng.uniform(0.2, 1))]
    rails = [box(-half, y - thickness, half, y + thickness) for y in (-0.85, -0.4)]
    return [Piece(wardrobe.skin(), posts + rails)]


def board(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """A wall, a crate or a hoarding, with marks on it like lettering."""
    half = rng.uniform(0.3, 2)
    columns = np.arange(0.1 - half, half - 0.1, 0.17)
    marks = [rod((x, rng.uniform(-0.8, -0.6)), (x + rng.normal(0, 0.06), -0.35), 0.035) for x in columns]
    pieces = [Piece(wardrobe.skin(), [box(-half, -1, half, 0)]), Piece(wardrobe.skin(), marks)]
    return pieces[: rng.integers(1, 3)]
