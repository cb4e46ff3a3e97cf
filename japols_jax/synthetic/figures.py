"""Things that move. Each function makes a random `Figure` of its kind, dressed from a `Wardrobe`."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from japols_jax.synthetic.sprites import Figure, Motion, Piece, Skin, Wardrobe, placement

_RUBBER = (0.09, 0.09, 0.1)
_GLASS = (0.16, 0.21, 0.26)
_STANCE = 0.6  # the share of a stride for which a foot is on the ground
_AROUND = np.linspace(0, 2 * np.pi, 28, endpoint=False)

Point = tuple[float, float]


def oval(x: float, y: float, half_width: float, half_height: float, boxiness: float = 0.0) -> np.ndarray:
    """An ellipse, which becomes a rectangle as `boxiness` goes to 1."""
    circle = np.stack([np.cos(_AROUND), np.sin(_AROUND)], -1)
    return np.sign(circle) * np.abs(circle) ** (1 - boxiness) * (half_width, half_height) + (x, y)


def box(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def rod(start: Point, end: Point, radius: float, taper: float = 1.0) -> np.ndarray:
    """A bar with round ends, the second `taper` times as thick as the first."""
    ends = np.concatenate([oval(*start, radius, radius), oval(*end, radius * taper, radius * taper)])
    return cv2.convexHull(ends.astype(np.float32))[:, 0].astype(float)


def lump(rng: Generator, x: float, y: float, half_width: float, half_height: float, ragged: float = 0.1) -> np.ndarray:
    """An ellipse whose radius wanders by about the share `ragged`."""
    angles, waves = np.linspace(0, 2 * np.pi, 72, endpoint=False), np.arange(2, 24)[:, None]
    wobble = (rng.normal(0, 1.2, waves.shape) / waves * np.sin(waves * angles + rng.uniform(0, 7, waves.shape))).sum(0)
    radius = np.exp(ragged * wobble)
    return np.stack([x + half_width * radius * np.cos(angles), y + half_height * radius * np.sin(angles)], -1)


def swing(pivot: Point, rest: float, reach: float, period: float, phase: float = 0.0) -> Motion:
    """A pendulum about `pivot`, `reach` radians to either side of `rest`."""
    return lambda travel: placement(*pivot, rest + reach * math.sin(2 * math.pi * (travel / period + phase)))


def _limb(skins: tuple[Skin, Skin], joint: Point, tip: Motion, bone: float, radius: float, bend: int) -> Figure:
    """Two bones that reach from `joint` to the origin of `tip`, the knee forwards if `bend` is 1."""

    def bones(travel: float) -> tuple[Point, float, float]:
        dx, dy = tip(travel)[:2, 2] - joint
        aim, fold = math.atan2(dy, dx), bend * math.acos(min(math.hypot(dx, dy) / (2 * bone), 1))
        knee = (joint[0] + bone * math.cos(aim - fold), joint[1] + bone * math.sin(aim - fold))
        return knee, aim - fold, aim + fold

    def lower(travel: float) -> np.ndarray:
        knee, _, angle = bones(travel)
        return placement(*knee, angle)

    shin = [rod((0, 0), (bone, 0), 0.75 * radius, 0.7), rod((bone, 0), (bone, -radius), 0.5 * radius)]
    thigh = [rod((0, 0), (bone, 0), radius, 0.75)]
    return [Piece(skins[1], shin, lower), Piece(skins[0], thigh, lambda t: placement(*joint, bones(t)[1]))]


def leg(skins: tuple[Skin, Skin], hip: Point, radius: float, stride: float, phase: float, bend: int = 1) -> Figure:
    """A leg whose foot, while it is down, goes back exactly as fast as the figure goes forward."""
    step, height = _STANCE * stride, -hip[1] - radius / 2

    def foot(travel: float) -> np.ndarray:
        cycle = (travel / stride + phase) % 1
        if cycle < _STANCE:
            return placement(hip[0] + step / 2 - cycle * stride, -radius / 2)
        arc = math.pi * (cycle - _STANCE) / (1 - _STANCE)
        return placement(hip[0] - step / 2 * math.cos(arc), -radius / 2 - 0.2 * height * math.sin(arc))

    return _limb(skins, hip, foot, math.hypot(height, step / 2) / 2, radius, bend)


def _upper_body(rng: Generator, wardrobe: Wardrobe, hip: Point, lean: float, reach: float, period: float) -> Figure:
    """A person from the hips up, leaning forward by `lean`, with arms that swing by `reach`."""
    shirt, girth = wardrobe.skin(), rng.uniform(0.075, 0.125)
    flesh = wardrobe.skin(np.array([0.85, 0.64, 0.52]) * rng.uniform(0.4, 1.05), 0.1)
    trunk = swing(hip, lean, 0.12 * reach, period)

    def arm(phase: float) -> Piece:
        shoulder = swing((0, -0.3), -2 * lean, reach, period, phase)
        outlines = [rod((0, 0), (0, 0.17), 0.04, 0.8), rod((0, 0.17), (rng.uniform(0, 0.12), 0.31), 0.03, 0.8)]
        return Piece(shirt if rng.random() < 0.6 else flesh, outlines, lambda t: trunk(t) @ shoulder(t))

    extras = [oval(-0.01, -0.47, 0.062, 0.05)]
    if rng.random() < 0.4:
        extras.append(lump(rng, -0.12, -0.22, 0.07, 0.12) if rng.random() < 0.6 else lump(rng, 0, 0.08, 0.16, 0.14))
    head = Piece(flesh, [oval(0.01, -0.43, 0.055, 0.07), box(-0.025, -0.4, 0.025, -0.3)], trunk)
    torso = Piece(shirt, [oval(0, -0.16, girth, 0.2, 0.4)], trunk)
    return [arm(0.5), head, torso, Piece(wardrobe.skin(), extras, trunk), arm(0)]


def walker(rng: Generator, wardrobe: Wardrobe) -> Figure:
    trousers, stride, radius = wardrobe.skin(), rng.uniform(0.55, 0.95), rng.uniform(0.05, 0.075)
    skins = (trousers, trousers if rng.random() < 0.6 else wardrobe.skin())
    legs = [piece for phase in (0, 0.5) for piece in leg(skins, (0, -0.48), radius, stride, phase)]
    return legs + _upper_body(rng, wardrobe, (0, -0.48), rng.uniform(0, 0.2), rng.uniform(0.2, 0.7), stride)


def dancer(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """A person who throws arms and legs about."""
    trousers, period = wardrobe.skin(), rng.uniform(0.8, 1.6)
    outlines = [rod((0, 0), (0.06, 0.23), 0.065, 0.75), rod((0.06, 0.23), (0, 0.46), 0.048, 0.7)]
    legs = [Piece(trousers, outlines, swing((0, -0.48), rest, 0.7, period, rng.random())) for rest in (-0.3, 0.3)]
    return legs + _upper_body(rng, wardrobe, (0, -0.48), rng.uniform(-0.2, 0.6), rng.uniform(1, 2.5), period)


def animal(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """Four legs, from a slender horse to a bear."""
    fur = wardrobe.skin()
    socks, face = (fur if rng.random() < 0.7 else wardrobe.skin() for _ in range(2))
    length, depth, stride = rng.uniform(0.45, 0.7), rng.uniform(0.18, 0.35), rng.uniform(0.5, 1.0)
    spine, radius, neck = depth - 0.95, depth * rng.uniform(0.25, 0.45), rng.uniform(0.15, 0.4)
    legs = [
        leg((fur, socks), (end * 0.65 * length, spine + depth / 3), radius, stride, side + end / 8, end)
        for side in (0, 0.5)
        for end in (1, -1)
    ]
    skull = [rod((0, 0), (neck, 0), 0.65 * depth, 0.7), rod((neck, 0), (neck + 0.18, 0.14), 0.5 * depth, 0.5)]
    skull.append(rod((neck, 0), (neck - 0.02, -0.75 * depth), 0.04, 0.5))
    head = Piece(face, skull, swing((0.8 * length, spine), rng.uniform(-0.9, 0.4), 0.15, 1.3 * stride))
    whisk = rod((0, 0), (rng.uniform(0.1, 0.45), 0), rng.uniform(0.02, 0.06), 0.5)
    tail = Piece(face, [whisk], swing((-0.9 * length, spine - depth / 3), rng.uniform(1.9, 3.6), 0.4, 0.7 * stride))
    body = Piece(fur, [lump(rng, 0, spine, length, depth, 0.06), oval(0, spine, 0.9 * length, 0.9 * depth, 0.3)])
    return [*legs[0], *legs[1], tail, *legs[2], *legs[3], body, head]


def bird(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """A bird in flight."""
    feathers, span, period = wardrobe.skin(), rng.uniform(0.5, 0.9), rng.uniform(1, 3)
    wing = [np.array([(0.22, 0), (0.25, -0.5 * span), (-0.2, -span), (-0.15, -0.4 * span), (-0.2, 0)])]

    def flap(lag: float) -> Motion:
        return lambda t: placement(0, -0.5, lag) @ np.diag([1, math.sin(2 * math.pi * t / period + lag) + 0.1, 1])

    body = [oval(0, -0.5, 0.42, 0.15), rod((0.3, -0.52), (0.6, -0.58), 0.08), rod((-0.3, -0.5), (-0.65, -0.48), 0.06)]
    return [Piece(feathers, wing, flap(0.4)), Piece(wardrobe.skin(), body), Piece(feathers, wing, flap(0.0))]


def waterfowl(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """A duck, or a wader on long thin legs."""
    feathers, shank, neck = wardrobe.skin(), wardrobe.skin(), rng.uniform(0.2, 0.45)
    depth = rng.uniform(0.16, 0.28)
    spine = -depth - rng.choice([0.08, 0.5])
    legs = [piece for phase in (0, 0.5) for piece in leg((shank, shank), (0, spine), 0.025, 0.5, phase, -1)]
    body = [lump(rng, 0, spine, 1.9 * depth, depth), rod((-depth, spine), (-2.5 * depth, spine - 0.1), depth / 2, 0.2)]
    skull = [rod((0, 0), (0, -neck), 0.07, 0.7), rod((0, -neck), (0.2, 0.04 - neck), 0.09, 0.2)]
    head = Piece(wardrobe.skin(), skull, swing((1.4 * depth, spine - depth / 3), rng.uniform(0, 0.8), 0.25, 0.9))
    return [*legs, head, Piece(feathers, body)]


def _spin(x: float, radius: float) -> Motion:
    return lambda travel: placement(x, -radius, travel / radius)


def _spokes(radius: float, thickness: float) -> list[np.ndarray]:
    return [rod((0, 0), (radius * math.cos(a), radius * math.sin(a)), thickness) for a in np.arange(5) * 0.4 * np.pi]


def vehicle(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """A car, a van or a bus."""
    paint, half, radius = wardrobe.skin(), rng.uniform(0.85, 1.4), rng.uniform(0.16, 0.24)
    rear, front, slope = -half * rng.uniform(0.6, 1), half * rng.uniform(0.45, 1), rng.uniform(0.05, 0.3)
    cabin = np.array([(rear, -0.55), (rear + slope / 2, -1), (front - slope, -1), (front, -0.55)])
    edges = np.linspace(rear + slope / 2 + 0.04, front - slope, rng.integers(3, 6))
    windows = [box(left, -0.92, left + edges[1] - edges[0] - 0.07, -0.64) for left in edges[:-1]]
    trim = [box(-0.95 * half, -0.42, 0.95 * half, rng.uniform(-0.4, -0.22)), oval(0.92 * half, -0.5, 0.06, 0.04)]
    pieces = [Piece(paint, [oval(0, -0.38, half, 0.25, 0.7), cabin]), Piece(wardrobe.skin(_GLASS), windows)]
    pieces.append(Piece(wardrobe.skin(), trim))
    tyre, hub = wardrobe.skin(_RUBBER), wardrobe.skin((0.65, 0.65, 0.67))
    pieces.append(Piece(tyre, [oval(end * 0.6 * half, -radius, radius, radius) for end in (-1, 1)]))
    return pieces + [Piece(hub, _spokes(radius / 2, radius / 7), _spin(end * 0.6 * half, radius)) for end in (-1, 1)]


def bike(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """A rider on a bicycle, or on a motorbike with fat tyres and a body."""
    motor, radius, seat = rng.random() < 0.5, 0.2, (-0.14, -0.54)
    hole = radius * (0.55 if motor else 0.88)
    outer, inner = oval(0, 0, radius, radius), oval(0, 0, hole, hole)
    wheel = [np.concatenate([outer, outer[:1], inner[:1], inner[::-1]]), *_spokes(hole, 0.003)]
    pieces = [Piece(wardrobe.skin(_RUBBER), wheel, _spin(x, radius)) for x in (-0.33, 0.33)]
    rear, crank, bars = (-0.33, -radius), (-0.03, -radius), (0.22, -0.6)
    tubes = [(rear, seat), (rear, crank), (crank, seat), (crank, bars), (seat, bars), (bars, (0.33, -radius))]
    frame = [rod(*tube, 0.013) for tube in tubes] + ([lump(rng, 0, -0.38, 0.4, 0.15, 0.2)] if motor else [])
    pieces.append(Piece(wardrobe.skin(), frame))
    trousers, turn = wardrobe.skin(), 0 if motor else 2.5

    def pedal(travel: float) -> np.ndarray:
        return placement(*crank, turn * travel) @ placement(0.08, 0)

    pieces += _limb((trousers, trousers), seat, pedal, 0.23, 0.06, 1)
    return pieces + _upper_body(rng, wardrobe, seat, rng.uniform(0.3, 0.7), 0.05, 2.0)


def boat(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """A hull with a cabin or a sail."""
    half = rng.uniform(0.5, 1.5)
    hull = np.array([(-half, -0.3), (half, -0.42), (0.75 * half, 0), (-0.95 * half, 0)])
    sail = np.array([(0.2, -0.4), (0.1, -1.5), (-0.3, -1.1), (-0.55, -0.45)])
    top = sail if half < 0.9 else box(-0.3 * half, -0.75, 0.4 * half, -0.3)
    rock = swing((0, 0), 0, 0.04, 1.5)
    rigging = [top, rod((0.2, -0.3), (0.1, -1.2), 0.012)]
    return [Piece(wardrobe.skin(), rigging, rock), Piece(wardrobe.skin(), [hull], rock)]


def ball(rng: Generator, wardrobe: Wardrobe) -> Figure:
    roll = _spin(0, 0.5)
    return [Piece(wardrobe.skin(), [oval(0, 0, 0.5, 0.5)], roll), Piece(wardrobe.skin(), _spokes(0.35, 0.07), roll)]


def blob(rng: Generator, wardrobe: Wardrobe) -> Figure:
    """Lumps that slide and turn against each other: whatever the other kinds leave out."""
    width, lively, skin = rng.uniform(0.2, 0.8), rng.choice([0, 0.15, 0.5]), wardrobe.skin()
    core = lump(rng, 0, -0.45, width, 0.45, 0.25) if rng.random() < 0.6 else oval(0, -0.5, width, 0.5, 0.85)
    pieces = [Piece(skin, [core], swing((0, 0), 0, lively / 4, 2.0))]
    for _ in range(rng.integers(1, 6)):
        pivot, length = (rng.uniform(-0.7, 0.7) * width, rng.uniform(-0.75, -0.3)), rng.uniform(0.12, 0.3)
        outline = lump(rng, 0.7 * length, 0, length, rng.uniform(0.03, 0.2), 0.25)
        motion = swing(pivot, rng.uniform(0, 7), lively, rng.uniform(0.7, 2), rng.random())
        pieces.append(Piece(skin if rng.random() < 0.4 else wardrobe.skin(), [outline], motion))
    return pieces
