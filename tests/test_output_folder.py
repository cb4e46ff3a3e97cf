import json
import signal
import subprocess
import sys

import pytest

from japols_jax.errors import InputError
from japols_jax.media.folder import MANIFEST, check_model_path, output_folder
from japols_jax.runtime.atomic import atomic

PATTERNS = ["masks/*.png", "panorama.png"]


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def publish(out, files, *, inputs=(), overwrite=False, patterns=PATTERNS):
    with output_folder(out, patterns, inputs, overwrite) as staging:
        put(staging, files)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def refused(out, reason, *, inputs=(), overwrite=True, patterns=PATTERNS):
    with pytest.raises(InputError, match=reason), output_folder(out, patterns, inputs, overwrite):
        pytest.fail("the work began")


def test_atomic_replaces_a_file_only_on_success(tmp_path):
    put(tmp_path, {"model.npz": "old"})
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "model.npz") as path:
        path.write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"model.npz": "old"}
    with atomic(tmp_path / "model.npz") as path:
        assert path.suffix == ".npz"
        path.write_text("new")
    assert contents(tmp_path) == {"model.npz": "new"}


def test_earlier_results_are_refused_even_under_other_names(tmp_path):
    publish(tmp_path, {"report.html": "old"})
    refused(tmp_path, "--overwrite", overwrite=False)


def test_a_folder_whose_results_were_deleted_is_free_again(tmp_path):
    publish(tmp_path, {"panorama.png": "old"})
    (tmp_path / "panorama.png").unlink()
    publish(tmp_path, {"panorama.png": "new"})
    assert contents(tmp_path) == {"panorama.png": "new"}


def test_overwrite_leaves_nothing_stale_and_keeps_the_users_files(tmp_path):
    old = ["masks/0.png", "masks/1.png", "background/0.png", "truth/masks/0.png", "panorama-2.png"]
    publish(tmp_path, dict.fromkeys(old, "old"))
    mine = {"notes.txt": "mine", "masks/drawing.png": "mine", "panorama-final.png": "mine"}
    put(tmp_path, mine)
    publish(tmp_path, {"masks/0.png": "new"}, overwrite=True)
    assert contents(tmp_path) == {"masks/0.png": "new", **mine}
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["masks"]


@pytest.mark.parametrize("name", ["masks/00000.png", "panorama.png"])
def test_somebody_elses_files_are_refused_before_any_work(tmp_path, name):
    put(tmp_path, {name: "truth"})
    refused(tmp_path, "not written by japols")
    assert contents(tmp_path) == {name: "truth"}


def test_a_clash_that_shows_only_at_the_end_changes_nothing(tmp_path):
    publish(tmp_path, {"panorama.png": "old"})
    put(tmp_path, {"panorama-2.png": "mine"})
    with pytest.raises(InputError, match="not written by japols"):
        publish(tmp_path, {"panorama.png": "new", "panorama-2.png": "new"}, overwrite=True)
    assert contents(tmp_path) == {"panorama.png": "old", "panorama-2.png": "mine"}


@pytest.mark.parametrize("source", [".", "masks", "background", "clean.mp4", "../link", "../links"])
def test_the_input_is_never_written_over_or_cleared_away(tmp_path, source):
    out = tmp_path / "out"
    publish(out, {"background/0.png": "old", "clean.mp4": "old"})
    (out / "masks").mkdir()
    (tmp_path / "link").symlink_to(out / "background")
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "0.png").symlink_to(out / "background" / "0.png")
    refused(out, "over the input", inputs=[out / source])


def test_results_may_go_beside_a_video_or_below_a_folder_of_frames(tmp_path):
    put(tmp_path, {"clip.mp4": "video", "frames/0.png": "frame"})
    publish(tmp_path, {"masks/0.png": "new"}, inputs=[tmp_path / "clip.mp4"])
    publish(tmp_path / "frames" / "out", {"masks/0.png": "new"}, inputs=[tmp_path / "frames"])
    assert len(contents(tmp_path)) == 4


def test_a_manifest_cannot_reach_outside_its_folder(tmp_path):
    put(tmp_path, {"precious": "mine", f"out/{MANIFEST}": json.dumps(["../precious", str(tmp_path / "precious")])})
    publish(tmp_path / "out", {"panorama.png": "new"}, overwrite=True)
    assert contents(tmp_path) == {"precious": "mine", "out/panorama.png": "new"}


def test_a_failure_leaves_no_trace(tmp_path):
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path / "a" / "b", PATTERNS, [], False) as staging:
        put(staging, {"masks/0.png": "half"})
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_a_second_run_into_a_folder_in_use_is_refused_at_once(tmp_path):
    with output_folder(tmp_path / "out", PATTERNS, [], False) as staging:
        refused(tmp_path / "out", "in use")
        put(staging, {"panorama.png": "first"})
    assert contents(tmp_path) == {"out/panorama.png": "first"}
    publish(tmp_path / "out", {"panorama.png": "second"}, overwrite=True)


def test_a_kill_leaves_earlier_results_intact_and_a_rerun_clears_up(tmp_path):
    publish(tmp_path, {"panorama.png": "old"})
    script = """
import pathlib, signal, sys
from japols_jax.media.folder import output_folder
with output_folder(pathlib.Path(sys.argv[1]), ["panorama.png"], [], True) as staging:
    (staging / "panorama.png").write_text("half")
    signal.raise_signal(signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path], check=False).returncode == -signal.SIGKILL
    assert (tmp_path / "panorama.png").read_text() == "old"
    publish(tmp_path, {"panorama.png": "new"}, overwrite=True)
    assert contents(tmp_path) == {"panorama.png": "new"}


@pytest.mark.parametrize(
    ("name", "overwrite", "reason"),
    [
        ("frames/old.japols", False, "--overwrite"),
        ("frames/0.png", True, "over the input"),
        ("frames", True, "is a folder"),
        ("frames/0.png/model", True, "not a folder"),
    ],
)
def test_bad_places_for_a_model(tmp_path, name, overwrite, reason):
    put(tmp_path, {"frames/0.png": "frame", "frames/old.japols": "model"})
    check_model_path(tmp_path / "frames" / "old.japols", [tmp_path / "frames"], True)
    with pytest.raises(InputError, match=reason):
        check_model_path(tmp_path / name, [tmp_path / "frames"], overwrite)
