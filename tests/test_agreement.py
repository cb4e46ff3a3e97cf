"""Marked regions that the background explains."""

import numpy as np
import pytest

from japols_jax.background.prediction import Prediction
from japols_jax.imaging.views import views
from japols_jax.motion import features
from japols_jax.motion.features import MotionFeatures
from japols_jax.segmentation.agreement import without_explained
from japols_jax.tracking.poses import FramePose, Tracked

POST, CAR = np.s_[16:80, 12:24], np.s_[40:64, 80:120]


@pytest.mark.parametrize(
    "case", ["plain", "post moves", "post faint", "post unseen", "camera unmeasured", "scenery differs"]
)
def test_a_post_is_cleared_only_if_all_the_evidence_says_that_it_is_scenery(case):
    background = np.full((96, 160, 3), 200 if case == "scenery differs" else 120, np.uint8)
    picture, logits = np.full_like(background, 120), np.full((96, 160), -5, np.float32)
    picture[POST] = background[POST] = picture[CAR] = 20
    if case == "post faint":
        picture[POST] = background[POST] = 105
    logits[POST] = logits[CAR] = 3
    motion, trust = np.zeros((24, 40, features.CHANNELS), np.int8), np.full((24, 40), 200, np.uint8)
    motion[4:20, 3:6, [features.CARRIED_FORWARDS, features.CARRIED_BACKWARDS]] = 127 * (case == "post moves")
    trust[4:20, 3:6] *= case != "post unseen"
    pose = FramePose(0, "bridged" if case == "camera unmeasured" else "ok", np.eye(3))
    frame = MotionFeatures(Tracked(next(views([picture], 96)), pose), motion)

    expected = logits > 0
    expected[POST] = case != "plain"
    found = without_explained(logits, frame, Prediction(background, 0 * trust, trust), 1.0)
    np.testing.assert_array_equal(found > 0, expected)
