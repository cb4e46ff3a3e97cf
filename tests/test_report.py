import json
import os
import re
import shlex
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from japols_jax.geometry.projections import Plane
from japols_jax.media.gallery import MOST_OBJECTS
from japols_jax.media.report import MOST_SAMPLES, About, Report
from japols_jax.results import Panorama, Pose, Separation, TrackedObject

MARKUP = "</script><img src=x onerror=alert(1)>&amp;{{ 7 }}"


def write_report(path, frames, expected, lifetime=10):
    """Two scenes with one lost frame. A frame's input is as bright as its position, modulo 256.

    One object after another crosses the picture in `lifetime` frames.
    """
    about = About(MARKUP, f"japols run {MARKUP}", {"lines": 240}, {"track": 1.0}, again=["japols", "run", MARKUP])
    report, mask = Report(about, expected), np.ones((48, 64), bool)
    poses = [Pose(int(i >= frames // 2), "ok", None, np.eye(3), i % 7 / 10) for i in range(frames)]
    poses[3] = Pose(0, "lost", None, None)
    for position, pose in enumerate(poses):
        grey = np.full((48, 64, 3), position % 256, np.uint8)
        found = TrackedObject(1 + position // lifetime, 0.9, 50 * (position % lifetime) // lifetime, 20, mask[:5, :5])
        report.add(position, Separation(grey, mask & (position % 256 > 0), 255 - grey, pose, (found,)))
    for _ in range(2):
        track = np.column_stack([np.linspace(10, 190, frames // 2), np.full(frames // 2, 30)])
        image = np.zeros((60, 200, 3), np.uint8)
        report.add_panorama(Panorama(image, np.ones((60, 200), bool), track, Plane((60, 200), np.eye(3))), poses)
    names = [f"{i} {MARKUP}" for i in range(frames)]
    report.write(path, names, poses, [0.0002] * frames, [MARKUP], np.arange(frames) / 10, ["clean.mp4"])
    return path.read_text("utf-8")


@given(st.integers(1, 3000), st.none() | st.integers(1, 3000))
def test_samples_are_few_and_even_whatever_length_was_expected(frames, expected):
    report = Report(About("", "", {}, {}), expected)
    for position in filter(report.wants, range(frames)):
        report.add_sample(position, {})
    positions = list(report._samples)
    assert positions[0] == 0 and len(positions) <= MOST_SAMPLES and len(set(np.diff(positions))) <= 1
    if frames >= (expected or 0):
        assert len(positions) >= min(frames, MOST_SAMPLES // 2)


def test_the_page_is_self_contained_and_bounded_and_misses_no_event(tmp_path):
    short, long = (write_report(tmp_path / "report.html", frames, frames) for frames in (1000, 10000))
    assert len(long) < 1.05 * len(short)
    assert long.count('<rect data-kind="lost"') == long.count('<line data-kind="cut"') == 2
    assert not re.search(r'(src|href)="(?!data:|clean.mp4")|url\(|https?:', long)
    assert MARKUP not in long and "0.0%" not in long and "0.020%" in long
    assert "1000 objects" in long and long.count('class="object"') == long.count('class="trail"') == MOST_OBJECTS


def test_the_page_of_one_lasting_object_is_bounded_too(tmp_path):
    short, long = (write_report(tmp_path / "report.html", frames, frames, frames) for frames in (1000, 5000))
    assert len(long) < 1.05 * len(short)


DRIVER = """<script>
const faults = [];
addEventListener("error", event => faults.push(event.message));
addEventListener("load", () => {
  const state = () => ({
    name: document.getElementById("name").textContent,
    pictures: all("#pictures img").map(image => image.src),
    cursor: document.querySelector(".cursor").getAttribute("transform"),
    dots: all(".dot").map(dot => dot.getAttribute("d")),
  });
  const states = [0, 15].map(value => {
    scrubber.value = value;
    scrubber.dispatchEvent(new Event("input"));
    return state();
  });
  const chart = document.querySelector(".chart"), box = chart.getBoundingClientRect();
  chart.dispatchEvent(new PointerEvent("pointerdown", {buttons: 1, clientX: box.right}));
  states.push(state());
  const card = all(".object")[2];
  card.querySelector("button").click();
  const chosen = {
    name: state().name,
    trails: all(".panorama").map(panorama => all(".trail.chosen", panorama).map(path => path.getAttribute("d"))),
    text: card.innerText,
    commands: all("code", card).map(code => code.textContent),
    picture: card.querySelector("img").naturalWidth,
    facts: document.getElementById("facts").textContent,
  };
  const links = all("a").map(link => link.getAttribute("href"));
  const captions = all("figcaption").map(caption => caption.textContent);
  const widths = all("#pictures img").map(image => image.naturalWidth);
  const page = document.documentElement, overflow = page.scrollWidth - page.clientWidth;
  const title = document.querySelector("h1").textContent, images = document.images.length;
  const seen = {states, widths, overflow, title, images, faults, chosen, links, captions};
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_scrubber_works_in_a_browser_and_names_stay_text(tmp_path):
    page = write_report(tmp_path / "report.html", 40, 40)
    (tmp_path / "driven.html").write_text(page.replace("</body>", f"{DRIVER}</body>"), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=500,900 --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "driven.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))

    assert (seen["title"], seen["images"], seen["faults"], seen["overflow"]) == (MARKUP, 4 + 4, [], 0)
    assert seen["widths"] == [64] * 4 and seen["links"] == ["clean.mp4"]
    assert seen["captions"] == ["Input", "Overlay", "Background", "Mask", "Scene 0", "Scene 1"]
    first, later, last = seen["states"]
    assert [state["name"] for state in seen["states"]] == [f"{position} {MARKUP}" for position in (0, 30, 38)]
    assert all(before != after for before, after in zip(first["pictures"], later["pictures"], strict=True))
    assert (first["cursor"], last["cursor"]) == ("translate(12.5)", "translate(962.5)")
    assert (first["dots"], later["dots"]) == (["M10,30h0", ""], ["", "M104.7,30h0"])

    chosen = seen["chosen"]
    assert chosen["name"].startswith("24 ") and chosen["facts"].startswith("scene 1") and chosen["picture"] > 5
    assert chosen["trails"] == [[], ["M2.0 22.0h0" + "".join(f"L{x}.0 22.0" for x in range(7, 48, 5))]]
    assert "2.0 to 2.9 s" in chosen["text"] and "confidence 0.90" in chosen["text"]
    assert [shlex.split(command) for command in chosen["commands"]] == [
        ["japols", "run", MARKUP, f"--{flag}", "3", "--out", f"result-{flag}-3"] for flag in ("keep", "only")
    ]
