"""Several clips in one command. Most runs only align, which needs no JAX."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from footage import write_images, write_video
from test_cli import japols, rows, snapshot, visible
from test_cluster import ended, pair

from japols_jax import aligning
from japols_jax.media import outputs
from japols_jax.synthetic.clips import render

ALIGN = "align card --out out --save transforms"


@pytest.fixture(scope="module")
def frames():
    return render("jitter", frames=6, shape=(90, 160)).frames


@pytest.fixture(autouse=True)
def card(frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("card").mkdir()
    for count, name in enumerate(["a.mp4", "b <i>#1.mkv", "c.ts"], 4):
        write_video(frames[:count], tmp_path / "card", name)


@pytest.fixture
def aligned(monkeypatch):
    """The names of the clips that have been worked on."""

    def align(clip, *arguments, real=aligning.align, **options):
        names.append(clip.path.stem[0])
        return real(clip, *arguments, **options)

    names = []
    monkeypatch.setattr(aligning, "align", align)
    return names


def states():
    return re.findall(r'<td class="(\w+)">', Path("out/index.html").read_text("utf-8"))


def test_each_clip_gets_what_it_would_get_alone_and_the_index_links_it(frames):
    write_images(frames[:3], Path(), name="take.2")
    assert japols("align card take.2 --out out --save transforms") == 0
    assert visible("out") == ["a", "b <i>#1", "c", "index.html", "take.2"]
    assert [len(rows(f"out/{name}")) for name in ("a", "b <i>#1", "c", "take.2")] == [4, 5, 6, 3]
    assert japols("align card/c.ts --out alone --save transforms") == 0
    assert visible("alone") == ["transforms.json"] and rows("alone") == rows("out/c")
    page = Path("out/index.html").read_text("utf-8")
    assert 'href="b%20%3Ci%3E%231/transforms.json"' in page and "<i>" not in page and states() == ["done"] * 4


def test_a_bad_clip_stops_no_other_and_the_status_tells(capsys, aligned):
    Path("card/0.mp4").write_text("some notes")
    assert japols(ALIGN) == 2
    assert capsys.readouterr().err.count("\n") == 1 and states() == ["failed", "done", "done", "done"]
    assert "0" not in visible("out")
    Path("card/0.mp4").unlink()
    damaged = Path("card/b <i>#1.mkv")
    damaged.write_bytes(damaged.read_bytes()[:-20])
    assert japols(f"{ALIGN} --overwrite") == 3 and states() == ["done", "damaged", "done"]
    aligned.clear()
    assert japols(ALIGN) == 3 and not aligned


def test_the_same_command_does_only_what_is_unfinished(aligned, monkeypatch):
    def interrupted(path, *arguments, real=outputs.write_transforms):
        if len(aligned) == 2:
            raise KeyboardInterrupt
        real(path, *arguments)

    monkeypatch.setattr(outputs, "write_transforms", interrupted)
    assert japols(ALIGN) == 130 and states() == ["done", "unfinished", "unfinished"]
    assert japols(ALIGN) == 0 and aligned == list("abbc")
    Path("out/c/transforms.json").unlink()
    assert japols(ALIGN) == 0 and aligned == list("abbcc") and len(rows("out/c")) == 6


def test_results_of_other_settings_or_footage_are_neither_skipped_nor_replaced(capsys, aligned):
    assert japols(ALIGN) == 0
    before = snapshot("out/a")
    assert japols(f"{ALIGN} --end 3") == 2 and capsys.readouterr().err.count("--overwrite") == 3
    os.utime("card/a.mp4", (0, 0))
    assert japols(ALIGN) == 2 and states() == ["failed", "done", "done"] and snapshot("out/a") == before
    assert japols(f"{ALIGN} --end 3 --overwrite") == 0 and len(rows("out/a")) == 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("align card A.mov --out out", "would share"),
        ("align card card/a.mp4 --out out", "would share"),
        ("align card/a.mp4 card/a/clean.mp4 --out card --overwrite", "over the input"),
        ("run card --out out --set lines=1", "lines"),
        ("run card --out out --set joint.anchor=30", "joint.anchor"),
        ("run card/a.mp4 --out out --set pols.k=100000", "k"),
        ("run card/a.mp4 --out out --set pols.k=200", "pols.k"),
        ("run card/a.mp4 --out out --set pols.stride=1,1", "pols.stride"),
        ("apply A.mov card --out out", "A.mov"),
        ("align - card --out out", "only INPUT"),
        ("apply model - --out out --save stabilised", "second pass"),
        ("run - --out out", "use japols apply"),
        ("fit card --out model", "folder of videos"),
    ],
)
def test_what_cannot_work_is_refused_once_and_first(line, cause, capsys):
    shutil.copy("card/a.mp4", "A.mov")
    before = snapshot(".")
    assert japols(line) == 2
    out, err = capsys.readouterr()
    assert out == "" and err.count("\n") == 1 and cause in err and snapshot(".") == before


def test_a_failing_output_loses_no_other_and_is_tried_again(capsys, monkeypatch):
    def failing(frame, view):
        raise ValueError("no such picture")

    line = "align card/a.mp4 card/c.ts --out out --save stabilised,transforms"
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "steadied", failing)
        assert japols(line) == 2
    assert capsys.readouterr().err.count("stabilised.mp4 could not be written (ValueError: no such picture)") == 2
    assert visible("out/a") == ["transforms.json"] and np.shape(rows("out/a")[1]["previous_from_frame"]) == (3, 3)
    assert japols(line) == 0 and visible("out/a") == ["stabilised.mp4", "transforms.json"]
    assert json.loads(Path("out/a/.japols-job.json").read_text())["status"] == 0


def test_processes_share_out_the_clips_and_the_first_sums_up():
    Path("card/d.mp4").write_text("some notes")
    with pair(Path(), ALIGN) as processes:
        (first, said, _), (second, also_said, err) = map(ended, processes)
    assert re.findall(r"\((\d) of 4\)", said) == ["1", "3"] and re.findall(r"\((\d) of 4\)", also_said) == ["2", "4"]
    assert (first, second) == (2, 2) and "d.mp4" in err and "4 clips: 3 done, 0 damaged, 1 failed" in said
    assert states() == ["done", "done", "done", "failed"] and len(rows("out/b <i>#1")) == 5
