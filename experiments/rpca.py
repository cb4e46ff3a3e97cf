"""The supplement's Table 1: the three subspace learners inside the published method.

python -m experiments.rpca --data DAVIS/tennis --data DAVIS/stroller --out DIR
"""

from experiments.common import Experiment, bar_chart, f_cell, launch, print_table
from japols_jax.config import override

LEARNERS: dict[str, dict[str, object]] = {
    "TGA": {"pols.learner": "tga", "pols.k": 5, "pols.trim": 0.8},
    "denoising RPCA": {"pols.learner": "rpca"},
    "Candès's PCP": {"pols.learner": "pcp"},
}


def run(experiment: Experiment) -> None:
    configs = {name: override(experiment.preset("paper"), changes) for name, changes in LEARNERS.items()}
    scores = experiment.sweep(experiment.clips("jitter", "narrow-pan", "pan"), configs)
    print_table(["pixel F", *configs], ([clip, *map(f_cell, rows.values())] for clip, rows in scores.items()))
    experiment.save_figure(bar_chart(scores), "rpca")
    experiment.save_results(configs, {"clips": scores})


if __name__ == "__main__":
    launch("rpca", run)
