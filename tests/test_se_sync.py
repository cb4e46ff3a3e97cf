import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from japols_jax.alignment import block_matrices
from japols_jax.alignment.pose_graph import PoseGraph, to_matrices
from japols_jax.alignment.se_sync import se_sync
from japols_jax.errors import InputError
from japols_jax.media.tables import read_g2o

seeds = st.integers(0, 2**32 - 1)


def poses_of(x, y, angle):
    return to_matrices(np.exp(1j * angle), x + 1j * y)


def noisy_graph(seed, nodes, noise, reach=3):
    """A random walk, in which each node sees the next `reach`. Returns the graph and the true poses."""
    random = np.random.default_rng(seed)
    truth = poses_of(*random.normal(size=(3, nodes)).cumsum(1))
    edges = random.permuted([(i, j) for j in range(nodes) for i in range(max(0, j - reach), j)], axis=1)
    errors = poses_of(*random.normal(0, noise, (3, len(edges))))
    measured = np.linalg.inv(truth[edges[:, 0]]) @ truth[edges[:, 1]] @ errors
    return PoseGraph(edges, measured, *random.uniform(0.5, 2, (2, len(edges))), nodes), np.linalg.inv(truth[0]) @ truth


def twisted_ring(nodes):
    """A ring whose edges all measure no motion, and a local minimum of it: poses that turn once around."""
    edges = np.stack([np.arange(nodes), np.roll(np.arange(nodes), -1)], 1)
    graph = PoseGraph(edges, np.tile(np.eye(3), (nodes, 1, 1)), np.ones(nodes), np.ones(nodes), nodes)
    return graph, poses_of(0, np.zeros(nodes), 2 * np.pi * np.arange(nodes) / nodes)


def scipy_minimum(graph, start):
    """The cost at which SciPy's local solver ends from (3, nodes) x, y and angle."""

    def residuals(values):
        poses = poses_of(*values.reshape(3, -1))
        errors = (poses[graph.edges[:, 1]] - poses[graph.edges[:, 0]] @ graph.i_from_j)[:, :2]
        return (errors * np.sqrt([graph.kappa, graph.kappa, graph.tau]).T[:, None]).ravel()

    return 2 * least_squares(residuals, start.ravel(), ftol=1e-12).cost


@pytest.fixture(params=["dense", "sparse"])
def backend(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(block_matrices, "_MAX_DENSE_NODES", 0)


@given(seeds, st.integers(2, 16))
def test_exact_measurements_in_pixels_give_the_true_poses(seed, nodes):
    graph, truth = noisy_graph(seed, nodes, noise=0)
    pixels = np.array([[1, 1, 100], [1, 1, 100], [1, 1, 1]])
    tau, kappa = 10 ** np.random.default_rng(seed).uniform([2, 5], [5, 9], (len(graph.edges), 2)).T
    result = se_sync(PoseGraph(graph.edges, graph.i_from_j * pixels, tau, kappa, nodes))
    assert result.certified
    assert result.rank == 1
    np.testing.assert_allclose(result.poses, truth * pixels, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_cost_is_scipys_from_the_true_poses(seed, backend):
    graph, truth = noisy_graph(seed, 12, noise=0.2)
    result = se_sync(graph)
    start = np.array([truth[:, 0, 2], truth[:, 1, 2], np.arctan2(truth[:, 1, 0], truth[:, 0, 0])])
    assert result.certified
    assert result.cost == pytest.approx(scipy_minimum(graph, start), rel=1e-7)
    np.testing.assert_array_equal(result.poses[0], np.eye(3))


def test_a_local_minimum_is_not_certified(backend):
    graph, twisted = twisted_ring(12)
    result = se_sync(graph, start=twisted, max_rank=1)
    assert result.cost == pytest.approx(12 * 4 * (1 - np.cos(2 * np.pi / 12)))
    assert not result.certified


def test_the_staircase_escapes_a_local_minimum(backend):
    graph, twisted = twisted_ring(12)
    result = se_sync(graph, start=twisted)
    assert (result.certified, result.rank) == (True, 2)
    np.testing.assert_allclose(result.poses, graph.i_from_j, atol=1e-6)


def test_under_heavy_noise_only_global_minima_are_certified():
    verdicts = set()
    for seed in range(8):
        graph, _ = noisy_graph(seed, 6, noise=2.0, reach=5)
        result = se_sync(graph, max_rank=2)
        verdicts.add(result.certified)
        if result.certified:
            starts = np.random.default_rng(seed).uniform(-np.pi, np.pi, (4, 3, 6))
            assert result.cost <= min(scipy_minimum(graph, start) for start in starts) * (1 + 1e-5)
    assert verdicts == {True, False}


def test_round_off_does_not_certify_a_local_minimum():
    graph, twisted = twisted_ring(12)
    twisted[1] = twisted[0]
    result = se_sync(replace(graph, kappa=np.r_[1e15, np.ones(11)]), start=twisted, max_rank=1)
    assert result.cost > 1
    assert not result.certified


def test_a_long_chain_needs_few_solves(monkeypatch):
    solves, solve = [], block_matrices.SparseFactor.solve
    monkeypatch.setattr(block_matrices.SparseFactor, "solve", lambda *args: solves.append(1) or solve(*args))
    assert se_sync(noisy_graph(0, 8000, noise=0.02, reach=2)[0]).certified
    assert len(solves) < 30


def test_threads_get_the_same_answers_and_leave_float64_off(backend):
    graphs = [noisy_graph(seed, 3 + seed, noise=0.1)[0] for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(se_sync, graphs))
    for graph, result in zip(graphs, results, strict=True):
        np.testing.assert_allclose(result.poses, se_sync(graph).poses, rtol=0, atol=1e-9)
    assert not jax.config.jax_enable_x64


def test_small_graphs_share_one_program_and_need_no_scipy():
    script = """
import sys, jax, numpy as np
from japols_jax.alignment.se_sync import PoseGraph, se_sync
jax.config.update("jax_enable_compilation_cache", False)
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
for nodes, edges in (2, 1), (7, 20), (16, 64):
    j = 1 + np.arange(edges) % (nodes - 1)
    se_sync(PoseGraph(np.c_[j - 1, j], [np.eye(3)] * edges, j, j, nodes))
print(sum("backend_compile" in event for event in events), "scipy.sparse" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", "False"]


@pytest.mark.parametrize(
    ("name", "optimum"),
    [
        ("CSAIL", 31.70372),
        ("MIT", 61.15412),
        ("intel", 52.34823),
        ("manhattan", 6431.391),
        ("city10000", 638.6246),
        ("kitti_00", 125.6935),
    ],
)
def test_benchmark_graphs_reach_their_certified_optimum(data, name, optimum):
    result = se_sync(read_g2o(data / "pose-graphs" / f"{name}.g2o"))
    assert result.certified
    assert result.cost == pytest.approx(optimum, rel=1e-6)


def test_one_node_is_its_own_answer():
    result = se_sync(PoseGraph([], [], [], [], 1))
    assert (result.poses.tolist(), result.cost, result.certified) == ([np.eye(3).tolist()], 0, True)


def test_a_disconnected_graph_is_refused():
    with pytest.raises(InputError, match=r"disconnected: it has 2 parts.* node 2;"):
        se_sync(PoseGraph([(0, 1), (3, 2)], [np.eye(3)] * 2, [1, 1], [1, 1], 4))


@given(seeds)
def test_components_are_scipys(seed):
    edges = np.random.default_rng(seed).integers(60, size=(50, 2))
    edges = edges[edges[:, 0] != edges[:, 1]]
    ones = np.ones(len(edges))
    labels = PoseGraph(edges, [np.eye(3)] * len(edges), ones, ones, 60).components()
    expected = connected_components(coo_array((ones, edges.T), shape=(60, 60)), directed=False)[1]
    np.testing.assert_array_equal(labels, (expected[:, None] == expected).argmax(1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": [(0.0, 1.5)]}, "integer"),
        ({"edges": [(0, 2)]}, "nodes 0 to 1"),
        ({"edges": [(1, 1)]}, "different nodes"),
        ({"tau": [1, 1]}, "shape"),
        ({"tau": [np.nan]}, "finite"),
        ({"kappa": [0]}, "positive"),
        ({"i_from_j": [np.diag([2, 2, 1])]}, "rigid"),
        ({"i_from_j": [np.diag([1, -1, 1])]}, "rigid"),
    ],
)
def test_bad_graphs_are_refused(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        replace(PoseGraph([(0, 1)], [np.eye(3)], [1], [1], 2), **change)


def test_bad_arguments_are_refused():
    graph, twisted = twisted_ring(5)
    with pytest.raises(TypeError, match="expected a PoseGraph"):
        se_sync("graph.g2o")
    with pytest.raises(ValueError, match=r"shape \(5, 3, 3\)"):
        se_sync(graph, start=twisted[1:])


def test_a_large_graph_is_solved_where_jax_has_no_cpu_device(monkeypatch):
    def no_such_backend(*, backend):
        raise RuntimeError(f"Unknown backend {backend}")

    graph, _ = noisy_graph(0, 70, 0.05)
    expected = se_sync(graph)
    monkeypatch.setattr(jax, "local_devices", no_such_backend)
    found = se_sync(graph)
    assert found.certified and found.cost == pytest.approx(expected.cost, rel=1e-6)
