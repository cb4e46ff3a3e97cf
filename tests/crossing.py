"""A rendered pan in which two figures pass each other, with each one's true pixels."""

import numpy as np

from japols_jax.synthetic import figures
from japols_jax.synthetic.clips import render
from japols_jax.synthetic.sprites import Puppet, Wardrobe, placement

MAKERS = ((figures.walker, 0.4), (figures.vehicle, 0.2), (figures.animal, 0.25))


def crossing(seed, frames=40, shape=(180, 320)):
    """The frames, their labels (1 is behind 2), and the camera's `scene_from_frame`."""
    clip, rng = render("empty", frames=frames, shape=shape, seed=seed, degrees=8), np.random.default_rng(seed)
    canvases = np.concatenate([clip.frames, np.zeros((frames, *shape, 1), np.uint8)], -1)
    labels = np.zeros((frames, *shape), np.uint8)
    for label, facing in ((1, 1), (2, -1)):
        maker, share = MAKERS[rng.integers(3)]
        height = share * shape[0]
        puppet = Puppet(maker(rng, Wardrobe(rng, lambda: rng.uniform(0.1, 0.9, 3))), height)
        for index, x in enumerate(shape[1] * (0.57 + facing * np.linspace(-0.3, 0.3, frames))):
            stand = placement(x, shape[0] * (0.68 + 0.04 * label), scale=height) @ np.diag([facing, 1, 1])
            canvases[index, ..., 3] = 0
            puppet.draw(np.linalg.solve(clip.scene_from_frame[index], stand), facing * x / height, shape).paste(
                canvases[index]
            )
            labels[index][canvases[index, ..., 3] > 127] = label
    return np.ascontiguousarray(canvases[..., :3]), labels, clip.scene_from_frame
