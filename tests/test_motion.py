"""Flow, pauses and parallax, on motion that is known exactly."""

import numpy as np
import pytest
from scenes import texture

from japols_jax.config import ForegroundConfig
from japols_jax.geometry.homography import pixel_grid, translation
from japols_jax.imaging.views import views
from japols_jax.motion import features, pauses
from japols_jax.motion.measuring import measure_motion
from japols_jax.motion.parallax import epipolar_components
from japols_jax.tracking.poses import FramePose, Tracked

SHAPE = (40, 60)


@pytest.mark.parametrize("shape", [(240, 427), (90, 130)])
def test_both_flows_give_a_movers_velocity_less_the_cameras(shape):
    side = shape[0] // 2
    ground, square = texture((shape[0], shape[1] + 15), blur=2), texture((side, side), seed=1, blur=2)
    frames = np.array([ground[:, 3 * time :][:, : shape[1]] for time in range(5)])
    for time, frame in enumerate(frames):
        frame[20 - time :, 50 - time :][:side, :side] = square
    poses = [FramePose(0, "ok", translation(3 * time, 0)) for time in range(5)]
    channels = list(measure_motion(map(Tracked, views(frames, 240), poses), ForegroundConfig()))[2].channels
    for flow, gap in ((features.NEAR_FLOW, 1), (features.FAR_FLOW, 2)):
        velocity = np.sinh(channels[..., flow] * 5.8 / 127) / 4 / gap
        np.testing.assert_allclose(
            np.median(velocity[8 : 2 + side // 4, 15 : 9 + side // 4], (0, 1)), [2, -1], atol=0.25
        )
        assert np.median(np.abs(velocity[:, -5:])) < 0.05


def resting(lefts, pan=0):
    """For a square at each of these places in the scene, while the camera moves `pan` cells a frame."""
    summaries = np.zeros((len(lefts), 3, *SHAPE), np.uint8)
    for time, (left, step) in enumerate(zip(lefts, np.diff(lefts, prepend=-1), strict=True)):
        summaries[time, :, 15:25, left - pan * time :][..., :10] = np.array([254, 254, 1])[:, None, None] * bool(step)
    return list(pauses.resting((one, translation(pan, 0) if time else None) for time, one in enumerate(summaries)))


@pytest.mark.parametrize("pan", [0, 1])
def test_what_stops_is_remembered_in_its_place(pan):
    last = resting([*range(25, 35), *[34] * 15], pan)[-1]
    left = 34 - 24 * pan
    assert last[16:24, left + 1 : left + 9].min() > 0.9
    assert not last[:, left + 14 :].any() and not last[:10].any()


def test_what_sets_off_again_or_only_passes_is_forgotten():
    assert resting([*range(5, 15), *[14] * 10, *range(15, 40)])[-1].max() < 0.1
    assert max(layer.max() for layer in resting(list(range(5, 45)))) < 0.1


def test_what_stays_for_good_joins_the_scene(monkeypatch):
    monkeypatch.setattr(pauses, "LONGEST_PAUSE", 20)
    layers = resting([*range(5, 15), *[14] * 40])
    assert layers[20].max() > 0.9 and layers[-1].max() < 0.1


@pytest.mark.parametrize("epipole", [(30, 12), (-900, 300)], ids=["forwards", "sideways"])
def test_parallax_lies_along_the_epipolar_lines_and_a_mover_does_not(epipole):
    rays = np.moveaxis(pixel_grid(SHAPE) - np.float32(epipole), -1, 0)
    flow = rays / np.hypot(*rays).max() * np.random.default_rng(0).uniform(2, 6, SHAPE).astype(np.float32)
    mover = np.zeros(SHAPE, bool)
    mover[8:16, 48:56] = True
    flow[:, mover] = [[0], [3]]
    across, along, rigidity = epipolar_components(flow, np.ones(SHAPE, bool))
    assert across[~mover].max() < 0.15 and across[mover].min() > 2.5
    assert np.median(along) > 1 and rigidity > 0.8
    assert epipolar_components(flow * mover, np.ones(SHAPE, bool))[2] < 0.2
