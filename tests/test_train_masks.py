"""The mask network's training, on the pipeline's own evidence."""

import jax
import numpy as np

from experiments import train_masks
from japols_jax.segmentation import network

MIX = (train_masks.Kind((180, 320), 0.0),)


def test_the_shipped_weights_fit_the_examples_and_training_moves_towards_them(tmp_path, monkeypatch):
    examples = train_masks.render_examples(tmp_path / "examples", range(2), MIX, [])
    batches, loss = [train_masks.batch_at(examples, MIX, 1, step) for step in range(6)], jax.jit(train_masks.loss)
    shipped, fresh = network.shipped_weights(), train_masks.initial_weights(0)
    assert jax.tree.map(np.shape, shipped) == jax.tree.map(np.shape, fresh)
    assert sum(loss(shipped, batch) for batch in batches) < 0.4 * sum(loss(fresh, batch) for batch in batches)

    monkeypatch.setattr(network, "WIDTHS", (8,))
    jax.clear_caches()
    rounds = [train_masks.ROUNDS[-1]._replace(steps=60, rate=2e-2)]
    losses = train_masks.train_masks(tmp_path, [], clips=2, seed=0, rounds=rounds, mix=MIX).losses
    jax.clear_caches()
    assert losses[-8:].mean() < 0.7 * losses[:8].mean()
    assert set(np.load(tmp_path / "weights.npz")) == set(train_masks.initial_weights(0))
