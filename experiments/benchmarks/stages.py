"""The pipeline's stages, timed inside this process."""

from collections import deque
from collections.abc import Iterator
from functools import partial

from experiments.benchmarks.inputs import Input, Inputs
from experiments.benchmarks.timing import Row, compare
from experiments.memory import with_peak_memory
from japols_jax import pipeline
from japols_jax.cli.terminal import Stages
from japols_jax.config import Config
from japols_jax.media.reading import read_clip


def _decode(clip: Input) -> None:
    deque(read_clip(clip.path), maxlen=0)


def _timings(clip: Input, config: Config) -> dict[str, float]:
    """Seconds for each stage. Those that read the clip include decoding it, and nothing is written."""
    progress = Stages()
    model, separations = pipeline.run(read_clip(clip.path), config, backgrounds=False, progress=progress)
    deque(separations, maxlen=0)
    deque(progress(pipeline.panoramas(model), "panorama", None), maxlen=0)
    return progress.timings


def stages(inputs: Inputs) -> Iterator[Row]:
    config = inputs.experiment.preset("default")
    for clip in inputs.clips:
        yield compare("decoding", clip.name, partial(_decode, clip))
        first = _timings(clip, config)
        warm, peak = with_peak_memory(partial(_timings, clip, config))
        for stage, seconds in warm.items():
            yield Row(stage, clip.name, seconds, max(first[stage] - seconds, 0.0), peak if stage == "total" else None)
