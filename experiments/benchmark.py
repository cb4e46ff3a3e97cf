"""Time every public primitive, each stage and each command, small and large, beside its peer in the same run.

    python -m experiments.benchmark --out DIR [--data FOLDER] [--earlier CHECKOUT] [--only warp,baseline:tennis]

`--data` must hold DAVIS's tennis, street-pan-roll.mp4, shaky-plaza.m4v, crossing/video.mp4, manhattan.g2o and
city10000.g2o. The exit status is 1 if an answer disagrees with its peer's.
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

from experiments.benchmarks import commands, primitives, scaling
from experiments.benchmarks.inputs import Inputs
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
    "earlier": commands.earlier,
    "baseline": commands.baseline,
    "stabilise": commands.stabilise,
    "commands": commands.commands,
    "processes": scaling.processes,
    "length": scaling.length,
    "resolution": scaling.resolution,
}
_HEADER = ["size", "time", "compile", "peak MB", "peer", "its time", "speed-up", "answers"]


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
    return [
        *(row.work, row.size, _duration(row.seconds), _duration(row.compile_seconds)),
        None if row.peak_mb is None else round(row.peak_mb),
        *(row.peer, _duration(row.peer_seconds), row.speed_up and f"{row.speed_up:.2f}x"),
        f"WRONG: {row.answers}" if row.agree is False else row.answers,
    ]


def _speed_ups(rows: Sequence[Row]) -> Figure:
    figure = Figure((8, 1 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh([f"{row.work}: {row.size}" for row in rows], [(row.speed_up or 1) - 1 for row in rows], left=1)
    axes.set(xscale="log", xlabel="times as fast as the peer")
    axes.invert_yaxis()
    return figure


def run(experiment: Experiment, only: Sequence[str] = (), earlier: Path | None = None, repeats: int = 3) -> bool:
    """Whether all the answers agreed. `only` has groups, each alone or as GROUP:CLIP."""
    chosen = [name.partition(":")[::2] for name in only or GROUPS]
    if unknown := [name for name, _ in chosen if name not in GROUPS]:
        raise InputError(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    if (earlier or (only and "earlier" in dict(chosen))) and not (earlier and (earlier / "japols_jax").is_dir()):
        raise InputError("--earlier must name a checkout of japols; make one with git worktree add")
    machine, groups = hardware(), {}
    print_table(list(machine), [list(machine.values())])
    with tempfile.TemporaryDirectory() as scratch:
        for name, clip in sorted(chosen, key=lambda pair: list(GROUPS).index(pair[0])):
            rows = list(GROUPS[name](Inputs(experiment, Path(scratch), earlier, repeats, clip)))
            groups.setdefault(name, []).extend(rows)
            print_table([name, *_HEADER], map(_cells, rows))
    rows = [row for group in groups.values() for row in group]
    if paired := [row for row in rows if row.peer]:
        experiment.save_figure(_speed_ups(paired), "benchmark")
    results = {name: [asdict(row) | {"speed_up": row.speed_up} for row in group] for name, group in groups.items()}
    experiment.save_results(experiment.preset("default"), {"hardware": machine, "groups": results})
    return all(row.agree is not False for row in rows)


if __name__ == "__main__":
    ONLY = flags.DEFINE_list("only", [], f"The groups to run, each alone or as GROUP:CLIP, of {', '.join(GROUPS)}.")
    EARLIER = flags.DEFINE_string("earlier", None, "A checkout of another commit, for the group `earlier`.")
    REPEATS = flags.DEFINE_integer("repeats", 3, "Runs of each side, where commands are compared.", lower_bound=1)
    # A program loaded from the cache would pass for one that compiles fast.
    jax.config.update("jax_enable_compilation_cache", False)

    def main(experiment: Experiment) -> None:
        if not run(experiment, ONLY.value, EARLIER.value and Path(EARLIER.value), REPEATS.value):
            sys.exit(1)

    launch("benchmark", main)
