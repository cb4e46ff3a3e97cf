import numpy as np
import pytest

from japols_jax import Panorama, Pose
from japols_jax.geometry.projections import Plane, Sphere
from japols_jax.synthetic.camera import lens, rotation

LENS = lens((180, 320), 300)
SURFACES = [
    Plane((400, 900), np.array([[0.9, 0.1, -300], [0, 1.1, -90], [1e-4, 0, 1]])),
    Sphere((300, 1885), LENS, (942, 150), 300),
]
POINTS = np.array([[0, 0], [319, 20], [159.5, 89.5]])


def picture(surface):
    return Panorama(np.zeros((*surface.shape, 3), np.uint8), np.ones(surface.shape, bool), np.zeros((0, 2)), surface)


def turned(yaw):
    return Pose(0, "ok", None, LENS @ rotation(yaw) @ np.linalg.inv(LENS))


@pytest.mark.parametrize("surface", SURFACES)
def test_points_go_into_the_picture_and_back(surface):
    panorama, pose = picture(surface), turned(0.4)
    np.testing.assert_allclose(panorama.to_frame(panorama.from_frame(POINTS, pose), pose), POINTS, atol=1e-9)


def test_a_turn_is_a_shift_along_the_sphere_even_behind_the_reference_frame():
    np.testing.assert_allclose(picture(SURFACES[1]).from_frame(POINTS[2], turned(3)), [942 + 900, 150])


@pytest.mark.parametrize("surface", SURFACES)
def test_points_are_nan_for_a_lost_frame_and_behind_the_camera(surface):
    panorama, lost = picture(surface), Pose(0, "lost", None, None)
    assert np.isnan([panorama.from_frame(POINTS, lost), panorama.to_frame(POINTS, lost)]).all()
    assert np.isnan(panorama.to_frame(panorama.from_frame(POINTS, turned(0)), turned(3))).all()


@pytest.mark.parametrize("surface", SURFACES)
def test_a_window_shows_the_same_places(surface):
    points = np.insert(POINTS, 2, 1, axis=1)
    np.testing.assert_allclose(surface.window((9, 9), 40, 7, 2).pixels(points), (surface.pixels(points) - [40, 7]) / 2)
