import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from japols_jax.geometry import homography as h
from japols_jax.imaging.resampling import resize

shapes = st.tuples(st.integers(16, 200), st.integers(16, 200))


def turned(degrees, focal=100.0, shape=(101, 101)):
    camera = h.translation(*h.centre(shape)) @ np.diag([focal, focal, 1])
    return camera @ cv2.Rodrigues(np.radians([0.0, degrees, 0.0]))[0] @ np.linalg.inv(camera)


@given(shapes, shapes)
def test_resizing_says_where_resize_puts_each_pixel(source, target):
    resized = resize(np.array(h.pixel_grid(source)), target).reshape(-1, 2)
    expected = h.transform_points(h.resizing(target, source), h.pixel_grid(target).reshape(-1, 2))
    interior = h.inside(expected, source, margin=8)
    np.testing.assert_allclose(resized[interior], expected[interior], atol=2e-3)


@given(st.floats(-170, 170), st.floats(0.01, 100), st.sampled_from([-1, 1]))
def test_normalising_undoes_any_factor(degrees, factor, sign):
    np.testing.assert_allclose(h.normalised(sign * factor * turned(degrees)), turned(degrees), atol=1e-9)


def test_what_is_behind_the_camera_is_nowhere():
    assert np.isnan(h.transform_points(turned(180), h.corners((101, 101)))).all()
    assert h.overlap(turned(180), (101, 101)) == 0
    assert h.magnification(turned(180), (101, 101)) == np.inf


@given(st.floats(-120, 120), st.floats(-120, 120))
def test_overlap_of_a_shift_is_the_shared_area(x, y):
    exact = max(1 - abs(x) / 120, 0) * max(1 - abs(y) / 90, 0)
    assert abs(h.overlap(h.translation(x, y), (90, 120)) - exact) < 0.1


@given(st.floats(-50, 50), st.floats(0.3, 3))
def test_magnification_is_the_root_of_the_change_in_area(degrees, zoom):
    matrix = np.diag([zoom, zoom, 1]) @ turned(degrees)
    origin, right, down = h.transform_points(matrix, 50 + 1e-4 * np.array([[0, 0], [1, 0], [0, 1]]))
    area = np.linalg.det([right - origin, down - origin]) / 1e-8
    np.testing.assert_allclose(h.magnification(matrix, (101, 101)), np.sqrt(area), rtol=1e-4)
