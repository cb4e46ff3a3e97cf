import jax
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from japols_jax.geometry import lie

COUNT = 40
GROUPS = {
    "se2": (lie.se2_exp, lie.se2_log, lambda b, c, h: [0, b, c, -b, 0, h, 0, 0, 0]),
    "aff2": (lie.aff2_exp, lie.aff2_log, lambda *top: [*top, 0, 0, 0]),
    "sl3": (lie.sl3_exp, lie.sl3_log, lambda *first: [*first, -first[0] - first[4]]),
}


def tangents(group, seed=0):
    """Zero, tiny and large motions: turns of up to 165° and translations of hundreds of pixels."""
    random = np.random.default_rng(seed)
    drawn = random.uniform(-1, 1, (COUNT, 8)) * [0.1, 0.1, 400, 0.1, 0.1, 400, 2e-4, 2e-4]
    turn = random.uniform(-2.8, 2.8, COUNT)
    drawn[:, 1] += turn
    drawn[:, 3] -= turn
    drawn[0] = 0
    drawn[1:9, [0, 1, 3, 4, 6, 7]] *= 10.0 ** -np.arange(1, 9)[:, None]
    return drawn[:, {"se2": [1, 2, 5], "aff2": slice(6), "sl3": slice(8)}[group]]


def scipy_exp(group, tangent):
    return scipy.linalg.expm(np.reshape([GROUPS[group][2](*row) for row in tangent], (-1, 3, 3)))


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-10)])
def test_exp_and_log_match_scipy(group, dtype, tolerance):
    exp, log, _ = GROUPS[group]
    tangent = tangents(group).astype(dtype)
    transform = scipy_exp(group, tangent.astype(np.float64))
    with jax.enable_x64(dtype == np.float64):
        found, back = np.asarray(exp(tangent)), np.asarray(log(transform.astype(dtype)))
    assert found.dtype == back.dtype == dtype
    np.testing.assert_allclose(found, transform, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(back, tangent, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("group", GROUPS)
@given(seed=st.integers(0, 2**31))
def test_the_opposite_tangent_undoes_a_motion(group, seed):
    exp, tangent = GROUPS[group][0], tangents(group, seed).astype(np.float32)
    round_trip = np.asarray(exp(tangent), np.float64) @ np.asarray(exp(-tangent))
    assert np.abs(round_trip - np.eye(3)).max() < 2e-3


@pytest.mark.parametrize("group", GROUPS)
def test_log_of_exp_has_unit_gradient_even_at_zero(group):
    exp, log, _ = GROUPS[group]
    with jax.enable_x64(True):
        gradient = jax.jit(jax.vmap(jax.grad(lambda tangent: log(exp(tangent)).sum())))(tangents(group))
        np.testing.assert_allclose(gradient, 1, atol=1e-5)


def test_leading_axes_are_kept():
    tangent = tangents("sl3").astype(np.float32)
    np.testing.assert_allclose(lie.sl3_exp(tangent.reshape(4, -1, 8))[1, 2], lie.sl3_exp(tangent)[12], rtol=1e-4)


def test_sl3_log_ignores_scale():
    tangent = tangents("sl3")
    scaled = scipy_exp("sl3", tangent) * np.linspace(-30, 30, COUNT)[:, None, None]
    np.testing.assert_allclose(lie.sl3_log(scaled), tangent, rtol=1e-4, atol=1e-3)


def test_a_half_turn_has_a_logarithm_and_a_reflection_has_none():
    half_turn = np.array([[-1, 0, 300], [0, -1, 20], [0, 0, 1.0]])
    for group in ("se2", "aff2"):
        np.testing.assert_allclose(scipy_exp(group, [GROUPS[group][1](half_turn)])[0], half_turn, atol=1e-3)
    assert np.isnan(lie.aff2_log(np.diag([-1, 1, 1.0]))).all()
    assert np.isnan(lie.aff2_log(np.diag([-2, -0.5, 1]))).all()
    assert np.isnan(lie.sl3_log(np.diag([-2, -0.5, 1]))).all()


def test_distance_to_se2_is_the_part_outside_the_supplements_basis():
    basis = np.array([[0, 0.5**0.5, 0, -(0.5**0.5), 0, 0], [0, 0, 0, 0, 0, 1], [0, 0, 1, 0, 0, 0]]).T
    tangent = tangents("aff2")
    expected = np.linalg.norm(tangent - tangent @ basis @ basis.T, axis=1)
    np.testing.assert_allclose(lie.distance_to_se2(scipy_exp("aff2", tangent)), expected, atol=1e-5)
    np.testing.assert_allclose(lie.distance_to_se2(scipy_exp("se2", tangents("se2"))), 0, atol=1e-5)
    assert np.isfinite(jax.grad(lie.distance_to_se2)(np.eye(3))).all()


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"\(\.\.\., 6\)"):
        lie.aff2_exp(np.zeros(8))
