"""Time every public primitive, each stage and each command, small and large, beside its peer in the same run.

    python -m experiments.benchmark --out DIR [--data FOLDER] [--only warp,commands]

`--data` must hold DAVIS's tennis, street-pan-roll.mp4, manhattan.g2o and city10000.g2o, on which the targets are set.
The exit status is 1 if an answer disagrees with its peer's.
"""

import os
import platform
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
from absl import flags
from matplotlib.figure import Figure

from experiments.benchmarks import commands, primitives
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.scaling import scaling
from experiments.benchmarks.stages import stages
from experiments.benchmarks.timing import Row
from experiments.common import Experiment, launch, print_table
from japols_jax.errors import InputError
from japols_jax.runtime.threads import CORES

GROUPS = {
    "lie": primitives.groups,
    "warp": primitives.warping,
    "joint": primitives.joint,
    "subspaces": primitives.subspaces,
    "se_sync": primitives.graphs,
    "stages": stages,
    "startup": commands.startup,
    "commands": commands.commands,
    "scaling": scaling,
}
_HEADER = ["size", "time", "compile", "peak MB", "peer", "its time", "speed-up", "target", "answers"]


def hardware() -> dict[str, Any]:
    processor = platform.processor()
    if sys.platform == "linux":
        processor = [*re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()), platform.machine()][0]
    return {
        "processor": processor,
        "cores": CORES,
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9),
        "devices": [device.device_kind for device in jax.devices()],
        "system": platform.platform(),
        "load": os.getloadavg()[0],
    }


def _duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    unit, size = ("s", 1) if seconds > 0.999 else ("ms", 1e-3) if seconds > 0.000999 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def _cells(row: Row) -> list[Any]:
    target = row.target and row.speed_up and f"{row.target:g}x, {'met' if row.speed_up >= row.target else 'MISSED'}"
    return [
        *(row.work, row.size, _duration(row.seconds), _duration(row.compile_seconds)),
        None if row.peak_mb is None else round(row.peak_mb),
        *(row.peer, _duration(row.peer_seconds), row.speed_up and f"{row.speed_up:.2f}x", target),
        f"WRONG: {row.answers}" if row.agree is False else row.answers,
    ]


def _speed_ups(rows: Sequence[Row]) -> Figure:
    figure = Figure((8, 1 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh([f"{row.work}: {row.size}" for row in rows], [(row.speed_up or 1) - 1 for row in rows], left=1)
    axes.set(xscale="log", xlabel="times as fast as the peer")
    axes.invert_yaxis()
    return figure


def run(experiment: Experiment, only: Sequence[str] = ()) -> bool:
    """Whether all the answers agreed."""
    if unknown := [name for name in only if name not in GROUPS]:
        raise InputError(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    machine, groups = hardware(), {}
    print_table(list(machine), [list(machine.values())])
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(experiment, Path(scratch))
        for name in (name for name in GROUPS if name in only or not only):
            groups[name] = list(GROUPS[name](inputs))
            print_table([name, *_HEADER], map(_cells, groups[name]))
    rows = [row for group in groups.values() for row in group]
    if paired := [row for row in rows if row.peer]:
        experiment.save_figure(_speed_ups(paired), "benchmark")
    results = {name: [asdict(row) | {"speed_up": row.speed_up} for row in group] for name, group in groups.items()}
    experiment.save_results(experiment.preset("default"), {"hardware": machine, "groups": results})
    return all(row.agree is not False for row in rows)


if __name__ == "__main__":
    ONLY = flags.DEFINE_list("only", [], f"The groups to run, of {', '.join(GROUPS)}.")
    # A program loaded from the cache would pass for one that compiles fast.
    jax.config.update("jax_enable_compilation_cache", False)
    launch("benchmark", lambda experiment: run(experiment, ONLY.value) or sys.exit(1))
