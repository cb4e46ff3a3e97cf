"""Several devices and processes give one process's results. Every address here is 127.0.0.1."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import jax
import numpy as np
import pytest

import japols_jax
from japols_jax import PRESETS, cluster, load, override, pipeline, read_clip, render, run
from japols_jax.background import survey
from japols_jax.cli import joining, main
from japols_jax.media.pictures import write_png
from japols_jax.metrics import count, mask_scores

EVERYTHING = "--save masks,background,panorama,transforms,report,clean,boxes,objects,tracks"
MAIN = "import sys; from japols_jax.cli import main; sys.exit(main())"
COUNT_CHARTS = """
from japols_jax import pipeline
def learn_chart(*arguments, real=pipeline.learn_subspaces):
    print("learnt a chart")
    return real(*arguments)
pipeline.learn_subspaces = learn_chart
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds `clip`, a pan that needs several charts."""
    folder = tmp_path_factory.mktemp("cluster")
    for index, frame in enumerate(render("pan", frames=21, shape=(90, 160), degrees=80).frames):
        write_png(folder / "clip" / f"{index:05d}.png", frame)
    return folder


@contextmanager
def started(folder, line, prelude="", **environment):
    # On clips this small, optimising costs more than it saves.
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"} | environment
    # gRPC would send even loopback traffic to a proxy.
    environment = {name: value for name, value in environment.items() if "_proxy" not in name.lower()}
    command, pipe = [sys.executable, "-c", f"{prelude}\n{MAIN}", *line.split()], subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process, seconds=600):
    out, err = process.communicate(timeout=seconds)
    return process.returncode, out, err


def alone(folder, line, prelude="", **environment):
    with started(folder, line, prelude, **environment) as process:
        status, out, err = ended(process)
    assert status == 0, err
    return out


@contextmanager
def pair(folder, line, prelude="", second=""):
    """Process 0 is told its place by the flag, and process 1 by Slurm's variables. Only 1 is given `second`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        line += f" --coordinator 127.0.0.1:{probe.getsockname()[1]}"
    with ExitStack() as stack:
        yield [
            stack.enter_context(started(folder, f"{line} --process 0/2", prelude)),
            stack.enter_context(
                started(folder, f"{line} {second}", prelude, SLURM_PROCID="1", SLURM_STEP_NUM_TASKS="2")
            ),
        ]


def both(folder, line, prelude=""):
    with pair(folder, line, prelude) as processes:
        statuses, outs, errs = zip(*map(ended, processes), strict=True)
    assert statuses == (0, 0), errs
    return outs


def names(out):
    return sorted(path.relative_to(out).as_posix() for path in out.rglob("*"))


def pixels(path):
    return np.array(list(read_clip(path)), float)


def agreement(out, other):
    return mask_scores(map(count, *(pixels(path / "masks")[..., 0] > 0 for path in (out, other))))["f"]


@pytest.fixture(scope="module")
def one(folder):
    alone(folder, f"run clip --out one {EVERYTHING}", JAX_DUMP_IR_TO="programs")
    assert 0.01 < (pixels(folder / "one/masks") > 0).mean() < 0.2
    return folder / "one"


def test_two_processes_give_the_results_of_one(folder, one):
    outs, two = both(folder, f"run clip --out two {EVERYTHING}", COUNT_CHARTS), folder / "two"
    assert "learnt a chart" in outs[0] and "21 frames" in outs[0] and set(outs[1].splitlines()) == {"learnt a chart"}
    assert names(two) == names(one) and agreement(two, one) > 0.99
    for name in ("background", "panorama.png", "clean.mp4"):
        assert np.abs(pixels(two / name) - pixels(one / name)).mean() < 0.5
    for name in ("transforms.json", "boxes.txt", "tracks.csv"):
        assert (two / name).read_text() == (one / name).read_text()
    pictures = [re.findall(r"data:image[^\"]+", (out / "report.html").read_text("utf-8")) for out in (one, two)]
    assert pictures[0] and pictures[0] == pictures[1]


def test_two_devices_both_work_and_give_the_masks_of_one(folder, one):
    watch = """
from japols_jax.segmentation import segmenting
from japols_jax.subspaces import pols
def watch(module, name):
    def call(*arguments, real=getattr(module, name)):
        result = real(*arguments)
        print(f"{name} on {result[0].device.id}")
        return result
    setattr(module, name, call)
watch(pols, "learn"), watch(segmenting, "foreground_logits")
"""
    flags = "--xla_force_host_platform_device_count=2"
    out = alone(folder, "run clip --out devices --save masks", watch, XLA_FLAGS=flags)
    assert all(f"{name} on {device}" in out for name in ("learn", "foreground_logits") for device in (0, 1))
    assert agreement(folder / "devices", one) > 0.99


def test_two_processes_fit_the_model_of_one(folder):
    both(folder, "fit clip --out two.japols")
    alone(folder, "fit clip --out one.japols")
    single, model = (load(folder / f"{name}.japols") for name in ("one", "two"))
    np.testing.assert_array_equal(model.paths, single.paths)
    for chart, other in zip(model.atlas.charts, single.atlas.charts, strict=True):
        for name, part in other.subspaces.items():
            np.testing.assert_array_equal(np.asarray(chart.subspaces[name]), np.asarray(part))


@pytest.mark.slow
def test_two_processes_train_the_weights_of_one(folder):
    tiny = """
from japols_jax.sequence import config, inspecting
network = config.NetworkConfig("regression", (4,), 8, 8, 32)
config.SIZES["small"] = config.TrainingConfig(network, steps=3, lstm_steps=0, clips=2, length=3)
inspecting.save_plots = lambda *_: None
"""
    line = "train clip --regularisers none --out"
    alone(folder, f"{line} trained-1", tiny)
    both(folder, f"{line} trained-2", tiny)
    single, shared = (dict(np.load(folder / f"trained-{n}/checkpoint-cnn.npz")) for n in (1, 2))
    assert single.pop("signature") == shared.pop("signature") and np.ptp(single["losses"]) > 0
    for name, array in single.items():
        np.testing.assert_allclose(shared[name], array, rtol=1e-3, atol=1e-5)
    assert (folder / "trained-2/weights.npz").exists()


@pytest.mark.parametrize(("victim", "how"), [(0, "kill"), (1, "terminate")])
def test_a_death_ends_the_other_process_with_one_line_and_no_result(folder, one, victim, how):
    out = folder / f"death-{victim}"
    with pair(folder, f"run clip --out {out}") as processes:
        while not any(out.glob(".japols-partial-*")):
            assert processes[0].poll() is None
            time.sleep(0.02)
        getattr(processes[victim], how)()
        status, printed, err = ended(processes[1 - victim], 6 * joining.SILENT_SECONDS)
    assert status != 0 and printed == "" and err.count("\n") == 1 and "another process has stopped" in err
    assert not list(out.glob("[!.]*"))


def test_processes_with_different_commands_are_refused(folder):
    with pair(folder, "run clip --out refused", second="--end 9") as processes:
        statuses, _, errs = zip(*map(ended, processes), strict=True)
    # Whichever leaves first may take the other with it.
    assert 2 in statuses and all(statuses) and "different commands" in "".join(errs)
    assert not (folder / "refused").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--process 0/2", "needs --coordinator"),
        ("--coordinator 127.0.0.1:{port}", "add --process"),
        ("--coordinator 127.0.0.1 --process 0/2", "a host and a port"),
        ("--coordinator 127.0.0.1:{port} --process 2/2", "such as 0/2"),
        ("--coordinator 127.0.0.1:{port} --process 0/2", "cannot listen"),
    ],
)
def test_a_bad_launch_gets_one_line(flags, cause, capsys, monkeypatch):
    monkeypatch.delenv("SLURM_PROCID", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(f"run clip --out unused {flags.format(port=taken.getsockname()[1])}".split()) == 2
    err = capsys.readouterr().err
    assert err.count("\n") == 1 and cause in err


@pytest.mark.parametrize(("stride", "remembered", "own"), [(3, 1000, range(7, 14)), (1, 0, range(28, 31))])
def test_a_block_equals_its_part_of_the_whole(stride, remembered, own, monkeypatch):
    """Also where it starts among skipped frames, and in a clip so long that its motion is measured again."""
    monkeypatch.setattr(survey, "MOST_REMEMBERED", remembered)
    frames = render("pan", frames=36, shape=(180, 320), degrees=15).frames
    config = override(PRESETS["default"], {"foreground.stride": str(stride)})
    everyones = []
    monkeypatch.setattr(pipeline, "all_foregrounds", lambda found, *_: everyones.extend(found) or found)
    whole = list(run(frames, config, backgrounds=False, split=True)[1])
    # The other processes' frames come from that run.
    monkeypatch.setattr(cluster, "block", lambda frames: own)
    monkeypatch.setattr(
        pipeline, "all_foregrounds", lambda found, *_: [*everyones[: own.start], *found, *everyones[own.stop :]]
    )
    part = list(run(frames, config, backgrounds=False, split=True)[1])
    for result, expected in zip(part, whole[own.start : own.stop], strict=True):
        assert expected.mask.any() and (result.mask != expected.mask).sum() <= 2
        np.testing.assert_allclose(result.pose.previous_from_frame, expected.pose.previous_from_frame, atol=1e-6)


def products(program):
    return re.findall(r"stablehlo\.(?:dot_general|convolution).*f32>", program)


def test_in_a_run_only_the_step_with_the_mask_network_may_use_tf32(folder, one):
    found = {path.name: products(path.read_text()) for path in (folder / "programs").glob("*.mlir")}
    assert sum(map(bool, found.values())) > 3
    rounded = [name for name, lines in found.items() if not all("HIGHEST" in line for line in lines)]
    assert rounded and all("_logits" in name for name in rounded)


@pytest.mark.parametrize("name", ["tga", "pcp", "denoising_rpca"])
def test_no_subspace_learner_may_use_tf32(name):
    program = jax.jit(lambda data: getattr(japols_jax, name)(data, 2)).lower(np.zeros((6, 20), np.float32))
    lines = products(program.as_text())
    assert lines and all("HIGHEST" in line for line in lines)
