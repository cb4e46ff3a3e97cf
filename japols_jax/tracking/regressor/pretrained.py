"""Where the regressor's training starts: at random, or from a backbone's ImageNet weights."""

import zipfile
from pathlib import Path

import numpy as np

from japols_jax.config import RelocalisationConfig
from japols_jax.errors import InputError
from japols_jax.tracking.regressor.regressing import Weights, weight_shapes

RESNET_REPOSITORY = "timm/resnet18.a1_in1k"
_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
_INSTALL = "pip install '.[pretrained]' in the japols checkout"


def starting_weights(config: RelocalisationConfig) -> Weights:
    """He's random weights, with the backbone's replaced by those of `config.weights` or by the hub's ResNet-18."""
    random = np.random.default_rng(0)
    weights = {name: _fresh(name, shape, random) for name, shape in weight_shapes(config.backbone).items()}
    if config.weights is not None:
        return weights | read_backbone(Path(config.weights), config.backbone)
    return weights | read_backbone(_download(), "resnet18") if config.backbone == "resnet18" else weights


def _fresh(name: str, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    # The last layer starts at zero, so that training starts from the mean pose.
    if name.endswith("kernel") and "pose" not in name:
        return random.standard_normal(shape, np.float32) * np.float32(np.sqrt(2 / np.prod(shape[:-1])))
    return np.full(shape, name.endswith(("scale", "var")), np.float32)


def read_backbone(path: Path, backbone: str) -> dict[str, np.ndarray]:
    """A backbone's weights from a safetensors or npz copy of torchvision's or timm's state dict. Heads are skipped."""
    tensors, weights = _tensors(path), {}
    for name, shape in weight_shapes(backbone).items():
        _, part, *layer, kind = name.split("/")
        if part == "backbone":
            key = ".".join([*layer, _TORCH_NAMES[kind]])
            wanted = (shape[3], shape[2], *shape[:2]) if kind == "kernel" else shape
            tensor = tensors.get(key)
            if tensor is None or tensor.shape != wanted or tensor.dtype.kind != "f" or not np.isfinite(tensor).all():
                raise InputError(f"{path} has no finite {key} of shape {wanted}: give torchvision's {backbone} weights")
            weights[name] = np.ascontiguousarray(
                tensor.transpose(2, 3, 1, 0) if kind == "kernel" else tensor, np.float32
            )
    return weights


def _tensors(path: Path) -> dict[str, np.ndarray]:
    remedy = "give a .safetensors or .npz copy of the state dict"
    if not path.is_file() or path.suffix not in (".npz", ".safetensors"):
        raise InputError(f"there is no file of weights at {path}: {remedy}")
    unreadable = InputError(f"{path} cannot be read: {remedy}")
    if path.suffix == ".npz":
        try:
            with path.open("rb") as file:
                return dict(np.lib.npyio.NpzFile(file))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise unreadable from error
    try:
        from safetensors import SafetensorError
        from safetensors.numpy import load_file
    except ImportError as error:
        raise InputError(f"reading {path} needs safetensors: {_INSTALL}") from error
    try:
        return load_file(path)
    except SafetensorError as error:
        raise unreadable from error


def _download() -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise InputError(f"fetching ResNet-18 needs huggingface_hub: {_INSTALL}, or set locating.weights") from error
    try:
        return Path(hf_hub_download(RESNET_REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise InputError(f"cannot fetch {RESNET_REPOSITORY}: go online, or set locating.weights to its file") from error
