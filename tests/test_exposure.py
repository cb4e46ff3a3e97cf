"""Exposure matching against planted gains and offsets."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from japols_jax.imaging.contrast import contrast_gain
from japols_jax.imaging.exposure import UNCHANGED, expose, fit_exposure, match_exposure

PICTURE = np.random.default_rng(0).integers(30, 220, (40, 60, 3), np.uint8)
ALL = np.ones((40, 60), bool)


@given(st.floats(0.5, 1.3), st.floats(-10, 10), st.floats(0, 0.25))
def test_an_exposure_is_found_despite_an_object_and_clipping(gain, offset, covered):
    exact = expose(PICTURE, np.array([gain * np.array([1, 0.95, 1.05]), [offset] * 3]))
    other = exact.copy()
    other[: round(40 * covered)] = 200, 20, 20
    assert np.abs(expose(PICTURE, match_exposure(PICTURE, other, ALL)) - exact.astype(int)).mean() < 2


def test_too_few_pixels_change_nothing():
    for shared in (~ALL, np.eye(40, 60, 50, bool)):
        np.testing.assert_array_equal(match_exposure(PICTURE, PICTURE // 2, shared), UNCHANGED)


def test_the_compiled_fit_is_the_hosts():
    source = PICTURE.reshape(-1, 3).astype(np.float32)
    arguments = source, 0.7 * source + 5, ALL.ravel()
    np.testing.assert_allclose(jax.jit(fit_exposure)(*arguments), fit_exposure(*arguments), atol=0.01)


def test_only_a_faint_picture_gets_a_contrast_gain():
    grey = PICTURE[..., 0]
    assert contrast_gain(grey) == 1 and contrast_gain(grey * 0) == 4
    assert abs(contrast_gain(grey // 3 + 100) * (grey // 3).std() - 48) < 0.01
