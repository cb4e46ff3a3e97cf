"""The manual stays true: its examples run, its commands parse, its links resolve and its tables match the code."""

import multiprocessing
import re
import runpy
import shlex
import sys
from dataclasses import fields, is_dataclass
from itertools import takewhile
from operator import attrgetter
from pathlib import Path
from textwrap import dedent
from typing import Literal, get_args, get_origin
from urllib.parse import unquote, urlsplit

import cv2
import pytest
from absl import app, flags

import japols_jax
from japols_jax import PRESETS, Config, override, render
from japols_jax.cli.arguments import parse

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


def examples(page):
    """The page's Python blocks, each padded so that a traceback gives the page's own line numbers."""
    text = PAGES[page]
    blocks = (match for match in FENCE.finditer(text) if match[1] == "python")
    return ["\n" * text.count("\n", 0, match.start(2)) + dedent(match[2]) for match in blocks]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "clip.mp4"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 25, (320, 180))
    for frame in render("pan", frames=16, shape=(180, 320), degrees=15).frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    return path.read_bytes()


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_python_examples_run(page, video, tmp_path, monkeypatch):
    """A page's blocks run in order and share their names. Every MP4 file that they name is a rendered clip."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        for name in re.findall(r'"([\w-]+\.mp4)"', example):
            Path(name).write_bytes(video)
        exec(compile(example, ROOT / page, "exec"), namespace)


def shell_lines(start):
    """The fenced lines that begin with `start`, from there on, after any prompt, variables or folder."""
    blocks = (match[2].replace("\\\n", " ") for text in PAGES.values() for match in FENCE.finditer(text))
    line = rf"^[ $]*(?:\w+=\S* +)*(?:\S+/)?({re.escape(start)}.*)"
    return sorted({found for block in blocks for found in re.findall(line, block, re.MULTILINE)})


def words(line):
    return list(takewhile(lambda word: word not in ("|", ">", "&", "&&"), shlex.split(line, comments=True)))


@pytest.mark.parametrize("line", shell_lines("japols "))
def test_commands_parse(line):
    try:
        args = parse(words(line)[1:])
    except SystemExit as stop:
        assert stop.code == 0 and "--help" in line
    else:
        override(PRESETS[getattr(args, "preset", None) or "default"], dict(getattr(args, "set", [])))


def parse_experiment(module, *arguments):
    """Exit with 0 if the script gets as far as reading its flags, and takes them all."""
    sys.argv = [module, *arguments]
    app.run = lambda main: sys.exit(flags.FLAGS(sys.argv)[1:] or 0)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
    sys.exit("it read no flags")


@pytest.mark.parametrize("line", shell_lines("python -m experiments."))
def test_experiments_parse(line):
    # Flags are global, so each script needs a process. Forking spares them the slow imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cv2", "flax.linen", "matplotlib.figure", "optax", "pytest"])
    process = context.Process(target=parse_experiment, args=[word for word in words(line)[2:] if word != "--help"])
    process.start()
    process.join()
    assert process.exitcode == 0


def anchors(text):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", PAGES[page]))
    for link in map(urlsplit, re.findall(r'(?:\]\(|src=")([^)" ]+)', prose)):
        if not link.scheme:
            target = (ROOT / page).parent / unquote(link.path) if link.path else ROOT / page
            assert target.exists(), link.path
            assert not link.fragment or link.fragment in anchors(target.read_text("utf-8")), link.geturl()


def test_every_export_is_described():
    assert [name for name in japols_jax.__all__ if not re.search(rf"`{name}[`(]", PAGES["docs/python.md"])] == []


def settings(kind=Config, prefix=""):
    for entry in fields(kind):
        path = prefix + entry.name
        yield from settings(entry.type, f"{path}.") if is_dataclass(entry.type) else [(path, entry)]


def as_typed(value):
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()


def limits(entry):
    if get_origin(entry.type) is Literal:
        return ", ".join(get_args(entry.type))
    return " to ".join(map(str, entry.metadata.get("range", ())))


def test_the_table_of_settings_matches_the_presets():
    """The page words the last column. The code gives all the others."""
    table = re.search(r"^\| field .*\n(?:\|.*\n)*", PAGES["docs/settings.md"], re.MULTILINE)[0]
    meanings = dict(re.findall(r"^\| `(\S+)` \|.*\| (.+) \|$", table, re.MULTILINE))
    rows = [["field", *PRESETS, "choices", "meaning"], ["---"] * (len(PRESETS) + 3)]
    for path, entry in settings():
        values = [as_typed(attrgetter(path)(preset)) for preset in PRESETS.values()]
        rows.append([f"`{path}`", *values, limits(entry), meanings.get(path, "")])
    right = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    if table != right or not all(row[-1] for row in rows):
        stale = "\n".join(sorted(set(table.splitlines()) - set(right.splitlines())))
        advice = f"docs/settings.md needs this table, with a meaning in every row:\n\n{right}\nStale rows:\n{stale}"
        pytest.fail(advice, pytrace=False)
