import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy.ndimage import map_coordinates

from japols_jax.geometry.warping import sample, sample_planes, warp

SIZE, SHAPE = (21, 30), (24, 27)


def homography(random):
    return np.eye(3) + random.normal(size=(3, 3)) * [[0.1, 0.1, 4], [0.1, 0.1, 4], [2e-3, 2e-3, 0]]


def scipy_warp(image, matrix, shape=SHAPE):
    rows, columns = np.indices(shape)
    u, v, w = np.tensordot(matrix, [columns, rows, np.ones(shape)], 1)
    planes = image.astype(np.float64).transpose(2, 0, 1)
    return np.stack([map_coordinates(plane, [v / w, u / w], order=1, cval=np.nan) for plane in planes], -1)


@pytest.mark.parametrize(
    ("dtype", "channels", "white", "tolerance"),
    [(np.float32, 3, 1, 1e-4), (np.float64, 2, 1, 1e-12), (np.uint8, 3, 256, 0.51), (np.uint8, 1, 256, 0.51)],
)
@given(seed=st.integers(0, 2**31))
def test_warp_matches_scipy(dtype, channels, white, tolerance, seed):
    random = np.random.default_rng(seed)
    image, matrix = (white * random.random((*SIZE, channels))).astype(dtype), homography(random)
    with jax.enable_x64(dtype == np.float64):
        warped, valid = map(np.asarray, warp(image, matrix, SHAPE))
    expected = scipy_warp(image, matrix)
    inside = np.isfinite(expected[..., 0])
    assert warped.dtype == dtype
    assert valid[inside].all() and valid[~inside].sum() <= 2
    assert np.abs(warped - expected)[inside].max() < tolerance
    assert not warped[~valid].any()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_only_the_sign_of_a_homographys_scale_matters(dtype):
    image = np.random.default_rng(0).integers(0, 256, (*SIZE, 3)).astype(dtype)
    warped, valid = warp(image, np.array([1, 1e-6, 3e5, -1, 0, np.nan])[:, None, None] * np.eye(3), SIZE)
    assert np.array_equal(warped[0], image)
    assert np.abs(np.asarray(warped[:3], float) - image).max() < 1e-2
    assert valid[:3].all() and not valid[3:].any() and not warped[3:].any()


@pytest.mark.parametrize(
    ("size", "shape"), [((2, 2), (3, 5)), ((1, 9), (1, 9)), ((40, 50), (701, 801)), ((3, 16384), (2, 9))]
)
def test_rgb_bytes_match_scipy_from_corner_to_corner_at_any_size(size, shape):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    matrix = np.diag([*(np.subtract(size, 1) / np.maximum(np.subtract(shape, 1), 1))[::-1], 1])
    warped, valid = warp(image, matrix, shape)
    assert valid.all()
    assert np.nanmax(np.abs(np.asarray(warped) - scipy_warp(image, matrix, shape))) < 0.76


def test_an_infinite_homography_shows_nothing():
    warped, valid = warp(np.full((*SIZE, 3), 9, np.uint8), np.full((3, 3), np.inf), SHAPE)
    assert not valid.any() and not warped.any()


def test_leading_axes_broadcast_and_vmap_agrees():
    random = np.random.default_rng(1)
    images = random.integers(0, 256, (2, *SIZE, 3), np.uint8)
    matrices = np.stack([homography(random) for _ in range(3)])
    warped, valid = warp(images[:, None], matrices, SHAPE)
    assert (warped.shape, valid.shape) == ((2, 3, *SHAPE, 3), (2, 3, *SHAPE))
    assert np.nanmax(np.abs(np.asarray(warped[1, 2]) - scipy_warp(images[1], matrices[2]))) < 0.51
    mapped = jax.vmap(lambda matrix: warp(images[1], matrix, SHAPE)[0])(matrices)
    assert np.abs(np.asarray(mapped, int) - warped[1]).max() <= 1


def test_gradients_match_finite_differences_with_the_horizon_in_view():
    image = np.random.default_rng(2).random((*SIZE, 1))
    matrix = np.array([[0.91, 0.013, 0.37], [0.021, 0.83, 0.29], [-0.0625, 0, 1]])
    with jax.enable_x64(True):
        total = jax.jit(lambda image, matrix: (warp(image, matrix, SHAPE)[0] ** 2).sum())
        check_grads(total, (image, matrix), order=1, modes=["rev"], eps=1e-9, atol=1e-3, rtol=1e-3)


def test_sample_repeats_the_edge_of_even_a_single_row():
    row = np.array([[[10], [20], [40]]], np.uint8)
    assert sample(row, np.array([-5, 0.5, 1.25, 9]), 3)[:, 0].tolist() == [10, 15, 25, 40]


def test_an_image_without_channels_is_refused():
    with pytest.raises(ValueError, match="height, width, channels"):
        warp(np.zeros(SIZE), np.eye(3), SHAPE)


@pytest.mark.parametrize(("dtype", "shape"), [(np.uint8, (7, 9, 3)), (np.uint8, (1, 1, 3)), (np.float32, (7, 9, 2))])
def test_planes_are_the_channels_of_a_sample(dtype, shape):
    random = np.random.default_rng(0)
    image, (x, y) = random.integers(0, 256, shape).astype(dtype), random.uniform(-2, 11, (2, 5, 6)).astype(np.float32)
    image[0, 0] = 113, *[0] * (shape[2] - 1)  # the value at which `unfused` runs its loop
    np.testing.assert_allclose(np.stack(jax.jit(sample_planes)(image, x, y), -1), sample(image, x, y), atol=1e-3)
