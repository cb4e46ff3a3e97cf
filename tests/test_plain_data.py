"""A model is plain data, its solvers are accounted for, and nothing is loaded from a worker thread."""

import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from japols_jax import Config, InputError, align_jointly, fit, load, override, panoramas, render, save, separate
from japols_jax.alignment import synchronising
from japols_jax.config import JointConfig
from japols_jax.geometry.homography import translation
from japols_jax.segmentation import segmenting

CLIP = render("jitter", frames=9, shape=(180, 320))
WATCH = """
import sys, threading
def watch(event, arguments):
    if event in ("import", "compile") and threading.current_thread() is not threading.main_thread():
        print(event, str(arguments[0])[:60])
import japols_jax as japols
frames = japols.render("pan", frames=20, shape=(180, 320), degrees=70).frames
sys.addaudithook(watch)
model, results = japols.run(frames)
print(len(list(results)), len(list(japols.separate(model, frames[:9]))), len(model.atlas.charts) > 1)
"""


@cache
def model():
    return fit(CLIP.frames)


def test_a_model_pickles_and_separating_leaves_it_as_it_was():
    before = pickle.dumps(model())
    masks = [[result.mask for result in separate(each, CLIP.frames[:4])] for each in (model(), pickle.loads(before))]
    list(panoramas(model()))
    assert np.any(masks[0]) and np.array_equal(*masks)
    assert pickle.dumps(model()) == before


def test_saving_runs_no_network(tmp_path, monkeypatch):
    fresh = fit(CLIP.frames)
    monkeypatch.setattr(segmenting, "foreground_logits", None)
    save(fresh, tmp_path / "model")
    for ours, theirs in zip(fresh.samples[0], load(tmp_path / "model").samples[0], strict=True):
        assert 0.5 < ours.shows_background().mean() < 1
        np.testing.assert_array_equal(ours.shows_background(), theirs.shows_background())


def test_an_uncertified_solution_is_reported_and_stored(tmp_path, monkeypatch):
    assert model().warnings == []
    solve = synchronising.se_sync
    monkeypatch.setattr(synchronising, "se_sync", lambda graph: solve(graph)._replace(certified=False))
    save(fit(CLIP.frames), tmp_path / "model")
    (warning,) = load(tmp_path / "model").warnings
    assert "not certified optimal in 1 of 1 charts" in warning


def test_the_joint_alignment_says_whether_it_converged():
    start = [translation(*shift) for shift in np.random.default_rng(0).uniform(-3, 3, (9, 2))] @ CLIP.scene_from_frame
    hurried = align_jointly(CLIP.frames, start, config=replace(JointConfig(), levels=1, iterations=1))
    assert (hurried.converged, hurried.steps) == (False, 1)
    assert align_jointly(CLIP.frames, start).converged


@pytest.mark.parametrize("setting", [{"joint.anchor": 30}, {"pols.k": 100_000}, {"pols.stride": "1,1"}])
def test_settings_that_cannot_learn_are_refused_before_a_frame_is_read(setting):
    with pytest.raises(InputError, match=next(iter(setting)).partition(".")[2]):
        fit(map(pytest.fail, ["a frame was read"]), override(Config(), setting))


def test_no_worker_thread_imports_or_parses():
    """Two threads in Python 3.11's parser can crash it, and `np.load` and imports both go there."""
    done = subprocess.run([sys.executable, "-c", WATCH], capture_output=True, text=True)
    assert done.stdout == "20 9 True\n", done.stderr


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_decoding_once_loads_nothing_on_its_thread(suffix, tmp_path):
    for index, frame in enumerate(CLIP.frames[:2]):
        cv2.imwrite(str(tmp_path / f"{index}{suffix}"), frame)
    script = WATCH.partition("frames =")[0] + "sys.addaudithook(watch)\n"
    script += "clip = japols.read_clip(sys.argv[1]); clip.decode_once(); print(len(list(clip)))"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "2\n"
