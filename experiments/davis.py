"""A preset's F clip by clip, what each stage earns, and the supplement's Figure 1.

    python -m experiments.davis --data DAVIS --out DIR [--ablate] [--preset NAME] [--half tune]

In order of name, the clips at even positions are the half to tune on, and the others the half to check on.
"""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments.benchmarks import opencv_baseline
from experiments.common import Experiment, f_cell, launch, picture_grid, print_table
from experiments.footage import Footage
from japols_jax import pipeline
from japols_jax.config import PRESETS, Config, override
from japols_jax.errors import InputError
from japols_jax.media.images import open_image

ABLATIONS: dict[str, dict[str, Any]] = {
    "no motion evidence": {"foreground.motion": False},
    "no model evidence": {"foreground.model": False},
    "no subspaces": {"pols.k": 0},
    "no exclusion of foreground": {"atlas.exclude_foreground": False},
    "no exposure matching": {"atlas.match_exposure": False},
    "no SE-Sync": {"alignment.start": "tracker"},
    "no joint alignment": {"alignment.jointly": False},
    "no refinement": {"alignment.refine": False},
    "no smoothing": {"foreground.smoothing": 0},
    "no edge snapping": {"foreground.snap_edges": False},
}
HALVES = ("tune", "check")
STAND_INS = ("jitter", "follow", "pan", "pause", "swarm", "zoom")


def run(
    experiment: Experiment, preset: str = "default", ablate: bool = False, half: str | None = None, picture: bool = True
) -> None:
    whole = experiment.preset(preset)
    configs = {preset: whole} | {name: override(whole, changes) for name, changes in ABLATIONS.items() if ablate}
    sources = sorted(experiment.clips(*STAND_INS), key=lambda source: source.name)
    halves = {source.name: HALVES[position % 2] for position, source in enumerate(sources)}
    sources = [source for source in sources if half in (None, halves[source.name])]
    if not sources:
        raise InputError("a single clip leaves no half to check on; give more clips, or leave --half out")
    scores = experiment.sweep(sources, configs)
    means = {name: _means({clip: rows[name]["f"] for clip, rows in scores.items()}, halves) for name in configs}

    def overall(name: str, key: str) -> float:
        return _means({clip: rows[name][key] for clip, rows in scores.items()}, halves)["all"]

    print_table(
        ["clip", "half", "F", "on the object", "pooled F", "false alarms, %", "seconds"],
        (
            [
                clip,
                halves[clip],
                f_cell(row),
                row["f_on_object"],
                row["pooled_f"],
                100 * (row["false_alarms"] or 0.0),
                round(row["seconds"]),
            ]
            for clip, row in ((clip, rows[preset]) for clip, rows in scores.items())
        ),
    )
    print_table(
        ["mean F", *HALVES, "all", "change", "outline F", "flicker"],
        (
            [
                name,
                *mean.values(),
                mean["all"] - means[preset]["all"],
                overall(name, "outline_f"),
                overall(name, "flicker"),
            ]
            for name, mean in means.items()
        ),
    )
    experiment.save_results(configs, {"mean_f": means, "halves": halves, "clips": scores})
    if picture:
        shown = next((source for source in sources if Path(source.name).name == "swing"), sources[0])
        presets = {name: experiment.preset(name) for name in ("paper", preset)}
        experiment.save_figure(picture_grid(_side_by_side(shown.open(), presets)), "side_by_side")


def _means(scores: dict[str, float | None], halves: dict[str, str]) -> dict[str, float]:
    """The mean F over each half and over all, without the clips in which nothing moves."""
    groups = {
        group: [f for clip, f in scores.items() if f is not None and group in ("all", halves[clip])]
        for group in (*HALVES, "all")
    }
    return {group: float(np.mean(values)) if values else np.nan for group, values in groups.items()}


def _side_by_side(footage: Footage, presets: dict[str, Config]) -> list[dict[str, np.ndarray]]:
    """The middle frame and its truth, then each method's background above its foreground."""
    [(position, frame, truth)] = footage.typical(1)
    top, bottom = {"frame": frame}, {"truth": truth}
    for name, background, mask in _answers(footage, presets, position):
        top[f"{name}: background"], bottom[f"{name}: foreground"] = background, mask
    return [top, bottom]


def _answers(footage: Footage, presets: dict[str, Config], position: int) -> Iterator[tuple[str, Any, np.ndarray]]:
    with tempfile.TemporaryDirectory() as temporary:
        clip, out = Path(temporary, "clip"), Path(temporary, "out")
        footage.export(clip)
        opencv_baseline.masks(clip / "frames", out, save_background=True)
        files = (out / kind / f"{footage.frame_name(position)}.png" for kind in ("background", "masks"))
        background, mask = (open_image(file).pixels() for file in files)
    yield "OpenCV baseline", background, mask
    for name, config in presets.items():
        _, separations = pipeline.run(footage.frames, config, backgrounds=lambda index: index == position)
        separation = next(islice(separations, position, None))
        yield name, separation.background, separation.mask


if __name__ == "__main__":
    PRESET = flags.DEFINE_enum("preset", "default", list(PRESETS), "The preset to score.")
    ABLATE = flags.DEFINE_bool("ablate", False, "Score it again with each stage switched off in turn.")
    HALF = flags.DEFINE_enum("half", None, list(HALVES), "Score only this half of the clips.")
    PICTURE = flags.DEFINE_bool("picture", True, "Draw the methods side by side, on swing or else on the first clip.")
    launch("davis", lambda experiment: run(experiment, PRESET.value, ABLATE.value, HALF.value, PICTURE.value))
