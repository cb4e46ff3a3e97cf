"""What stands still for most of a clip and then leaves is no part of the background."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from japols_jax.background.standing import standing
from japols_jax.synthetic import textures

PLACE = np.s_[10:30, 20:28]


def samples(seed):
    scene = textures.to_bytes(textures.mottled(np.random.default_rng(seed), (40, 60), np.full(3, 0.5)))
    return np.array([scene] * 12), np.ones((12, 40, 60), bool)


@given(st.integers(0, 1000), st.integers(3, 11), st.booleans())
def test_the_view_with_the_outline_holds_the_object_however_many_show_it(seed, count, arrives):
    (smalls, sure), present = samples(seed), np.arange(12)[:: -1 if arrives else 1] < count
    smalls[present, *PLACE] = (10, 20, 230)
    found = standing(smalls, sure, 5 * np.arange(12))
    assert found[present, *PLACE].all() and not found[~present].any()
    assert found[present].sum() <= count * 22 * 10


@given(st.integers(0, 1000))
def test_a_change_of_light_or_a_very_long_stay_is_scenery(seed):
    smalls, sure = samples(seed)
    smalls[:6] //= 2
    assert not standing(smalls, sure, 5 * np.arange(12)).any()
    smalls, sure = samples(seed)
    smalls[:8, *PLACE] = (10, 20, 230)
    assert not standing(smalls, sure, 200 * np.arange(12)).any()
