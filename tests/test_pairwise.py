from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import orthogonal_procrustes

from japols_jax.alignment.pairwise import fit_rigid, motion_graph, umeyama
from japols_jax.alignment.se_sync import se_sync
from japols_jax.geometry.homography import corners, transform_points, translation
from japols_jax.imaging.features import describe, match

seeds = st.integers(0, 2**32 - 1)
SHAPE = (160, 200)
CENTRE = np.array([99.5, 79.5])


def rigid(degrees, x, y):
    return translation(x, y) @ np.vstack([cv2.getRotationMatrix2D(CENTRE, degrees, 1), [0, 0, 1]])


def view(scene_from_frame):
    """A rendered frame of a random texture."""
    noise = np.random.default_rng(0).integers(256, size=(60, 60), dtype=np.uint8)
    scene = cv2.resize(noise, (360, 360), interpolation=cv2.INTER_CUBIC)
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
    return cv2.warpPerspective(scene, translation(80, 100) @ scene_from_frame, SHAPE[::-1], flags=flags)


@given(seeds)
def test_umeyama_is_scipys_procrustes(seed):
    random = np.random.default_rng(seed)
    points = random.uniform(0, 200, (20, 2))
    targets = transform_points(rigid(*random.uniform(-180, 180, 3)), points) + random.normal(0, 5, (20, 2))
    rotation = orthogonal_procrustes(points - points.mean(0), targets - targets.mean(0))[0]
    expected = (points - points.mean(0)) @ rotation + targets.mean(0)
    np.testing.assert_allclose(transform_points(umeyama(points, targets), points), expected, atol=1e-9)


def test_umeyama_neither_reflects_nor_scales():
    points = np.random.default_rng(0).normal(size=(4, 9, 2))
    np.testing.assert_allclose(np.linalg.det(umeyama(points, points * [3, -3])), np.ones(4))


@given(seeds, st.integers(15, 100))
def test_ransac_finds_the_inliers(seed, count):
    random = np.random.default_rng(seed)
    truth, points = rigid(*random.uniform(-180, 180, 3)), random.uniform(0, 200, (100, 2))
    targets = transform_points(truth, points) + random.normal(0, 0.2, (100, 2))
    targets[count:] += random.uniform(5, 100, (100 - count, 2)) * random.choice([-1, 1], (100 - count, 2))
    targets[count : count + 1] = np.nan
    motion = fit_rigid(points, targets, 2.0)
    np.testing.assert_array_equal(motion.inliers, np.arange(100) < count)
    np.testing.assert_allclose(transform_points(motion.target_from_point, points[:count]), targets[:count], atol=1.2)


def test_precisions_predict_the_scatter_of_the_fits():
    random = np.random.default_rng(0)
    points = random.uniform(-100, 100, (50, 2))
    points -= points.mean(0)
    motions = [fit_rigid(points, points + random.normal(0, 0.5, points.shape), 3.0) for _ in range(500)]
    shifts = [motion.tau * motion.target_from_point[:2, 2] ** 2 for motion in motions]
    turns = [2 * motion.kappa * motion.target_from_point[1, 0] ** 2 for motion in motions]
    assert np.mean(shifts) == pytest.approx(1, abs=0.15)
    assert np.mean(turns) == pytest.approx(1, abs=0.15)


def test_exact_matches_have_a_bounded_precision():
    points = np.random.default_rng(0).uniform(0, 200, (30, 2))
    assert fit_rigid(points, points, 1.0).tau == pytest.approx(30 / 0.05**2)


def test_no_motion_without_evidence():
    points, unrelated = np.random.default_rng(0).uniform(0, 400, (2, 60, 2))
    assert fit_rigid(points, unrelated, 2.0) is None
    assert fit_rigid(points[:5], points[:5], 2.0) is None
    assert fit_rigid(np.ones((20, 2)), np.ones((20, 2)), 2.0) is None
    with pytest.raises(ValueError, match="one shape"):
        fit_rigid(points, points[1:], 2.0)


def test_blank_frames_have_no_features_and_no_matches():
    blank, textured = describe(np.zeros(SHAPE, np.uint8)), describe(view(np.eye(3)))
    assert (blank.points.shape, blank.descriptors.shape) == ((0, 2), (0, 128))
    assert blank.descriptors.dtype == textured.descriptors.dtype == np.uint8
    assert fit_rigid(*match(blank, textured), 2.0) is None
    assert fit_rigid(*match(textured, blank), 2.0) is None


def test_the_limit_counts_features_inside_the_mask():
    mask = np.zeros(SHAPE, bool)
    mask[:, :80] = True
    points = describe(view(np.eye(3)), mask, limit=40).points
    assert len(points) == 40
    assert points[:, 0].max() < 80


def test_matching_gives_the_same_answer_every_time():
    frames = view(np.eye(3)), view(rigid(20, 5, 3))
    grain = np.random.default_rng(0).integers(-60, 60, SHAPE)
    a, b = describe(frames[0]), describe(np.clip(frames[1] + grain, 0, 255).astype(np.uint8))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(match, [a] * 9, [b] * 9))
    assert len(results[0][0]) > 30
    assert all(np.array_equal(result, results[0]) for result in results)


def test_rendered_frames_are_placed_to_a_tenth_of_a_pixel():
    truth = np.array([np.eye(3), rigid(8, 12, -5), rigid(90, 20, 6), rigid(175, -9, 14)])
    features = [describe(view(pose)) for pose in truth]
    motions = {(i, j): fit_rigid(*match(features[j], features[i]), 1.0) for j in range(4) for i in range(j)}
    result = se_sync(motion_graph(motions, 4, CENTRE))
    placed = translation(*CENTRE) @ result.poses @ translation(*-CENTRE)
    assert result.certified
    frame = corners(SHAPE)
    np.testing.assert_allclose(transform_points(placed, frame), transform_points(truth, frame), atol=0.1)
