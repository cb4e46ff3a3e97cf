"""Where the regressor's training starts: at random, or from a backbone's ImageNet weights."""

from pathlib import Path

import numpy as np

from japols_jax.config import RelocalisationConfig
from japols_jax.runtime.checkpoints import checked, download, read_tensors
from japols_jax.tracking.regressor.regressing import Weights, weight_shapes

RESNET_REPOSITORY = "timm/resnet18.a1_in1k"
_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def starting_weights(config: RelocalisationConfig) -> Weights:
    """He's random weights, with the backbone's replaced by those of `config.weights` or by the hub's ResNet-18."""
    random = np.random.default_rng(0)
    weights = {name: _fresh(name, shape, random) for name, shape in weight_shapes(config.backbone).items()}
    if config.weights is not None:
        return weights | read_backbone(Path(config.weights), config.backbone)
    if config.backbone == "resnet18":
        return weights | read_backbone(download(RESNET_REPOSITORY, "locating.weights"), "resnet18")
    return weights


def _fresh(name: str, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    # The last layer starts at zero, so that training starts from the mean pose.
    if name.endswith("kernel") and "pose" not in name:
        return random.standard_normal(shape, np.float32) * np.float32(np.sqrt(2 / np.prod(shape[:-1])))
    return np.full(shape, name.endswith(("scale", "var")), np.float32)


def read_backbone(path: Path, backbone: str) -> dict[str, np.ndarray]:
    """A backbone's weights from a safetensors or npz copy of torchvision's or timm's state dict. Heads are skipped."""
    tensors, weights = read_tensors(path), {}
    for name, shape in weight_shapes(backbone).items():
        _, part, *layer, kind = name.split("/")
        if part == "backbone":
            key = ".".join([*layer, _TORCH_NAMES[kind]])
            wanted = (shape[3], shape[2], *shape[:2]) if kind == "kernel" else shape
            tensor = checked(tensors, key, wanted, path, f"torchvision's {backbone} weights")
            weights[name] = np.ascontiguousarray(
                tensor.transpose(2, 3, 1, 0) if kind == "kernel" else tensor, np.float32
            )
    return weights
