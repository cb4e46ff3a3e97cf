"""SE-Sync (Rosen, Carlone, Bandeira and Leonard) in the plane: pose-graph optimisation with a proof of optimality."""

from typing import NamedTuple

import jax
import numpy as np

from japols_jax.alignment.block_matrices import BlockPattern, Factor, bucket, padded, solving
from japols_jax.alignment.pose_graph import PoseGraph, to_complex, to_matrices, unit
from japols_jax.alignment.trust_region import Objective, Point, evaluate, minimise

_MIN_NODES, _MIN_EDGES = 16, 64
# The share of the cost by which a certified answer may exceed the optimum.
_CERTIFIED_GAP = 1e-5
_ROUND_OFF = 8 * np.finfo(np.float64).eps
_MAX_ROUND_OFF_SHARE = 1e-3
# The descent must get well inside the certificate's tolerance: the multipliers converge more slowly than the cost.
_CONVERGED_SHARE = 1e-5
_STEPS_PER_PRECONDITIONER = 40
_MAX_PRECONDITIONERS = 50
_INVERSE_ITERATIONS = 40


class Synchronised(NamedTuple):
    """The result of `se_sync`."""

    poses: np.ndarray
    """(nodes, 3, 3) float64 `world_from_node`, with node 0 at the identity."""
    cost: float
    """The graph's objective at these poses."""
    certified: bool
    """Whether duality proves that no poses cost less, up to 1e-5 of the cost and float64 round-off."""
    rank: int
    """The highest rank that the staircase reached; 1 when the first descent was enough."""


class _Relaxation:
    """A graph's cost as a Hermitian form xᴴ M x in each node's (translation, rotation), and the steps that work on it.

    Eliminating the translations from M gives the dense Q of the paper, which is never formed.
    """

    def __init__(self, graph: PoseGraph) -> None:
        self.graph, self.nodes, self.length = graph, graph.nodes, bucket(graph.nodes, _MIN_NODES)
        self.pattern = BlockPattern(graph.edges, graph.nodes)
        rotation, translation = to_complex(graph.i_from_j)
        # |R − R′|²_F = 2 |z − z′|² for the complex numbers z of the rotations R.
        rotation_weight = 2 * graph.kappa
        one = np.ones_like(rotation)
        turns = np.sqrt(rotation_weight) * np.array([[-rotation, one]])
        shifts = np.sqrt(graph.tau) * np.array([[-one, one], [-translation, 0 * one]])
        self.rotation_matrix = self.pattern.gram(turns.T)
        self.matrix = self.pattern.gram(shifts.T)
        self.matrix[:, 1:, 1:] += self.rotation_matrix
        # Moving all the nodes together costs nothing, so a spring on one makes M regular and alters no optimum.
        self.anchor = self.matrix[self.pattern.diagonal, 0, 0].real.argmax()
        self.matrix[self.pattern.diagonal[self.anchor], 0, 0] *= 2
        self.diagonal = self.matrix[self.pattern.diagonal].diagonal(axis1=1, axis2=2).real
        self.laplacian = self.pattern.factorise(self.matrix[:, :1, :1].real)
        edges = bucket(len(graph.edges), _MIN_EDGES)
        i, j = padded(graph.edges.astype(np.int32), edges).T
        rotation, translation, rotation_weight, tau = (
            padded(term[:, None], edges) for term in (rotation, translation, rotation_weight, graph.tau)
        )
        inverse = self.laplacian.inverse(self.length)
        self.objective = Objective(i, j, rotation, translation, rotation_weight, tau, inverse)

    def chordal_start(self) -> np.ndarray:
        """The (nodes, 1) rotations that fit the measured rotations best when only the anchor's must be unit."""
        pull = np.zeros((self.nodes, 1), complex)
        pull[self.anchor] = 1
        return unit(self._pinned(self.rotation_matrix.copy()).solve(pull))

    def descend(self, rotations: np.ndarray) -> Point:
        """A critical point at the rank of the (nodes, p) `rotations`."""
        absolute = _CONVERGED_SHARE * _ROUND_OFF * self.diagonal[:, 1].sum()
        for _ in range(_MAX_PRECONDITIONERS):
            factor = self._preconditioner(rotations)
            start = padded(rotations, self.length, fill=1)
            stop = _CONVERGED_SHARE * _CERTIFIED_GAP, absolute, _STEPS_PER_PRECONDITIONER
            result, converged = minimise(self.objective, factor.inverse(self.length), start, *stop)
            point = Point(*(value[: self.nodes] if value.ndim else value for value in map(np.asarray, result)))
            rotations = point.rotations
            if converged:
                break
        return point

    def is_optimal(self, point: Point) -> bool:
        """The certificate. For any diagonal D with Q − D positive definite, all poses cost more than tr D."""
        return self._shifted(-self._dual(point)).is_positive_definite()

    def escape(self, point: Point) -> np.ndarray:
        """Rotations of one rank more that cost less, along the least eigenvector of the failed certificate."""
        dual, random = self._dual(point), np.random.default_rng(0)
        # Q is semidefinite, so the first shift is large enough. Inverse iteration is fast with one that barely is.
        shift = 2 * np.abs(dual).max()
        factor = self._shifted(shift - dual)
        while (closer := self._shifted(shift / 4 - dual)).is_positive_definite():
            factor, shift = closer, shift / 4
        vector = random.standard_normal((self.nodes, 2)).view(complex)
        for _ in range(_INVERSE_ITERATIONS):
            vector = factor.solve(vector)
            vector /= np.abs(vector).max()
        for halvings in range(20):
            lifted = np.hstack([point.rotations, vector / 2**halvings])
            if self._cost(lifted) < point.cost:
                break
        return lifted

    def _cost(self, rotations: np.ndarray) -> float:
        return float(evaluate(self.objective, padded(rotations, self.length, fill=1)).cost)

    def round_off(self, point: Point) -> np.ndarray:
        """Each node's part in the error of xᴴ M x in float64, which the certificate has to allow for."""
        return _ROUND_OFF * (self.diagonal[:, 0] * np.square(abs(point.translations)).sum(1) + self.diagonal[:, 1])

    def _dual(self, point: Point) -> np.ndarray:
        """The multipliers, lowered so that they sum to the cost less the tolerance."""
        multipliers = point.multipliers[:, 0]
        excess = multipliers.sum() - (1 - _CERTIFIED_GAP) * point.cost
        return multipliers - excess / self.nodes - self.round_off(point)

    def _shifted(self, diagonal: np.ndarray) -> Factor:
        """Q + diag(diagonal)."""
        blocks = self.matrix.copy()
        blocks[self.pattern.diagonal, 1, 1] += diagonal
        return self.pattern.factorise(blocks)

    def _pinned(self, blocks: np.ndarray) -> Factor:
        """Factorise with a spring on each of the anchor's variables, in place of the motions that are free."""
        blocks[self.pattern.diagonal[self.anchor]] *= 1 + np.eye(blocks.shape[-1])
        return self.pattern.factorise(blocks)

    def _preconditioner(self, rotations: np.ndarray) -> Factor:
        """Above rank 1, the paper's Q + λI. At rank 1 the Gauss-Newton matrix in (x, y, angle) needs fewer steps."""
        if rotations.shape[1] > 1:
            return self._shifted(self._cost(rotations) / self.nodes + _ROUND_OFF * self.diagonal[:, 1])
        # Lever arms come from the current poses, not the measurements, so that turning a long branch stays free.
        at_i, at_j = self._translations(rotations)[self.graph.edges.T, 0]
        one = np.ones(len(at_i))
        shifts = np.sqrt(self.graph.tau) * np.array([[-one, one], [-1j * one, 1j * one], [1j * (at_i - at_j), 0 * one]])
        turns = np.sqrt(2 * self.graph.kappa) * np.array([[-one, one]])
        blocks = self.pattern.gram(shifts.T).real
        blocks[:, 2:, 2:] += self.pattern.gram(turns.T)
        return self._pinned(blocks)

    def _translations(self, rotations: np.ndarray) -> np.ndarray:
        """The translations that cost least with these rotations."""
        pull = np.zeros_like(rotations)
        np.subtract.at(pull, self.pattern.rows, self.matrix[:, 0, 1:] * rotations[self.pattern.columns])
        return self.laplacian.solve(pull)


def _rounded(rotations: np.ndarray) -> np.ndarray:
    """The (nodes, 1) rotations nearest to the best rank-1 approximation of relaxed ones."""
    return unit(np.linalg.svd(rotations, full_matrices=False)[0][:, :1])


def se_sync(graph: PoseGraph, *, start: np.ndarray | None = None, max_rank: int = 8) -> Synchronised:
    """Find the poses that minimise Σ kappa |R_j − R_i R_ij|²_F + tau |t_j − t_i − R_i t_ij|², and try to prove it.

    A Riemannian trust region descends from the chordal start, or from the rotations of the (nodes, 3, 3) poses `start`.
    While the certificate fails, the staircase relaxes the rotations by one more complex dimension, up to `max_rank`,
    and descends again; its answer is rounded and polished. Under heavy noise the relaxation is not tight, and the best
    poses found come back with `certified` false. A disconnected graph raises InputError.

    It works in float64 whatever JAX's setting, and may be called from several threads at once.
    """
    if not isinstance(graph, PoseGraph):
        raise TypeError(f"expected a PoseGraph, such as read_g2o returns, not {type(graph).__name__}")
    if start is not None and (np.shape(start) != (graph.nodes, 3, 3) or not np.isfinite(start).all()):
        raise ValueError(f"start must hold finite poses of shape {(graph.nodes, 3, 3)}")
    graph.require_connected()
    if graph.nodes == 1:
        return Synchronised(np.eye(3)[None], 0.0, True, 1)
    with jax.enable_x64(True), solving(graph.nodes):
        relaxation = _Relaxation(graph)
        rotations = relaxation.chordal_start() if start is None else to_complex(np.asarray(start, float))[0][:, None]
        best = relaxed = relaxation.descend(rotations)
        while not (certified := relaxation.is_optimal(relaxed)) and relaxed.rotations.shape[1] < max_rank:
            relaxed = relaxation.descend(relaxation.escape(relaxed))
        if relaxed is not best:
            best = min(best, relaxation.descend(_rounded(relaxed.rotations)), key=lambda point: float(point.cost))
            certified = relaxation.is_optimal(best)
    # With precisions very far apart, round-off could hide a wrong turn on the weakest edge, and then nothing is proved.
    certified &= bool(relaxation.round_off(best).sum() < _MAX_ROUND_OFF_SHARE * max(best.cost, graph.kappa.min()))
    rotations, translations = best.rotations[:, 0], best.translations[:, 0]
    poses = to_matrices(rotations / rotations[0], (translations - translations[0]) / rotations[0])
    poses[0] = np.eye(3)
    return Synchronised(poses, graph.cost(poses), certified, relaxed.rotations.shape[1])
