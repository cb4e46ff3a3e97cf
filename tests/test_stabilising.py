from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from japols_jax.geometry.homography import centre, corners, inside, transform_points
from japols_jax.rendering.stabilising import describe_crop, kept_widths, steadied, steady_views
from japols_jax.results import Pose

SHAPE = (180, 320)
LENS = np.array([[300, 0, 159.5], [0, 300, 89.5], [0, 0, 1]])


def camera(frames, degrees, shake, seed=0, scene=0, sway=0):
    """Poses of a camera that turns steadily through `degrees`, shaking by `shake` degrees."""
    angles = np.random.default_rng(seed).normal(0, shake, (frames, 3)) + sway
    angles[:, 0] += np.linspace(0, degrees, frames)
    path = LENS @ Rotation.from_euler("YXZ", angles, degrees=True).as_matrix() @ np.linalg.inv(LENS)
    steps = [None, *np.linalg.solve(path[:-1], path[1:])]
    return [Pose(scene, "ok", step, place) for step, place in zip(steps, path, strict=True)]


def shake_left(poses, views):
    """How much the picture's centre changes its speed from frame to frame, in pixels."""
    path = np.array([pose.scene_from_frame for pose in poses]) @ views
    speeds = transform_points(np.linalg.solve(path[:-1], path[1:]), centre(SHAPE)[None])[:, 0]
    return np.linalg.norm(np.diff(speeds, axis=0), axis=1).mean()


@pytest.mark.parametrize("degrees", [0, 400])
def test_shake_is_removed_even_through_a_full_turn(degrees):
    poses = camera(300, degrees, 0.4)
    assert shake_left(poses, steady_views(poses, SHAPE, 25)) < 0.03 * shake_left(poses, np.eye(3))


def test_a_steady_pan_is_left_alone_and_uncropped():
    np.testing.assert_allclose(steady_views(camera(60, 90, 0), SHAPE, 25), np.tile(np.eye(3), (60, 1, 1)), atol=1e-6)


@given(st.integers(1, 40), st.floats(0, 8), st.integers(0, 100), st.floats(0, 0.5), st.floats(0.05, 60))
def test_no_border_shows_and_the_crop_is_limited_however_wild_the_shake(frames, shake, seed, most_crop, smoothing):
    views = steady_views(camera(frames, 30, shake, seed), SHAPE, 25, most_crop=most_crop, smoothing=smoothing)
    assert inside(transform_points(views, corners(SHAPE)), SHAPE, margin=-0.01).all()
    assert kept_widths(views, SHAPE).min() > 1 - most_crop - 1e-4


def test_the_crop_follows_the_shake_slowly():
    poses = camera(600, 0, np.where(np.arange(600) < 100, 0.5, 0.02)[:, None])
    kept = kept_widths(steady_views(poses, SHAPE, 25), SHAPE)
    assert kept[:100].max() < 0.96 and kept[400:].min() > 0.98
    assert np.abs(np.diff(kept)).max() < 0.004


def test_a_sway_too_wide_for_the_crop_is_followed_smoothly():
    sway = np.outer(4 * np.sin(np.arange(200) / 8), [1, 0, 0])
    poses = camera(200, 0, 0.1, sway=sway)
    assert shake_left(poses, steady_views(poses, SHAPE, 25, most_crop=0.06)) < 0.2 * shake_left(poses, np.eye(3))


def test_more_smoothing_leaves_less_of_a_sway():
    poses = camera(200, 0, 0, sway=np.outer(np.sin(np.arange(200) / 8), [1, 0, 0]))
    light, strong = (shake_left(poses, steady_views(poses, SHAPE, 25, smoothing=seconds)) for seconds in (0.1, 1))
    assert strong < 0.5 * light


def test_the_crop_is_described_as_it_is():
    views = np.array([np.diag([0.9, 0.9, 1]), np.diag([0.8, 0.8, 1])])
    assert describe_crop(views, SHAPE) == "Stabilising crops 15.0% of the width on average, and at most 20.0%."


def test_smoothing_stops_at_cuts_and_lost_frames():
    first, second = camera(30, 40, 0), camera(30, -40, 0, scene=1)
    poses = [*first, *second, Pose(1, "lost", None, None), *(replace(pose, scene=1) for pose in first)]
    assert np.abs(steady_views(poses, SHAPE, 25) - np.eye(3)).max() < 1e-6


def test_lock_holds_the_chosen_frames_view():
    poses = camera(20, 0, 0.5)
    views = steady_views(poses, SHAPE, 25, lock=7)
    path = np.array([pose.scene_from_frame for pose in poses]) @ views
    np.testing.assert_allclose(path, np.broadcast_to(path[7], path.shape), atol=1e-9)
    np.testing.assert_allclose(transform_points(views[7], centre(SHAPE)[None])[0], centre(SHAPE))
    assert inside(transform_points(views, corners(SHAPE)), SHAPE, margin=-0.5).all()


def test_a_view_between_the_pixels_keeps_the_pictures_detail():
    def waves(shift):
        x = np.arange(SHAPE[1]) + shift
        return np.broadcast_to(np.rint(128 + 100 * np.sin(x)).astype(np.uint8)[:, None], (*SHAPE, 3))

    view = np.array([[1, 0, 0.25], [0, 1, 0], [0, 0, 1]])
    assert np.abs(steadied(waves(0).copy(), view) - waves(0.25).astype(int))[:, 2:-2].max() <= 4  # bilinear: 9


def test_a_locked_view_is_black_where_the_camera_looks_away():
    white = np.full((*SHAPE, 3), 255, np.uint8)
    lit = [steadied(white, view).mean() / 255 for view in steady_views(camera(7, 180, 0), SHAPE, 25, lock=0)]
    assert lit[0] == 1 and 0.2 < lit[1] < 0.7 and lit[3:] == [0, 0, 0, 0]
