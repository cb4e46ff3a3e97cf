"""The mask network's training, on the pipeline's own evidence."""

from functools import partial

import jax
import numpy as np

from experiments import train_masks
from experiments.mask_examples import Kind, example_type, render_examples
from japols_jax.motion import features
from japols_jax.segmentation import network

RECIPE = train_masks.Recipe(clips=2, steps=60, mix=(Kind((180, 320), 0.0),), repeats=1, rate=2e-2)


def test_the_shipped_weights_fit_the_examples_and_training_moves_towards_them(tmp_path, monkeypatch):
    examples = render_examples(tmp_path / "examples", range(2), RECIPE.mix, [])
    batches = [train_masks.batch_at(examples, RECIPE, step) for step in range(6)]
    loss = jax.jit(partial(train_masks.loss, RECIPE._replace(dropout=0, evidence_dropout=0)))
    shipped, fresh = network.shipped_weights(), train_masks.initial_weights(0)
    assert jax.tree.map(np.shape, shipped) == jax.tree.map(np.shape, fresh)
    assert sum(loss(shipped, batch) for batch in batches) < 0.4 * sum(loss(fresh, batch) for batch in batches)

    monkeypatch.setattr(network, "WIDTHS", (8,))
    jax.clear_caches()
    losses = train_masks.train_masks(tmp_path, [], RECIPE).losses
    jax.clear_caches()
    assert losses[-8:].mean() < 0.7 * losses[:8].mean()
    assert set(np.load(tmp_path / "weights.npz")) == set(train_masks.initial_weights(0))


def test_a_mirrored_example_moves_the_other_way():
    kind = Kind((8, 16), 0.0)
    example = np.zeros(1, example_type(kind.shape))
    example["cover"][0, :, :4], example["motion"][0, :, 0, features.NEAR_FLOW] = 255, (40, -7)
    augment = jax.jit(jax.vmap(partial(train_masks.augmented, kind), (None, 0)))
    frames, _, truths, _ = augment(example.view(np.uint8), jax.random.split(jax.random.key(0), 12))
    found = {
        (int(truth[0].argmax()), *motion[0, truth[0].argmax() // 4, features.NEAR_FLOW].tolist())
        for truth, motion in zip(np.asarray(truths), np.asarray(frames.motion), strict=True)
    }
    assert found == {(0, 40, -7), (12, -40, -7)}
