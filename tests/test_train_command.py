import json

import cv2
import numpy as np
import pytest

from experiments import aerial
from experiments.common import Experiment
from japols_jax.cli import main
from japols_jax.sequence.config import SIZES
from japols_jax.sequence.estimating import estimate_motion
from japols_jax.sequence.footage import working_frame
from japols_jax.sequence.inspecting import grad_cam
from japols_jax.sequence.weights import load_weights
from japols_jax.synthetic.flights import render_flight


def test_trains_on_a_users_clip_resumes_and_gives_usable_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(SIZES, "small", aerial.QUICK)
    monkeypatch.setattr("japols_jax.cli.cache.use_compilation_cache", lambda: None)
    frames, out = render_flight(0, frames=4, shape=(160, 90)).frames, tmp_path / "out"
    for index, frame in enumerate(frames):
        cv2.imwrite(str(tmp_path / f"{index}.png"), frame)
    command = ["train", str(tmp_path), "--out", str(out), "--regularisers", "none", "--lstm-steps", "0"]

    assert main(command) == 0
    assert {path.name for path in out.glob("*.png")} == {"loss.png", "grad-cam.png", "patch-losses.png"}
    steps = list(estimate_motion(frames, "cnn", out / "weights.npz"))
    assert len(steps) == 4 and 0 < np.abs(steps[1] - np.eye(3)).max() < 5
    heat = grad_cam(load_weights(out / "weights.npz"), *map(working_frame, frames[:2]))
    assert heat.shape == (320, 180) and heat[144:176, 74:106].max() == 1 and not heat[:144].any()

    saved = (out / "checkpoint-cnn.npz").stat().st_mtime_ns
    assert main(command) == 0 and (out / "checkpoint-cnn.npz").stat().st_mtime_ns == saved
    assert main([*command, "--seed", "1"]) == 2 and "differs in seed" in capsys.readouterr().err
    (out / "checkpoint-cnn.npz").unlink()
    assert main(command) == 2 and "no run to resume" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["--steps", "0"], ["--learning-rate", "nan"], ["--photos", "none"], ["none.mp4"]])
def test_bad_input_gets_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *words, "--out", "out"]) == 2
    assert capsys.readouterr().err.count("\n") == 1 and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_aerial_experiment_in_its_quick_form(tmp_path):
    rows = ["Identity", "ORB+RANSAC", "LSTM-REG-ALL", "direct"]
    aerial.compare(Experiment("aerial", tmp_path, quick=True), aerial.QUICK, rows)
    scores = json.loads((tmp_path / "results.json").read_text())["mace"]
    assert list(scores) == rows and scores["direct"] < scores["Identity"] / 2 and scores["LSTM-REG-ALL"] > 0
    assert {path.name for path in tmp_path.glob("*.png")} == {"stitching.png", "grad-cam.png", "patch-losses.png"}
