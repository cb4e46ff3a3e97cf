"""The sizes of the networks, and how they are trained."""

from dataclasses import dataclass
from typing import Literal

Method = Literal["cnn", "lstm"]


@dataclass(frozen=True)
class NetworkConfig:
    design: Literal["fitting", "regression"] = "fitting"
    """`regression` is the slides' BASE. `fitting` learns a confidence for each cell, and fits to the cells."""
    channels: tuple[int, ...] = (32, 32)
    """The widths of the 3x3 convolutions. `regression` pools after every second one but the last."""
    features: int = 24
    """The width of the dense layer (`regression`), or the number of frequencies compared in a cell (`fitting`)."""
    memory: int = 32
    """The LSTM's width. `fitting` keeps this much for each cell."""
    patch: int = 128
    """The side of a training patch, in pixels of the 320x180 working frame."""


@dataclass(frozen=True)
class Regularisers:
    """The weight of each term beside the photometric loss. A term of weight 0 is not computed."""

    spatial: float = 0.01
    """Patches from two places of one frame pair agree; per pixel of corner distance."""
    scale: float = 0.01
    """An enlarged half-size sub-patch agrees with its patch; per pixel."""
    steady: float = 0.002
    """Temporal 1: consecutive homographies agree, of one patch or two; per pixel. Small, because cameras do shake."""
    chained: float = 4.0
    """Temporal 2: the photometric loss through chained homographies."""


@dataclass(frozen=True)
class TrainingConfig:
    network: NetworkConfig = NetworkConfig()
    regularisers: Regularisers = Regularisers()
    steps: int = 800
    """Updates of the CNN."""
    lstm_steps: int = 400
    """Updates of the LSTM over the frozen CNN. With 0 there is no LSTM."""
    clips: int = 4
    """Sequences in a batch. Devices share them when their number divides this."""
    length: int = 9
    """Frames in a sequence, which is also the longest chain."""
    cnn_length: int | None = None
    """Shorter sequences for the CNN, which has no memory to train: more updates from the same arithmetic."""
    learning_rate: float = 3e-3
    """Adam's peak rate, between a short warm-up and a cosine decay."""
    knee: float | None = 0.1
    """The residual, in standard deviations of the patch, beyond which the photometric loss flattens. None is L1."""
    seed: int = 0


REGULARISERS = {
    "all": Regularisers(),
    "none": Regularisers(spatial=0, scale=0, steady=0, chained=0),
    "temporal": Regularisers(spatial=0, scale=0),
    "spatial": Regularisers(scale=0, steady=0, chained=0),
    "scale": Regularisers(spatial=0, steady=0, chained=0),
}

SIZES = {
    "small": TrainingConfig(),
    "paper": TrainingConfig(
        network=NetworkConfig("regression", (64, 64, 64, 64, 128, 128, 128, 128), features=1024, memory=1024),
        steps=50_000,
        lstm_steps=10_000,
        learning_rate=1e-4,
        knee=None,
    ),
}
