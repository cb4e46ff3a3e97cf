"""The supplement's Figure 2: objects inserted into the view of a shaking camera, found by JA-POLS and by t-GRASTA.

    python -m experiments.jitter --out DIR

Writes each method's masks to DIR/METHOD/masks, and the rendered clip with its truth to DIR/clip.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np

from experiments.common import Experiment, f_cell, launch, picture_grid, print_table
from experiments.footage import Footage, evaluate, score_masks
from experiments.t_grasta import GrastaConfig, t_grasta
from japols_jax.config import Config
from japols_jax.media.images import open_image


def _measure(footage: Footage, config: Config | GrastaConfig, masks: Path) -> dict[str, Any]:
    if isinstance(config, Config):
        return evaluate(footage, config, masks)
    began = time.perf_counter()
    scores = score_masks(footage, t_grasta(np.stack(list(footage.frames)), config), masks)
    return scores | {"seconds": time.perf_counter() - began}


def run(experiment: Experiment) -> None:
    methods: dict[str, Config | GrastaConfig] = {name: experiment.preset(name) for name in ("paper", "default")}
    methods["t_grasta"] = GrastaConfig(seed=experiment.seed, **{"width": 64} if experiment.quick else {})
    sources, scores, pictures = experiment.clips("jitter"), {}, []
    for source in sources:
        footage = source.open()
        if not experiment.data:
            footage.export(experiment.out / "clip")
        folders = {
            name: experiment.out / name / (source.name if len(sources) > 1 else "") / "masks" for name in methods
        }
        for position, frame, truth in footage.typical(2) if source is sources[0] else []:
            pictures.append((footage.frame_name(position), frame, truth, folders))
        scores[source.name] = {name: _measure(footage, config, folders[name]) for name, config in methods.items()}

    print_table(
        ["clip", "method", "pixel F", "false alarms, %", "seconds"],
        (
            [clip, name, f_cell(row), 100 * row["false_alarms"], round(row["seconds"])]
            for clip, rows in scores.items()
            for name, row in rows.items()
        ),
    )
    figure = picture_grid(
        [
            {f"frame {stem}": frame, "truth": truth}
            | {name: open_image(folder / f"{stem}.png").pixels("L") for name, folder in folders.items()}
            for stem, frame, truth, folders in pictures
        ]
    )
    experiment.save_figure(figure, "jitter")
    f_measure = {name: np.nanmean([rows[name]["f"] for rows in scores.values()]) for name in methods}
    experiment.save_results(methods, {"f_measure": f_measure, "clips": scores})


if __name__ == "__main__":
    launch("jitter", run)
