"""The batched programs that an accelerator is given, traced here for the CPU and held against the CPU's own."""

import jax
import numpy as np
import pytest

from japols_jax.config import PolsConfig
from japols_jax.geometry.warping import warp
from japols_jax.subspaces.pols import fitting_points, learn, project
from japols_jax.subspaces.tga import tga


@pytest.fixture
def both_ways(monkeypatch):
    def run(work):
        own = jax.tree.map(np.asarray, work())
        jax.clear_caches()
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        return own, jax.tree.map(np.asarray, work())

    yield run
    jax.clear_caches()


def test_they_give_the_same_warps_subspaces_and_backgrounds(both_ways):
    random, config = np.random.default_rng(0), PolsConfig(domain=(32, 40), stride=(24, 32))
    gains = np.linspace(*random.uniform(0.8, 1.2, (2, 8)), 72).T[:, None, :, None]
    frames = np.rint(random.uniform(60, 180, (56, 72, 3)) * gains).astype(np.uint8)
    seen = np.ones(frames.shape[:3], bool)
    motions = np.eye(3) + random.normal(0, [[0.02, 0.02, 3], [0.02, 0.02, 3], [0, 0, 0]], (8, 3, 3))
    rows = (random.normal(size=(2, 9, 1)) * random.normal(size=(2, 1, 9000))).astype(np.float32)

    def work():
        subspaces = learn(frames, seen, config)
        x, y = fitting_points(subspaces)
        background = project(subspaces, frames[0, y, x], seen[0, y, x], config)
        return *warp(frames, motions, (50, 60)), background, 1e5 * abs(tga(rows, 1).basis)

    for own, batched in zip(*both_ways(work), strict=True):
        assert own.any() and np.abs(own.astype(float) - batched).max() <= (own.dtype != bool)
