import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from japols_jax.config import ForegroundConfig
from japols_jax.imaging.views import views
from japols_jax.segmentation import masks
from japols_jax.segmentation.evidence import Evidence, as_cells, by_cell, by_pixel


@given(st.integers(1, 21), st.integers(1, 21), st.sampled_from([np.uint8, np.int32, np.float32]), st.data())
def test_cells_hold_their_pixels_row_by_row(height, width, dtype, data):
    image = np.random.default_rng(0).integers(0, 256, (height, width)).astype(dtype)
    y, x = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    assert by_cell(image)[y // 4, x // 4, y % 4 * 4 + x % 4] == image[y, x]
    np.testing.assert_array_equal(by_pixel(by_cell(image), image.shape), image, strict=True)


def test_a_word_holds_red_green_blue_and_the_likeness():
    pictures = (np.full((4, 4, 3), colour, np.uint8) for colour in ([1, 2, 3], [4, 5, 6], [7, 8, 9]))
    words = as_cells(Evidence(*pictures, np.full((4, 4), 200, np.uint8), None, None)).pixels[:, 0, 0, 0]
    assert (words & 0xFFFFFF).tolist() == [0x030201, 0x060504, 0x090807] and words[0] >> 24 & 255 == 200


@pytest.mark.parametrize("size", [(240, 320), (480, 854), (357, 601)])
def test_outlines_do_not_depend_on_how_the_frame_is_cut_into_boxes(size, monkeypatch):
    random = np.random.default_rng(0)
    frame, blocks = random.integers(0, 60, (*size, 3), np.uint8), np.zeros(size, bool)
    for top, left in random.integers(0, size, (9, 2)):
        blocks[top : top + 40, left : left + 50] = True
    frame[blocks] += 150
    (view,) = views([frame], 240)
    odds = (view.grey - np.float32(105)) / 15
    whole = masks.outline(odds, view, ForegroundConfig())
    monkeypatch.setattr(masks, "_SPARE", 50)
    assert (masks.outline(odds, view, ForegroundConfig()) != whole).sum() <= 3
    assert (whole != blocks).mean() < 0.002
