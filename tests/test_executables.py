"""Compiled programs that are stored for later processes. A new `StoredJit` of one function stands for a new process."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from japols_jax.config import JointConfig
from japols_jax.runtime import executables
from japols_jax.runtime.executables import StoredJit

traces = []


def scaled(values, config):
    traces.append(values.shape)
    return {"scaled": values * config.levels}


def eigenvalues(matrix):
    return jnp.linalg.eigvalsh(matrix)


@pytest.fixture
def folder(tmp_path):
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.jit(jnp.negative)(1.0)  # JAX's own cache stays where its first compilation finds it.
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield tmp_path
    jax.config.update("jax_compilation_cache_dir", before)


def in_new_process(size=3, levels=2):
    """Whether the call was traced. Its answer is checked."""
    jax.clear_caches()
    executables._read.cache_clear()
    traces.clear()
    values = np.arange(size, dtype=np.float32)
    np.testing.assert_array_equal(StoredJit(scaled)(values, JointConfig(levels=levels))["scaled"], values * levels)
    return bool(traces)


def test_only_other_shapes_settings_or_sources_are_traced_again(folder, monkeypatch):
    assert [in_new_process(), in_new_process()] == [True, False]
    assert in_new_process(size=4) and in_new_process(levels=3)
    monkeypatch.setattr(executables, "_sources", lambda: "edited")
    assert [in_new_process(), in_new_process()] == [True, False]
    assert len(list(folder.glob("*.executable"))) == 3


@pytest.mark.parametrize("pattern", ["*.executable", "*.call"])
def test_a_damaged_file_is_made_again(folder, pattern):
    in_new_process()
    (path,) = folder.glob(pattern)
    path.write_bytes(path.read_bytes()[:40])
    assert [in_new_process(), in_new_process()] == [True, False]


def test_a_job_preloads_the_programs_that_it_used_before(folder):
    with executables.preloading("job"):
        in_new_process(), in_new_process(size=4)
    for job, loaded in ("another job", 0), ("job", 2):
        executables._read.cache_clear()
        with executables.preloading(job):
            pass
        assert executables._read.cache_info().currsize == loaded


def test_what_calls_lapack_or_is_being_traced_is_not_stored(folder):
    np.testing.assert_allclose(StoredJit(eigenvalues)(np.diag([2.0, 1.0])), [1, 2])
    assert jax.grad(lambda value: StoredJit(scaled)(value, JointConfig(levels=3))["scaled"])(1.0) == 3
    assert not list(folder.iterdir())


def test_an_unused_argument_may_change_its_shape(folder):
    def first(values, unused):
        return values + 1

    for size in 1, 2:
        assert StoredJit(first)(np.float32(2), np.zeros(size, bool)) == 3
