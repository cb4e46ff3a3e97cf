import cv2
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from japols_jax.geometry.homography import corners, normalised, resizing, translation
from japols_jax.sequence import losses
from japols_jax.sequence.config import NetworkConfig, TrainingConfig
from japols_jax.sequence.footage import batch_at
from japols_jax.sequence.regression import four_point

POINTS = corners((32, 32)).astype(np.float32)
GROUND = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(200, 340)).astype(np.float32), (0, 0), 2)
MOTION = np.array([[[1.01, 0.02, 1.5], [-0.01, 0.99, -2.0], [1e-4, -2e-4, 1.0]]] * 2)
solve = jax.jit(lambda offsets: four_point(offsets, (48, 64)))
photometric = jax.jit(losses.photometric_loss, static_argnames="knee")


def seen_from(*places):
    return np.stack([GROUND[y : y + 32, x : x + 32] for x, y in places])


@given(arrays(np.float32, (4, 2), elements=st.floats(-11, 11, width=32)))
def test_four_point_agrees_with_opencv(offsets):
    start = corners((48, 64)).astype(np.float32)
    np.testing.assert_allclose(
        solve(offsets), normalised(cv2.getPerspectiveTransform(start, start + offsets)), atol=1e-4
    )


def test_four_point_has_the_gradient_of_its_differences():
    steps = 0.1 * np.eye(8, dtype=np.float32).reshape(8, 4, 2)
    differences = np.stack([np.subtract(solve(step), solve(-step)) / 0.2 for step in steps], -1)
    np.testing.assert_allclose(jax.jit(jax.jacrev(solve))(0 * steps[0]).reshape(3, 3, 8), differences, atol=1e-4)


def test_photometric_loss_is_zero_at_the_true_motion_whatever_the_exposure():
    earlier, later = seen_from((10, 10), (13, 8))
    assert photometric(earlier, 0.7 * later + 0.2, translation(3, -2)) < 1e-3
    assert photometric(earlier, later, translation(3.5, -2)) > 0.05
    assert 0 < photometric(earlier, later, np.eye(3), 0.1) < photometric(earlier, later, np.eye(3)) / 2
    assert photometric(earlier, later, translation(99, 0)) == 0


def test_spatial_regulariser_is_zero_only_when_patches_agree():
    places = np.stack([translation(0, 0), translation(40, 10), translation(-20, 30)])
    consistent = np.linalg.inv(places)[:, None] @ MOTION @ places[:, None]
    regulariser = jax.jit(losses.spatial_regulariser)
    assert regulariser(consistent, places, POINTS) < 1e-4
    consistent[2] = translation(1.5, 0) @ consistent[2]
    assert regulariser(consistent, places, POINTS) == pytest.approx(1.5 * 2 / 3, abs=1e-3)


def test_scale_regulariser_is_zero_only_when_the_enlargement_agrees():
    patch_from_enlarged = translation(5, 9) @ resizing((32, 32), (16, 16))
    enlarged = np.linalg.inv(patch_from_enlarged) @ MOTION @ patch_from_enlarged
    regulariser = jax.jit(losses.scale_regulariser)
    assert regulariser(MOTION, enlarged, patch_from_enlarged, POINTS) < 1e-4
    assert regulariser(MOTION, translation(0, 2) @ enlarged, patch_from_enlarged, POINTS) == pytest.approx(1, abs=1e-3)


def test_steady_regulariser_is_zero_only_on_constant_motion():
    regulariser = jax.jit(losses.steady_regulariser)
    assert regulariser(MOTION, POINTS) == 0
    assert regulariser(np.stack([MOTION[0], translation(1, 2) @ MOTION[0]]), POINTS) == pytest.approx(3, abs=1e-3)


def test_steady_regulariser_compares_every_pair_of_patches():
    # Each patch is steady in itself, but the two pairs of different patches, out of four, are 3 pixels apart.
    two = np.stack([MOTION, translation(1, 2) @ MOTION])
    assert jax.jit(losses.steady_regulariser)(two, POINTS) == pytest.approx(1.5, abs=1e-3)


def test_chained_regulariser_is_zero_only_on_the_true_chain():
    # A quarter turn among the shifts makes the order of the chain matter.
    images = seen_from((10, 10), (13, 8), (13, 8), (12, 11))
    images[2:] = np.rot90(images[2:], axes=(1, 2))
    turn = np.array([[0, -1, 31], [1, 0, 0], [0, 0, 1.0]])
    steps = np.stack([translation(3, -2), turn, np.linalg.inv(turn) @ translation(-1, 3) @ turn])
    regulariser = jax.jit(losses.chained_regulariser)
    assert regulariser(images, steps) < 1e-4
    assert regulariser(images, translation(0.2, 0) @ steps) > 0.03


def test_a_batch_says_where_its_views_lie_and_depends_only_on_the_step():
    config = TrainingConfig(NetworkConfig(patch=32), clips=8, length=3)
    runs = [np.stack([GROUND[step : step + 36, :40] for step in range(8)])]
    batch = batch_at(runs, config, 5)
    np.testing.assert_array_equal(batch.patches, batch_at(runs, config, 5).patches)
    assert not np.array_equal(batch.patches, batch_at(runs, config, 6).patches)
    for views, places in zip(batch.patches[:, :, 0], batch.first_from_view, strict=True):
        assert photometric(views[0], views[1], places[1]) < 1e-3
        assert photometric(views[0], views[2], places[2]) < 0.03  # interpolated twice
