"""Which frames are interpolated, and what they get, with the true masks standing in for the network."""

import numpy as np
import pytest
from scenes import texture

from japols_jax import Config
from japols_jax.background.prediction import Prediction
from japols_jax.config import override
from japols_jax.geometry.homography import translation
from japols_jax.imaging.views import views
from japols_jax.motion.measuring import measure_motion
from japols_jax.segmentation.segmenting import Segmented
from japols_jax.segmentation.temporal import Interpolated, interpolate, propagate
from japols_jax.tracking.poses import FramePose, Tracked

COUNT, PAN = 8, 5


def interpolated(speed, config=None, known=(), ball=False, cut=COUNT):
    """A square that moves `speed` pixels a frame under a pan: the results, the true masks and the clean frames."""
    config, ground = config or Config(), texture((160, 240 + PAN * COUNT), blur=2)
    clean = np.array([ground[:, PAN * time :][:, :240] for time in range(COUNT)])
    frames, masks = clean.copy(), np.zeros(clean.shape[:3], bool)
    for time in range(COUNT):
        box = np.s_[time, 30:90, 90 + (speed - PAN) * time : 150 + (speed - PAN) * time]
        frames[box], masks[box] = texture((60, 60), seed=1, blur=2) + 50, True
        if ball:
            frames[time, 120:130, 20 + 27 * time :][:, :10] = 255
    poses = [FramePose(int(time >= cut), "ok", translation(PAN * time, 0)) for time in range(COUNT)]
    moving = measure_motion(map(Tracked, views(frames, 160), poses), config.foreground)
    trust = np.full((40, 60), 200, np.uint8)

    def segment(asked):
        for frame in asked:
            time = frame.tracked.view.index
            yield Segmented(frame, masks[time] * np.float32(8) - 4, Prediction(clean[time], trust, trust))

    return list(interpolate(segment, moving, np.zeros((40, 60), np.uint8), config, known)), masks, clean


def skipped(results):
    assert [result.frame.tracked.view.index for result in results] == list(range(COUNT))
    return [time for time, result in enumerate(results) if isinstance(result, Interpolated)]


def test_a_slow_movers_mask_and_background_are_carried_to_the_frames_between():
    results, masks, clean = interpolated(1)
    assert skipped(results) == [1, 3, 5]
    for time in skipped(results):
        background, _, trust = results[time].prediction
        assert ((results[time].logits > 0) != masks[time]).sum() < 0.02 * masks[time].sum()
        np.testing.assert_array_equal(background[:, :-PAN], clean[time][:, :-PAN])
        assert trust[:, :-2].min() == 200 and not trust[:, -1].any()


@pytest.mark.parametrize("speed", [0, 3])
def test_the_frames_that_a_stride_skips_get_their_own_masks(speed):
    (own, later), masks, _ = interpolated(speed, override(Config(), {"foreground.stride": 4}))
    found = np.array([*propagate(own, [later]), *propagate(later, [])]) > 0
    expected = masks[[1, 2, 3, 5, 6, 7]]
    assert (found != expected)[:3].sum() < 0.04 * expected[:3].sum()
    assert (found != expected)[3:].sum() < 0.15 * expected[3:].sum()


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({"speed": 4}, []),
        ({"speed": 1, "ball": True}, []),
        ({"speed": 1, "cut": 4}, [1, 5]),
        ({"speed": 1, "known": {3}}, [1, 5]),
        ({"speed": 1, "config": override(Config(), {"foreground.interpolate": False})}, []),
    ],
)
def test_the_other_frames_are_segmented(case, expected):
    assert skipped(interpolated(**case)[0]) == expected
