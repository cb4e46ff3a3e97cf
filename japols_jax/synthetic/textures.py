"""Natural-looking textures. Each takes `(rng, (height, width))` and gives float32 RGB in [0, 1] unless it says not."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from japols_jax.geometry.homography import Shape
from japols_jax.imaging.resampling import resize

# Grass, leaves, soil, sand, asphalt, concrete, brick, rock, water.
_EARTH = np.array(
    [(95, 125, 55), (50, 75, 40), (115, 90, 65), (200, 180, 145), (95, 95, 100), (165, 162, 155), (160, 90, 65),
     (125, 118, 108), (70, 105, 125)]
) / 255  # fmt: skip


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """A number between `low` and `high`, with every octave equally likely."""
    return float(low * (high / low) ** rng.random())


def colour(rng: Generator, vivid: float = 0.15) -> np.ndarray:
    """One RGB colour: a paint with probability `vivid`, and otherwise an earth tone or a near grey."""
    if rng.random() < vivid:
        base = np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.3, 0.9), rng.uniform(0.3, 0.95)))
    elif rng.random() < 0.3:
        base = np.full(3, rng.uniform(0.05, 0.95))
    else:
        base = rng.choice(_EARTH) * rng.uniform(0.55, 1.25)
    return np.clip(base * rng.normal(1, 0.04, 3), 0, 1).astype(np.float32)


def fractal_noise(rng: Generator, shape: Shape, scale: float = 32.0, roughness: float = 0.7) -> np.ndarray:
    """(height, width) noise of mean 0 and deviation near 1.

    Its coarsest features are `scale` pixels wide, and each finer octave is `roughness` times as strong.
    """
    octaves = max(round(np.log2(scale)), 1)
    weights = roughness ** np.arange(octaves)
    noise = np.zeros((1, 1), np.float32)
    for octave, weight in enumerate(weights / np.linalg.norm(weights)):
        height, width = (int(side * 2**octave / scale) + 2 for side in shape)
        noise = cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
        noise += (rng.random((height, width), np.float32) - 0.5) * float(4 * weight)
    return cv2.resize(noise, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def blend(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`first` where the (height, width) `weight` is at most 0, and `second` where it is at least 1."""
    return (first + (second - first) * np.clip(weight, 0, 1)[..., None]).astype(np.float32, copy=False)


def weathered(rng: Generator, image: np.ndarray, strength: float = 0.1) -> np.ndarray:
    """The image under uneven light and dirt, which vary its brightness by the share `strength`."""
    light = 1 + float(strength) * fractal_noise(rng, image.shape[:2], log_uniform(rng, 8, 90), rng.uniform(0.65, 1))
    return np.clip(image * cv2.merge([light] * 3), 0, 1)


def plain(rng: Generator, shape: Shape, base: np.ndarray | None = None) -> np.ndarray:
    """Nearly featureless, like a road or a wall. Here and below, `base` is the main colour, random by default."""
    base = colour(rng) if base is None else base
    return weathered(rng, np.full((*shape, 3), base, np.float32), log_uniform(rng, 0.008, 0.07))


def mottled(rng: Generator, shape: Shape, base: np.ndarray | None = None) -> np.ndarray:
    """Patches of two related colours, like soil, rock or fur."""
    base = colour(rng) if base is None else base
    patches = 0.5 + log_uniform(rng, 0.2, 2) * fractal_noise(rng, shape, log_uniform(rng, 10, 120))
    return weathered(rng, blend(base, (base + colour(rng)) / 2, patches), log_uniform(rng, 0.04, 0.25))


def _scatter(rng: Generator, shape: Shape, palette: np.ndarray, radii: np.ndarray, aspect: float) -> np.ndarray:
    """Overlapping polygons in shades of the palette, `aspect` times as wide as they are tall."""
    count = len(radii)
    angles = rng.uniform(0, 7, (count, 1)) + np.arange(5) * 2 * np.pi / 5
    spokes = np.stack([aspect * np.cos(angles), np.sin(angles)], -1) * rng.uniform(0.5, 1.3, (count, 5, 1))
    outlines = (rng.random((count, 1, 2)) * shape[::-1] + spokes * radii[:, None, None]).astype(np.int32)
    shades = 255 * rng.choice(palette, count) * rng.lognormal(0, rng.uniform(0.12, 0.4), (count, 1))
    image = np.full((*shape, 3), np.minimum(220 * palette[0], 255), np.uint8)
    for outline, shade in zip(outlines, shades.tolist(), strict=True):
        cv2.fillConvexPoly(image, outline, shade)
    return cv2.GaussianBlur(image, (3, 3), 0.6).astype(np.float32) / 255


def dead_leaves(rng: Generator, shape: Shape, base: np.ndarray | None = None) -> np.ndarray:
    """Occluding shapes whose sizes follow a power law, as in natural images. Rich in corners."""
    base = colour(rng) if base is None else base
    palette = np.array([base, base, *((base + 2 * colour(rng, 0.3)) / 3 for _ in range(4))])
    smallest = log_uniform(rng, 2.5, 9)
    radii = smallest / np.sqrt(rng.uniform(0.005, 1, int(shape[0] * shape[1] / (12 * smallest**2)) + 1))
    return weathered(rng, _scatter(rng, shape, palette, radii, 1.0))


def foliage(rng: Generator, shape: Shape, base: np.ndarray | None = None) -> np.ndarray:
    """Leaves or blades of grass in clumps of light and shade."""
    base = rng.choice(_EARTH[:2]) * rng.normal(1, 0.1, 3) if base is None else base
    size = rng.uniform(2.5, 5)
    radii = size * rng.uniform(0.6, 1.4, int(shape[0] * shape[1] / (4 * size**2)) + 1)
    palette = base * np.array([(1, 1, 1), (1.3, 1.2, 0.9), (0.7, 0.8, 0.8)])
    return weathered(rng, _scatter(rng, shape, palette, radii, rng.choice([0.4, 1.0])), 0.25)


def bricks(rng: Generator, shape: Shape, base: np.ndarray | None = None) -> np.ndarray:
    """A grid of unevenly shaded cells between joints: bricks, paving or windows."""
    base = colour(rng) if base is None else base
    tall = int(log_uniform(rng, 5, 40))
    wide, joint = int(tall * rng.uniform(0.8, 2.8)), max(1, int(tall * log_uniform(rng, 0.05, 0.45)))
    y = np.arange(shape[0])[:, None]
    x = np.arange(shape[1]) + (y // tall % 2) * (wide // 2) * rng.integers(2)
    shades = rng.lognormal(0, rng.uniform(0.05, 0.3), (shape[0] // tall + 1, shape[1] // wide + 2, 1))
    cells = (base * shades).astype(np.float32)[y // tall, x // wide]
    cells[(y % tall < joint) | (x % wide < joint)] = (base + colour(rng)) / 2
    return weathered(rng, cv2.GaussianBlur(cells, (3, 3), 0.6))


def stripes(rng: Generator, shape: Shape, base: np.ndarray | None = None) -> np.ndarray:
    """Straight or wavy bands: planks, furrows, road markings or cloth."""
    base = colour(rng) if base is None else base
    angle, period = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]), log_uniform(rng, 7, 90)
    y, x = np.ogrid[: shape[0], : shape[1]]
    phase = ((x * np.cos(angle) + y * np.sin(angle)) * (2 * np.pi / period)).astype(np.float32)
    phase += log_uniform(rng, 0.02, 1.5) * fractal_noise(rng, shape, 64, 0.4)
    return weathered(rng, blend(base, colour(rng, 0.3), (np.sin(phase) - rng.uniform(0, 0.95)) * period / 6))


def sky(rng: Generator, shape: Shape, overcast: float = 0.0) -> np.ndarray:
    """Soft clouds on a blue that pales towards the bottom row. `overcast` goes from 0, fair, to 1, grey."""
    height = np.linspace(1, 0, shape[0], dtype=np.float32)[:, None]
    clear = blend(np.array([0.80, 0.88, 0.95]), np.array([0.30, 0.53, 0.86]), height**0.7)
    clouds = resize(fractal_noise(rng, (shape[0], shape[1] // 3 + 1), 32, 0.55), shape)
    return blend(clear, np.full(3, 0.97 - 0.15 * overcast, np.float32), 0.7 * clouds - 0.25 + 2 * overcast)


def photo_crop(
    rng: Generator, shape: Shape, photos: Sequence[np.ndarray], base: np.ndarray | None = None
) -> np.ndarray:
    """A turned, scaled and recoloured part of one of the uint8 RGB `photos`, mirrored where it is too small."""
    photo = photos[int(rng.integers(len(photos)))]
    step = log_uniform(rng, 0.7, 2.5)
    reach = int(np.hypot(*shape) * step) + 2
    top, left = (rng.integers(max(side - reach, 0) + 1) for side in photo.shape[:2])
    part = photo[top : top + reach, left : left + reach]
    part = resize(part, (int(part.shape[0] / step) + 1, int(part.shape[1] / step) + 1))
    turn = cv2.getRotationMatrix2D((part.shape[1] / 2, part.shape[0] / 2), rng.uniform(0, 360), 1)
    turn[:, 2] += (np.array(shape) - part.shape[:2])[::-1] / 2
    crop = cv2.warpAffine(part, turn, shape[::-1], borderMode=cv2.BORDER_REFLECT).astype(np.float32)
    mean = np.array(cv2.mean(crop)[:3]) + 1
    tint = mean / 255 + rng.random() * ((colour(rng) if base is None else base) - mean / 255)
    contrast = rng.uniform(0.7, 1.6)
    return np.clip(cv2.transform(crop, np.c_[np.diag(contrast * tint / mean), (1 - contrast) * tint]), 0, 1)


def texture(
    rng: Generator, shape: Shape, photos: Sequence[np.ndarray] = (), base: np.ndarray | None = None
) -> np.ndarray:
    """A random texture with detail in it. Where uint8 RGB `photos` are given, a third are crops of those."""
    if len(photos) and rng.random() < 1 / 3:
        return photo_crop(rng, shape, photos, base)
    kinds = (mottled, mottled, dead_leaves, dead_leaves, foliage, foliage, bricks, stripes)
    return kinds[rng.integers(len(kinds))](rng, shape, base)


def to_bytes(image: np.ndarray) -> np.ndarray:
    """An image in [0, 1] as uint8, rounded and clipped."""
    return cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)
