"""J and boundary F on cases worked out on paper."""

import numpy as np
import pytest

from japols_jax.metrics import boundary_f, davis_statistics, region_similarity


def square(left, side=20):
    """On a frame whose diagonal is 125 pixels, so that the tolerance is one."""
    mask = np.zeros((75, 100), bool)
    mask[30 : 30 + side, left : left + side] = True
    return mask


def test_j_is_the_intersection_over_the_union():
    assert region_similarity(square(10), square(20)) == pytest.approx(1 / 3)
    assert (region_similarity(square(0, 0), square(0, 0)), region_similarity(square(0, 0), square(5))) == (1, 0)


def test_boundary_f_counts_the_outline_within_the_tolerance():
    assert boundary_f(square(10), square(11)) == 1
    assert boundary_f(square(10), square(60)) == 0
    # One outline of two is found: precision 1, recall a half.
    assert boundary_f(square(10), square(10) | square(60)) == pytest.approx(2 / 3)
    # Of a ring of 80 pixels, 12 match along the top, 12 along the bottom, and 2 where a side meets those.
    assert boundary_f(square(10), square(20)) == pytest.approx(26 / 80)
    assert (boundary_f(square(0, 0), square(0, 0)), boundary_f(square(0, 0), square(5))) == (1, 0)


def test_recall_and_decay_use_the_toolkits_threshold_and_quarters():
    # Of seven frames, the first quarter is frames 0 to 2 and the last is 5 and 6. A score of 0.5 is not recalled.
    assert davis_statistics([0.9, 0.8, 0.7, 0.5, 0.6, 0.4, 0.3]) == pytest.approx((0.6, 4 / 7, 0.8 - 0.35))
    assert davis_statistics([1] * 200 + [0] * 200) == (0.5, 0.5, 1)
    assert davis_statistics([0.7]) == (0.7, 1, 0)
    assert np.isnan(davis_statistics([])).all()
