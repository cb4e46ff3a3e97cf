"""`--only` and `--keep` from end to end, on a rendered clip in which two figures cross."""

import re
import shlex
from html import unescape

import cv2
import numpy as np
import pytest
from crossing import crossing
from footage import write_images

from japols_jax import read_clip
from japols_jax.cli import main


def images(folder):
    return np.array([cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted(folder.iterdir())])


def test_ids_last_through_a_crossing_and_the_reports_command_keeps_one_object(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frames, truth, _ = crossing(1, frames=32)
    write_images(frames, tmp_path, name="my clip")
    assert main(["run", "my clip", "--out", "all", "--save", "objects,background,panorama,report"]) == 0
    assert "Found 2 objects." in capsys.readouterr().out
    found = images(tmp_path / "all/objects")
    counts = np.array([np.bincount(found[truth == label], minlength=3)[1:] for label in (1, 2)])
    behind, front = 1 + counts.argmax(1)
    assert behind != front and (counts.max(1) > 0.95 * counts.sum(1)).all()

    page = (tmp_path / "all/report.html").read_text("utf-8")
    (command,) = (unescape(text) for text in re.findall("<code>(.*?)</code>", page) if f"--keep {front}" in text)
    assert main([*shlex.split(command)[1:], "--save", "clean,objects,background,panorama"]) == 0
    out = tmp_path / f"all-keep-{front}"
    assert (images(out / "objects") == behind * (found == behind)).all()
    plates, empty = (np.array(list(read_clip(folder / "background")), int) for folder in (out, tmp_path / "all"))
    assert (plates == frames)[found == front].all()
    gone = (truth == 1) & (found == behind)
    assert abs(plates - empty)[gone].mean() < 0.2 * abs(frames - empty)[gone].mean()
    with_it, without = (cv2.imread(str(folder / "panorama.png")) for folder in (out, tmp_path / "all"))
    assert 0.7 < (cv2.absdiff(with_it, without).max(-1) > 8).sum() / (truth == 2).sum((1, 2)).max() < 1.6

    assert main(["run", "my clip", "--out", "none", "--end", "10", "--only", "1,7"]) == 2
    assert "no object 7" in capsys.readouterr().err and not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("a --only 0", "list of ids"),
        ("a --keep 1,,2", "list of ids"),
        ("a --only 1 --keep 2", "not allowed"),
        ("a b --keep 1", "one clip"),
    ],
)
def test_a_bad_choice_is_refused_before_any_work(flags, cause, tmp_path, capsys):
    assert main(["run", "--out", str(tmp_path / "out"), *flags.split()]) == 2
    assert cause in capsys.readouterr().err
