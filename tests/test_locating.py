"""Placing and separating footage that a model has not seen, against rendered truth."""

from functools import cache
from itertools import count as forever
from itertools import islice

import cv2
import numpy as np
import pytest

from japols_jax import Config, InputError, fit, override, read_clip, render, separate
from japols_jax.geometry.homography import corners, coverage, resizing, transform_points, translation
from japols_jax.imaging.views import views
from japols_jax.metrics import count, mask_scores
from japols_jax.motion.measuring import CARRY, FAR
from japols_jax.runtime.threads import AHEAD, CORES
from japols_jax.segmentation.objects.stage import LOOK_AHEAD
from japols_jax.tracking.relocalisation.placing import locate

SHAPE = (180, 320)


@cache
def clip_of(kind, frames, **options):
    return render(kind, frames=frames, shape=SHAPE, **options)


@cache
def pan():
    """A model of a pan's even frames, the odd frames, and their true poses."""
    clip = clip_of("pan", 48, degrees=50)
    return fit(clip.frames[::2]), clip.frames[1::2], clip.scene_from_frame[1::2]


def poses_of(model, frames, ignore=None, **settings):
    config = override(model.config, {f"locating.{name}": value for name, value in settings.items()})
    return [tracked.pose for tracked in locate(model, views(frames, min(model.shape), ignore), config)]


def miss(scene_from_frame, truth, shape=SHAPE):
    """The furthest that a corner is from its true place, in the frame's pixels."""
    return np.abs(transform_points(np.linalg.solve(truth, scene_from_frame), corners(shape)) - corners(shape)).max()


@pytest.mark.parametrize("method", ["keyframes", "mean-image"])
def test_video_is_placed_as_one_take(method):
    model, frames, truth = pan()
    poses = poses_of(model, frames[:10], method=method)
    assert max(miss(found.scene_from_frame, pose) for found, pose in zip(poses, truth, strict=False)) < 1.5
    assert {(found.scene, found.status, found.take) for found in poses} == {(0, "ok", 0)}


def test_shuffled_frames_are_placed_alike_and_not_linked():
    model, frames, _ = pan()
    order, in_order = [20, 3, 12, 23, 0, 9, 17], poses_of(model, frames)
    poses = poses_of(model, frames[order])
    assert [found.take for found in poses] == list(range(len(order)))
    assert all(
        miss(found.scene_from_frame, in_order[i].scene_from_frame) < 0.5 for i, found in zip(order, poses, strict=True)
    )


def test_photographs_from_a_tripod_are_told_from_video_by_what_moves():
    model, frames, _ = pan()

    def with_a_box(left):
        return cv2.rectangle(frames[10].copy(), (left, 40, 40, 50), (250, 20, 250), -1)

    assert [found.take for found in poses_of(model, map(with_a_box, [30, 34, 38, 200, 100, 104]))] == [0, 0, 0, 1, 2, 2]


@pytest.mark.parametrize(
    ("box", "shape"),
    [((0, 0, 320, 180), (540, 960)), ((0, 0, 320, 180), (108, 192)), ((90, 0, 140, 180), (360, 280))],
    ids=["larger", "smaller", "portrait"],
)
def test_a_photograph_of_another_size_or_aspect_gets_its_pose_and_mask(box, shape):
    model, frames, truth = pan()
    left, top, width, height = box
    photograph = cv2.resize(
        frames[8, top : top + height, left : left + width], shape[::-1], interpolation=cv2.INTER_AREA
    )
    (result,) = separate(model, [photograph])
    frame_from_photograph = translation(left, top) @ resizing(shape, (height, width))
    assert miss(result.pose.scene_from_frame, truth[8] @ frame_from_photograph, shape) < 1.5 * shape[0] / height
    assert result.mask.shape == result.background.shape[:2] == shape


def test_other_places_and_blank_frames_are_lost_and_the_next_frame_recovers():
    model, frames, truth = pan()
    noise = np.random.default_rng(0).integers(0, 256, frames[0].shape, np.uint8)
    strangers = [*clip_of("pan", 3, seed=1).frames, frames[5] * 0, noise, frames[5, :, ::-1]]
    results = list(separate(model, [frames[4], *strangers, frames[20]]))
    assert [result.pose.status for result in results] == ["ok", *["lost"] * len(strangers), "ok"]
    assert all(result.pose.scene_from_frame is None for result in results[1:-1])
    assert not any(result.mask.any() for result in results[4:-1])
    assert miss(results[-1].pose.scene_from_frame, truth[20]) < 1.5


def test_a_lost_video_is_still_masked_by_its_motion():
    clip = clip_of("jitter", 10, seed=1)
    results = list(separate(pan()[0], clip.frames))
    assert {(result.pose.status, result.pose.reason) for result in results} == {("lost", "unrecognised")}
    found = np.array([result.mask for result in results])
    assert found[clip.masks].mean() > 0.3 and found[~clip.masks].mean() < 0.01


@pytest.mark.parametrize("method", ["keyframes", "mean-image"])
@pytest.mark.parametrize(("gain", "haze"), [(0.15, 0), (0.15, 170)])
def test_dim_and_hazy_frames_are_placed(method, gain, haze):
    model, frames, truth = pan()
    (pose,) = poses_of(model, np.rint(gain * frames[9:10] + haze).astype(np.uint8), method=method)
    assert miss(pose.scene_from_frame, truth[9]) < 1.5


def test_a_frame_is_placed_while_enough_of_it_is_known_and_the_rest_is_no_foreground():
    clip = clip_of("empty", 40, degrees=100)
    model, truth = fit(clip.frames[:6]), clip.scene_from_frame[6:]
    known = coverage(np.linalg.solve(clip.scene_from_frame[5], truth), SHAPE, SHAPE)
    results = list(separate(model, clip.frames[6:], backgrounds=False))
    placed = np.array([result.pose.status == "ok" for result in results])
    assert placed[known > 0.3].all() and (known == 0).any() and not placed[known == 0].any()
    assert max(result.mask.mean() for result in results) < 0.01


def test_an_ignored_half_is_no_evidence_against_a_pose():
    model, frames, truth = pan()
    ignore = np.zeros(SHAPE, bool)
    ignore[:, :200] = True
    (found,) = poses_of(model, [np.where(ignore[..., None], frames[20, ::-1], frames[8])], ignore)
    assert miss(found.scene_from_frame, truth[8]) < 4


def test_each_frame_finds_its_own_scene():
    first, second = clip_of("pan", 48, degrees=50).frames, clip_of("jitter", 9, seed=1).frames
    poses = poses_of(fit([*first[:8], *second[:8]]), [second[8], first[8], first[9], second[8]])
    assert [(found.scene, found.status, found.take) for found in poses] == [
        (1, "ok", 0),
        (0, "ok", 1),
        (0, "ok", 1),
        (1, "ok", 2),
    ]


def test_a_moved_car_is_foreground_in_both_places_under_another_exposure():
    test = clip_of("revisit-test", 24)
    masks = [result.mask for result in separate(fit(clip_of("revisit-train", 30).frames), test.frames)]
    assert mask_scores(map(count, masks, test.masks))["f"] > 0.75


def test_an_endless_stream_is_answered_within_the_stated_delay():
    model, frames, _ = pan()
    read = []
    endless = (read.append(index) or frames[abs(index % 40 - 20)] for index in forever())
    assert next(locate(model, views(endless, 180), model.config)).view.index == read[-1] == 0
    stated = FAR + CARRY + Config().foreground.reach + LOOK_AHEAD + 3 * AHEAD + 4 * (CORES > 2)
    for position, _ in enumerate(islice(separate(model, endless, backgrounds=False), 30), 1):
        assert read[-1] - position <= stated


def test_a_model_without_a_regressor_says_so():
    with pytest.raises(InputError, match="no regressor"):
        poses_of(pan()[0], [], method="regressor")


def test_the_odd_frames_of_a_real_clip_are_all_placed(data):
    (path,) = (data / "clips").glob("street-pan-roll*")
    model = fit(read_clip(path, end=120, step=2))
    assert {found.status for found in poses_of(model, read_clip(path, start=1, end=120, step=2))} == {"ok"}
