"""The settings for placing unseen frames. Imports no JAX."""

from dataclasses import dataclass
from typing import Literal, get_args

Method = Literal["keyframes", "regressor", "mean-image"]
Backbone = Literal["googlenet", "resnet18"]


@dataclass(frozen=True)
class RelocalisationConfig:
    """How an unseen frame finds its place, and how the regressor is trained."""

    method: Method = "keyframes"
    """`keyframes` needs no training. `regressor` is the paper's network, which `fit` then trains. `mean-image` is the
    supplement's ablation: the refinement alone, against the whole scene."""
    backbone: Backbone = "googlenet"
    """The regressor's feature network."""
    weights: str | None = None
    """A safetensors or npz file to start from. Without one GoogLeNet starts at random and ResNet-18 is downloaded."""
    lines: int = 56
    """The shorter side of the network's input, in pixels."""
    steps: int = 1400
    """Adam steps."""
    batch: int = 16
    """Augmented frames in each step."""

    def __post_init__(self) -> None:
        for name, choices in (("method", get_args(Method)), ("backbone", get_args(Backbone))):
            if getattr(self, name) not in choices:
                raise ValueError(f"expected {name} to be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name, low, high in (("lines", 32, 480), ("steps", 1, 1_000_000), ("batch", 2, 1024)):
            if not low <= getattr(self, name) <= high:
                raise ValueError(f"expected {name} from {low} to {high}, not {getattr(self, name)}")
