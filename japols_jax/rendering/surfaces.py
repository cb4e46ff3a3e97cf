"""The choice of a panorama's surface: its projection, direction, extent and resolution."""

from typing import NamedTuple

import cv2
import numpy as np

from japols_jax.geometry.homography import Shape, centre, corners, magnification, translation, unit_from_pixel
from japols_jax.geometry.projections import Plane, Projection, Sphere, Surface
from japols_jax.rendering.calibration import Camera, travelling_camera, turning_camera

MOST_STRETCH = 1.45
"""A turning camera gets a plane while, within each frame, depth varies by less than this factor."""
FARTHEST = 3.0
"""A plane is cut off where it lies this many times as deep in a frame as the nearest ground does."""
TURNING_ERROR = 0.05
"""A camera is taken to turn while that explains its frames this well."""
_MOST_CALIBRATED = 40


class Layout(NamedTuple):
    surface: Surface
    """At full resolution, however large."""
    limits: np.ndarray
    """(n, 3): for each frame, a line that is positive at the points (x, y, 1) that the picture may show."""


def lay_out(scene_from_frames: np.ndarray, shape: Shape, detail: float, projection: Projection = "auto") -> Layout:
    """A surface that holds frames of `shape`, at `detail` of its pixels to one of theirs."""
    unit = unit_from_pixel(shape, max(shape))
    scene_from_middle = scene_from_frames[len(scene_from_frames) // 2] @ np.linalg.inv(unit)
    middle_from_frames = np.linalg.solve(scene_from_middle, scene_from_frames)
    some = middle_from_frames[:: -(-len(middle_from_frames) // _MOST_CALIBRATED)] @ np.linalg.inv(unit)
    turning = turning_camera(some, np.eye(3))

    if projection != "sphere" and turning.error > TURNING_ERROR:
        travelling = travelling_camera(some)
        if _travels(travelling, turning, some):
            return _ground(
                scene_from_frames, shape, detail, scene_from_middle @ travelling.middle_from_rays, travelling.focal
            )

    # The most even plane is the one in which each frame's points have the same depth.
    rays = _corner_rays(middle_from_frames, shape)
    centres = rays.mean(1, keepdims=True)
    slopes = ((rays - centres) / np.abs(centres[..., 2:]).clip(0.05)).reshape(-1, 3)
    tilt = np.linalg.lstsq(slopes[:, :2], -slopes[:, 2])[0]
    depths = rays @ [*tilt, 1]
    # A sphere is no better for a camera that neither turns nor travels over a plane, as long as a plane can hold it.
    stretch = MOST_STRETCH if turning.error < 3 * TURNING_ERROR else FARTHEST
    if projection != "sphere" and (depths.max(1) < stretch * depths.min(1)).all():
        scene_from_plane = scene_from_middle @ np.linalg.inv([[1, 0, 0], [0, 1, 0], [*tilt, 1]])
        return _plane(scene_from_frames, shape, detail, scene_from_plane, _unlimited(scene_from_frames))

    if turning.error > TURNING_ERROR:
        # Drift, or a step aside, has sheared some frames, and the middle one may be among them.
        turning = min(
            (turning_camera(some, reference) for reference in some[:: -(-len(some) // 8)]), key=lambda c: c.error
        )
    scene_from_rays = _levelled(scene_from_middle @ turning.middle_from_rays, scene_from_frames, shape)
    sphere = _sphere(scene_from_frames, shape, scene_from_rays, turning.focal * max(shape) * detail)
    if projection != "plane":
        return Layout(sphere, _unlimited(scene_from_frames))
    # An upright plane would miss a camera that looks steeply up or down, so this one faces the frames.
    pitch = (sphere.origin[1] - centre(sphere.shape)[1]) / sphere.pixels_per_radian
    scene_from_plane = sphere.scene_from_rays @ cv2.Rodrigues(np.array([pitch, 0, 0]))[0]
    limits = _near(np.linalg.solve(scene_from_plane, scene_from_frames), shape, turning.focal, 100)
    return Layout(_bounded(scene_from_frames, shape, scene_from_plane, limits, sphere.pixels_per_radian), limits)


def outline(scene_from_frames: np.ndarray, shape: Shape, limits: np.ndarray) -> np.ndarray:
    """(n, m, 3) homogeneous points round the part of each frame that lies within its limit, padded with NaN."""
    ends = np.insert(corners(shape) + 0.5 * np.sign(corners(shape) - centre(shape)), 2, 1, axis=1)
    ring = np.linspace(ends, np.roll(ends, -1, 0), 12, endpoint=False, axis=1).reshape(-1, 3)
    here = limits @ ring.T
    following = np.roll(here, -1, 1)
    crossing = here / np.where((here > 0) != (following > 0), here - following, np.nan)
    points = [np.where(here[..., None] > 0, ring, np.nan), ring + crossing[..., None] * (np.roll(ring, -1, 0) - ring)]
    return np.concatenate(points, 1) @ scene_from_frames.swapaxes(1, 2)


def poles(sphere: Sphere, scene_from_frames: np.ndarray, shape: Shape) -> np.ndarray:
    """(n, 2) bool: whether each frame sees the sphere's top, and its bottom, which no outline reaches."""
    rays = np.linalg.solve(scene_from_frames, sphere.scene_from_rays)[:, None, :, 1] * [[-1], [1]]
    return (np.abs(rays[..., :2] - centre(shape) * rays[..., 2:]) < centre(shape) * rays[..., 2:]).all(-1)


def _travels(travelling: Camera, turning: Camera, middle_from_frames: np.ndarray) -> bool:
    """Whether a plane explains the frames far better than turning does, and they look at it rather than along it."""
    normals = np.linalg.solve(travelling.middle_from_rays, middle_from_frames)[:, 2] * [
        travelling.focal,
        travelling.focal,
        1,
    ]
    pitch = np.arcsin(np.median(normals[:, 2] / np.linalg.norm(normals, axis=1)))
    # Seen from above, an oblique view changes beyond recognition, so drift or a few steps must not pass for a flight.
    needed = 3 * travelling.error if pitch > np.radians(70) else min(25 * travelling.error, 0.15 + 6 * travelling.error)
    return bool(turning.error > needed and travelling.error < 0.15 and pitch > np.radians(8))


def _corner_rays(plane_from_frames: np.ndarray, shape: Shape) -> np.ndarray:
    return np.insert(corners(shape), 2, 1, axis=1) @ plane_from_frames.swapaxes(1, 2)


def _unlimited(scene_from_frames: np.ndarray) -> np.ndarray:
    return np.tile([0.0, 0.0, 1.0], (len(scene_from_frames), 1))


def _near(plane_from_frames: np.ndarray, shape: Shape, focal: float, percentile: float) -> np.ndarray:
    """The limits that stop `FARTHEST` times beyond the nearest corner of a typical frame."""
    normals = (plane_from_frames @ np.linalg.inv(unit_from_pixel(shape, focal * max(shape))))[:, 2]
    scaled = plane_from_frames / np.linalg.norm(normals, axis=1)[:, None, None]
    nearest = np.percentile(_corner_rays(scaled, shape)[..., 2].max(1), percentile)
    return scaled[:, 2] - [0, 0, nearest / FARTHEST]


def _ground(
    scene_from_frames: np.ndarray, shape: Shape, detail: float, scene_from_plane: np.ndarray, focal: float
) -> Layout:
    """The plane seen from above, at the resolution of the near edge of all but the lowest tenth of the frames."""
    plane_from_frames = np.linalg.solve(scene_from_plane, scene_from_frames)
    limits, nearest = _near(plane_from_frames, shape, focal, 50), _corner_rays(plane_from_frames, shape)[..., 2].max(1)
    finest = np.sqrt(np.linalg.det(plane_from_frames)[nearest > 0] / nearest[nearest > 0] ** 3)
    upright = scene_from_plane @ _upright(plane_from_frames, shape)
    plane = _bounded(scene_from_frames, shape, upright, limits, detail / np.percentile(finest, 10))

    # A flight that runs diagonally would leave most of the picture empty.
    points = plane.pixels(outline(scene_from_frames, shape, limits)).reshape(-1, 2)
    _, sides, degrees = cv2.minAreaRect(points[np.isfinite(points[:, 0])].astype(np.float32))
    if np.prod(sides) < 0.7 * np.prod(plane.shape):
        turned = plane.scene_from_rays @ _roll(np.radians((degrees + 45) % 90 - 45))
        plane = _bounded(scene_from_frames, shape, turned, limits, 1)
    return Layout(plane, limits)


def _plane(
    scene_from_frames: np.ndarray, shape: Shape, detail: float, scene_from_plane: np.ndarray, limits: np.ndarray
) -> Layout:
    """The plane as the camera saw it, at the resolution of a typical frame's centre."""
    plane_from_frames = np.linalg.solve(scene_from_plane, scene_from_frames)
    scale = detail / np.median(magnification(plane_from_frames, shape))
    upright = scene_from_plane @ _upright(plane_from_frames, shape)
    return Layout(_bounded(scene_from_frames, shape, upright, limits, scale), limits)


def _upright(plane_from_frames: np.ndarray, shape: Shape) -> np.ndarray:
    """`plane_from_upright`: the roll after which the frames' rows are level on average."""
    row, middle = plane_from_frames[..., 0], plane_from_frames @ np.append(centre(shape), 1)
    directions = row[:, :2] * middle[:, 2:] - middle[:, :2] * row[:, 2:]
    angles = np.arctan2(directions[:, 1], directions[:, 0])
    return _roll(np.arctan2(np.median(np.sin(angles)), np.median(np.cos(angles))))


def _roll(angle: float) -> np.ndarray:
    return cv2.Rodrigues(np.array([0.0, 0.0, angle]))[0]


def _bounded(
    scene_from_frames: np.ndarray, shape: Shape, scene_from_plane: np.ndarray, limits: np.ndarray, scale: float
) -> Plane:
    """The part of a plane that the frames show, at `scale` pixels to its unit."""
    plane = Plane((0, 0), scene_from_plane @ np.diag([1 / scale, 1 / scale, 1]))
    points = plane.pixels(outline(scene_from_frames, shape, limits)).reshape(-1, 2)
    low, high = np.nanmin(points, 0), np.nanmax(points, 0)
    return plane.window(_whole(high - low), *(low + 0.5))


def _whole(extent: np.ndarray) -> Shape:
    return max(round(extent[1]), 1), max(round(extent[0]), 1)


def _levelled(scene_from_rays: np.ndarray, scene_from_frames: np.ndarray, shape: Shape) -> np.ndarray:
    """The rays turned so that their second axis points down, which is at right angles to every frame's rows."""
    axes = np.linalg.solve(scene_from_rays, scene_from_frames @ translation(*centre(shape)))
    rows, _, views = np.moveaxis(axes / np.linalg.norm(axes, axis=1, keepdims=True), -1, 0)
    # The rows of a narrow or unsteady pan say little of its pitch, which is then taken to be small.
    roll = np.linalg.eigvalsh(rows.T @ rows / len(rows))[0] / np.radians(3) ** 2
    down = np.linalg.eigh(rows.T @ rows + min(1e-4 + roll**2, 4) * views.T @ views)[1][:, 0]
    down *= np.copysign(1, (axes[..., 1] @ down).sum())
    right = np.array([1.0, 0, 0]) - down[0] * down
    right /= np.linalg.norm(right)
    return scene_from_rays @ np.column_stack([right, down, np.cross(right, down)])


def _sphere(scene_from_frames: np.ndarray, shape: Shape, scene_from_rays: np.ndarray, scale: float) -> Sphere:
    """The longitudes and latitudes that the frames show, at about `scale` pixels to a radian."""
    unit = Sphere((0, 0), scene_from_rays, (0, 0), 1)
    angles = unit.pixels(outline(scene_from_frames, shape, _unlimited(scene_from_frames))).reshape(-1, 2)
    across, down = np.sort(angles[np.isfinite(angles[:, 0])], 0).T
    top, bottom = np.where(poles(unit, scene_from_frames, shape).any(0), [-np.pi / 2, np.pi / 2], down[[0, -1]])
    gaps = np.diff(across, append=across[0] + 2 * np.pi)
    closed = gaps.max() < 0.15 or max(-top, bottom) == np.pi / 2
    span = 2 * np.pi - (0 if closed else gaps.max())
    middle = 0.0 if closed else across[gaps.argmax()] - span / 2
    size = _whole(np.array([span, bottom - top]) * scale)
    scale = size[1] / span
    facing = scene_from_rays @ cv2.Rodrigues(np.array([0, middle, 0]))[0]
    return Sphere(size, facing, ((size[1] - 1) / 2, -top * scale - 0.5), scale)
