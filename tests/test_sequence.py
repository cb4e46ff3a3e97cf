import json
from dataclasses import replace
from functools import partial
from itertools import count, islice

import cv2
import jax
import numpy as np
import pytest

from japols_jax.errors import InputError
from japols_jax.geometry.homography import corners, transform_points, translation
from japols_jax.imaging.resampling import resample, resize
from japols_jax.media.reading import read_clip
from japols_jax.media.tables import read_pairs
from japols_jax.metrics import landmark_scores
from japols_jax.sequence import estimating, footage
from japols_jax.sequence.config import REGULARISERS, SIZES, NetworkConfig, TrainingConfig
from japols_jax.sequence.estimating import estimate_motion
from japols_jax.sequence.learning import objective, train_networks
from japols_jax.sequence.networks import blank_state, initial_params
from japols_jax.sequence.weights import SHIPPED, Weights, load_weights, save_weights
from japols_jax.synthetic.flights import render_flight


@pytest.fixture(scope="module")
def shipped():
    return load_weights()


@pytest.fixture(scope="module")
def flight():
    return render_flight(5, frames=31, shape=(360, 640), compressed=True)


def mace(steps, landmarks):
    return landmark_scores(dict(enumerate(steps)), landmarks)["mace"]


def test_shipped_weights_follow_the_ground_and_not_the_traffic(shipped, flight):
    steps = list(estimate_motion(flight.frames, "lstm", shipped))
    assert len(steps) == 31 and np.array_equal(steps[0], np.eye(3))
    np.testing.assert_allclose(np.linalg.det(steps), 1)
    trusting_every_cell = Weights(shipped.config, jax.tree.map(np.zeros_like, shipped.params))
    unweighted = mace(estimate_motion(flight.frames, "lstm", trusting_every_cell), flight.landmarks)
    assert mace(steps, flight.landmarks) < min(1, unweighted / 2)
    assert SHIPPED.stat().st_size < 5e6


def test_a_large_jump_is_found_in_input_pixels_at_any_size(shipped, flight):
    shape = (300, 400)
    truth = translation(24, -15) @ np.vstack([cv2.getRotationMatrix2D((200, 150), 2, 1.02), [0, 0, 1]])
    frames = [resample(flight.frames[0], translation(100, 35) @ pose, shape) for pose in (np.eye(3), truth)]
    _, found = estimate_motion(frames, "lstm", shipped)
    np.testing.assert_allclose(*(transform_points(matrix, corners(shape)) for matrix in (found, truth)), atol=0.2)


def test_the_state_runs_across_chunks(shipped, flight):
    frames = [resize(frame, (180, 320)) for frame in flight.frames[:6]]
    images = np.stack([footage.working_frame(frame) for frame in frames])
    run = partial(estimating._run_chunk, shipped.config, jax.device_put(shipped.params))
    blank = jax.device_put(blank_state(shipped.config, (180, 320)))
    state, last = run(images[:5], blank)[0], images[[4, 5, 5, 5, 5]]
    streamed = list(estimate_motion(frames, "lstm", shipped))[5]
    remembering, forgetting = (np.abs(run(last, start)[1][0] - streamed).max() for start in (state, blank))
    assert remembering < 1e-5 < forgetting


def test_an_endless_clip_streams(shipped, flight):
    endless = (flight.frames[index % 2] for index in count())
    assert len(list(islice(estimate_motion(endless, "lstm", shipped), 7))) == 7


def test_blank_frames_and_cuts_give_proper_homographies(shipped, flight):
    black = np.zeros_like(flight.frames[0])
    steps = list(estimate_motion([black, black, flight.frames[0], ~flight.frames[9, ::-1], ~black], "lstm", shipped))
    np.testing.assert_allclose(steps[1], np.eye(3), atol=1e-4)
    assert np.isfinite(transform_points(np.array(steps), corners(black.shape[:2]))).all()
    assert list(estimate_motion([], "lstm", shipped)) == []


def test_bad_frames_and_methods_are_refused(shipped, flight):
    with pytest.raises(ValueError, match="uint8"):
        list(estimate_motion(flight.frames[:2] / 255, "lstm", shipped))
    with pytest.raises(ValueError, match="first one's shape"):
        list(estimate_motion([flight.frames[0], flight.frames[1, :100]], "lstm", shipped))
    with pytest.raises(ValueError, match="method must be"):
        estimate_motion([], "orb", shipped)


def test_weights_round_trip_and_an_untrained_lstm_never_runs(shipped, tmp_path):
    save_weights(shipped.for_method("cnn"), tmp_path / "cnn.npz")
    loaded = load_weights(tmp_path / "cnn.npz")
    jax.tree.map(np.testing.assert_array_equal, loaded.params, {"cnn": shipped.params["cnn"]})
    with pytest.raises(InputError, match="no trained LSTM"):
        estimate_motion([], "lstm", tmp_path / "cnn.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": json.dumps({"format": 99})}, "format 99"),
        ({"header": "not JSON"}, "not a weights file"),
        ({"cnn/prior": np.zeros(5, np.float32)}, "does not hold the network"),
        ({"cnn/prior": np.full(4, np.nan, np.float32)}, "not finite"),
        ({"cnn/prior": np.array([{}], object)}, "not a weights file"),
    ],
)
def test_bad_weights_are_refused(tmp_path, change, message):
    with np.load(SHIPPED) as good:
        np.savez(tmp_path / "bad.npz", **dict(good) | change)
    with pytest.raises(InputError, match=message):
        load_weights(tmp_path / "bad.npz")


def test_the_paper_configuration_has_the_slides_sizes():
    shapes = jax.tree.map(np.shape, jax.eval_shape(partial(initial_params, SIZES["paper"].network, 0)))
    assert [shapes["cnn"][f"Conv_{layer}"]["kernel"][3] for layer in range(8)] == [64] * 4 + [128] * 4
    assert shapes["cnn"]["Dense_0"]["kernel"] == (16 * 16 * 128, 1024)
    assert shapes["lstm"]["OptimizedLSTMCell_0"]["hi"]["kernel"] == (1024, 1024)


def test_training_without_labels_lowers_the_loss_on_unseen_batches(flight):
    network = NetworkConfig(channels=(8,), memory=4, patch=24)
    config = TrainingConfig(network, REGULARISERS["none"], 120, 0, clips=8, length=3, learning_rate=0.01)
    runs = footage.sample_runs([flight.frames], config)
    params = train_networks(runs, config)[0].params
    loss, unseen = jax.jit(partial(objective, config)), footage.batch_at(runs, replace(config, clips=128), 999)
    assert loss(params, unseen) < 0.99 * loss(jax.tree.map(np.zeros_like, params), unseen)


def test_footage_is_a_bounded_sample_of_the_whole_video(monkeypatch):
    monkeypatch.setattr(footage, "MOST_RUNS", 3)
    monkeypatch.setattr(footage, "RUN_LENGTH", 4)
    video = [np.full((9, 16, 3), level, np.uint8) for level in range(240)]
    runs = footage.sample_runs([video], TrainingConfig(length=3))
    assert [run.shape for run in runs] == [(4, 180, 320)] * 3 and max(run.max() for run in runs) > 0
    with pytest.raises(InputError, match="no video has 9 frames"):
        footage.sample_runs([video[:8]], TrainingConfig())


def test_shipped_lstm_meets_its_target_on_the_reference_flights(shipped, data):
    folders = [data / "aerial" / name for name in ("city", "city-rough", "fields", "fields-rough")]
    scores = [
        mace(estimate_motion(read_clip(folder / "video.mp4"), "lstm", shipped), read_pairs(folder / "landmarks.pairs"))
        for folder in folders
    ]
    assert np.mean(scores) <= 7.5
