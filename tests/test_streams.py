import threading
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from japols_jax.runtime.spill import SpillFile
from japols_jax.runtime.threads import AHEAD, ahead, first_alone, in_parallel
from japols_jax.streams import windows


@given(st.lists(st.integers(), max_size=12), st.integers(0, 4), st.integers(0, 4))
def test_windows_are_slices(items, before, after):
    expected = [(items[:at][::-1][:before], item, items[at + 1 :][:after]) for at, item in enumerate(items)]
    assert list(windows(items, before, after)) == expected


@given(st.lists(st.integers(), max_size=30))
def test_threads_keep_the_order(items):
    assert list(in_parallel(str, ahead(items))) == [str(item) for item in items]


def test_an_endless_source_is_read_only_a_little_ahead():
    source = count()
    assert list(islice(in_parallel(abs, ahead(source, 2)), 5)) == [0, 1, 2, 3, 4]
    assert next(source) <= 5 + AHEAD + 2


def test_errors_reach_the_reader():
    with pytest.raises(ZeroDivisionError):
        list(ahead(in_parallel(lambda number: 1 / number, [1, 0, 1])))


def test_an_error_comes_in_its_turn():
    results = in_parallel(lambda number: 1 / number, [1, 2, 4, 0, 1])
    assert list(islice(results, 3)) == [1, 0.5, 0.25]
    with pytest.raises(ZeroDivisionError):
        next(results)


@given(st.lists(st.lists(st.integers(), max_size=12), max_size=12))
def test_nested_calls_do_not_wait_for_each_other(rows):
    assert list(in_parallel(lambda row: sum(in_parallel(abs, row)), rows)) == [sum(map(abs, row)) for row in rows]


def test_the_reader_works_beside_the_helpers():
    both = threading.Barrier(2, timeout=60)
    assert sorted(in_parallel(lambda _: both.wait(), range(2))) == [0, 1]


def test_closing_waits_for_the_calls_that_have_begun():
    begun, ended = [], []
    results = in_parallel(lambda item: (begun.append(item), threading.Event().wait(0.02), ended.append(item)), count())
    next(results)
    results.close()
    assert sorted(begun) == sorted(ended)


@given(st.lists(arrays.arrays(st.sampled_from("?Bbf"), arrays.array_shapes(min_dims=0, min_side=0)), max_size=5))
def test_a_spill_file_gives_back_what_it_was_given(given_arrays):
    spill = SpillFile()
    stored = [spill.put(array.T) for array in given_arrays]
    for array, handle in zip(given_arrays[::-1], stored[::-1], strict=True):
        np.testing.assert_array_equal(np.asarray(handle), array.T, strict=True)


def test_the_first_call_that_counts_runs_alone_on_the_readers_thread():
    threads = list(first_alone(lambda _: threading.current_thread(), range(9), counts=lambda item: item >= 3))
    assert len(threads) == 9 and set(threads[:4]) == {threading.current_thread()}
