"""TGA, denoising RPCA and PCP against planted subspaces and plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from japols_jax.subspaces.pcp import pcp
from japols_jax.subspaces.rpca import denoising_rpca, optshrink
from japols_jax.subspaces.tga import tga
from japols_jax.subspaces.trimming import trimmed_mean

N, D, K = 24, 3000, 2
SAMPLE = np.arange(0, D, 3)
EVERYTHING = np.ones((N, D), bool)
LEARNERS = pytest.mark.parametrize("learner", [tga, denoising_rpca, pcp], ids=["tga", "rpca", "pcp"])


def planted(seed, n=N, d=D):
    """Rows in [0, 1] that vary in brightness and along one pattern, and an orthonormal basis of that variation."""
    random = np.random.default_rng(seed)
    image, pattern = random.uniform(0.1, 0.7, d), random.standard_normal(d)
    rows = random.uniform(0.7, 1.3, (n, 1)) * image + random.uniform(-0.08, 0.08, (n, 1)) * pattern
    return rows.astype(np.float32), np.linalg.qr(np.stack([image, pattern], 1))[0].T


def with_objects(rows, brightness):
    """Every fourth row gets a flat object over a tenth of its columns."""
    rows, d = rows.copy(), rows.shape[1]
    for index in range(0, len(rows), 4):
        rows[index, index * d // len(rows) :][: d // 10] = brightness
    return rows


def least_cosine(basis, truth):
    return np.linalg.svd(np.asarray(basis) @ truth.T)[1].min()


def pca(rows):
    return np.linalg.svd(rows - rows.mean(0), full_matrices=False)[2][:K]


def sorted_mean(column, trim):
    cut = min(int(len(column) * trim / 2 + 0.5), (len(column) - 1) // 2)
    return np.sort(column)[cut : len(column) - cut].mean() if len(column) else 0


@pytest.mark.parametrize(("n", "trim"), [(1, 0.6), (7, 0.0), (12, 0.6), (13, 1.0), (81, 1.0), (500, 0.6)])
def test_trimmed_mean_matches_sorting(n, trim):
    random = np.random.default_rng(n)
    data = random.integers(-20, 20, (n, 200)).astype(np.float32)
    seen = random.random((n, 200)) < np.linspace(0, 1, 200)
    expected = [sorted_mean(column[mask], trim) for column, mask in zip(data.T, seen.T, strict=True)]
    np.testing.assert_allclose(trimmed_mean(np.where(seen, data, np.nan), seen, trim), expected, atol=1e-4)
    np.testing.assert_allclose(trimmed_mean(data, None, trim), [sorted_mean(c, trim) for c in data.T], atol=1e-4)


@pytest.mark.parametrize("outliers", ["rows", "entries"])
def test_tga_finds_a_subspace_that_pca_misses(outliers):
    rows, truth = planted(0, n=200, d=100)
    random = np.random.default_rng(1)
    wild = random.random((200, 1)) < 0.15 if outliers == "rows" else random.random(rows.shape) < 0.03
    rows = np.where(wild, 3 * random.standard_normal(rows.shape, np.float32), rows)
    assert least_cosine(pca(rows), truth) < 0.5
    assert least_cosine(tga(rows, K).basis, truth) > 0.95


def test_tga_ends_at_its_fixed_point_on_wide_data():
    rows = with_objects(planted(2, n=10, d=40_000)[0], 1.0)
    mean, (direction,) = map(np.asarray, tga(rows, 1))
    np.testing.assert_allclose(mean, np.sort(rows, 0)[3:7].mean(0), atol=1e-6)
    average = np.sort(np.sign((rows - mean) @ direction)[:, None] * (rows - mean), 0)[3:7].mean(0)
    np.testing.assert_allclose(direction, average / np.linalg.norm(average), atol=1e-6)


def test_tga_replays_a_sample_of_all_columns_exactly():
    rows, _ = planted(3, n=6, d=12_000)
    seen = np.random.default_rng(3).random(rows.shape) < 0.8
    whole, replayed = tga(rows, K, seen=seen), tga(rows, K, seen=seen, sample=np.arange(12_000))
    np.testing.assert_allclose(replayed.basis, whole.basis, atol=1e-4)


def test_tga_batches_by_leading_axes_and_by_vmap():
    rows = np.random.default_rng(4).standard_normal((2, 3, 5, 20)).astype(np.float32)
    batched, mapped = tga(rows, K), jax.vmap(lambda x: tga(x, K))(rows.reshape(6, 5, 20))
    assert batched.mean.shape == (2, 3, 20)
    np.testing.assert_allclose(np.reshape(batched.basis, (6, K, 20)), mapped.basis, atol=1e-4)


def test_tga_gradient_matches_finite_differences_in_float64():
    rows, nudge, probe = np.random.default_rng(5).standard_normal((3, 7, 9))
    with jax.enable_x64(True):
        value_and_grad = jax.jit(jax.value_and_grad(lambda x: jnp.sum(tga(x, K).basis * probe[:K])))
        value, gradient = map(np.asarray, value_and_grad(rows))
        slope = (np.asarray(value_and_grad(rows + 1e-7 * nudge)[0]) - value) / 1e-7
    assert np.sum(gradient * nudge) == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize(
    ("learner", "cosine", "error"), [(tga, 0.95, 0.02), (denoising_rpca, 0.99, 0.01), (pcp, 0.999, 0.002)]
)
def test_low_rank_is_told_from_sparse(learner, cosine, error):
    # TGA trims each column alone, which bends its directions a little when the rows are few.
    clean, truth = planted(6)
    rows = with_objects(clean, 1.0)
    mean, basis = map(np.asarray, learner(rows, K, seen=EVERYTHING, sample=SAMPLE))
    assert least_cosine(basis, truth) > cosine > least_cosine(pca(rows), truth)
    unexplained = (clean - mean) - (clean - mean) @ basis.T @ basis
    assert np.sqrt(np.mean(unexplained**2)) < error


@LEARNERS
@given(seed=st.integers(0, 1000))
def test_unseen_entries_are_ignored(learner, seed):
    rows, truth = planted(seed)
    seen = np.random.default_rng(seed).random(rows.shape) < 0.95
    seen[-2:], seen[:, :5] = False, False
    mean, basis = map(np.asarray, learner(np.where(seen, rows, np.nan), K, seen=seen, sample=SAMPLE))
    np.testing.assert_allclose(basis @ basis.T, np.eye(K), atol=1e-5)
    assert least_cosine(basis, truth) > 0.9
    assert not mean[:5].any() and not basis[:, :5].any()


@LEARNERS
@pytest.mark.parametrize(("value", "seen"), [(0.0, EVERYTHING), (0.5, EVERYTHING), (0.0, ~EVERYTHING)])
def test_constant_or_unseen_data_give_no_direction(learner, value, seen):
    mean, basis = learner(np.full((N, D), value, np.float32), K, seen=seen, sample=SAMPLE)
    np.testing.assert_allclose(mean, value, atol=1e-3)
    np.testing.assert_array_equal(basis, 0)


def test_denoising_rpca_matches_the_iteration_written_with_svds():
    rows = with_objects(planted(8, n=9, d=200)[0], 1.0)
    now = before = np.stack([rows, 0 * rows]).astype(float)
    time, momentum = 1.0, 0.0
    for _ in range(25):
        ahead = now + momentum * (now - before)
        low_rank, sparse = ahead - 0.5 * (ahead.sum(0) - rows)
        u, s, vt = np.linalg.svd(low_rank, full_matrices=False)
        z = s[0] + np.array([-1e-5, 0, 1e-5])
        phi = np.mean(z[:, None] / (z[:, None] ** 2 - s[1:] ** 2), axis=1)
        transform = phi * (8 / 199 * phi + (1 - 8 / 199) / z)
        weight = -2 * transform[1] / np.gradient(transform, z)[1]
        sparse = np.sign(sparse) * np.maximum(np.abs(sparse) - 0.5 / np.sqrt(200), 0)
        now, before = np.stack([weight * np.outer(u[:, 0], vt[0]), sparse]), now
        later = (1 + np.sqrt(1 + 4 * time**2)) / 2
        time, momentum = later, (time - 1) / later
    mean, basis = denoising_rpca(rows, 1)
    np.testing.assert_allclose(mean, now[0].mean(0) + np.median(now[1], 0), atol=1e-4)
    np.testing.assert_allclose(np.abs(basis[0]), np.abs(vt[0]), atol=1e-4)


def test_tga_gives_zero_rows_when_asked_for_more_directions_than_exist():
    basis = np.asarray(tga(np.random.default_rng(9).integers(0, 255, (6, 2), np.uint8), 4).basis)
    np.testing.assert_allclose(basis @ basis.T, np.diag([1, 1, 0, 0]), atol=1e-5)


def test_optshrink_comes_close_to_the_oracle_weight():
    random = np.random.default_rng(7)
    left, right = (vector / np.linalg.norm(vector) for vector in map(random.standard_normal, (200, 400)))
    signal = 1.6 * np.outer(left, right)
    noisy = (signal + random.standard_normal(signal.shape) / 20).astype(np.float32)
    u, s, vt = np.linalg.svd(noisy, full_matrices=False)
    factor = np.asarray(jax.jit(lambda matrix: optshrink(matrix, 1, jnp.float32(200), 400))(noisy))
    oracle = u[:, 0] @ signal @ vt[0]
    assert s[0] > 1.5 * oracle
    assert np.linalg.norm(factor @ factor.T @ noisy) == pytest.approx(oracle, rel=0.1)


@pytest.mark.parametrize(
    ("shape", "k", "trim"), [((5,), 1, 0.6), ((0, 5), 1, 0.6), ((4, 5), -1, 0.6), ((4, 5), 1, 60.0)]
)
def test_bad_arguments_are_refused(shape, k, trim):
    with pytest.raises(ValueError, match="expected"):
        tga(np.zeros(shape), k, trim)
