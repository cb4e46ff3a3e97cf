"""The camera's motion as `align` measures it, against the renderer's exact poses."""

from itertools import pairwise

import cv2
import numpy as np
import pytest

from japols_jax import PRESETS, InputError, align, override, panoramas, read_clip, render
from japols_jax.geometry.homography import centre, corners, normalised, pixel_grid, transform_points, translation
from japols_jax.media.tables import read_pairs
from japols_jax.metrics import landmark_scores
from japols_jax.synthetic.flights import render_flight
from japols_jax.tracking.loops import adjust
from japols_jax.tracking.poses import FramePose

SHAPE = (180, 320)


def poses_of(frames, **settings):
    return align(frames, override(PRESETS["default"], settings), mosaic=False).poses


def miss(found, truth):
    """The largest error at a frame's corner, in that frame's pixels."""
    return np.abs(transform_points(np.linalg.solve(truth, found), corners(SHAPE)) - corners(SHAPE)).max()


def worst_miss(poses, truth):
    return max(miss(pose.scene_from_frame, exact) for pose, exact in zip(poses, truth, strict=True))


@pytest.mark.parametrize(
    ("kind", "pixels"), [("jitter", 0.3), ("zoom", 1.5), ("still", 0.2), ("follow", 3), ("pan", 3)]
)
def test_the_path_is_the_backgrounds(kind, pixels):
    clip = render(kind, frames=40, shape=SHAPE)
    poses = poses_of(clip.frames)
    assert {(pose.scene, pose.status, pose.planar) for pose in poses} == {(0, "ok", True)}
    assert worst_miss(poses, clip.scene_from_frame) < pixels
    assert poses[0].previous_from_frame is None
    for before, after in pairwise(poses):
        np.testing.assert_allclose(
            before.scene_from_frame @ after.previous_from_frame, after.scene_from_frame, atol=1e-6
        )


def test_a_full_turn_closes():
    clip = render("circle", frames=120, shape=SHAPE)
    closed, chained = poses_of(clip.frames), poses_of(clip.frames, **{"alignment.close_loops": False})
    assert min(pose.scene_from_frame[2, 2] for pose in closed) < -0.5
    np.testing.assert_allclose([np.linalg.det(pose.scene_from_frame) for pose in closed], 1)
    errors = [miss(poses[-1].scene_from_frame, clip.scene_from_frame[-1]) for poses in (closed, chained)]
    assert errors[0] < min(1, errors[1])


@pytest.mark.parametrize("count", [18, 90])
def test_adjusting_exact_measurements_finds_the_poses(count):
    rng, camera = np.random.default_rng(0), translation(*centre(SHAPE)) @ np.diag([300, 300, 1])
    turns = [cv2.Rodrigues(np.radians([0.0, 360 / count * step, 0.0]))[0] for step in range(count)]
    truth = camera @ np.array(turns) @ np.linalg.inv(camera)
    edges = [(i, (i + 1) % count, np.linalg.solve(truth[i], truth[(i + 1) % count]), 0.1) for i in range(count)]
    start = normalised(truth @ [np.eye(3), *(translation(*rng.normal(0, 8, 2)) for _ in range(count - 1))])
    assert max(map(miss, adjust(start, edges, SHAPE), truth)) < 1e-4


def test_slow_traffic_does_not_drag_the_camera():
    flight = render_flight(1, frames=61, shape=(360, 640))
    steps = {index: pose.previous_from_frame for index, pose in enumerate(poses_of(flight.frames))}
    assert landmark_scores(steps, flight.landmarks)["mace"] < 0.3


@pytest.mark.parametrize("method", ["direct", "cnn", "lstm"])
def test_each_method_gives_a_path_and_a_mosaic(method):
    flight = render_flight(2, frames=16, shape=SHAPE)
    alignment = align(flight.frames, method=method)
    assert worst_miss(alignment.poses, flight.scene_from_frame) < (0.5 if method == "direct" else 3)
    (mosaic,) = panoramas(alignment)
    assert mosaic.image.any(-1).sum() > SHAPE[0] * SHAPE[1]


def test_driving_forward_is_reported_as_fitting_no_homography():
    wall = cv2.GaussianBlur(np.random.default_rng(0).uniform(-300, 555, (512, 512, 3)), (0, 0), 3).clip(0, 255)
    x, y = np.moveaxis(pixel_grid(SHAPE) - centre(SHAPE), -1, 0)
    depth = 200 / np.maximum(np.abs(x), 1.5 * np.abs(y))
    round_the_tunnel = (80 * depth * (x - 1.5 * y) / 200).astype(np.float32)
    along = ((60 * (depth + 0.05 * step)).astype(np.float32) for step in range(20))
    frames = [
        cv2.remap(wall, z, round_the_tunnel, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP) / 255.01 for z in along
    ]
    assert np.mean([not pose.planar for pose in poses_of(frames)]) > 0.4


def test_a_cut_starts_a_new_scene():
    first, second = render("jitter", frames=8, shape=SHAPE).frames, render_flight(0, frames=8, shape=SHAPE).frames
    poses = poses_of([*first, *second])
    assert [pose.scene for pose in poses] == [0] * 8 + [1] * 8
    assert poses[8].previous_from_frame is None
    np.testing.assert_allclose(poses[8].scene_from_frame, np.eye(3), atol=1e-9)


def test_a_whip_pan_is_no_cut():
    clip = render("pan", frames=90, shape=SHAPE)
    frames = [*clip.frames[:8], *(cv2.blur(frame, (61, 1)) for frame in clip.frames[14:70:11]), *clip.frames[76:]]
    poses = poses_of(frames)
    assert {pose.scene for pose in poses} == {0}
    assert {pose.status for pose in poses[:8] + poses[-8:]} == {"ok"}


def test_blank_frames_are_bridged_between_neighbours_and_otherwise_lost():
    clip = render("pan", frames=30, shape=SHAPE, degrees=20)
    frames = clip.frames.copy()
    frames[[0, 1, 14, 15, 16, 29]] = 0
    poses = poses_of(frames)
    assert [pose.status for pose in poses] == ["lost"] * 2 + ["ok"] * 12 + ["bridged"] * 3 + ["ok"] * 12 + ["lost"]
    assert poses[0].scene_from_frame is None
    assert miss(poses[15].scene_from_frame, np.linalg.solve(*clip.scene_from_frame[[2, 15]])) < 4


@pytest.mark.parametrize("frames", [np.zeros((9, *SHAPE, 3)), np.random.default_rng(0).random((9, *SHAPE, 3))])
def test_footage_with_nothing_to_follow_is_refused(frames):
    with pytest.raises(InputError, match="no two frames"):
        poses_of(frames)


def test_real_cuts_are_found_exactly(data):
    scenes = [pose.scene for pose in poses_of(read_clip(data / "clips" / "cuts.mp4"))]
    assert (np.flatnonzero(np.diff(scenes)) + 1).tolist() == [30, 76, 137, 187, 242]


@pytest.mark.parametrize(("flight", "mace"), [("city-rough", 0.65), ("real-lawn", 0.89)])
def test_real_flights_do_not_drift(data, flight, mace):
    folder = data / "aerial" / flight
    steps = {index: pose.previous_from_frame for index, pose in enumerate(poses_of(read_clip(folder / "video.mp4")))}
    assert landmark_scores(steps, read_pairs(folder / "landmarks.pairs"))["mace"] < mace


@pytest.mark.parametrize(("doubtful", "shift"), [(False, 5), (True, 6)])
def test_a_charts_offset_never_enters_the_cameras_path(doubtful, shift):
    measured = FramePose(0, "ok", translation(5, 0), doubtful=doubtful)
    pose = measured.realigned(translation(25, 0), False).refined(translation(26, 0), False)
    np.testing.assert_allclose(pose.scene_from_frame, translation(shift, 0))
    np.testing.assert_allclose(pose.in_chart, translation(26, 0))
