import cv2
import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.ndimage import gaussian_filter
from scipy.special import huber

from japols_jax.alignment.joint import align_jointly
from japols_jax.alignment.loss import alignment_loss
from japols_jax.config import JointConfig
from japols_jax.errors import InputError
from japols_jax.geometry.homography import corners, magnification, transform_points, translation
from japols_jax.imaging.resampling import resample

SIZE, COUNT = (120, 160), 6
CORNERS = corners(SIZE)


def texture(shape, seed=0):
    random = np.random.default_rng(seed)
    image = sum(blur * gaussian_filter(random.normal(size=shape), blur) for blur in (1.5, 4, 10))
    return (0.5 + 0.12 * image / image.std()).clip(0, 1).astype(np.float32)


SCENE = texture((420, 1000))


def planted(start=None, error=3.0, perspective=False, seed=0):
    """Grey frames, their true poses, and a start that misses each frame's corners by 2/3 of `error` to all of it."""
    random = np.random.default_rng(seed)
    if start is None:
        start = np.stack([translation(*random.uniform(40, 80, 2)) for _ in range(COUNT)])
    angles = random.uniform(0, 2 * np.pi, (len(start), 4, 1))
    shifts = np.concatenate([np.cos(angles), np.sin(angles)], -1) * error * random.uniform(2 / 3, 1, angles.shape)
    if not perspective:
        shifts[:, 3] = shifts[:, 0] - shifts[:, 1] + shifts[:, 2]
    truth = start @ [cv2.getPerspectiveTransform(np.float32(CORNERS), np.float32(CORNERS + s)) for s in shifts]
    return np.stack([resample(SCENE, pose, SIZE) for pose in truth])[..., None], truth, start


def miss(found, truth):
    """The greatest error at a corner, in pixels, of each frame's pose relative to the one before it."""
    steps = [transform_points(np.linalg.inv(poses[:-1]) @ poses[1:], CORNERS) for poses in (found, truth)]
    return np.linalg.norm(steps[0] - steps[1], axis=-1).max()


@pytest.mark.parametrize("most_kept", [0, 1000])
def test_loss_matches_its_formula(most_kept, monkeypatch):
    monkeypatch.setattr("japols_jax.alignment.loss._MOST_KEPT", most_kept)
    random = np.random.default_rng(0)
    frames, weights = 0.1 * random.random((2, 4, 6, 3)), random.random((2, 4, 6))
    placed, masks = np.zeros((2, 5, 8, 3)), np.zeros((2, 5, 8, 1))
    placed[0, :4, :6], placed[1, 1:, 2:] = frames
    masks[0, :4, :6, 0], masks[1, 1:, 2:, 0] = weights
    mean = (masks * placed).sum(0) / np.maximum(masks.sum(0), 1e-9)
    expected = (masks * huber(0.025, placed - mean)).sum() / (3 * masks.sum())
    poses, tangents = np.stack([np.eye(3), translation(2, 1)]), np.array([[0, 1, 9, -1, 0, 9], [0.1, 0, 0, 0, 0, 0]])
    loss = jax.jit(lambda: alignment_loss.__wrapped__(frames, poses, (5, 8), weights=weights, tangents=tangents))()
    assert loss == pytest.approx(expected + 0.01 * 0.1**2 / 2, rel=1e-4)


def test_loss_gradient_matches_finite_differences():
    frames, truth, _ = planted()
    frames, poses = frames[:3, :30, :40].astype(np.float64), translation(-50, -50) @ truth[:3] @ translation(0.4, 0.2)
    poses[1] = poses[1] @ translation(1.3, -0.8)
    with jax.enable_x64(True):
        check_grads(lambda poses: alignment_loss(frames, poses, (64, 72)), (poses,), 1, ["rev"], 1e-7, 1e-4, 1e-9)


@pytest.mark.parametrize("group", ["aff2", "sl3"])
def test_planted_errors_are_recovered_and_the_scene_stays_put(group):
    frames, truth, start = planted()
    result = align_jointly(frames, start, config=JointConfig(group))
    assert miss(start, truth) > 3
    assert miss(result.scene_from_frame, truth) < 0.1
    drift = transform_points(result.scene_from_frame, CORNERS) - transform_points(start, CORNERS)
    assert np.abs(drift.mean((0, 1))).max() < 0.2
    assert magnification(result.scene_from_frame, SIZE).mean() == pytest.approx(1, abs=0.002)


def test_the_reported_loss_is_the_dense_one_and_has_fallen():
    frames, _, start = planted()
    result = align_jointly(frames, start, shape=(180, 220))
    assert result.loss == pytest.approx(alignment_loss(frames, result.scene_from_frame, (180, 220)))
    assert result.loss < 0.02 * alignment_loss(frames, start, (180, 220))


def test_only_homographies_recover_perspective():
    frames, truth, start = planted(perspective=True)
    assert miss(align_jointly(frames, start).scene_from_frame, truth) < 0.1
    affine = align_jointly(frames, start, config=JointConfig("aff2")).scene_from_frame
    assert miss(affine, truth) > 0.5
    np.testing.assert_allclose(affine[:, 2], start[:, 2], atol=1e-12)


def test_foreground_exposure_and_noise_do_not_pull_colour_frames():
    frames, truth, start = planted()
    random = np.random.default_rng(1)
    for index, frame in enumerate(frames):
        frame[30:90, 15 * index + 10 : 15 * index + 60, 0] = 2 * texture((60, 50), seed=5) - 0.5
        frame[:] = frame * random.uniform(0.7, 1.2) + random.uniform(-0.08, 0.08) + random.normal(0, 0.005, frame.shape)
    colour = (255 * frames.clip(0, 1) * [1, 0.9, 0.8]).astype(np.uint8)
    assert miss(align_jointly(colour, start, config=JointConfig("aff2")).scene_from_frame, truth) < 0.15


def test_weights_hide_a_foreground_that_outvotes_the_scene_and_padding_is_untouched():
    frames, truth, start = planted()
    weights = np.ones(frames.shape[:3], np.float32)
    frames[:, 15:105, 20:140, 0] = [resample(SCENE[200:], pose, SIZE)[15:105, 20:140] for pose in start]
    weights[:, 10:110, 15:145] = 0
    weights[4], frames[5], start[5] = 0, 0, np.nan
    found = align_jointly(frames, start, weights=weights, config=JointConfig("aff2")).scene_from_frame
    assert miss(found[:4], truth[:4]) < 0.5 < 2 < miss(align_jointly(frames, start).scene_from_frame[:4], truth[:4])
    np.testing.assert_array_equal(found[4:], start[4:])


def test_the_anchor_stays_exactly_put_in_a_scene_at_negative_coordinates():
    frames, truth, start = planted()
    start = translation(-3000, -500) @ start
    result = align_jointly(frames, start, config=JointConfig(anchor=2))
    np.testing.assert_array_equal(result.scene_from_frame[2], start[2])
    assert miss(result.scene_from_frame, truth) < 0.1
    assert 0 < result.loss < 1e-5


def test_turned_and_zoomed_frames():
    about_centre = [cv2.getRotationMatrix2D((80, 60), 60 * index, 0.8 + 0.1 * index) for index in range(COUNT)]
    frames, truth, start = planted(translation(130, 150) @ [np.vstack([rows, [0, 0, 1]]) for rows in about_centre])
    assert miss(align_jointly(frames, start, config=JointConfig("aff2")).scene_from_frame, truth) < 0.1


def test_a_long_pan_from_rigid_poses_does_not_shrink():
    frames, truth, start = planted(np.stack([translation(30 + 20 * index, 90) for index in range(36)]), error=5)
    found = align_jointly(frames, start, config=JointConfig("aff2", "se2")).scene_from_frame
    assert miss(found, truth) < 0.4
    assert magnification(found, SIZE).mean() == pytest.approx(1, abs=0.005)


def test_only_the_se2_regulariser_resists_a_stretch():
    faint = 0.5 + (SCENE - 0.5) / 20
    start = np.stack([translation(50, 50)] * COUNT)
    truth = start @ [np.diag([1 + 0.02 * (index % 2), 1, 1]) for index in range(COUNT)]
    frames = np.stack([resample(faint, pose, SIZE) for pose in truth])[..., None]
    free, held = (align_jointly(frames, start, config=JointConfig("aff2", name)) for name in ("none", "se2"))
    assert miss(free.scene_from_frame, truth) < 0.1 < 0.5 < miss(held.scene_from_frame, truth)


def test_frames_with_nothing_to_go_by_keep_their_start():
    frames, truth, start = planted()
    apart = start @ [translation(500 * index, 0) for index in range(COUNT)]
    np.testing.assert_array_equal(align_jointly(frames, apart).scene_from_frame, apart)
    np.testing.assert_allclose(align_jointly(np.full_like(frames, 0.4), start).scene_from_frame, start, atol=1e-3)
    frames[5] = 0.9
    found = align_jointly(frames, start).scene_from_frame
    assert miss(found[:5], truth[:5]) < 0.1
    np.testing.assert_array_equal(found[5], start[5])


def test_one_frame_is_brought_in_line_and_an_unrelated_one_disturbs_no_other():
    frames, truth, start = planted()
    start[1:] = truth[1:]
    frames[5, ..., 0] = texture(SIZE, seed=9)
    assert miss(align_jointly(frames, start).scene_from_frame[:5], truth[:5]) < 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frames": np.ones((2, 8, 8))}, "frames must have shape"),
        ({"frames": np.ones((2, 8, 8, 4))}, "1 or 3 channels"),
        ({"frames": np.full((2, 8, 8, 1), 255.0)}, r"floats in \[0, 1\]"),
        ({"scene_from_frame": np.eye(3)}, "scene_from_frame must have shape"),
        ({"scene_from_frame": np.zeros((2, 3, 3))}, "invertible"),
        ({"weights": np.full((2, 8, 8), 255)}, "weights must lie"),
        ({"config": JointConfig(anchor=2)}, "anchor"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        align_jointly(**{"frames": np.ones((2, 8, 8, 1)), "scene_from_frame": [np.eye(3)] * 2} | change)


def by_stn(frames, start, **settings):
    config = JointConfig("aff2", **{"regulariser": "se2", "stn_steps": 300, "stn_lines": 40} | settings, solver="stn")
    return align_jointly(frames, start, config=config)


def test_the_stn_recovers_planted_errors_and_leaves_padding_and_the_anchor():
    frames, truth, start = planted()
    padded, start = np.concatenate([frames, 0 * frames[:1]]), np.concatenate([start, start[:1]])
    result = by_stn(padded, start, regulariser="none", stn_gain=0.1, anchor=2)
    assert miss(start[:-1], truth) > 3 and miss(result.scene_from_frame[:-1], truth) < 0.7
    np.testing.assert_array_equal(result.scene_from_frame[[2, -1]], start[[2, -1]])
    assert result.converged and result.loss < 0.2 * alignment_loss(frames, start[:-1], (210, 250))


def test_the_regulariser_keeps_the_stn_from_collapsing():
    frames, _, start = planted()
    np.testing.assert_allclose(magnification(by_stn(frames, start, stn_gain=10).scene_from_frame, SIZE), 1, atol=0.2)
    with pytest.raises(InputError, match="collapsed"):
        by_stn(frames, start, regulariser="none", stn_gain=10)


def test_the_stn_refuses_what_it_cannot_do():
    with pytest.raises(ValueError, match="expected group aff2"):
        JointConfig(solver="stn")
    frames, _, start = planted()
    with pytest.raises(InputError, match="too far apart"):
        by_stn(frames, np.concatenate([start[1:], [translation(1e5, 1e5)]]))
