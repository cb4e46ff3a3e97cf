"""A preset's pixel F, J and boundary F clip by clip, what each stage earns, and the supplement's Figure 1.

    python -m experiments.davis --data DAVIS --out DIR [--ablate] [--preset NAME] [--half tune] [--split val]

Of a tree with ImageSets, only the clips in the list that --split names are scored.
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
from experiments.footage import Footage, Source
from japols_jax import pipeline
from japols_jax.config import PRESETS, Config, override
from japols_jax.errors import InputError
from japols_jax.media.images import open_image
from japols_jax.media.truth import find_clips, image_set

ABLATIONS: dict[str, dict[str, Any]] = {
    "no motion evidence": {"foreground.motion": False},
    "no model evidence": {"foreground.model": False},
    "no subspaces": {"pols.k": 0},
    "no exclusion of foreground": {"atlas.exclude_foreground": False},
    "no exposure matching": {"atlas.match_exposure": False},
    "no SE-Sync": {"alignment.start": "tracker"},
    "no joint alignment": {"alignment.jointly": False},
    "no refinement": {"alignment.refine": False},
    "no interpolation": {"foreground.interpolate": False},
    "no smoothing": {"foreground.smoothing": 0},
    "no edge snapping": {"foreground.snap_edges": False},
}
HALVES = ("tune", "check")
STAND_INS = ("jitter", "follow", "pan", "pause", "swarm", "zoom")
DAVIS_MEASURES = {
    "j": "J", "j_recall": "J recall", "j_decay": "J decay",
    "boundary_f": "boundary F", "boundary_f_recall": "boundary F recall", "boundary_f_decay": "boundary F decay",
}  # fmt: skip


def listed_clips(experiment: Experiment, split: str | None = None) -> list[Source]:
    """The clips in order of name. A tree with `ImageSets` gives those of `split`: `val` unless named, or `all`."""
    trees = [folder for folder in experiment.data if (folder / "ImageSets").is_dir()]
    if not trees and split not in (None, "all"):
        raise InputError("--split needs a tree with ImageSets in it; give --data the folder that holds JPEGImages")
    unlisted: set[str] = set()
    for tree in trees if split != "all" else ():
        listed, held = image_set(tree, split or "val"), {clip.name for clip in find_clips(tree) if clip.truth}
        if not listed or not listed <= held:
            missing = ", ".join(sorted(listed - held)) or "no clip"
            raise InputError(f"{tree} lacks what its list names ({missing}); complete it, or give --split all")
        unlisted |= held - listed
    return sorted((clip for clip in experiment.clips(*STAND_INS) if clip.name not in unlisted), key=lambda c: c.name)


def run(
    experiment: Experiment,
    preset: str = "default",
    ablate: bool = False,
    half: str | None = None,
    picture: bool = True,
    split: str | None = None,
) -> None:
    whole = experiment.preset(preset)
    configs = {preset: whole} | {name: override(whole, changes) for name, changes in ABLATIONS.items() if ablate}
    sources = listed_clips(experiment, split)
    halves = {source.name: HALVES[position % 2] for position, source in enumerate(sources)}
    sources = [source for source in sources if half in (None, halves[source.name])]
    if not sources:
        raise InputError("a single clip leaves no half to check on; give more clips, or leave --half out")
    scores = experiment.sweep(sources, configs)
    means = {name: _means({clip: rows[name]["f"] for clip, rows in scores.items()}, halves) for name in configs}

    def overall(name: str, key: str) -> float:
        return _means({clip: rows[name][key] for clip, rows in scores.items()}, halves)["all"]

    print_table(
        ["clip", "half", "pixel F", "on the object", "pooled pixel F", "J", "boundary F", "false alarms, %", "seconds"],
        (
            [
                clip,
                halves[clip],
                f_cell(row),
                row["f_on_object"],
                row["pooled_f"],
                row["j"],
                row["boundary_f"],
                100 * (row["false_alarms"] or 0.0),
                round(row["seconds"]),
            ]
            for clip, row in ((clip, rows[preset]) for clip, rows in scores.items())
        ),
    )
    print_table(
        ["mean pixel F", *HALVES, "all", "change", "outline F", "flicker"],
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
    davis = {name: {key: overall(name, key) for key in DAVIS_MEASURES} for name in configs}
    print_table(["mean over clips", *DAVIS_MEASURES.values()], ([name, *row.values()] for name, row in davis.items()))
    experiment.save_results(configs, {"mean_f": means, "davis": davis, "halves": halves, "clips": scores})
    if picture:
        shown = next((source for source in sources if Path(source.name).name == "swing"), sources[0])
        presets = {name: experiment.preset(name) for name in ("paper", preset)}
        experiment.save_figure(picture_grid(_side_by_side(shown.open(), presets)), "side_by_side")


def _means(scores: dict[str, float | None], halves: dict[str, str]) -> dict[str, float]:
    """The mean over each half and over all, without the clips that have no score."""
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
    SPLIT = flags.DEFINE_string(
        "split", None, "A list in the tree's ImageSets: val (default), train, 2017/val; or all."
    )
    launch("davis", lambda given: run(given, PRESET.value, ABLATE.value, HALF.value, PICTURE.value, SPLIT.value))
