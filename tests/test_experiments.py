"""The scaffolding against known answers, and every experiment's quick form in one process, to share compilations."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from experiments import alignment, davis, domain_size, jitter, rpca
from experiments.common import Experiment, print_table
from experiments.footage import score_masks
from japols_jax.config import PRESETS, override
from japols_jax.errors import InputError
from japols_jax.media.scoring import score


@pytest.fixture
def quick(tmp_path):
    return Experiment("test", tmp_path / "out", quick=True)


def results(experiment):
    return json.loads((experiment.out / "results.json").read_bytes(), parse_constant=pytest.fail)


def is_drawn(path):
    return np.ptp(np.array(Image.open(path).convert("L"))) > 100


def test_a_clip_on_disk_is_the_rendered_one(quick, tmp_path):
    rendered = quick.rendered("pan").open()
    rendered.export(tmp_path / "clips" / "pan")
    [source] = replace(quick, data=(tmp_path / "clips",)).clips("jitter")
    read = source.open()
    assert source.name == "pan"
    np.testing.assert_array_equal(list(read.frames), rendered.frames)
    np.testing.assert_array_equal(read.truth(7), rendered.truth(7))
    with pytest.raises(InputError, match="two clips of one name"):
        replace(quick, data=(tmp_path / "clips",) * 2).clips()


def test_f_is_a_mean_and_a_deviation_over_frames(quick):
    footage = quick.rendered("pan").open()
    right_half_the_time = (footage.truth(i)[0] & bool(i % 2) for i in range(len(footage.frames)))
    scores = score_masks(footage, right_half_the_time)
    assert (scores["f"], scores["f_sd"], scores["false_alarms"]) == (0.5, 0.5, 0)


def test_j_and_boundary_f_leave_out_the_first_and_last_frames(quick, tmp_path):
    footage = quick.rendered("pan").open()
    footage.export(tmp_path / "clip")
    # Of the ten inner frames, the first six are right and the others empty.
    scores = score_masks(footage, (footage.truth(i)[0] & (i < 7) for i in range(12)), tmp_path / "result" / "masks")
    assert [scores[key] for key in davis.DAVIS_MEASURES] == pytest.approx([0.6, 0.6, 1] * 2)
    by_the_command = score(tmp_path / "result", tmp_path / "clip")
    assert (by_the_command["j"], by_the_command["boundary_f"]) == pytest.approx((0.6, 0.6))


def test_davis_obeys_image_sets(quick, tmp_path):
    root = tmp_path / "DAVIS"
    for tree, name in product(("JPEGImages", "Annotations"), ("bear", "cows", "dog")):
        (root / tree / "480p" / name).mkdir(parents=True)
        Image.new("L", (8, 8)).save(root / tree / "480p" / name / "00000.png")

    def chosen(split=None):
        return [source.name for source in davis.listed_clips(replace(quick, data=(root,)), split)]

    assert chosen() == ["bear", "cows", "dog"]
    with pytest.raises(InputError, match="needs a tree with ImageSets"):
        chosen("val")
    lists = {
        "480p/val": "/JPEGImages/480p/cows/00000.jpg /Annotations/480p/cows/00000.png \n",
        "2017/val": "dog\ncows\n",
        "2017/train": "bear\nbus\n",
    }
    for name, text in lists.items():
        (root / "ImageSets" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "ImageSets" / f"{name}.txt").write_text(text)
    assert (chosen(), chosen("2017/val"), chosen("all")) == (["cows"], ["cows", "dog"], ["bear", "cows", "dog"])
    with pytest.raises(InputError, match=r"lacks .*\(bus\)"):
        chosen("train")
    with pytest.raises(InputError, match="it holds 2017/train, 2017/val, 480p/val"):
        chosen("test")


def test_a_row_resumes_only_for_the_same_clip_configuration_and_seed(quick):
    key = [quick.rendered("pan"), PRESETS["paper"]]
    assert quick.resumed(key, lambda: {"f": np.float32(0.5), "sd": np.nan}) == {"f": 0.5, "sd": None}
    assert quick.resumed(key, pytest.fail) == {"f": 0.5, "sd": None}
    assert quick.resumed([quick.rendered("zoom"), key[1]], lambda: 1) == 1
    assert quick.resumed([key[0], override(key[1], {"pols.k": 1})], lambda: 2) == 2
    assert replace(quick, seed=1).resumed(key, lambda: 3) == 3


def test_a_name_stays_in_its_cell(capsys):
    print_table(["clip", "F"], [["a|b\nc", 0.25], ["d", float("nan")]])
    assert capsys.readouterr().out.splitlines()[2:4] == [r"| a\|b c | 0.250 |", "| d      | –     |"]


def test_bad_data_is_one_line_and_writes_nothing(tmp_path):
    command = [sys.executable, "-m", "experiments.rpca", "--data", tmp_path, "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.returncode == 2
    assert "holds no labelled clip" in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_jitter_reports_the_score_of_the_masks_it_saves(quick):
    jitter.run(quick)
    saved = results(quick)
    assert list(saved["f_measure"]) == ["paper", "default", "t_grasta"]
    for method, f in saved["f_measure"].items():
        assert f == pytest.approx(score(quick.out / method, quick.out / "clip")["f"])
        assert f > 0.2
    assert saved["configuration"]["paper"]["joint"]["group"] == "aff2"
    assert saved["seed"] == 0 and saved["versions"]["numpy"] == np.__version__
    assert is_drawn(quick.out / "jitter.png")


def test_every_ablation_changes_the_default():
    ablated = {override(PRESETS["default"], changes) for changes in davis.ABLATIONS.values()}
    assert len(ablated - {PRESETS["default"]}) == len(davis.ABLATIONS)


@pytest.mark.slow
def test_davis_ablates_and_draws(quick):
    davis.run(quick, ablate=True)
    means = results(quick)["mean_f"]
    assert list(means) == ["default", *davis.ABLATIONS]
    assert means["no model evidence"]["all"] != means["default"]["all"] > 0.2
    assert is_drawn(quick.out / "side_by_side.png")


def test_davis_halves_alternate_and_skip_clips_where_nothing_moves(quick, tmp_path):
    for name, kind in {"c": "empty", "b": "pan", "a": "jitter"}.items():
        quick.rendered(kind).open().export(tmp_path / "clips" / name)
    on_disk = replace(quick, data=(tmp_path / "clips",))
    davis.run(on_disk, picture=False)
    saved = results(on_disk)
    a, b, c = (saved["clips"][name]["default"]["f"] for name in "abc")
    assert c is None
    assert saved["mean_f"]["default"] == pytest.approx({"tune": a, "check": b, "all": (a + b) / 2})
    davis.run(on_disk, half="check", picture=False)
    assert list(results(on_disk)["clips"]) == ["b"]


@pytest.mark.slow
def test_every_learner_finds_the_objects(quick):
    rpca.run(quick)
    [rows] = results(quick)["clips"].values()
    assert len({row["f"] for row in rows.values() if row["f"] > 0.1}) == 3
    assert is_drawn(quick.out / "rpca.png")


def test_the_regulariser_keeps_poses_nearer_to_rigid(quick):
    alignment.run(quick, ["gauss-newton"])
    [rows] = results(quick)["clips"].values()
    held, free = (rows[f"gauss-newton: SE-Sync, {name}"] for name in ("regulariser", "no regulariser"))
    assert held["distance_to_se2"] < free["distance_to_se2"] and held["size"] == pytest.approx(1, abs=0.01)
    assert all(0 < row["loss"] < 0.01 for row in rows.values())
    assert is_drawn(quick.out / "alignment.png")


@pytest.mark.slow
def test_smaller_domains_are_more(quick):
    domain_size.run(quick)
    [(small, large)] = (rows.values() for rows in results(quick)["clips"].values())
    assert small["domains"] > large["domains"] > 0
    assert min(small["f"], large["f"]) > 0.1
    assert is_drawn(quick.out / "domain_size.png")
