"""`apply` on a pipe."""

import json
import os
import signal
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import numpy as np
import pytest
from footage import write_video
from PIL import Image
from test_cli import japols, rows, visible

from japols_jax import fit, render, save
from japols_jax.cli import live
from japols_jax.errors import InputError
from japols_jax.media.reading import read_clip, read_stream
from japols_jax.runtime.spill import SpillList

COUNT = 12


@pytest.fixture(scope="module")
def clip():
    return render("jitter", frames=COUNT, shape=(180, 320))


@pytest.fixture(scope="module")
def folder(clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    save(fit(clip.frames), folder / "model")
    write_video(clip.frames, folder, "clip.nut", codec="rawvideo", pixels="rgb24")
    return folder


@contextmanager
def pipe(content, then=None):
    """A file that gives `content` and ends. With `then`, that is called instead, and the pipe stays open."""

    def write():
        with suppress(BrokenPipeError):
            writing.write(content)
            (then or writing.close)()

    ends = os.pipe()
    with os.fdopen(ends[0], "rb") as reading, os.fdopen(ends[1], "wb", 0) as writing:
        thread = threading.Thread(target=write, daemon=True)
        thread.start()
        yield reading
        reading.close()
        thread.join()


def apply(folder, options, monkeypatch, then=None, cut=None):
    with pipe((folder / "clip.nut").read_bytes()[:cut], then) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        return japols(f"apply {folder / 'model'} - --out out {options}")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["a.nut", "a.ts", "a.mkv"])
def test_a_pipe_reads_as_its_file_does(name, clip, tmp_path):
    path = write_video(clip.frames[:, :48, :64], tmp_path, name)
    with pipe(path.read_bytes()) as reading:
        piped, stored = read_stream(reading.fileno(), start=1, step=2), read_clip(path, start=1, step=2)
        assert np.array_equal(list(piped), list(stored))
    assert [(record.index, round(25 * record.time, 6)) for record in piped.records] == [(i, i) for i in range(1, 12, 2)]
    assert piped.damage is None


def test_the_reader_holds_no_frame_back(folder, clip):
    with av.open(folder / "clip.nut") as container:
        fifth = [packet.pos for packet in container.demux()][4]
    with pipe((folder / "clip.nut").read_bytes()[:fifth], then=lambda: None) as reading:
        stop = threading.Event()
        rescue = threading.Timer(20, stop.set)
        rescue.start()
        frames = iter(read_stream(reading.fileno(), stop=stop))
        found = [next(frames) for _ in range(4)]
        rescue.cancel()
    assert not stop.is_set() and np.array_equal(found, clip.frames[:4])


def test_what_is_no_video_is_refused():
    with pipe(b"some notes\n" * 100) as reading, pytest.raises(InputError, match="holds no video"):
        read_stream(reading.fileno())


def test_each_frame_gets_a_line_that_agrees_with_the_files(folder, clip, monkeypatch, capsys):
    assert apply(folder, "--json --save masks,transforms,overlay,report", monkeypatch) == 0
    out, err = capsys.readouterr()
    lines = [json.loads(line) for line in out.splitlines()]
    assert f"{COUNT} frames" in err and visible("out") == ["masks", "overlay.mp4", "report.html", "transforms.json"]
    assert [(line["index"], line["status"]) for line in lines] == [(index, "ok") for index in range(COUNT)]
    assert any(line["objects"] for line in lines)
    for line, row in zip(lines, rows("out"), strict=True):
        mask = np.array(Image.open(f"out/masks/{line['name']}.png")) > 0
        assert line["scene_from_frame"] == row["scene_from_frame"]
        assert line["foreground"] == pytest.approx(mask.mean(), abs=1e-6)
        boxed = np.zeros_like(mask)
        for left, top, width, height in (found["box"] for found in line["objects"]):
            assert mask[top, left : left + width].any()
            boxed[top : top + height, left : left + width] = True
        assert not (mask & ~boxed).any()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_stalled_stream_and_keeps_the_results(number, folder, monkeypatch):
    status = apply(folder, "--save masks,transforms", monkeypatch, lambda: os.kill(os.getpid(), number), cut=-20_000)
    assert status == 128 + number and COUNT - 2 <= len(rows("out")) == len(visible("out/masks")) < COUNT


def test_a_stream_that_is_cut_off_keeps_its_whole_frames(folder, monkeypatch, capsys):
    assert apply(folder, "--save transforms", monkeypatch, cut=-20_000) == 3
    assert f"cut short at frame {COUNT - 1}" in capsys.readouterr().err and len(rows("out")) == COUNT - 1


def test_an_error_or_a_full_disk_only_ends_a_stream(capsys, monkeypatch):
    def results():
        yield from "ab"
        raise InputError("no such object")

    stop = live.Stop()
    assert list(live.while_possible(results(), Path(), stop)) == ["a", "b"] and stop.status == 2
    monkeypatch.setattr(live, "RESERVE_BYTES", np.inf)
    stop = live.Stop()
    assert list(live.while_possible("ab", Path(), stop)) == ["a", "b"] and stop.is_set()
    assert capsys.readouterr().err.count("\n") == 2


def test_a_spill_list_reads_as_a_list():
    items, spilled = [{"frame": index, "text": "x" * index} for index in range(5)], SpillList()
    for item in items:
        spilled.append(item)
    assert list(spilled) == items and spilled[-1] == items[-1] and spilled[1:4:2] == items[1:4:2]
