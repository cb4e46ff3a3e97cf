"""The camera where a vote of corners goes wrong, on rendered clips with exact poses."""

from functools import cache

import cv2
import numpy as np
import pytest

from japols_jax import align, panoramas, render
from japols_jax.geometry.homography import lattice, transform_points, translation
from japols_jax.imaging.resampling import resample
from japols_jax.imaging.views import views
from japols_jax.media.summary import troubles
from japols_jax.synthetic import textures
from japols_jax.tracking.overlays import OverlayFinder
from japols_jax.tracking.tracker import chain, track

HEIGHT, WIDTH = SHAPE = (180, 320)


@cache
def ground(seed, contrast=1.0):
    image = textures.dead_leaves(np.random.default_rng(seed), (360, 1000))
    return (128 + contrast * 255 * (image - image.mean())).clip(0, 255).astype(np.uint8)


def camera(count, speed=0.0, shake=0.0, seed=0):
    """Each frame's `ground_from_frame`."""
    tremor = np.random.default_rng(seed).normal(0, shake, (count, 2))
    return [translation(40 + speed * index + x, 90 + y) for index, (x, y) in enumerate(tremor)]


def film(image, path):
    return np.array([resample(image, pose, SHAPE) for pose in path])


def recorded(frames):
    return (frames + np.random.default_rng(0).integers(-2, 3, frames.shape)).clip(0, 255).astype(np.uint8)


def paste(frame, x, y, height, width, seed=9):
    """Draw a boldly textured box, which may reach beyond the frame."""
    box, place = ground(seed, 1.6)[:height, :width], translation(-x, -y)
    covered = resample(np.full((height, width), 255, np.uint8), place, SHAPE, extend=False) > 127
    frame[covered] = resample(box, place, SHAPE)[covered]


def poses_of(frames):
    return align(recorded(frames), mosaic=False).poses


def step_errors(poses, path):
    points, steps = lattice(SHAPE, 2), np.linalg.solve(path[:-1], path[1:])
    found = np.array([pose.previous_from_frame for pose in poses[1:]])
    return np.linalg.norm(transform_points(found, points) - transform_points(steps, points), axis=-1).mean(-1)


def assert_followed(frames, path, start=0):
    poses = poses_of(frames)
    assert {(pose.scene, pose.status) for pose in poses} == {(0, "ok")}
    assert step_errors(poses, path)[start:].max() < 1


@pytest.mark.parametrize(("speed", "side", "count", "shake"), [(3, 22, 40, 1), (-8, 30, 20, 0), (5, 16, 45, 2)])
def test_a_bold_crowd_on_faint_ground_is_not_the_camera(speed, side, count, shake):
    path = camera(16, shake=shake)
    frames, places = film(ground(0, 0.15), path), np.random.default_rng(1).random((count, 2)) * (WIDTH + side, HEIGHT)
    for index, (frame, pose) in enumerate(zip(frames, path, strict=True)):
        for x, y in np.add(places, (speed * index, 0)) - (pose - path[0])[:2, 2]:
            paste(frame, x % (WIDTH + side) - side, y - side / 2, side, side)
    poses = poses_of(frames)
    assert np.mean([pose.status == "ok" for pose in poses]) > 0.9 and step_errors(poses, path).max() < 1


@pytest.mark.parametrize(("pan", "walk"), [(3, 0.5), (0, 3), (0, -4)])
def test_a_near_subject_is_neither_the_camera_nor_a_scene_behind_a_border(pan, walk):
    path = camera(12, pan)
    frames = film(ground(0), path)
    for index, frame in enumerate(frames):
        paste(frame, 70 + walk * index, 25, 155, 175)
    assert_followed(frames, path)


@pytest.mark.parametrize(("speed", "shake", "border"), [(3, 0.5, 26), (0, 2.5, 25), (-2, 0, 14), (9, 1, 25)])
def test_a_fixed_border_is_not_the_scene(speed, shake, border):
    path = camera(14, speed, shake)
    frames = film(ground(0), path)
    outside = np.pad(
        np.zeros((HEIGHT - 2 * border, WIDTH - 3 * border), bool),
        [(border,) * 2, (2 * border, border)],
        constant_values=True,
    )
    frames[:, outside] = ground(1)[:HEIGHT, :WIDTH][outside]
    # Under shake it takes a few frames for the scene to move far enough to be told from the border.
    assert_followed(frames, path, 0 if speed else 3)


def test_before_a_plain_sky_the_camera_is_not_claimed_and_does_not_follow_the_subject():
    frames = np.tile(np.linspace(120, 170, HEIGHT).astype(np.uint8)[:, None, None], (12, 1, WIDTH, 3))
    for index, frame in enumerate(frames):
        paste(frame, 100 + 3 * index, 60, 50, 80)
    poses = poses_of(frames)
    assert {(pose.status, pose.reason) for pose in poses[1:]} == {("bridged", "plain")}
    assert step_errors(poses, camera(12)).max() < 0.5
    assert "too little texture" in troubles(list("abcdefghijkl"), poses)[0]


def test_a_locked_camera_is_not_jerked_round_by_traffic_on_a_faint_road():
    frames = film(ground(0, 0.15), camera(12))
    for index, frame in enumerate(frames):
        for lane in range(4):
            for car in range(2):
                paste(frame, 15 + 80 * lane, 17 * index - 75 * car - 130 + 20 * lane, 45, 50)
    poses = poses_of(frames)
    assert step_errors(poses, camera(12)).max() < 1


def test_a_dim_pan_is_measured():
    path = camera(12, 3, 0.5)
    assert_followed(film(ground(0, 0.1), path), path)


def overlay_of(frames):
    finder = OverlayFinder()
    for frame in track(views(recorded(frames), 240)):
        finder.watch(frame)
    return finder.overlay() > 0


@pytest.mark.parametrize(("speed", "shake", "corner"), [(4, 0, (10, 25)), (0, 4, (10, 25)), (4, 0, (90, 65))])
def test_a_caption_and_dirt_are_found_in_a_pan_and_under_shake(speed, shake, corner):
    text, dirt = np.zeros(SHAPE, np.uint8), np.zeros(SHAPE, np.float32)
    cv2.putText(text, "CAM 2 YARD", corner, cv2.FONT_HERSHEY_SIMPLEX, 0.7, 255, 2)
    dirt = cv2.GaussianBlur(cv2.circle(dirt, (200, 110), 5, 0.8, -1), (0, 0), 1.5)
    frames = (film(ground(0, 0.6), camera(30, speed, shake)) * (1 - dirt[..., None])).astype(np.uint8)
    frames[:, text > 0] = 255
    found, fixed = overlay_of(frames), (text > 0) | (dirt > 0.3)
    assert found[text > 0].mean() > 0.95 and found[dirt > 0.3].mean() > 0.95
    assert not found[cv2.dilate(fixed.view(np.uint8), None, iterations=15) == 0].any()


def test_a_followed_subject_is_no_overlay():
    assert not overlay_of(render("follow", frames=24, shape=SHAPE, degrees=20).frames).any()


@pytest.mark.parametrize(("speed", "banner"), [(0, 0), (0, 45), (3, 45), (0, 80)])
def test_a_cut_is_found_between_alike_shots_and_under_a_banner(speed, banner):
    frames = np.concatenate(
        [film(ground(seed).mean(-1, keepdims=True).repeat(3, -1), camera(8, speed)) for seed in (0, 1)]
    )
    frames[:, HEIGHT - banner :] = ground(2, 1.6)[:banner, :WIDTH]
    assert [pose.scene for pose in poses_of(frames)] == [0] * 8 + [1] * 8


def dissolve(length, speeds, pure=10):
    count = 2 * pure + length
    first, second = (film(ground(seed), camera(count, speed, 0.3, seed)) for seed, speed in enumerate(speeds))
    share = ((np.arange(count) - pure + 1) / (length + 1)).clip(0, 1)[:, None, None, None]
    return np.rint(first * (1 - share) + second * share), share.ravel()


@pytest.mark.parametrize(("length", "speeds"), [(12, (0, 0)), (6, (2, -1)), (30, (1, 2))])
def test_a_dissolve_starts_a_new_scene_and_its_blends_belong_to_neither(length, speeds):
    frames, shares = dissolve(length, speeds)
    poses = poses_of(frames)
    assert poses[-1].scene == 1 and sum(pose.status == "lost" for pose in poses) <= length + 6
    for pose, share in zip(poses, shares, strict=True):
        assert pose.reason == "dissolve" or abs(share - pose.scene) < 0.1


def test_an_object_that_comes_to_fill_most_of_the_picture_is_no_dissolve():
    frames = film(ground(0), camera(36))
    for index, frame in enumerate(frames):
        paste(frame, max(WIDTH - 12 * index, 60), 0, HEIGHT, WIDTH)
    assert {pose.scene for pose in poses_of(frames)} == {0}


def test_a_networks_chain_starts_again_at_a_cut():
    frames = np.concatenate([film(ground(seed), camera(6, 2)) for seed in (0, 1)])
    poses = [
        frame.pose
        for frame in chain(
            views(frames, 240), lambda shot: (translation(2 * bool(index), 0) for index, _ in enumerate(shot))
        )
    ]
    assert [(pose.scene, pose.scene_from_frame[0, 2]) for pose in poses] == [
        (scene, 2 * index) for scene in (0, 1) for index in range(6)
    ]


@pytest.mark.parametrize(("count", "shared", "contrast"), [(2, 0.8, 1), (2, 0.3, 0.2), (3, 0.3, 1)])
def test_photographs_align(count, shared, contrast):
    path = camera(count, (1 - shared) * WIDTH, 5)
    assert_followed(film(ground(0, contrast), path), path)


def test_two_photographs_make_a_mosaic():
    (mosaic,) = panoramas(align(film(ground(0), camera(2, 0.7 * WIDTH))))
    assert mosaic.image.shape[1] == pytest.approx(1.7 * WIDTH, abs=6)
