"""Hermitian matrices with one block for each node and edge of a graph, factorised on the host and solved in JAX."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

_MAX_DENSE_NODES = 64


def bucket(count: int, least: int) -> int:
    """The power of two that `count` items are padded to, so that similar graphs share one compiled program."""
    return max(least, 1 << int(count - 1).bit_length())


def padded(values: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    result = np.full((length, *values.shape[1:]), fill, values.dtype)
    result[: len(values)] = values
    return result


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DenseInverse:
    """Applies an inverse inside jitted code, as a product."""

    matrix: np.ndarray

    def __call__(self, values: jax.Array) -> jax.Array:
        return (self.matrix[:, :, None] * values).sum(1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseInverse:
    """Applies an inverse inside jitted code, by calling back to a `SparseFactor` that the caller keeps alive."""

    key: jax.Array
    """Names the factor. It is data, not a constant, so that a new factor compiles nothing."""

    def __call__(self, values: jax.Array) -> jax.Array:
        # `jax.pure_callback` copies its inputs on XLA's thread pool, and deadlocks when that has no thread to spare.
        return buffer_callback(_solve_sparse, jax.ShapeDtypeStruct(values.shape, values.dtype))(self.key, values)


def _solve_sparse(context: Any, out: Any, key: Any, values: Any) -> None:
    factor, result = _SPARSE_FACTORS[int(np.asarray(key))], np.asarray(out)
    result[:] = padded(factor.solve(np.asarray(values)[: len(factor.order)]), len(result))


@dataclass(frozen=True)
class HostInverse:
    """Applies an inverse to values on any device by fetching them, which jitted code cannot do."""

    factor: "SparseFactor"

    def __call__(self, values: jax.Array) -> jax.Array:
        solved = self.factor.solve(np.asarray(values)[: len(self.factor.order)])
        return jax.numpy.asarray(padded(solved, len(values)))


Inverse = DenseInverse | SparseInverse | HostInverse


def solving(nodes: int) -> AbstractContextManager[None]:
    """The context in which to apply the inverses of a graph of this size."""
    return jax.disable_jit() if nodes > _MAX_DENSE_NODES and _cpu() is None else nullcontext()


def _cpu() -> jax.Device | None:
    """None under JAX_PLATFORMS=cuda, where jitted code cannot call back to the host at all."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


class Factor(ABC):
    """A factorised matrix. It solves for the last variable of each node, with the other variables eliminated."""

    @abstractmethod
    def solve(self, values: np.ndarray) -> np.ndarray:
        """The inverse of that Schur complement, times (nodes, k) values."""

    @abstractmethod
    def inverse(self, length: int) -> Inverse:
        """`solve` for jitted code, on values padded to `length` rows. The padding comes back as zero."""

    @abstractmethod
    def is_positive_definite(self) -> bool: ...


class DenseFactor(Factor):
    def __init__(self, matrix: np.ndarray, block: int) -> None:
        self.matrix, self.last = matrix, slice(block - 1, None, block)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.solve(self.matrix, np.eye(len(self.matrix))[:, self.last])[self.last]

    def solve(self, values: np.ndarray) -> np.ndarray:
        return self._inverse @ values

    def inverse(self, length: int) -> Inverse:
        return DenseInverse(padded(padded(self._inverse.T, length).T, length))

    def is_positive_definite(self) -> bool:
        try:
            np.linalg.cholesky(self.matrix)
        except np.linalg.LinAlgError:
            return False
        return True


class SparseFactor(Factor):
    def __init__(self, matrix: Any, order: np.ndarray, ordering: str) -> None:
        """`matrix` is in CSC form, with node k at block `order[k]`; `ordering` is SuperLU's, on top of that."""
        from scipy.sparse.linalg import splu

        # SciPy has no sparse Cholesky, but LU without pivoting is LDLᴴ. Narrow panels suit factors as thin as these.
        self.lu = splu(matrix, ordering, diag_pivot_thresh=0, relax=1, panel_size=2, options={"SymmetricMode": True})
        self.order, self.dtype = order, matrix.dtype
        self.last = (order + 1) * (matrix.shape[0] // len(order)) - 1

    def solve(self, values: np.ndarray) -> np.ndarray:
        # A real matrix takes the real and imaginary parts as separate columns.
        columns = np.ascontiguousarray(values).view(self.dtype)
        full = np.zeros((self.lu.shape[0], columns.shape[1]), self.dtype, order="F")
        full[self.last] = columns
        return np.ascontiguousarray(self.lu.solve(full)[self.last]).view(values.dtype)

    def inverse(self, length: int) -> Inverse:
        if (cpu := _cpu()) is None:
            return HostInverse(self)
        _SPARSE_FACTORS[id(self)] = self
        # A key that is committed to the CPU draws the whole program there, beside the factor.
        return SparseInverse(jax.device_put(np.uint64(id(self)), cpu))

    def is_positive_definite(self) -> bool:
        return bool((self.lu.perm_r == self.lu.perm_c).all() and (self.lu.U.diagonal().real > 0).all())


_SPARSE_FACTORS: WeakValueDictionary[int, SparseFactor] = WeakValueDictionary()


class BlockPattern:
    """Where a connected graph's matrices have blocks. A matrix is a (blocks, b, b) array in this order."""

    def __init__(self, edges: np.ndarray, nodes: int) -> None:
        places, self._slots = np.unique((edges[:, :, None] * nodes + edges[:, None, :]).ravel(), return_inverse=True)
        self.nodes = nodes
        self.rows, self.columns = np.divmod(places, nodes)
        self.diagonal = np.flatnonzero(self.rows == self.columns)
        self._order: np.ndarray | None = None

    def gram(self, residuals: np.ndarray) -> np.ndarray:
        """The matrix of Σ|a_i · x_i + a_j · x_j|², from each edge's coefficients (a_i, a_j) as (m, 2, b)."""
        block = residuals.shape[-1]
        products = residuals.conj()[:, :, None, :, None] * residuals[:, None, :, None, :]
        entries = np.zeros(len(self.rows) * block**2, residuals.dtype)
        np.add.at(entries, (self._slots[:, None] * block**2 + np.arange(block**2)).ravel(), products.ravel())
        return entries.reshape(-1, block, block)

    def factorise(self, blocks: np.ndarray) -> Factor:
        """Densely for a small graph, which spares the import of SciPy; otherwise sparsely."""
        block = blocks.shape[-1]
        if self.nodes <= _MAX_DENSE_NODES:
            matrix = np.zeros((self.nodes, block, self.nodes, block), blocks.dtype)
            matrix[self.rows, :, self.columns] = blocks
            return DenseFactor(matrix.reshape(self.nodes * block, -1), block)
        if self._order is not None:
            return SparseFactor(self._sparse(blocks, self._order), self._order, "NATURAL")
        # The first factorisation finds an order of the nodes with little fill, and the later ones reuse it.
        order = np.arange(self.nodes)
        factor = SparseFactor(self._sparse(blocks, order), order, "MMD_AT_PLUS_A")
        self._order = factor.lu.perm_c[::block].argsort().argsort()
        return factor

    def _sparse(self, blocks: np.ndarray, order: np.ndarray) -> Any:
        from scipy.sparse import bsr_array, csc_array

        places = csc_array((np.arange(len(blocks)), (order[self.rows], order[self.columns])))
        return bsr_array((blocks[places.data].swapaxes(1, 2), places.indices, places.indptr)).tocsr().T
