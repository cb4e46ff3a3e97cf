"""Pictures of what the networks have learnt: loss curves, Grad-CAM, and the loss over many patches."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from japols_jax.imaging.resampling import resize
from japols_jax.runtime.atomic import atomic
from japols_jax.sequence.cells import CELL
from japols_jax.sequence.config import NetworkConfig
from japols_jax.sequence.footage import cut_patch, view_window
from japols_jax.sequence.losses import photometric_loss, photometric_losses
from japols_jax.sequence.networks import Params, blank_state, cnn, run_sequence
from japols_jax.sequence.weights import Weights

_PATCHES_AT_ONCE = 20


@partial(jax.jit, static_argnames="config")
def _activation_map(config: NetworkConfig, params: Params, earlier: jax.Array, later: jax.Array) -> jax.Array:
    def loss(nudge: Any) -> tuple[jax.Array, jax.Array]:
        reading: Any = cnn(config).apply({"params": params}, earlier, later, nudge)
        return photometric_loss(earlier, later, reading.earlier_from_later), reading.activation

    gradient, activation = jax.grad(loss, has_aux=True)(jnp.zeros(jax.eval_shape(loss, 0.0)[1].shape))
    return (activation * jnp.abs(gradient).mean((0, 1))).sum(-1)


def grad_cam(weights: Weights, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Σ_k mean|∂L/∂A_k| A_k for the photometric loss L and the last convolution's channels A_k.

    Takes two working frames and returns a map of their shape, scaled to [0, 1]; it is 0 where the network does not
    look. Plain Grad-CAM averages signed gradients, but near a minimum of the loss their sign is noise.
    """
    window, heat = view_window(weights.config, later.shape), np.zeros(later.shape, np.float32)
    coarse = np.asarray(_activation_map(weights.config, weights.params["cnn"], earlier[window], later[window]))
    seen = heat[window]
    if weights.config.design == "fitting":
        seen = seen[: coarse.shape[0] * CELL, : coarse.shape[1] * CELL]
    seen[:] = resize((coarse - coarse.min()) / (np.ptp(coarse) or 1), seen.shape)
    return heat


def heat_overlay(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """A working frame under a map from `grad_cam`, as uint8 RGB."""
    grey = cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX)
    colours = cv2.applyColorMap(np.round(255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    return np.round(0.6 * grey[..., None] + 0.4 * colours).astype(np.uint8)


@partial(jax.jit, static_argnames="config")
def _pair_losses(config: NetworkConfig, params: Params, pairs: jax.Array) -> jax.Array:
    state = blank_state(config, (config.patch, config.patch))
    found = jax.vmap(lambda pair: run_sequence(config, params, pair, state)[1][0])(pairs)
    return photometric_losses(pairs[:, 0], pairs[:, 1], found)


def patch_losses(
    weights: Weights, earlier: np.ndarray, later: np.ndarray, count: int = 1000, seed: int = 0
) -> np.ndarray:
    """The L1 photometric loss of `count` pairs of patches, from random places in two working frames.

    The LSTM, if the weights have one, starts each pair from a blank state.
    """
    side, frames = weights.config.patch, np.stack([earlier, later])
    groups = (-(-count // _PATCHES_AT_ONCE), _PATCHES_AT_ONCE, 2)
    places = np.random.default_rng(seed).integers(np.array(later.shape[::-1]) - side + 1, size=groups)
    pairs = (np.stack([cut_patch(frames, corner, side) for corner in group]) for group in places)
    return np.concatenate([_pair_losses(weights.config, weights.params, group) for group in pairs])[:count]


def loss_histogram(losses: Mapping[str, np.ndarray]) -> Figure:
    """One outline for each named result of `patch_losses`."""
    figure = Figure((6.4, 3.6), layout="constrained")
    axes, bins = figure.subplots(), np.histogram_bin_edges(np.concatenate(list(losses.values())), 50).tolist()
    for name, values in losses.items():
        axes.hist(values, bins, histtype="step", label=f"{name}, mean {values.mean():.4f}")
    axes.set(xlabel="photometric loss, in standard deviations of the patch", ylabel="patch pairs")
    axes.legend()
    return figure


def loss_curves(curves: Mapping[str, np.ndarray]) -> Figure:
    """Each network's training loss at every step, under its running mean: batches differ more than steps do."""
    figure = Figure((5 * len(curves), 3.4), layout="constrained")
    for axes, (name, curve) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        span = max(len(curve) // 8, 1)
        mean = np.convolve(curve, np.full(span, 1 / span), "valid")
        axes.plot(curve, ".", color="0.75", markersize=2)
        axes.plot(np.arange(len(mean)) + (span - 1) / 2, mean)
        axes.set(title=name.upper(), xlabel="step", ylabel="loss")
    return figure


def save_plots(weights: Weights, curves: Mapping[str, np.ndarray], run: np.ndarray, folder: Path) -> None:
    """Write loss.png, and from the first two working frames of `run`, grad-cam.png and patch-losses.png."""
    earlier, later = run[:2].astype(np.float32)
    attention = Figure((6.4, 4), layout="constrained")
    axes = attention.subplots()
    axes.imshow(heat_overlay(later, grad_cam(weights, earlier, later)))
    axes.set_axis_off()
    # Both designs start with a zero output layer, so all zeros answer as the start does.
    trained = weights.for_method("cnn")
    networks = {"untrained": Weights(weights.config, jax.tree.map(np.zeros_like, trained.params)), "trained": trained}
    histogram = loss_histogram({name: patch_losses(network, earlier, later) for name, network in networks.items()})
    for name, figure in {"loss": loss_curves(curves), "grad-cam": attention, "patch-losses": histogram}.items():
        with atomic(folder / f"{name}.png") as path:
            figure.savefig(path, dpi=120)
