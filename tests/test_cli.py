"""The commands as a user meets them. All runs share the demo's frame size, and so its compilations."""

import errno
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from japols_jax import pipeline
from japols_jax.cli import commands, main
from japols_jax.cli.terminal import Stages
from japols_jax.media import pictures

COMMANDS = ["run", "fit", "apply", "align", "score", "demo", "train"]
TOUR = re.search(r"```sh\n(.*?)```", (Path(__file__).parents[1] / "docs/commands.md").read_text("utf-8"), re.DOTALL)[1]


def japols(line):
    with pytest.MonkeyPatch.context() as patch:
        # The cache is a global setting of JAX, which other tests must not inherit.
        patch.setattr(commands, "use_compilation_cache", lambda: None)
        return main(shlex.split(line))


def python(script, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, check=True, env=inherited | environment)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def rows(folder):
    return json.loads(Path(folder, "transforms.json").read_text())["frames"]


def visible(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    """The folder in which the manual's tour has been run, and what each command printed."""
    folder, printed = tmp_path_factory.mktemp("tour"), {}
    for line in TOUR.splitlines():
        with chdir(folder), redirect_stdout(io.StringIO()) as stream:
            assert japols(line.removeprefix("japols ")) == 0, line
        printed[line.split()[1]] = stream.getvalue().splitlines()
    return folder, printed


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()


@pytest.fixture
def frames(tour, here):
    """A working folder with the demo's first frames in `frames`, and its model."""
    for path in sorted((tour[0] / "demo/input").iterdir())[:8]:
        shutil.copy(path, "frames")
    shutil.copy(tour[0] / "meadow.japols", "model")


def test_help_and_usage_errors_import_no_jax():
    python(f"""
import contextlib, sys
from japols_jax.cli import main
for command in {COMMANDS}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
    assert main([command]) == 2
assert not {{"jax", "cv2"}} & set(sys.modules)
assert main(["run", "missing.mp4", "--out", "unused"]) == 2
assert "jax" not in sys.modules
""")


def test_align_imports_no_jax_for_transforms_alone(here):
    texture = np.random.default_rng(0).integers(0, 255, (24, 40, 3), np.uint8)
    ground = Image.fromarray(texture).resize((200, 120))
    for index in range(4):
        ground.crop((3 * index, 0, 3 * index + 160, 120)).save(f"frames/{index}.png")
    python("""
import sys
from japols_jax.cli import main
assert main("align frames --out out --save transforms".split()) == 0
assert "jax" not in sys.modules
""")
    assert [row["status"] for row in rows("out")] == ["ok"] * 4


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_fits_a_screen_and_has_an_example(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit, match="0"):
        japols(f"{command} --help")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 80
    assert lines[lines.index("example:") + 1].startswith(f"  japols {command}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("run frames", "--out"),
        ("run frames --out ''", "empty"),
        ("run missing.mp4 --out out", "does not exist"),
        ("run 'two\nlines' --out out", "does not exist"),
        ("run notes.mp4 --out out", "not a video"),
        ("run frames --out out --save masks,mosaic", "'mosaic' is not one of"),
        ("run frames --out out --set lines", "field=value"),
        ("run frames --out out --set colour=red", "no setting"),
        ("run frames --out out --sensitivity 2", "sensitivity"),
        ("run frames --out out --step 0", "step"),
        ("run frames --out out --ignore missing.png", "does not exist"),
        ("run frames --out out --lock 1", "add stabilised"),
        ("run frames --out out --save stabilised --lock 3", "from 0 to 2"),
        ("run frames --out out --end 1", "too few"),
        ("run frames --out frames --overwrite", "over the input"),
        ("run frames --out notes.mp4", "is a file"),
        ("run frames --out notes.mp4/out", "Not a directory"),
        ("fit frames --out notes.mp4", "--overwrite"),
        ("apply notes.mp4 frames --out out", "notes.mp4"),
        ("apply missing frames --out out", "missing"),
        ("align frames --out out --save masks", "'masks' is not one of"),
        ("align frames --out out --weights notes.mp4", "--method"),
        ("score missing frames", "missing"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(line, cause, here, capsys):
    for index in range(3):
        Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(f"frames/{index}.png")
    Path("notes.mp4").write_text("some notes")
    before = snapshot(".")
    assert japols(line) == 2
    out, err = capsys.readouterr()
    assert out == "" and err.count("\n") == 1 and cause in err
    assert snapshot(".") == before


def test_demo_writes_the_default_outputs_and_prints_a_good_score(tour):
    folder, printed = tour
    assert visible(folder / "demo") == ["input", "masks", "panorama.png", "report.html", "transforms.json", "truth"]
    assert printed["demo"][0].startswith(f"{commands.DEMO_FRAMES} frames in 1 scene.")
    assert any("demo/report.html" in line for line in printed["demo"])
    assert json.loads(printed["demo"][-1])["f"] > 0.85


def test_run_writes_what_was_asked_and_score_prints_one_line(tour):
    folder, printed = tour
    assert visible(folder / "result") == ["boxes.txt", "clean.mp4", "masks"]
    (line,) = printed["score"]
    assert json.loads(line)["frames"] == 16


def test_apply_places_unseen_frames_under_their_own_names(tour):
    names = [f"{index:05d}" for index in range(1, 16, 2)]
    assert [(row["name"], row["status"]) for row in rows(tour[0] / "odd")] == [(name, "ok") for name in names]
    assert visible(tour[0] / "odd/masks") == [f"{name}.png" for name in names]


def test_align_writes_transforms_and_a_panorama_by_default(frames):
    assert japols("align frames --out out") == 0
    assert visible("out") == ["panorama.png", "transforms.json"]
    assert japols("align frames --out out --save report --overwrite") == 0
    assert visible("out") == ["report.html"]


def test_settings_reach_the_pipeline_and_the_report(frames):
    left = np.zeros(commands.DEMO_SHAPE, bool)
    left[:, : left.shape[1] // 2] = True
    Image.fromarray(left).save("left.png")
    assert japols("run frames --out out --ignore left.png --sensitivity 0.9 --set atlas.sample_stride=2") == 0
    found = np.array([Image.open(path) for path in Path("out/masks").iterdir()])
    # Masks are enlarged from the working size, which blurs the region's edge by a pixel.
    assert found.any() and not found[..., : left.shape[1] // 2 - 1].any()
    page = Path("out/report.html").read_text("utf-8")
    assert "foreground.sensitivity</dt><dd>0.9<" in page and "atlas.sample_stride</dt><dd>2<" in page


def test_damaged_input_keeps_the_readable_frames_and_exits_3(frames, capsys):
    broken = Path("frames/00005.png")
    broken.write_bytes(broken.read_bytes()[:2000])
    assert japols("run frames --out out") == 3
    err = capsys.readouterr().err
    assert err.count("\n") == 1 and "00005.png" in err
    assert [row["index"] for row in rows("out")] == [0, 1, 2, 3, 4, 6, 7] and len(visible("out/masks")) == 7
    assert "00005.png" in Path("out/report.html").read_text("utf-8")


def test_another_place_is_all_lost_and_exits_2(frames, capsys):
    for path in Path("frames").iterdir():
        blocks = np.random.default_rng(0).integers(0, 255, (27, 48, 3), np.uint8)
        Image.fromarray(blocks).resize(commands.DEMO_SHAPE[::-1]).save(path)
    assert japols("apply model frames --out out --save masks") == 2
    assert "another place" in capsys.readouterr().err
    assert visible("out") == ["transforms.json"] and {row["status"] for row in rows("out")} == {"lost"}


@pytest.mark.parametrize(("fault", "status"), [(OSError(errno.ENOSPC, "No space left"), 2), (KeyboardInterrupt(), 130)])
def test_a_fault_part_way_leaves_earlier_results_and_a_rerun_works(frames, fault, status, capsys):
    def write_some(path, image, write=pictures.write_png):
        write(path, image)
        if path.stem == "00002":
            raise fault

    assert japols("run frames --out out --save masks,transforms") == 0
    before = snapshot("out")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pictures, "write_png", write_some)
        assert japols("run frames --out out --save masks,overlay --overwrite") == status
    assert capsys.readouterr().err.count("\n") == 1 and snapshot("out") == before
    assert japols("run frames --out out --save masks --end 6 --overwrite") == 0
    assert visible("out") == ["masks"] and len(visible("out/masks")) == 6


def test_an_interrupted_fit_keeps_the_old_model_and_hands_its_checkpoint_to_the_rerun(frames, monkeypatch):
    def fit(*arguments, checkpoint, real=pipeline.fit, **options):
        if checkpoint.exists():
            return real(*arguments, **options)
        checkpoint.touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "fit", fit)
    old = Path("model").read_bytes()
    assert japols("fit frames --out model --overwrite") == 130
    assert visible(".") == ["frames", "model", "model.checkpoint"] and Path("model").read_bytes() == old
    assert japols("fit frames --out model --overwrite") == 0
    assert visible(".") == ["frames", "model"] and Path("model").read_bytes() != old


def test_progress_shows_on_a_terminal_only(capsys, monkeypatch):
    stages = Stages()
    assert list(stages("ab", "tracking", 2)) == ["a", "b"] and capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert list(stages("ab", "learning", 2)) == ["a", "b"]
    assert re.search(r"learning.*0/2", capsys.readouterr().err)
    assert list(stages.timings) == ["tracking", "learning", "total"]


COMPILE = "from japols_jax.cli.cache import *; use_compilation_cache(); import jax; print(jax.jit(lambda x: x + 1)(1))"


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_compilations_are_cached_in_the_users_cache_folder(tmp_path):
    python(COMPILE, XDG_CACHE_HOME=str(tmp_path))
    assert list((tmp_path / "japols/jax").iterdir())


def test_an_unwritable_cache_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    done = python(COMPILE, JAX_COMPILATION_CACHE_DIR=str(tmp_path / "file/cache"), XDG_CACHE_HOME=str(tmp_path))
    assert done.stdout == "2\n" and "cache" not in done.stderr and visible(tmp_path) == ["file"]
