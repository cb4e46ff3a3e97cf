"""The training loop of every network here: resumable, and data-parallel over all devices and processes."""

import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from japols_jax.errors import InputError
from japols_jax.progress import Progress, silent
from japols_jax.runtime.atomic import atomic
from japols_jax.runtime.threads import ahead

Tree = Any


@dataclass(frozen=True)
class Checkpoint:
    """Where a run keeps its state, so that it can resume."""

    path: Path
    """An .npz file. With several processes all read it and the first writes it."""
    configuration: Mapping[str, Any]
    """Whatever determines the run (sizes, seed, schedule, data), as JSON values."""
    every: int = 100
    """Steps between saves. The last step is always saved."""


class Trained(NamedTuple):
    params: Tree
    """NumPy arrays, in the structure that was given."""
    losses: np.ndarray
    """(steps,): the loss before each update, those of a resumed run included."""


def train(
    params: Tree,
    loss: Callable[[Tree, Tree], jax.Array],
    optimiser: optax.GradientTransformation,
    batch_at: Callable[[int], Tree],
    steps: int,
    *,
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
    stage: str = "training",
) -> Trained:
    """Minimise the scalar `loss(params, batch_at(step))` for `steps` steps.

    `batch_at` returns a pytree of NumPy arrays of fixed shapes. It runs ahead on another thread, and must depend on
    the step alone: then a resumed run equals an unbroken one, and all processes of `jax.distributed` see one batch.
    An array's leading axis is split over the devices when their number divides it; otherwise each gets it whole.
    The result is that of one device either way, up to rounding.

    Raises InputError for a checkpoint that is damaged or of another configuration, and FloatingPointError when the
    loss or the parameters stop being finite, in which case the last checkpoint is kept.
    """
    mesh = _all_devices()
    whole, split = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))

    def update(state: Tree, batch: Tree) -> tuple[Tree, jax.Array]:
        params, moments = state
        value, gradient = jax.value_and_grad(loss)(params, batch)
        change, moments = optimiser.update(gradient, moments, params)
        return (optax.apply_updates(params, change), moments), value

    def placed_batch(step: int) -> Tree:
        return jax.tree.map(
            lambda leaf: _place(leaf, split if np.ndim(leaf) and len(leaf) % mesh.size == 0 else whole), batch_at(step)
        )

    state = (params, jax.jit(optimiser.init)(params))
    losses: list[float] = []
    if checkpoint is not None and checkpoint.path.exists():
        state, losses = _restore(checkpoint, state, steps)
    state = jax.tree.map(lambda leaf: _place(leaf, whole), state)
    compiled = jax.jit(update, out_shardings=whole)

    for batch in progress(ahead(map(placed_batch, range(len(losses), steps))), stage, steps - len(losses)):
        state, value = compiled(state, batch)
        losses.append(float(value))
        due = len(losses) == steps or (checkpoint is not None and len(losses) % checkpoint.every == 0)
        if not np.isfinite(losses[-1]) or (due and not all(np.isfinite(leaf).all() for leaf in _leaves(state[0]))):
            raise FloatingPointError(f"{stage} diverged at step {len(losses)}; lower the learning rate")
        if due and checkpoint is not None and jax.process_index() == 0:
            _save(checkpoint, state, losses)
    return Trained(jax.tree.map(np.asarray, state[0]), np.array(losses))


def per_device(loss: Callable[[Tree, Tree], jax.Array]) -> Callable[[Tree, Tree], jax.Array]:
    """A loss that is a mean over its batch, with each device given only its own share.

    It is needed when the loss loops over the examples, because the compiler does not split a loop over devices.
    """

    def shared_out(params: Tree, batch: Tree) -> jax.Array:
        mesh, whole, split = _all_devices(), PartitionSpec(), PartitionSpec("batch")
        if mesh.size == 1 or len(jax.tree.leaves(batch)[0]) % mesh.size:
            return loss(params, batch)
        shares = jax.shard_map(
            lambda *inputs: loss(*inputs)[None], mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
        )
        return shares(params, batch).mean()

    return shared_out


def _all_devices() -> Mesh:
    return Mesh(np.array(jax.devices()), ("batch",))


def _place(leaf: Any, sharding: NamedSharding) -> jax.Array:
    """Each process hands its own devices their part of an array that all processes hold."""
    array = np.asarray(leaf)
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def _leaves(tree: Tree) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]


def _signature(checkpoint: Checkpoint, state: Tree) -> str:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(state)]
    return json.dumps({**checkpoint.configuration, "parameter shapes": shapes})


def _save(checkpoint: Checkpoint, state: Tree, losses: list[float]) -> None:
    with atomic(checkpoint.path) as temporary, temporary.open("wb") as file:
        np.savez(file, *_leaves(state), losses=losses, signature=_signature(checkpoint, state))


def _restore(checkpoint: Checkpoint, like: Tree, steps: int) -> tuple[Tree, list[float]]:
    (leaves, structure), remedy = jax.tree.flatten(like), "delete it or train into another folder"
    try:
        with checkpoint.path.open("rb") as file:
            arrays = dict(np.load(file))
        saved, losses = json.loads(arrays["signature"].item()), arrays["losses"].tolist()
    except (OSError, EOFError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{checkpoint.path} is not a readable checkpoint; {remedy}") from error
    wanted = json.loads(_signature(checkpoint, like))
    if differing := sorted(key for key in saved | wanted if saved.get(key) != wanted.get(key)):
        raise InputError(f"{checkpoint.path} is from a run that differs in {', '.join(differing)}; {remedy}")
    if len(losses) > steps:
        raise InputError(f"{checkpoint.path} has already had {len(losses)} steps, more than {steps}; {remedy}")
    return jax.tree.unflatten(structure, [arrays[f"arr_{index}"] for index in range(len(leaves))]), losses
