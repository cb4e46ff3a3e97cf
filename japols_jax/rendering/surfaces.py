"""The surfaces that pictures are painted on, and the choice of one for a panorama."""

import numpy as np

from japols_jax.geometry.homography import Shape, centre, magnification, translation
from japols_jax.geometry.projections import Plane, Sphere
from japols_jax.rendering.compositing import outline

MOST_PIXELS = 12_000_000
LONGEST_SIDE = 16_000
MOST_STRETCH = 1.45
"""A plane is used while, within each frame, depth varies by less than this factor."""


def surface_for(scene_from_frames: np.ndarray, shape: Shape, detail: float) -> Plane | Sphere:
    """A surface that holds frames of `shape`, at `detail` of its pixels to one of theirs if the size limits allow."""
    middle = scene_from_frames[len(scene_from_frames) // 2] @ translation(*centre(shape))
    middle_from_frames = np.linalg.solve(middle, scene_from_frames)
    rays = outline(middle_from_frames, shape)
    # The most even plane is the one in which each frame's points have the same depth.
    centres = rays.mean(1, keepdims=True)
    slopes = ((rays - centres) / np.abs(centres[..., 2:]).clip(0.05)).reshape(-1, 3)
    tilt = np.linalg.lstsq(slopes[:, :2], -slopes[:, 2])[0]
    depths = rays @ [*tilt, 1]
    if (depths.max(1) > MOST_STRETCH * depths.min(1)).any() or depths.min() <= 0:
        return _sphere(middle, middle_from_frames, shape, detail)
    plane_from_middle = np.array([[1, 0, 0], [0, 1, 0], [*tilt, 1]])
    points = (rays[..., :2] / depths[..., None]).reshape(-1, 2)
    wanted = detail / np.median(magnification(plane_from_middle @ middle_from_frames, shape))
    scale, size = _capped(np.ptp(points, axis=0), wanted)
    plane_from_pixels = translation(*points.min(0)) @ np.diag([1 / scale, 1 / scale, 1])
    return Plane(size, middle @ np.linalg.solve(plane_from_middle, plane_from_pixels))


def _capped(extent: np.ndarray, scale: float) -> tuple[float, Shape]:
    scale = min(scale, np.sqrt(MOST_PIXELS / extent.prod()), LONGEST_SIDE / extent.max())
    return scale, (max(round(extent[1] * scale), 1), max(round(extent[0] * scale), 1))


def _sphere(middle: np.ndarray, middle_from_frames: np.ndarray, shape: Shape, detail: float) -> Sphere:
    # For a turning camera, the right focal length makes each frame's two axes square and equally long.
    focals = np.geomspace(0.3, 30, 400) * max(shape)
    some = middle_from_frames[:: 1 + len(middle_from_frames) // 200]
    axes = some[None, :, :, :2] / np.stack([focals, focals, np.ones_like(focals)], -1)[:, None, :, None]
    gram = axes.swapaxes(-1, -2) @ axes
    skew = np.hypot(gram[..., 0, 0] - gram[..., 1, 1], 2 * gram[..., 0, 1]) / np.trace(gram, axis1=-2, axis2=-1)
    focal = focals[np.argmin(skew.mean(1))]
    camera = np.diag([focal, focal, 1])

    frames = np.linalg.solve(camera, middle_from_frames @ translation(*centre(shape)))
    frames /= np.linalg.norm(frames, axis=1, keepdims=True)
    level = np.concatenate([frames[..., 0], 2 * frames[..., 2]])
    down = np.linalg.eigh(level.T @ level)[1][:, 0]
    down *= np.copysign(1, down[1])
    right = np.cross(down, [0, 0, 1]) / np.hypot(*down[:2])
    scene_from_rays = middle @ camera @ np.column_stack([right, down, np.cross(right, down)])

    angles = Sphere((0, 0), scene_from_rays, (0, 0), 1).pixels(
        outline(middle @ middle_from_frames, shape).reshape(-1, 3)
    )
    across = np.sort(angles[:, 0])
    gaps = np.diff(across, append=across[0] + 2 * np.pi)
    closed = gaps.max() < shape[1] / focal / 5
    start = np.pi if closed else across[(gaps.argmax() + 1) % len(across)]
    extent = np.array([2 * np.pi - (0 if closed else gaps.max()), np.ptp(angles[:, 1])])
    _, size = _capped(extent, focal * detail)
    scale, turn = size[1] / extent[0], start + extent[0] / 2
    turned = np.array([[np.cos(turn), 0, np.sin(turn)], [0, 1, 0], [-np.sin(turn), 0, np.cos(turn)]])
    return Sphere(size, scene_from_rays @ turned, ((size[1] - 1) / 2, -angles[:, 1].min() * scale), scale)
