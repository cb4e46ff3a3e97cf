"""Text tables: planar g2o pose graphs and `.pairs` landmarks."""

import math
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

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


def _read_rows(path: Path) -> tuple[list[str], list[_Row]]:
    """The header's fields and the rows after it. Leading rows without a number are header; `#` starts a comment."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    header: list[str] = []
    rows: list[_Row] = []
    for number, line in enumerate(text.split("\n"), 1):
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


def _measurement(row: _Row, values: list[float]) -> tuple[float, ...]:
    """An edge's dx, dy, angle, tau and kappa."""
    i, j, dx, dy, angle, xx, xy, _, yy, _, kappa = values
    if i == j:
        raise row.error(f"the edge joins node {i} to itself; remove it")
    determinant = xx * yy - xy * xy
    if not (xx > 0 and kappa > 0 and 0 < determinant < math.inf):
        raise row.error("the information is not positive definite; write its upper triangle row by row")
    return dx, dy, angle, 2 * determinant / (xx + yy), kappa


def read_g2o(path: str | PathLike[str]) -> PoseGraph:
    """Read a planar pose graph from the `EDGE_SE2` rows of a g2o file.

    The nodes are the file's ids in rising order, so the ids may have gaps. The poses in `VERTEX_SE2` rows and `FIX`
    rows are not used. tau = 2 / trace(inverse of the translation's information), and kappa is the angle's information.
    Any other kind of row, or a bad one, raises InputError with its line number.
    """
    ids: set[float] = set()
    edges, measurements = [], []
    for row in _read_rows(Path(path))[1]:
        kind = row.fields[0].upper()
        if kind == "VERTEX_SE2":
            ids.add(row.values(_G2O_COLUMNS[kind], 1)[0])
        elif kind == "EDGE_SE2":
            values = row.values(_G2O_COLUMNS[kind], 1)
            edges.append(values[:2])
            measurements.append(_measurement(row, values))
        elif kind.startswith(("VERTEX_SE3", "EDGE_SE3")):
            raise row.error("this is a 3D pose graph; give a planar one, with EDGE_SE2 rows")
        elif kind != "FIX":
            raise row.error(f"cannot use a {row.fields[0][:40]!r} row; keep only EDGE_SE2, VERTEX_SE2 and FIX rows")
    if not edges:
        raise InputError(f"{path} holds no edges; give a g2o file with EDGE_SE2 rows")
    node_of = {name: node for node, name in enumerate(sorted(ids.union(*edges)))}
    dx, dy, angle, tau, kappa = np.array(measurements).T
    i_from_j = to_matrices(np.exp(1j * angle), dx + 1j * dy)
    return PoseGraph(np.array([(node_of[i], node_of[j]) for i, j in edges]), i_from_j, tau, kappa, len(node_of))
