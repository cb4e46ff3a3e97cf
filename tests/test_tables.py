import numpy as np
import pytest

from japols_jax.errors import InputError
from japols_jax.media.tables import read_g2o, read_pairs

PAIRS = "0 1.5 2 30 4 -5e1\n30 6 7 60 8 9.25\n"
LANDMARKS = [[0, 1.5, 2, 30, 4, -50], [30, 6, 7, 60, 8, 9.25]]
G2O = "VERTEX_SE2 0 0 0 0\nFIX 0\nEDGE_SE2 0 1 1 2 0.5 4 1 0 3 0 7\nEDGE_SE2 2 1 3 4 0 5 0 0 5 0 9\n"
FORMS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "commas": lambda text: text.replace(" ", ", "),
    "spreadsheet": lambda text: text.replace(" ", ";").replace("\n", ";;\n;;;\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \n \n"),
    "header": lambda text: "frame1 x1 y1 frame2 x2 y2\n" + text,
    "comments": lambda text: "# 2 rows\n" + text.replace("\n", " # checked\n"),
    "no last newline": str.rstrip,
}


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "table").write_bytes(text.encode(encoding))
        return tmp_path / "table"

    return write


@pytest.mark.parametrize("form", FORMS)
def test_pairs_in_every_form(file, form):
    assert read_pairs(file(FORMS[form](PAIRS))).tolist() == LANDMARKS


@pytest.mark.parametrize("form", FORMS)
def test_g2o_in_every_form(file, form):
    graph = read_g2o(str(file(FORMS[form](G2O))))
    assert (graph.nodes, graph.edges.tolist(), graph.kappa.tolist()) == (3, [[0, 1], [2, 1]], [7, 9])
    np.testing.assert_allclose(graph.tau, [2 / np.trace(np.linalg.inv([[4, 1], [1, 3]])), 5])
    cos, sin = np.cos(0.5), np.sin(0.5)
    np.testing.assert_allclose(graph.i_from_j[0], [[cos, -sin, 1], [sin, cos, 2], [0, 0, 1]])


def test_a_header_can_reorder_the_columns(file):
    assert read_pairs(file("Frame1,Frame2,X1,Y1,X2,Y2\n0,30,1.5,2,4,-50")).tolist() == LANDMARKS[:1]


def test_ids_may_have_gaps_and_need_64_bits(file):
    ids = [2**62 + 2, 7, 2**62 + 1]
    graph = read_g2o(file("".join(f"EDGE_SE2 {ids[k]} {ids[k + 1]} 1 0 0 1 0 0 1 0 1\n" for k in range(2))))
    assert (graph.nodes, graph.edges.tolist()) == (3, [[2, 0], [0, 1]])


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_pairs, PAIRS + "\n0 1 2 3 4", "line 4: found 5 values"),
        (read_pairs, PAIRS + "0,1,,3,4,5", "line 3: y1 is ''"),
        (read_pairs, PAIRS + "0 nan 2 3 4 5", "line 3: x1 is 'nan'"),
        (read_pairs, PAIRS + "0.5 1 2 3 4 5", "line 3: frame1 .* whole number"),
        (read_pairs, PAIRS + "0 1 2 -3 4 5", "line 3: frame2 .* from 0"),
        (read_pairs, "O 1 2 3 4 5\n" + PAIRS, "line 1: frame1 is 'O'"),
        (read_pairs, "0;1,5;2;30;4;5", "line 1: found 7 values"),
        (read_pairs, "frame1 x1 y1 frame2 x2 y2", "no landmarks"),
        (read_g2o, G2O + "EDGE_SE2 0 1 1 2", "line 5: found 4 values"),
        (read_g2o, G2O + "EDGE_SE2 1 1 0 0 0 1 0 0 1 0 1", "line 5: .* itself"),
        (read_g2o, G2O + "EDGE_SE2 0 1 0 0 0 1 0 1 0 0 1", "line 5: .* positive definite"),
        (read_g2o, G2O + "EDGE_SE2_XY 0 1 0 0 1 0 1", "line 5: .*'EDGE_SE2_XY'"),
        (read_g2o, "VERTEX_SE3:QUAT 0 0 0 0 0 0 0 1", "line 1: .* 3D"),
        (read_g2o, G2O + "VERTEX_SE2 3 0 inf 0", "line 5: y is 'inf'"),
        (read_g2o, G2O + "VERTEX_SE2 -3 0 0 0", "line 5: id .* from 0"),
        (read_g2o, "", "no edges"),
    ],
)
def test_bad_tables_are_refused(file, read, text, message):
    with pytest.raises(InputError, match=message):
        read(file(text))


def test_unreadable_files_are_refused(file, tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        read_pairs(tmp_path / "missing")
    with pytest.raises(InputError, match="UTF-8"):
        read_g2o(file(G2O, "utf-16"))
