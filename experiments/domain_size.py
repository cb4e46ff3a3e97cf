"""The supplement's Figure 5: pixel F, time and memory of the published method against the size of its domains.

python -m experiments.domain_size --data DAVIS/tennis --data DAVIS/horsejump-low --out DIR
"""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.common import Experiment, f_cell, launch, print_table
from experiments.footage import Footage, score_masks
from experiments.memory import with_peak_memory
from japols_jax import pipeline
from japols_jax.config import Config

SCALES, QUICK_SCALES = (0.1, 0.25, 0.5, 1, 2), (0.5, 1)
AXES = {"f": "pixel F", "learning_cpu_seconds": "learning, CPU seconds", "peak_mb": "peak memory, MB"}


def resized(config: Config, scale: float) -> Config:
    """Domains `scale` times as high and as wide, at the same stride unless they would overlap by less than half."""
    pols = config.pols
    height, width = (round(side * scale) for side in pols.domain)
    stride = min(pols.stride[0], height // 2), min(pols.stride[1], width // 2)
    # A frame cannot cover most of a domain larger than itself, so there it need only lie mostly inside.
    training, projection = (share / max(scale, 1) ** 2 for share in (pols.training_coverage, pols.projection_coverage))
    pols = replace(
        pols, domain=(height, width), stride=stride, training_coverage=training, projection_coverage=projection
    )
    return replace(config, pols=pols)


def measure(footage: Footage, config: Config) -> dict[str, Any]:
    learn = partial(pipeline.run, footage.frames, config, backgrounds=False)
    learn()  # Compiling for a new size would cost more time and memory than the size itself.
    began = time.process_time()
    (model, separations), peak = with_peak_memory(learn)
    learning, charts = time.process_time() - began, model.atlas.charts
    parts = [part for chart in charts for part in chart.subspaces.values()]
    return score_masks(footage, (separation.mask for separation in separations)) | {
        "learning_cpu_seconds": learning,
        "peak_mb": peak,
        "model_mb": sum(math.prod(part.shape) * part.dtype.itemsize for part in parts) / 1e6,
        "domains": sum(chart.subspaces["corners"].shape[0] for chart in charts),
    }


def curves(scores: Mapping[str, Mapping[str, Any]]) -> Figure:
    figure = Figure((12, 3.6), layout="constrained")
    for axes, (key, label) in zip(figure.subplots(1, len(AXES)), AXES.items(), strict=True):
        for clip, rows in scores.items():
            axes.plot(list(rows), np.array([row[key] for row in rows.values()], float), "o-", label=clip)
        axes.set(xlabel="domain", ylabel=label, ylim=(0, 1 if key == "f" else None))
    for text in figure.axes[0].legend().get_texts():
        text.set_parse_math(False)
    return figure


def run(experiment: Experiment) -> None:
    sized = (resized(experiment.preset("paper"), scale) for scale in (QUICK_SCALES if experiment.quick else SCALES))
    configs = {"{}x{}".format(*config.pols.domain): config for config in sized}
    scores = experiment.sweep(experiment.clips("jitter", "pan"), configs, measure)
    counted = ("domains", "learning_cpu_seconds", "peak_mb", "model_mb")
    print_table(
        ["clip", "domain", "pixel F", "domains", AXES["learning_cpu_seconds"], AXES["peak_mb"], "model, MB"],
        (
            [clip, name, f_cell(row), *(row[key] and round(row[key]) for key in counted)]
            for clip, rows in scores.items()
            for name, row in rows.items()
        ),
    )
    experiment.save_figure(curves(scores), "domain_size")
    experiment.save_results(configs, {"clips": scores})


if __name__ == "__main__":
    launch("domain_size", run)
