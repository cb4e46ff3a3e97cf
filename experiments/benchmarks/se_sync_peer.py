"""The peer of `se_sync`: GTSAM's LAGO start, then Levenberg-Marquardt. It gives no certificate."""

from collections.abc import Callable

import numpy as np

from japols_jax.alignment.pose_graph import PoseGraph, to_complex, to_matrices


def prepare(graph: PoseGraph) -> Callable[[], np.ndarray]:
    """Copy the graph into GTSAM, and return the solver alone, so that a benchmark need not time the Python copying."""
    import gtsam

    factors = gtsam.NonlinearFactorGraph()
    factors.add(gtsam.PriorFactorPose2(0, gtsam.Pose2(), gtsam.noiseModel.Diagonal.Variances([1e-6, 1e-6, 1e-8])))
    rotations, translations = to_complex(graph.i_from_j)
    measured = zip(translations.real, translations.imag, np.angle(rotations), strict=True)
    for (i, j), motion, tau, kappa in zip(graph.edges.tolist(), measured, graph.tau, graph.kappa, strict=True):
        # For a small angle θ, kappa |R − R′|²_F is 2 kappa θ², so both sides minimise the same cost to second order.
        noise = gtsam.noiseModel.Diagonal.Precisions([tau, tau, 2 * kappa])
        factors.add(gtsam.BetweenFactorPose2(i, j, gtsam.Pose2(*motion), noise))

    def solve() -> np.ndarray:
        values = gtsam.LevenbergMarquardtOptimizer(factors, gtsam.lago.initialize(factors)).optimize()
        x, y, angle = gtsam.utilities.extractPose2(values).T
        return to_matrices(np.exp(1j * angle), x + 1j * y)

    return solve
