"""Training without labels: first the CNN, then the LSTM over the frozen CNN."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from japols_jax.geometry.homography import corners
from japols_jax.progress import Progress, silent
from japols_jax.runtime.training import Checkpoint, Trained, per_device, train
from japols_jax.sequence import losses
from japols_jax.sequence.config import TrainingConfig
from japols_jax.sequence.footage import Batch, batch_at
from japols_jax.sequence.networks import Params, blank_state, initial_params, run_sequence
from japols_jax.sequence.weights import Weights

_LARGEST_GRADIENT = 0.02  # About the median norm, so that a patch of bare ground cannot outweigh the rest.


def objective(config: TrainingConfig, params: Params, batch: Batch) -> jax.Array:
    """The photometric loss between neighbours plus the weighted regularisers, averaged over the batch's clips."""
    weight, shape = config.regularisers, (config.network.patch, config.network.patch)
    views = [0] + [1] * bool(weight.spatial or weight.steady) + [2] * bool(weight.scale)
    points = jnp.asarray(corners(shape), np.float32)

    def estimates(images: jax.Array, seed: jax.Array) -> jax.Array:
        dropout = None if "lstm" in params else jax.random.key(seed)
        return run_sequence(config.network, params, images, blank_state(config.network, shape), dropout)[1]

    def of_clip(images: jax.Array, found: jax.Array, first_from_view: jax.Array) -> jax.Array:
        total = losses.photometric_losses(images[:-1], images[1:], found[0], config.knee).mean()
        if weight.spatial:
            total += weight.spatial * losses.spatial_regulariser(found[:2], first_from_view[:2], points)
        if weight.scale:
            part = points * first_from_view[2, 0, 0] + first_from_view[2, :2, 2]
            total += weight.scale * losses.scale_regulariser(found[0], found[-1], first_from_view[2], part)
        if weight.steady:
            in_first = losses.conjugated(found[:2], first_from_view[:2, None])
            total += weight.steady * losses.steady_regulariser(in_first, points)
        if weight.chained:
            total += weight.chained * losses.chained_regulariser(images, found[0], config.knee)
        return total

    found = jax.vmap(jax.vmap(estimates, (0, None)))(jnp.asarray(batch.patches)[:, views], jnp.asarray(batch.seeds))
    return jax.lax.map(lambda clip: of_clip(*clip), (batch.patches[:, 0], found, batch.first_from_view)).mean()


def train_networks(
    runs: Sequence[np.ndarray], config: TrainingConfig, folder: Path | None = None, progress: Progress = silent
) -> tuple[Weights, dict[str, np.ndarray]]:
    """Train on `runs` from `sample_runs`. Returns the weights, and each network's loss at every step.

    With a `folder`, checkpoints are kept there, and the same call resumes from them.
    """
    if config.steps < 1 or config.lstm_steps < 0 or not 3 <= (config.cnn_length or config.length) <= config.length:
        raise ValueError("expected steps ≥ 1, lstm_steps ≥ 0 and length ≥ cnn_length ≥ 3")
    start = initial_params(config.network, config.seed)
    record = asdict(config) | {"footage": [zlib.crc32(run.tobytes()) for run in runs]}

    def learn(name: str, frozen: Params, batches: range, configuration: dict[str, Any]) -> Trained:
        peak, steps = config.learning_rate, len(batches)
        sampling = replace(config, length=config.cnn_length) if name == "cnn" and config.cnn_length else config
        schedule = optax.warmup_cosine_decay_schedule(peak / 10, peak, steps // 20, steps, peak / 50)
        return train(
            start[name],
            per_device(lambda params, batch: objective(config, frozen | {name: params}, batch)),
            optax.chain(optax.clip_by_global_norm(_LARGEST_GRADIENT), optax.adam(schedule, b2=0.99)),
            lambda step: batch_at(runs, sampling, batches[step]),
            steps,
            checkpoint=None if folder is None else Checkpoint(folder / f"checkpoint-{name}.npz", configuration),
            progress=progress,
            stage=f"training the {name.upper()}",
        )

    # The CNN does not depend on the LSTM's steps, so an LSTM can be added to a finished run.
    done = {"cnn": learn("cnn", {}, range(config.steps), record | {"lstm_steps": None})}
    if config.lstm_steps:
        later_batches = range(config.steps, config.steps + config.lstm_steps)
        done["lstm"] = learn("lstm", {"cnn": done["cnn"].params}, later_batches, record)
    params = {name: trained.params for name, trained in done.items()}
    return Weights(config.network, params), {name: trained.losses for name, trained in done.items()}
