import numpy as np
import pytest
from scenes import SHAPE, flight, pan

from japols_jax.geometry.homography import centre, corners, inside, lattice, magnification
from japols_jax.rendering.surfaces import lay_out


def laid_out(world_from_frames, projection="auto"):
    """The surface, and a function from the world's homogeneous points to its pixels. It sees only the homographies."""
    scene_from_world = np.linalg.inv(world_from_frames[0])
    surface = lay_out(scene_from_world @ world_from_frames, SHAPE, 1, projection).surface
    return surface, lambda points: surface.pixels(np.asarray(points, float) @ scene_from_world.T)


@pytest.mark.parametrize(
    ("pitch", "focal", "length"), [(85, 0.6, 12), (60, 1.3, 2), (40, 0.6, 2), (40, 1, 20), (15, 0.9, 6)]
)
def test_a_flight_is_seen_from_above_without_taper(pitch, focal, length):
    poses = flight(pitch, focal=focal, length=length)
    surface, pixels = laid_out(poses)
    assert surface.name == "plane"
    sides = []
    for x, y, w in poses[[0, -1]] @ [*centre(SHAPE), 1]:
        origin, *ends = pixels(np.array([x / w, y / w, 1]) + np.array([[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0]]))
        sides.append([complex(*(end - origin)) for end in ends])
    np.testing.assert_allclose(np.array(sides) / sides[0][0], [[1, 1j], [1, 1j]], atol=0.01)


@pytest.mark.parametrize("pitch", [85, 40, 15])
def test_a_flight_has_its_frames_best_resolution_and_stops_short_of_the_horizon(pitch):
    poses = flight(pitch, length=4, wobble=0.2)
    surface, pixels = laid_out(poses)
    near = np.array([[99.5, 119, 1], [100.5, 119, 1], [99.5, 118, 1]]) @ poses[15].T
    assert 0.95 < np.sqrt(abs(np.linalg.det(pixels(near)[1:] - pixels(near)[0]))) < 1.1
    assert np.prod(surface.shape) < 80 * np.prod(SHAPE)


def test_a_diagonal_strip_is_turned_to_save_pixels():
    poses = np.array([[[1, 0, shift], [0, 1, 0.7 * shift], [0, 0, 1]] for shift in np.linspace(0, 3000, 60)])
    assert np.prod(laid_out(poses)[0].shape) < 0.15 * 3000 * 2100


@pytest.mark.parametrize(("degrees", "pitch", "zoom"), [(120, 0, 1), (120, -25, 1), (200, 20, 2), (400, -10, 1)])
def test_a_wide_pan_gets_a_sphere_with_a_level_horizon(degrees, pitch, zoom):
    surface, pixels = laid_out(pan(degrees, pitch=pitch, roll=0.5, zoom=zoom))
    yaws = np.radians(np.linspace(0, degrees, 20))
    horizon = pixels(np.column_stack([np.sin(yaws), 0 * yaws, np.cos(yaws)]))
    assert surface.name == "sphere"
    assert np.ptp(horizon[:, 1]) < np.radians(1) * surface.pixels_per_radian


@pytest.mark.parametrize(("degrees", "zoom"), [(0, 1), (0, 3), (25, 1)])
def test_a_narrow_pan_or_a_zoom_stays_as_the_camera_saw_it(degrees, zoom):
    poses = pan(degrees, pitch=-30, zoom=zoom, frames=31)
    surface, _ = laid_out(poses)
    pixels_from_middle = np.linalg.solve(poses[0] @ surface.scene_from_rays, poses[15])
    np.testing.assert_allclose((pixels_from_middle / pixels_from_middle[2, 2])[:2, :2], np.eye(2), atol=0.04)
    assert magnification(pixels_from_middle, SHAPE) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("projection", ["auto", "plane", "sphere"])
@pytest.mark.parametrize("poses", [pan(0, frames=1), pan(30), pan(360), pan(360, pitch=80), flight(50)])
def test_every_projection_suits_every_camera(poses, projection):
    surface, pixels = laid_out(poses, projection)
    assert projection in ("auto", surface.name)
    assert np.prod(surface.shape) < 150 * np.prod(SHAPE)
    shown = np.vstack([lattice(SHAPE), corners(SHAPE)]) if surface.name == "sphere" else centre(SHAPE)[None]
    assert inside(pixels(np.insert(shown, 2, 1, axis=1) @ poses[len(poses) // 2].T), surface.shape, -1).all()
