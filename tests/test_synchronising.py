import cv2
import numpy as np

from japols_jax import render
from japols_jax.alignment.synchronising import synchronise
from japols_jax.config import AlignmentConfig
from japols_jax.geometry.homography import corners, transform_points, translation


def test_se_sync_takes_a_drift_out_of_the_trackers_poses():
    clip, rng = render("jitter", frames=9, shape=(180, 320)), np.random.default_rng(0)
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in clip.frames]
    drifts = np.array([translation(*rng.uniform(-6, 6, 2)) for _ in greys])
    drifts[4] = np.eye(3)
    drifted = drifts @ clip.scene_from_frame
    found, certified = synchronise(greys, list((~clip.masks).view(np.uint8)), drifted, AlignmentConfig())

    def worst(poses):
        points = corners((180, 320))
        return np.abs(transform_points(poses, points) - transform_points(clip.scene_from_frame, points)).max()

    assert worst(drifted) > 5
    assert certified and worst(found) < 0.3
