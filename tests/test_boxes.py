import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from japols_jax.geometry.boxes import cover, grown


@given(arrays.arrays(bool, arrays.array_shapes(min_dims=2, max_dims=2, max_side=30)), st.integers(0, 60))
def test_boxes_hold_the_region_once_and_little_else(region, spare):
    visits = np.zeros(region.shape, int)
    for box in cover(region.view(np.uint8), spare):
        visits[box] += 1
        assert region[box].any() and (~region[box]).sum() <= spare
    assert visits.max() <= 1 and visits[region].all()


def test_a_grown_box_stops_at_the_edges():
    assert np.ones((6, 9))[grown(np.s_[1:3, 5:8], 2)].shape == (5, 6)
