"""Jointed cut-outs, and how they are drawn. Canvases and patches are uint8 RGBA with premultiplied colour."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from japols_jax.geometry.homography import Shape, corners, resizing, transform_points, translation
from japols_jax.imaging.resampling import resample, resize
from japols_jax.synthetic import textures

Motion = Callable[[float], np.ndarray]
_PATTERN_SIDE = 128
_SUPERSAMPLING = 3


def placement(x: float, y: float, angle: float = 0.0, scale: float = 1.0) -> np.ndarray:
    """Scale, turn clockwise by `angle` radians, then move the origin to (x, y)."""
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    return np.array([[cos, -sin, x], [sin, cos, y], [0.0, 0.0, 1.0]])


def fixed(travel: float) -> np.ndarray:
    """The motion of a piece that has none."""
    return np.eye(3)


@dataclass(frozen=True)
class Skin:
    colour: np.ndarray  # mean RGB in [0, 1]
    pattern: np.ndarray  # a square of float32 RGB with mean 1
    contrast: float  # how strongly the pattern shows; 0 is plain
    shading: float  # how round the piece looks; 0 is flat


@dataclass(frozen=True)
class Piece:
    skin: Skin
    outlines: Sequence[np.ndarray]  # (n, 2) polygons, whose union is the piece
    motion: Motion = fixed  # `figure_from_piece` after the figure has travelled so many of its heights


# Pieces from back to front. A figure is about 1 tall, faces +x and stands on the origin, so its top is at y = -1.
Figure = list[Piece]


class Wardrobe:
    """Hands out skins. Its few patterns are made once, since a clip has many more pieces than it can afford them."""

    def __init__(self, rng: Generator, paint: Callable[[], np.ndarray], photos: Sequence[np.ndarray] = ()) -> None:
        shape = (_PATTERN_SIDE, _PATTERN_SIDE)
        tiles = [textures.foliage(rng, shape), textures.mottled(rng, shape)]
        tiles += [textures.texture(rng, shape, photos) for _ in range(5)]
        self.patterns = [(tile + 0.05) / (np.array(cv2.mean(tile)[:3], np.float32) + 0.05) for tile in tiles]
        self.rng, self.paint = rng, paint

    def skin(self, colour: Sequence[float] | np.ndarray | None = None, contrast: float | None = None) -> Skin:
        """A skin whose colour and contrast are random unless given."""
        return Skin(
            self.paint() if colour is None else np.array(colour),
            self.patterns[self.rng.integers(len(self.patterns))],
            textures.log_uniform(self.rng, 0.1, 1.4) if contrast is None else contrast,
            self.rng.uniform(0.1, 0.7),
        )

    def leaves(self) -> Skin:
        green = np.array([0.26, 0.40, 0.17]) * self.rng.uniform(0.6, 1.25) * self.rng.normal(1, 0.12, 3)
        return Skin(green, self.patterns[0], 1.1, 0.6)

    def stone(self) -> Skin:
        return Skin(np.array([0.55, 0.52, 0.48]) * self.rng.uniform(0.6, 1.3), self.patterns[1], 1.0, 0.7)


def area(figure: Figure) -> float:
    """Roughly the area of the figure's silhouette, in squared heights."""
    silhouette = np.zeros((256, 512), np.uint8)
    for piece in figure:
        for outline in piece.outlines:
            points = transform_points(placement(256, 192, scale=100) @ piece.motion(0.0), outline)
            cv2.fillPoly(silhouette, [points.astype(np.int32)], 1)
    return cv2.countNonZero(silhouette) / 100**2


@dataclass(frozen=True)
class Patch:
    pixels: np.ndarray  # premultiplied RGBA
    left: int  # the image column of its first pixel
    top: int  # the image row of its first pixel

    def of(self, image: np.ndarray) -> np.ndarray:
        """A view of the part of `image` that the patch lies on."""
        return image[self.top : self.top + self.pixels.shape[0], self.left : self.left + self.pixels.shape[1]]

    def paste(self, canvas: np.ndarray, *, moving: bool = True) -> None:
        """Lay the patch over the canvas, whose fourth channel keeps count of how much of a pixel shows movers."""
        below = self.of(canvas)
        clear = cv2.merge([255 - self.pixels[..., 3]] * 4)
        pixels = self.pixels if moving else cv2.subtract(self.pixels, (0, 0, 0, 255))
        below[:] = cv2.add(pixels, cv2.multiply(below, clear, scale=1 / 255))

    def warped(self, target_from_image: np.ndarray, shape: Shape, margin: int = 1) -> "Patch | None":
        """The patch in another image of `shape`, with `margin` pixels around it; None if it is out of view."""
        target_from_patch = target_from_image @ translation(self.left, self.top)
        box = _box(transform_points(target_from_patch, corners(self.pixels.shape[:2])), shape, margin)
        return None if box is None else _warp_into(self.pixels, np.linalg.inv(target_from_patch), box)


def _box(points: np.ndarray, shape: Shape, margin: int) -> tuple[int, int, int, int] | None:
    """Left, top, width and height of what the points cover of an image; None if nothing, or if one is behind."""
    (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
    if np.isnan(left):
        return None
    left, top = max(int(left) - margin, 0), max(int(top) - margin, 0)
    right, bottom = min(int(right) + margin + 1, shape[1]), min(int(bottom) + margin + 1, shape[0])
    return (left, top, right - left, bottom - top) if left < right and top < bottom else None


def _warp_into(sprite: np.ndarray, sprite_from_image: np.ndarray, box: tuple[int, int, int, int]) -> Patch:
    left, top, width, height = box
    return Patch(resample(sprite, sprite_from_image @ translation(left, top), (height, width), extend=False), left, top)


def _bake(piece: Piece, pixels: float) -> tuple[np.ndarray, np.ndarray]:
    """A piece's sprite at `pixels` to the figure's height, and `piece_from_sprite`."""
    points = np.concatenate(piece.outlines)
    left, top = points.min(0) - 1.5 / pixels
    width, height = (np.ptp(points, axis=0) * pixels).astype(int).tolist()
    shape = (height + 5, width + 5)
    piece_from_sprite = placement(left, top, scale=1 / pixels)

    fine = np.zeros((shape[0] * _SUPERSAMPLING, shape[1] * _SUPERSAMPLING), np.uint8)
    fine_from_piece = resizing(shape, fine.shape) @ np.linalg.inv(piece_from_sprite)
    for outline in piece.outlines:
        cv2.fillPoly(fine, [transform_points(fine_from_piece, outline).round().astype(np.int32)], 255)
    alpha = cv2.resize(fine, shape[::-1], interpolation=cv2.INTER_AREA).astype(np.float32)

    skin, side = piece.skin, int(np.clip(pixels, 8, len(piece.skin.pattern)))
    tint = np.c_[np.diag(skin.contrast * skin.colour), (1 - skin.contrast) * skin.colour]
    tile = cv2.transform(resize(skin.pattern, (side, side)), tint)
    surface = cv2.copyMakeBorder(tile, 0, max(shape[0] - side, 0), 0, max(shape[1] - side, 0), cv2.BORDER_REFLECT)
    # An off-centre blur of the silhouette passes for a round body that is lit from above.
    reach = max(min(shape) // 2, 2)
    bulge = cv2.blur(alpha, (reach, reach), anchor=(reach // 3, reach // 6), borderType=cv2.BORDER_CONSTANT)
    light = alpha * (1 + skin.shading * (bulge / 255 - 0.8))
    lit = np.clip(surface[: shape[0], : shape[1]] * cv2.merge([light] * 3), 0, cv2.merge([alpha] * 3))
    return cv2.convertScaleAbs(cv2.merge([*cv2.split(lit), alpha])), piece_from_sprite


class Puppet:
    """A figure made ready to be drawn about `pixels` tall."""

    def __init__(self, figure: Figure, pixels: float) -> None:
        self.motions = [piece.motion for piece in figure]
        self.sprites, piece_from_sprite = zip(*(_bake(piece, pixels) for piece in figure), strict=True)
        self.piece_from_sprite = np.array(piece_from_sprite)
        self.corners = np.array([corners(sprite.shape[:2]) for sprite in self.sprites])

    def draw(self, image_from_figure: np.ndarray, travel: float, shape: Shape, margin: int = 1) -> Patch | None:
        """The figure after `travel` of its heights, with `margin` pixels around it; None if it is out of view."""
        poses = np.array([motion(travel) for motion in self.motions])
        image_from_sprite = image_from_figure @ poses @ self.piece_from_sprite
        outlines = transform_points(image_from_sprite, self.corners)
        box = _box(outlines.reshape(-1, 2), shape, margin)
        if box is None:
            return None
        left, top, width, height = box
        canvas = np.zeros((height, width, 4), np.uint8)
        sprite_from_canvas = np.linalg.inv(image_from_sprite) @ translation(left, top)
        for sprite, matrix, outline in zip(self.sprites, sprite_from_canvas, outlines - (left, top), strict=True):
            if part := _box(outline, (height, width), 1):
                _warp_into(sprite, matrix, part).paste(canvas)
        return Patch(canvas, left, top)


def opaque(image: np.ndarray) -> np.ndarray:
    """A float RGB image as a canvas with no movers on it."""
    return cv2.subtract(cv2.cvtColor(textures.to_bytes(image), cv2.COLOR_RGB2RGBA), (0, 0, 0, 255))
