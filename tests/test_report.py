import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from japols_jax.geometry.projections import Plane
from japols_jax.media.report import MOST_SAMPLES, About, Report
from japols_jax.results import Panorama, Pose

MARKUP = "</script><img src=x onerror=alert(1)>&amp;{{ 7 }}"


def write_report(path, frames, expected):
    """Two scenes with one lost frame. A frame's input is as bright as its position, modulo 256."""
    report = Report(About(MARKUP, f"japols run {MARKUP}", {"lines": 240}, {"track": 1.0}), expected)
    poses = [Pose(int(i >= frames // 2), "lost" if i == 3 else "ok", None, None, i % 7 / 10) for i in range(frames)]
    for position in filter(report.wants, range(frames)):
        grey = np.full((48, 64, 3), position % 256, np.uint8)
        report.add_sample(position, {"Input": grey, "Background": 255 - grey, "Mask": grey[..., 0] > 0})
    for _ in range(2):
        track = np.column_stack([np.linspace(10, 190, frames // 2), np.full(frames // 2, 30)])
        report.add_panorama(
            Panorama(np.zeros((60, 200, 3), np.uint8), np.ones((60, 200), bool), track, Plane((60, 200), np.eye(3)))
        )
    report.write(path, [f"{i} {MARKUP}" for i in range(frames)], poses, [0.1] * frames, [MARKUP])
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
    short, long = (write_report(tmp_path / "report.html", frames, frames) for frames in (2000, 20000))
    assert len(long) < 1.05 * len(short)
    assert long.count('<rect data-kind="lost"') == long.count('<line data-kind="cut"') == 2
    assert not re.search(r'(src|href)="(?!data:)|url\(|https?:', long)
    assert MARKUP not in long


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
  const widths = all("#pictures img").map(image => image.naturalWidth);
  const page = document.documentElement, overflow = page.scrollWidth - page.clientWidth;
  const title = document.querySelector("h1").textContent, images = document.images.length;
  document.body.textContent = JSON.stringify({states, widths, overflow, title, images, faults});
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

    assert (seen["title"], seen["images"], seen["faults"], seen["overflow"]) == (MARKUP, 3, [], 0)
    assert seen["widths"] == [64, 64, 64]
    first, later, last = seen["states"]
    assert [state["name"] for state in seen["states"]] == [f"{position} {MARKUP}" for position in (0, 30, 38)]
    assert all(before != after for before, after in zip(first["pictures"], later["pictures"], strict=True))
    assert (first["cursor"], last["cursor"]) == ("translate(12.5)", "translate(962.5)")
    assert (first["dots"], later["dots"]) == (["M10,30h0", ""], ["", "M104.7,30h0"])
