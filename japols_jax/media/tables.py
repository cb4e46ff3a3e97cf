"""Text tables: planar g2o pose graphs and `.pairs` landmarks."""

import math
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from japols_jax.alignment.pose_graph import PoseGraph, to_matrices
from japols_jax.errors import InputError

_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_PAIR_COLUMNS = ["frame1", "x1", "y1", "frame2", "x2", "y2"]
_G2O_COLUMNS = {
    "VERTEX_SE2": ["id", "x", "y", "angle"],
    "EDGE_SE2": ["i", "j", "dx", "dy", "angle", "I11", "I12", "I13", "I22", "I23", "I33"],
}
_INDEX_COLUMNS = {"frame1", "frame2", "id", "i", "j"}
_G2O_STARTS = "VERTEX_SE2 ", "EDGE_SE2 "
_G2O_TYPES = [np.dtype([("ids", np.uint64, (ids,)), ("values", float, (values,))]) for ids, values in ((1, 3), (2, 9))]

_Tables = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The vertices' ids, the edges' (m, 2) ids, and their (m, 9) other values."""


class _Row(NamedTuple):
    path: Path
    line: int
    fields: list[str]

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {message}")

    def values(self, columns: Sequence[str], start: int = 0) -> list[float]:
        """The fields from `start` on, as one finite number for each column. Indices stay exact integers."""
        fields = self.fields[start:]
        if len(fields) != len(columns):
            raise self.error(f"found {len(fields)} values; write these {len(columns)}: {' '.join(columns)}")
        values = []
        for column, field in zip(columns, fields, strict=True):
            value = _number(field)
            if value is None or not math.isfinite(value):
                raise self.error(f"{column} is {field[:40]!r}; write a finite number, such as 12.5")
            if column in _INDEX_COLUMNS:
                if value < 0 or not value.is_integer():
                    raise self.error(f"{column} is {field[:40]!r}; write a whole number from 0 up")
                # GTSAM's keys need all 64 bits, more than a float holds.
                value = int(field) if field.isdecimal() else int(value)
            values.append(value)
        return values


def _number(field: str) -> float | None:
    try:
        return float(field)
    except ValueError:
        return None


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def _read_rows(path: Path) -> tuple[list[str], list[_Row]]:
    """The header's fields and the rows after it. Leading rows without a number are header; `#` starts a comment."""
    header: list[str] = []
    rows: list[_Row] = []
    for number, line in enumerate(_read_text(path).split("\n"), 1):
        fields = [field.strip('"') for field in _SEPARATOR.split(line.partition("#")[0].strip())]
        while fields and not fields[-1]:
            fields.pop()
        if fields and (rows or any(_number(field) is not None for field in fields)):
            rows.append(_Row(path, number, fields))
        elif fields:
            header = fields
    return header, rows


def read_pairs(path: str | PathLike[str]) -> np.ndarray:
    """Read landmarks as (n, 6) float64 rows `frame1 x1 y1 frame2 x2 y2`, with frames counted from 0.

    Spaces, tabs, commas or semicolons separate the values. A header is optional; one that has these six names in
    another order sets the order. A bad row raises InputError with its line number.
    """
    header, rows = _read_rows(Path(path))
    if not rows:
        raise InputError(f"{path} holds no landmarks; write rows of {' '.join(_PAIR_COLUMNS)}")
    names = [name.lower() for name in header]
    columns = names if sorted(names) == sorted(_PAIR_COLUMNS) else _PAIR_COLUMNS
    return np.array([row.values(columns) for row in rows], float)[:, [columns.index(name) for name in _PAIR_COLUMNS]]


def _is_definite(values: Any) -> Any:
    """Whether the information among an edge's nine values, or among nine rows of them, is positive definite."""
    xx, xy, _, yy, _, kappa = values[3:]
    determinant = xx * yy - xy * xy
    return (xx > 0) & (kappa > 0) & (determinant > 0) & (determinant < math.inf)


def _g2o_at_once(text: str) -> _Tables:
    """A file of nothing but sound vertices and edges, by NumPy's parser. Anything else raises ValueError."""
    lines = [line for line in text.split("\n") if line and not line.startswith("FIX ")]
    vertices, edges = ([line[len(start) :] for line in lines if line.startswith(start)] for start in _G2O_STARTS)
    vertex, edge = (
        np.loadtxt(rows, kind, comments=None, ndmin=1) if rows else np.zeros(0, kind)
        for rows, kind in zip((vertices, edges), _G2O_TYPES, strict=True)
    )
    finite = np.isfinite(vertex["values"]).all() and np.isfinite(edge["values"]).all()
    whole = edges and len(vertex) + len(edge) == len(lines)
    if not (finite and whole and np.diff(edge["ids"]).all() and _is_definite(edge["values"].T).all()):
        raise ValueError
    return vertex["ids"], edge["ids"], edge["values"]


def _g2o_by_rows(path: Path) -> _Tables:
    """Any file that can be used, and otherwise InputError for its first bad row."""
    ids, edges = [], []
    for row in _read_rows(path)[1]:
        kind = row.fields[0].upper()
        if kind == "VERTEX_SE2":
            ids.append(row.values(_G2O_COLUMNS[kind], 1)[0])
        elif kind == "EDGE_SE2":
            edges.append(values := row.values(_G2O_COLUMNS[kind], 1))
            if values[0] == values[1]:
                raise row.error(f"the edge joins node {values[0]} to itself; remove it")
            if not _is_definite(values[2:]):
                raise row.error("the information is not positive definite; write its upper triangle row by row")
        elif kind.startswith(("VERTEX_SE3", "EDGE_SE3")):
            raise row.error("this is a 3D pose graph; give a planar one, with EDGE_SE2 rows")
        elif kind != "FIX":
            raise row.error(f"cannot use a {row.fields[0][:40]!r} row; keep only EDGE_SE2, VERTEX_SE2 and FIX rows")
    if not edges:
        raise InputError(f"{path} holds no edges; give a g2o file with EDGE_SE2 rows")
    table = np.array(edges, object)
    return np.array(ids, object), table[:, :2], table[:, 2:].astype(float)


def read_g2o(path: str | PathLike[str]) -> PoseGraph:
    """Read a planar pose graph from the `EDGE_SE2` rows of a g2o file.

    The nodes are the file's ids in rising order, so the ids may have gaps. The poses in `VERTEX_SE2` rows and `FIX`
    rows are not used. tau = 2 / trace(inverse of the translation's information), and kappa is the angle's information.
    Any other kind of row, or a bad one, raises InputError with its line number.
    """
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            vertices, edges, values = _g2o_at_once(_read_text(Path(path)))
    except ValueError:
        vertices, edges, values = _g2o_by_rows(Path(path))
    ids, nodes = np.unique(np.concatenate([edges.ravel(), vertices.ravel()]), return_inverse=True)
    dx, dy, angle, xx, xy, _, yy, _, kappa = values.T
    i_from_j, tau = to_matrices(np.exp(1j * angle), dx + 1j * dy), 2 * (xx * yy - xy * xy) / (xx + yy)
    return PoseGraph(nodes[: edges.size].reshape(-1, 2), i_from_j, tau, kappa, len(ids))
