"""Planar pose graphs: the input of SE-Sync."""

from dataclasses import dataclass

import numpy as np

from japols_jax.errors import InputError


@dataclass(frozen=True, eq=False)
class PoseGraph:
    """Noisy rigid motions between pairs of nodes. Edges may run either way and may repeat.

    Poses (R, t) cost Σ kappa |R_j − R_i R_ij|²_F + tau |t_j − t_i − R_i t_ij|², summed over the edges (i, j).
    """

    edges: np.ndarray
    """(m, 2) integers: the nodes i and j of each edge."""
    i_from_j: np.ndarray
    """(m, 3, 3) rigid motions (R_ij, t_ij): the measured pose of j in i."""
    tau: np.ndarray
    """(m,) precisions of the translations."""
    kappa: np.ndarray
    """(m,) precisions of the rotations."""
    nodes: int
    """How many nodes there are; they count from 0."""

    def __post_init__(self) -> None:
        count = len(self.edges)
        if count and not np.issubdtype(np.asarray(self.edges).dtype, np.integer):
            raise TypeError("edges must hold integer node numbers")
        for name, shape in {"edges": (2,), "i_from_j": (3, 3), "tau": (), "kappa": ()}.items():
            value = np.asarray(getattr(self, name), np.int64 if name == "edges" else np.float64)
            value = value if value.size else value.reshape(0, *shape)
            if value.shape != (count, *shape):
                raise ValueError(f"{name} must have shape {(count, *shape)}, not {value.shape}")
            if not np.isfinite(value).all():
                raise ValueError(f"{name} must be finite")
            object.__setattr__(self, name, value)
        if self.nodes < 1 or (self.edges < 0).any() or (self.edges >= self.nodes).any():
            raise ValueError(f"expected at least one node, and edges between nodes 0 to {self.nodes - 1}")
        if (self.edges[:, 0] == self.edges[:, 1]).any():
            raise ValueError("each edge must join two different nodes")
        if (self.tau <= 0).any() or (self.kappa <= 0).any():
            raise ValueError("tau and kappa must be positive")
        if not np.allclose(self.i_from_j, to_matrices(*to_complex(self.i_from_j)), rtol=0, atol=1e-4):
            raise ValueError("i_from_j must hold rigid motions, without scale, shear, reflection or perspective")

    def cost(self, poses: np.ndarray) -> float:
        """The objective at (nodes, 3, 3) `world_from_node` poses."""
        errors = (poses[self.edges[:, 1]] - poses[self.edges[:, 0]] @ self.i_from_j)[:, :2] ** 2
        return float(self.kappa @ errors[..., :2].sum((1, 2)) + self.tau @ errors[..., 2].sum(1))

    def components(self) -> np.ndarray:
        """For each node, the lowest node that edges connect it to."""
        labels = np.arange(self.nodes)
        while True:
            first, second = labels[self.edges.T]
            if (first == second).all():
                return labels
            np.minimum.at(labels, np.maximum(first, second), np.minimum(first, second))
            while (labels[labels] != labels).any():
                labels = labels[labels]

    def require_connected(self) -> None:
        """Raise InputError unless edges connect all the nodes; separate parts have no relative pose."""
        labels = self.components()
        if labels.any():
            raise InputError(
                f"the pose graph is disconnected: it has {len(np.unique(labels))} parts, and no path leads from node 0 "
                f"to node {np.flatnonzero(labels)[0]}; add edges between the parts, or solve each on its own"
            )


def unit(values: np.ndarray) -> np.ndarray:
    """The nearest unit complex numbers; 1 for 0."""
    return np.exp(1j * np.angle(values))


def to_complex(motions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rotations and the translations of (..., 3, 3) rigid motions, as complex numbers."""
    return unit(motions[..., 0, 0] + 1j * motions[..., 1, 0]), motions[..., 0, 2] + 1j * motions[..., 1, 2]


def to_matrices(rotations: np.ndarray, translations: np.ndarray) -> np.ndarray:
    """The (..., 3, 3) matrices of the maps p ↦ rotation · p + translation of the complex plane."""
    columns = np.stack([rotations, 1j * rotations, translations], -1)
    return np.stack([columns.real, columns.imag, np.broadcast_to([0.0, 0.0, 1.0], columns.shape)], -2)
