"""The object stage, on drawn masks whose true objects are known."""

import json
from itertools import count, islice

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from japols_jax import InputError
from japols_jax.config import ForegroundConfig
from japols_jax.geometry.homography import translation
from japols_jax.imaging.resampling import resize
from japols_jax.imaging.run_lengths import RunLengths
from japols_jax.imaging.views import views
from japols_jax.results import Separation
from japols_jax.segmentation.masks import Masked
from japols_jax.segmentation.objects import regions, sharing
from japols_jax.segmentation.objects.stage import LOOK_AHEAD, Choice, set_aside, track_clip, track_stream, with_objects
from japols_jax.streams import in_memory
from japols_jax.tracking.poses import FramePose, Tracked

SIZE, LINES = (180, 320), 120
CONFIG = ForegroundConfig()
COLOURS = np.uint8([(90, 110, 80), (220, 40, 40), (40, 60, 220), (230, 220, 60), (250, 250, 250)])
SPECK = 4


def drawn(*shapes):
    """A true label image from (label, x, y, half width, half height) ellipses, the last in front."""
    truth = np.zeros(SIZE, np.uint8)
    for label, *sides in shapes:
        x, y, across, down = map(round, sides)
        cv2.ellipse(truth, (x, y), (across, down), 0, 0, 360, label, -1)
    return truth


def masked(truths, camera=lambda index: 0, logit=2.0, colours=COLOURS, **fields):
    """`camera` gives how far the view has moved to the right, and `fields` the other fields of a pose, by index."""
    truths = list(truths)
    for view, truth in zip(views([colours[truth] for truth in truths], LINES), truths, strict=True):
        own = {"scene": 0} | {name: field(view.index) for name, field in fields.items()}
        pose = FramePose(status="ok", scene_from_frame=translation(camera(view.index) * LINES / SIZE[0], 0), **own)
        logits = np.where(resize((truth > 0) * np.uint8(255), view.shape) > 0, logit, -6).astype(np.float32)
        yield Masked(Tracked(view, pose), None, truth > 0, logits, None)


def whole_clip(frames, config=CONFIG, choice=Choice()):  # noqa: B008
    frames = list(frames)
    waiting = list(set_aside(frames, config))
    objects = track_clip([frame.foreground for frame in waiting], config, choice)
    return list(with_objects(waiting, objects, [frame.tracked.view for frame in frames], choice))


def streamed(frames, config=CONFIG, choice=Choice()):  # noqa: B008
    return list(track_stream(frames, config, choice))


@pytest.fixture(params=[whole_clip, streamed])
def stage(request):
    return request.param


def labels(results):
    found = np.array([Separation(None, frame.mask, None, None, frame.objects).labels for frame in results])
    assert ((found > 0) == [frame.mask for frame in results]).all()
    return found


def agreement(results, truths):
    """The least share of a true object's pixels that has its most common id. No two objects may share that id."""
    found, truths = labels(results), np.array(truths)
    counts = [np.bincount(found[truths == label]) for label in np.unique(truths) if 0 < label < SPECK]
    assert sorted(int(row.argmax()) for row in counts) == list(range(1, found.max() + 1))
    return min(row.max() / row.sum() for row in counts)


def crossing(frames=50):
    return [drawn((1, 40 + 5 * t, 90, 14, 34), (2, 280 - 5 * t, 95, 16, 30)) for t in range(frames)]


@pytest.mark.parametrize("colours", [COLOURS, COLOURS[[0, 1, 1]]], ids=["unlike", "alike"])
def test_ids_last_through_a_crossing(stage, colours):
    assert agreement(stage(masked(crossing(), colours=colours)), crossing()) > (0.99 if len(colours) > 3 else 0.93)


def test_an_id_lasts_while_its_object_is_hidden_behind_another(stage):
    truths = [drawn((1, 40 + 4 * t, 90, 8, 14), (2, 190 - t, 90, 40, 50)) for t in range(60)]
    assert sum(not (truth == 1).any() for truth in truths) > 10
    assert agreement(stage(masked(truths)), truths) > 0.98


def test_neighbours_that_meet_and_go_on_together_stay_two(stage):
    truths = [drawn((1, 60 + 2 * t, 90, 14, 30), (2, 85 + 2 * t + max(60 - 3 * t, 0), 90, 14, 30)) for t in range(80)]
    assert agreement(stage(masked(truths)), truths) > 0.98


def test_neighbours_that_keep_touching_and_parting_are_two():
    truths = [drawn((1, 60 + 2 * t, 90, 14, 30), (2, 87 + 2 * t + 6 * (t % 10 < 5), 90, 14, 28)) for t in range(60)]
    assert agreement(whole_clip(masked(truths)), truths) > 0.98


def test_a_newcomer_beside_its_double_is_another_object(stage):
    truths = [drawn((1, 80 + t, 90, 12, 70), *[(2, 132 + t, 90, 12, 70)] * (t > 10)) for t in range(25)]
    assert agreement(stage(masked(truths, logit=6, colours=COLOURS[[0, 1, 1]])), truths) == 1


@given(st.integers(0, 1000))
def test_any_masks_give_disjoint_objects_within_them_numbered_in_order(seed):
    random = np.random.default_rng(seed)
    starts, speeds, sides = random.uniform(0, 200, (8, 2)), random.normal(0, 5, (8, 2)), random.uniform(1, 30, (8, 2))
    truths = [
        drawn(*((1 + k % 3, *starts[k] + t * speeds[k], *sides[k]) for k in range(8) if random.random() < 0.9))
        for t in range(24)
    ]
    cut = random.integers(48)
    frames = list(masked(truths, lambda t: random.normal(0, 3), random.uniform(0, 6), scene=lambda t: int(t > cut)))
    results = (whole_clip if seed % 3 else streamed)(frames)
    found = labels(results)
    assert not found[np.array(truths) == 0].any()
    assert sum(one.area for frame in results for one in frame.objects) == np.count_nonzero(found)
    firsts = [(found == identity).any((1, 2)).tolist().index(True) for identity in range(1, found.max() + 1)]
    assert firsts == sorted(firsts)


def test_with_the_whole_clip_neighbours_are_two_before_they_part():
    truths = [drawn((1, 60 + 2 * t, 90, 14, 30), (2, 85 + 2 * t + max(2 * t - 60, 0), 90, 14, 28)) for t in range(60)]
    assert agreement(whole_clip(masked(truths)), truths) > 0.98


@pytest.mark.parametrize(
    "place",
    [
        lambda t: None if 20 <= t < 45 else 30 + 4 * t,
        lambda t: None if 20 <= t < 140 else 30 + 4 * (t if t < 20 else t - 120),
    ],
    ids=["behind scenery", "stopped and out of the mask"],
)
def test_an_id_lasts_through_a_gap_under_a_moving_camera(stage, place):
    def camera(t):
        return 25 * np.sin(t / 3)

    times = range(65 if place(60) else 160)
    truths = [drawn((1, place(t) - camera(t), 90, 8, 16)) if place(t) else drawn() for t in times]
    assert agreement(stage(masked(truths, camera)), truths) == 1


def test_another_object_at_the_same_place_and_a_cut_get_new_ids(stage):
    truths = [drawn((1 + (t > 30), 100, 90, 10, 20)) if not 15 < t <= 30 else drawn() for t in range(60)]
    results = stage(masked(truths, scene=lambda t: int(t >= 45)))
    assert [[found.id for found in results[t].objects] for t in (15, 31, 44, 45)] == [[1], [2], [2], [3]]


def test_specks_go_while_a_three_pixel_mover_and_a_loose_limb_stay(stage):
    random, truths = np.random.default_rng(0), []
    for t in range(40):
        specks = [(SPECK, random.uniform(0, 320), random.uniform(15, 80), 2, 2) for _ in range(8)]
        truth = drawn(*specks, (1, 60 + 3 * t, 140, 14, 30), *[(1, 80 + 3 * t, 150, 1, 12)] * (t % 7 < 3))
        truth[3, 20 + 2 * t : 23 + 2 * t] = 2
        truths.append(truth)
    results = stage(masked(truths))
    assert agreement(results, truths) == 1 and not labels(results)[np.array(truths) == SPECK].any()
    large, small = results[-1].objects
    assert 0.5 < small.confidence < large.confidence < 1 and small.box == (98, 3, 3, 1)


def test_a_large_mover_that_is_seen_twice_stays(stage):
    truths = [drawn((1, 200 * t - 1940, 90, 20, 30)) if t in (10, 11) else drawn() for t in range(30)]
    assert ((labels(stage(masked(truths))) > 0) == (np.array(truths) > 0)).all()


@pytest.mark.parametrize(
    ("config", "take"), [(CONFIG, lambda t: t), (ForegroundConfig(drop_specks=False), lambda t: 0)]
)
def test_photographs_and_masks_to_be_kept_lose_no_pixel(stage, config, take, monkeypatch):
    monkeypatch.setattr(regions, "MOST_REGIONS", 40)
    truths = (np.random.default_rng(1).random((12, *SIZE)) < 0.002).astype(np.uint8)
    assert ((labels(stage(masked(truths, logit=0.1, take=take), config)) > 0) == truths).all()


@pytest.mark.parametrize("choice", [Choice.of([2], None), Choice.of(None, [1])])
def test_a_choice_moves_objects_out_of_the_mask_and_changes_no_id(stage, choice):
    everything, chosen = stage(masked(crossing())), stage(masked(crossing()), choice=choice)
    assert (labels(chosen) == 2 * (labels(everything) == 2)).all()
    assert [frame.kept[0].box for frame in chosen[:20]] == [frame.objects[0].box for frame in everything[:20]]


def test_unknown_ids_and_a_double_choice_are_refused(stage):
    with pytest.raises(InputError, match="no object 3, as its ids run from 1 to 2"):
        stage(masked(crossing(12)), choice=Choice.of(None, [1, 3]))
    with pytest.raises(InputError, match="no object 0"):
        Choice.of([0], None)
    with pytest.raises(InputError, match="one of them"):
        Choice.of([1], [2])


def test_a_stream_is_answered_after_its_look_ahead():
    frames, read = list(masked(crossing(20))), []
    endless = (read.append(index) or frames[index % 20] for index in count())
    for position, _ in enumerate(islice(track_stream(endless, CONFIG, Choice()), 30)):
        assert read[-1] == position + LOOK_AHEAD


def test_foregrounds_pass_between_processes_unchanged(monkeypatch):
    monkeypatch.setattr(sharing, "FRAMES_AT_ONCE", 2)
    own = [frame.foreground for frame in set_aside(masked([drawn(), *crossing(4)], camera=lambda t: t / 3), CONFIG)]
    both = sharing.all_foregrounds(
        own, lambda value: [json.loads(json.dumps(value, default=np.ndarray.tolist))] * 2, in_memory
    )
    for sent, received in zip(own * 2, both, strict=True):
        np.testing.assert_array_equal(received.planes, sent.planes)
        np.testing.assert_array_equal(received.pose.scene_from_frame, sent.pose.scene_from_frame)
        assert (received.shape, received.left, received.top) == (sent.shape, sent.left, sent.top)


@given(arrays.arrays(st.sampled_from([bool, np.uint8, np.uint16]), arrays.array_shapes(max_dims=3, min_side=0)))
def test_run_lengths_give_the_array_back(array):
    np.testing.assert_array_equal(np.asarray(RunLengths.of(array, in_memory)), array, strict=True)
