import json

import numpy as np
import pytest
from PIL import Image

from japols_jax import render
from japols_jax.cli import main
from japols_jax.rendering import panorama


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    for index, frame in enumerate(render("jitter", frames=12, shape=(180, 320)).frames):
        Image.fromarray(frame).save(folder / f"{index}.png")
    return folder


def test_the_flags_reach_the_files_and_the_summary(frames, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(panorama, "MOST_PIXELS", 20_000)
    flags = "--save panorama,action,transforms,stabilised --projection sphere --full-size --max-crop 0.5 --smoothing 1"
    assert main(["run", str(frames), "--out", str(tmp_path), *flags.split()]) == 0
    summary = capsys.readouterr().out
    assert "panorama.png is limited to" in summary and "and at most 0.5%" in summary

    entries = json.loads((tmp_path / "transforms.json").read_text())["panoramas"]
    pictures = {entry["file"]: np.array(Image.open(tmp_path / entry["file"])) for entry in entries}
    for entry in entries:
        assert entry["projection"] == "sphere" and pictures[entry["file"]].shape == (entry["height"], entry["width"], 4)
    assert len(pictures["panorama.png"]) < 150 < len(pictures["panorama.tif"])
    assert 0.002 < (pictures["action.png"] != pictures["panorama.png"]).any(-1).mean() < 0.5


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--max-crop 10", "add stabilised"),
        ("--save stabilised --max-crop 80", "from 0 to 50"),
        ("--save stabilised --smoothing nan", "from 0.05 to 60"),
        ("--projection cube", "plane"),
    ],
)
def test_bad_flags_are_refused_before_any_work(frames, tmp_path, capsys, flags, complaint):
    assert main(["align", str(frames), "--out", str(tmp_path / "out"), *flags.split()]) == 2
    assert complaint in capsys.readouterr().err and not (tmp_path / "out").exists()
