"""A painted countryside that goes all the way round the camera."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator

from japols_jax.geometry.homography import Shape, pixel_grid
from japols_jax.imaging.resampling import resize
from japols_jax.synthetic import props, textures
from japols_jax.synthetic.sprites import Puppet, Wardrobe, opaque, placement

_SHAPE = (704, 4400)
_MEADOW = 275  # the row at which the hills end
_OVERLAP = 64  # columns over which the two ends of the half-size underpainting fade into each other


def _underpainting(rng: Generator) -> np.ndarray:
    """Sky, hills, meadow and a path, at half size: none of them has a sharp edge."""
    height, width, meadow = _SHAPE[0] // 2, _SHAPE[1] // 2 + _OVERLAP, _MEADOW // 2
    rows = np.arange(height, dtype=np.float32)[:, None]
    above = textures.sky(rng, (meadow, width))
    relief = 1 + 0.06 * textures.fractal_noise(rng, (meadow, width), 16, 0.9)[..., None]
    for rise, tone in ((42, (0.52, 0.61, 0.7)), (22, (0.33, 0.47, 0.36))):
        ridge = meadow - rise * (1 + 0.35 * textures.fractal_noise(rng, (1, width), 128, 0.5))
        above = textures.blend(above, relief * np.array(tone, np.float32), rows[:meadow] - ridge)
    patches = textures.fractal_noise(rng, (height - meadow, width // 3), 24, 0.75)
    patches = resize(patches, (height - meadow, width))
    below = textures.blend(np.array([0.33, 0.48, 0.2]), np.array([0.62, 0.64, 0.33]), 0.5 + 0.3 * patches)
    path = meadow + 62 + 12 * textures.fractal_noise(rng, (1, width), 256, 0.3)
    below = textures.blend(
        below, np.array([0.74, 0.66, 0.52], np.float32), (15 - abs(rows[meadow:] - path)) / 3 + patches
    )
    image = np.concatenate([above, below])
    fade = np.linspace(0, 1, _OVERLAP)[None]
    image[:, :_OVERLAP] = textures.blend(image[:, -_OVERLAP:], image[:, :_OVERLAP], fade)
    return opaque(image[:, :-_OVERLAP])


def _strew(rng: Generator, canvas: np.ndarray) -> None:
    """Grain, tufts, pebbles and flowers on the meadow, larger towards the viewer."""
    meadow = canvas[_MEADOW:]
    grain = cv2.convertScaleAbs(textures.fractal_noise(rng, meadow.shape[:2], 8, 1.0), alpha=9, beta=128)
    meadow[:] = cv2.multiply(meadow, cv2.merge([grain] * 4), scale=1 / 128)
    count = 12000
    x, y = rng.integers(meadow.shape[1], size=count), rng.integers(meadow.shape[0], size=count)
    shades = meadow[y, x] * rng.lognormal(-0.1, 0.25, (count, 1))
    shades[::16, :3] = rng.choice([(240, 238, 225), (235, 205, 80), (150, 145, 135)], count // 16)
    sizes = (1 + y / 130) * rng.uniform(0.6, 1.6, count)
    outlines = np.stack([x, y], -1)[:, None] + rng.normal(0, 1, (count, 4, 2)) * sizes[:, None, None]
    for outline, shade in zip(outlines.astype(np.int32), shades.tolist(), strict=True):
        cv2.fillConvexPoly(meadow, outline, shade)


@lru_cache(maxsize=4)
def _painting(seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    canvas = resize(_underpainting(rng), _SHAPE)
    _strew(rng, canvas)
    wardrobe = Wardrobe(rng, lambda: np.array([0.7, 0.62, 0.5]) * rng.uniform(0.6, 1.2))
    # Kind, how many, height in pixels, and the range of rows below the hills.
    plan = [
        (props.tree, 26, 50, (0, 12)),
        (props.house, 16, 62, (10, 35)),
        (props.tree, 16, 125, (30, 60)),
        (props.fence, 10, 20, (60, 75)),
        (props.bush, 14, 30, (70, 85)),
        (props.rock, 30, 16, (170, 380)),
    ]
    for kind, count, height, rows in plan:
        for column in (np.arange(count) + rng.uniform(0.1, 0.9, count)) / count * (_SHAPE[1] - 140) + 70:
            pixels = height * rng.uniform(0.75, 1.3)
            where = placement(column, _MEADOW + rng.uniform(*rows), scale=pixels)
            if patch := Puppet(kind(rng, wardrobe), pixels).draw(where, 0.0, _SHAPE):
                patch.paste(canvas, moving=False)
    return canvas


class Landscape:
    """The place that `seed` names, on a cylinder about the y axis, with detail for a lens of `focal` pixels."""

    def __init__(self, seed: int, focal: float) -> None:
        scale = min(1.3 * 2 * np.pi * focal / _SHAPE[1], 1)
        painting = resize(_painting(seed), (round(_SHAPE[0] * scale), round(_SHAPE[1] * scale)))
        self.radius = painting.shape[1] / (2 * np.pi)
        wrapped = cv2.copyMakeBorder(painting, 0, 0, 2, 2, cv2.BORDER_WRAP)
        # Without the blur, a view's sharpness would depend on where its pixels fall between the painting's.
        self.painting = cv2.GaussianBlur(wrapped, (3, 3), 0.6)

    def view(self, ray_from_pixel: np.ndarray, shape: Shape) -> np.ndarray:
        """The canvas that a camera sees, given the (3, 3) map from its pixels to directions."""
        x, y, z = cv2.split(cv2.transform(pixel_grid(shape), ray_from_pixel))
        column = (np.arctan2(x, z) + np.pi) * self.radius + 1.5
        row = y / np.sqrt(x * x + z * z) * self.radius + (len(self.painting) - 1) / 2
        return cv2.remap(self.painting, column, row, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
