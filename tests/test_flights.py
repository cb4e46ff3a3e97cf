import cv2
import numpy as np
import pytest

from japols_jax.metrics import landmark_scores
from japols_jax.synthetic.flights import render_flight

SHAPE = (180, 320)
PHOTO = cv2.resize(np.random.default_rng(0).integers(0, 256, (90, 90, 3), np.uint8), (1800, 1800))


def test_the_true_motion_is_what_opencv_measures():
    flight = render_flight(1, [PHOTO], frames=6, shape=SHAPE, traffic=False)
    first, last = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in flight.frames[[0, -1]])
    points = cv2.goodFeaturesToTrack(last, 200, 0.01, 8)
    tracked = cv2.calcOpticalFlowPyrLK(last, first, points, None)[0]
    assert np.median(np.abs(tracked - points)) > 0.5
    assert np.median(np.abs(tracked - cv2.perspectiveTransform(points, flight.scene_from_frame[-1]))) < 0.05
    np.testing.assert_allclose(np.linalg.det(flight.scene_from_frame), 1)


def test_landmarks_follow_the_true_motion():
    flight = render_flight(2, [PHOTO], frames=61, shape=(36, 64))
    steps = np.linalg.inv(flight.scene_from_frame[:-1]) @ flight.scene_from_frame[1:]
    scores = landmark_scores(dict(enumerate([np.eye(3), *steps])), flight.landmarks)
    assert scores["pairs"] == 2 and scores["mace"] < 1e-6


def test_options_change_the_pictures_and_not_the_path():
    def render(**options):
        return render_flight(3, [PHOTO], frames=3, shape=SHAPE, **options)

    usual, empty, rough, compressed = render(), render(traffic=False), render(rough=True), render(compressed=True)
    for other in (empty, rough, compressed):
        np.testing.assert_array_equal(other.scene_from_frame, usual.scene_from_frame)
    assert 0.001 < (usual.frames != empty.frames).mean() < 0.3
    assert rough.frames.std() < 0.85 * usual.frames.std()
    assert 0 < np.abs(compressed.frames - usual.frames.astype(int)).mean() < 15
    np.testing.assert_array_equal(render(compressed=True).frames, compressed.frames)


@pytest.mark.parametrize("options", [{"frames": 1}, {"shape": (8, 64)}, {"shape": (33, 64), "compressed": True}])
def test_refuses_sizes_that_it_cannot_render(options):
    with pytest.raises(ValueError, match="expected at least"):
        render_flight(0, **options)
