"""The networks with their published weights, as plain functions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from japols_jax.config import PretrainedConfig
from japols_jax.runtime.checkpoints import WEIGHTS_FILE, checked, download, read_tensors
from japols_jax.runtime.executables import StoredJit
from japols_jax.segmentation.pretrained.dinov2 import PATCH, Dinov2
from japols_jax.segmentation.pretrained.hiera import Embedding, ImageEncoder
from japols_jax.segmentation.pretrained.sam import INSIDE, MaskDecoder, Prompt

DINOV2, SAM = "facebook/dinov2-small", "facebook/sam2.1-hiera-tiny"


def weights_file(repository: str, config: PretrainedConfig) -> Path:
    """In the user's folder, under the repository's name, or else from the hub."""
    if config.folder is None:
        return download(repository, "pretrained.folder")
    return Path(config.folder).expanduser() / repository.partition("/")[2] / WEIGHTS_FILE


def load_dinov2(path: Path, network: Dinov2 | None = None, dtype: Any = jnp.bfloat16) -> Callable[..., Any]:
    """`Dinov2`, compiled, with the weights of a file. Raises InputError unless they fit."""
    image = np.zeros((PATCH, PATCH, 3), np.uint8)
    return _bound(network or Dinov2(), [image], read_tensors(path), path, DINOV2, dtype)


def load_sam(
    path: Path, encoder: ImageEncoder | None = None, dtype: Any = jnp.bfloat16
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`ImageEncoder` and `MaskDecoder`, likewise."""
    encoder, source = encoder or ImageEncoder(), (read_tensors(path), path, SAM, dtype)
    image, embedding, prompt = sam_inputs(encoder.width)
    return _bound(encoder, [image], *source), _bound(MaskDecoder(), [embedding, prompt], *source)


def sam_inputs(width: int) -> tuple[np.ndarray, Embedding, Prompt]:
    """The smallest inputs, which tell the parameters' shapes."""
    zeros: Any = partial(np.zeros, dtype=np.float32)
    embedding = Embedding(zeros((8, 8, width // 8)), zeros((4, 4, width // 4)), zeros((2, 2, width)))
    return np.zeros((32, 32, 3), np.uint8), embedding, Prompt(zeros((1, 2)), np.array([INSIDE]))


def _bound(
    network: nn.Module, inputs: list, tensors: dict[str, np.ndarray], path: Path, repository: str, dtype: Any
) -> Callable[..., Any]:
    weights = {}
    for name, shaped in flatten_dict(jax.eval_shape(network.init, np.zeros(2, np.uint32), *inputs)).items():
        tensor = checked(tensors, ".".join(name[1:]), shaped.shape, path, f"the {WEIGHTS_FILE} of {repository}")
        # Vectors take no time, and the frequencies that encode a position need every digit.
        exact = tensor.ndim == 1 or name[-1].endswith("positional_embedding")
        weights[name] = jax.device_put(tensor.astype(np.float32 if exact else dtype))
    return partial(_apply, network, unflatten_dict(weights))


@StoredJit
def _apply(config: nn.Module, weights: Any, *inputs: Any) -> Any:
    return config.apply(weights, *inputs)
