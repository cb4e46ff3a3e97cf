"""The second pass: its compiled step, its features, and the masks made from its logits."""

import re
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from japols_jax import Config, render, scheduling
from japols_jax.background.atlas import join_charts
from japols_jax.background.charts import align_samples, learn_subspaces, plan_charts, synchronise
from japols_jax.background.prediction import chart_arrays
from japols_jax.background.survey import pick_samples
from japols_jax.config import ForegroundConfig
from japols_jax.imaging.views import views
from japols_jax.metrics import count, mask_scores
from japols_jax.motion.measuring import measure_motion, recall_motion
from japols_jax.segmentation import masks
from japols_jax.segmentation.convolution import _plain, convolve
from japols_jax.segmentation.evidence import by_cell, by_pixel, colour_log_likelihood_ratio
from japols_jax.segmentation.network import shipped_weights
from japols_jax.segmentation.outline import with_fitted_outline
from japols_jax.segmentation.segmenting import OpenChart, pack, segment
from japols_jax.segmentation.step import foreground_logits, predict_backgrounds
from japols_jax.tracking.poses import Tracked
from japols_jax.tracking.tracker import track

CONFIG = Config()


@cache
def staged():
    """A pan over several charts, taken through the stages one at a time with no threads and no spill file."""
    clip = render("pan", frames=20, shape=(180, 320), degrees=70)
    survey = pick_samples(measure_motion(track(views(clip.frames, 180)), CONFIG.foreground), CONFIG)
    aligned = (align_samples(synchronise(chart, CONFIG), CONFIG) for chart in plan_charts(survey, CONFIG))
    atlas, poses = join_charts((learn_subspaces(chart, CONFIG) for chart in aligned), survey, CONFIG)
    frames = list(recall_motion(map(Tracked, views(clip.frames, 180), poses), survey.motion, CONFIG.foreground))
    return clip, atlas, frames, survey.overlay


def step_arguments(batch):
    _, atlas, frames, overlay = staged()
    chart = atlas.charts[frames[0].tracked.pose.chart]
    return shipped_weights(), chart_arrays(chart), pack(frames[:1], chart.chart_from_scene, overlay, batch=batch)[0]


def test_the_stages_alone_give_the_masks_and_predict_the_background():
    clip, atlas, frames, overlay = staged()
    charts, weights = [OpenChart(chart_arrays(c), c.chart_from_scene, None) for c in atlas.charts], shipped_weights()
    results = [segment([frame], charts[frame.tracked.pose.chart], weights, overlay, CONFIG)[0] for frame in frames]
    found = [frame.mask for frame in masks.make_masks(results, CONFIG.foreground)]
    assert mask_scores(map(count, found, clip.masks))["f"] > 0.8
    errors = [
        np.abs(result.prediction.background - clean.astype(int))
        for result, clean in zip(results, clip.clean, strict=True)
    ]
    assert np.median(errors) <= 3
    assert all(chart.certified and chart.converged for chart in atlas.charts)


def test_the_step_never_returns_to_the_host():
    arguments = jax.device_put(step_arguments(1))
    with jax.transfer_guard("disallow"):
        logits, _ = jax.block_until_ready(foreground_logits(*arguments, CONFIG))
    assert count(np.asarray(logits[0]) > 0, staged()[0].masks[0]).hits > 100


def test_the_step_lowers_for_cuda_with_no_call_out(monkeypatch):
    arguments = step_arguments(8)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    exported = jax.export.export(foreground_logits, platforms=["cuda"])(*arguments, CONFIG)
    assert exported.out_avals[0].shape == (8, 180, 320)
    assert "callback" not in exported.mlir_module()


def test_warping_and_projection_never_use_tf32():
    _, chart, frames = step_arguments(1)
    lines = re.findall(r"stablehlo\.dot_general.*f32>", predict_backgrounds.lower(chart, frames, CONFIG).as_text())
    assert lines and all("HIGHEST" in line for line in lines)


def test_a_batch_gives_the_logits_of_single_frames(monkeypatch):
    _, atlas, frames, overlay = staged()
    single = list(scheduling.segment_frames(frames, atlas, shipped_weights(), overlay, CONFIG))
    monkeypatch.setattr(scheduling, "batch_size", lambda: 3)
    batched = list(scheduling.segment_frames(frames, atlas, shipped_weights(), overlay, CONFIG))
    assert len(atlas.charts) > 1 and [result.frame.tracked.view.index for result in batched] == list(range(20))
    assert max(np.abs(one.logits - other.logits).mean() for one, other in zip(single, batched, strict=True)) < 0.01


@given(st.sampled_from([(1, 1), (7, 70), (65, 21)]), st.data())
def test_cells_hold_their_pixels_row_by_row(shape, data):
    image = np.random.default_rng(0).integers(0, 256, shape, np.int32)
    y, x = (data.draw(st.integers(0, side - 1)) for side in shape)
    cells = np.asarray(by_cell(image))
    assert cells[y // 4, x // 4, y % 4 * 4 + x % 4] == image[y, x]
    np.testing.assert_array_equal(by_pixel(cells[None], shape)[0], image, strict=True)


def test_a_movers_colour_is_likely_foreground_where_it_does_not_move_too():
    red, moving = np.zeros((8, 8, 16), np.float32), np.zeros((8, 8, 1), np.float32)
    red[:2], red[7, 7], moving[:2] = 1.5, 1.5, 1
    ratio = np.asarray(jax.jit(colour_log_likelihood_ratio)([0 * red, red, 0 * red], moving, np.ones_like(moving)))
    assert ratio[7, 7].min() > 1 and ratio[4].max() < -1


@pytest.mark.parametrize("size", [(240, 320), (480, 854), (357, 601)])
def test_outlines_do_not_depend_on_how_the_frame_is_cut_into_boxes(size, monkeypatch):
    random = np.random.default_rng(0)
    frame, blocks = random.integers(0, 60, (*size, 3), np.uint8), np.zeros(size, bool)
    for top, left in random.integers(0, size, (9, 2)):
        blocks[top : top + 40, left : left + 50] = True
    frame[blocks] += 150
    (view,) = views([frame], 240)
    logits = (view.grey - np.float32(105)) / 15
    whole = masks.threshold(logits, view, ForegroundConfig())
    monkeypatch.setattr(masks, "_SPARE", 50)
    assert (masks.threshold(logits, view, ForegroundConfig()) != whole).sum() <= 3
    assert (whole != blocks).mean() < 0.002


def test_the_convolutions_own_gradient_is_that_of_xla():
    random = np.random.default_rng(0)
    x, kernel = (random.normal(size=shape).astype(np.float32) for shape in ((2, 5, 7, 3), (3, 3, 3, 4)))

    def gradients(function):
        return jax.jit(jax.grad(lambda *arguments: (function(*arguments) ** 2).sum(), (0, 1)))(x, kernel)

    for ours, theirs in zip(gradients(convolve), gradients(_plain), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("error", [-1, 1])
def test_an_outline_that_is_a_pixel_off_moves_to_the_objects_edge(error):
    background, truth = np.full((40, 60, 3), 60, np.uint8), np.zeros((40, 60), bool)
    truth[10:30, 20:40] = True
    frame = np.where(truth[..., None], np.uint8(220), background)
    rows, columns = np.indices(truth.shape)
    logits = np.clip(2 * (10 + error - np.maximum(abs(rows - 19.5), abs(columns - 29.5))), -6, 6).astype(np.float32)
    assert ((logits > 0) != truth).sum() > 70
    np.testing.assert_array_equal(with_fitted_outline(logits, frame, background) > 0, truth)
    np.testing.assert_array_equal(with_fitted_outline(logits, frame, frame), logits)
