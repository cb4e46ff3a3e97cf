"""Published weights: fetching them from the Hugging Face hub, and reading their files."""

import zipfile
from pathlib import Path

import numpy as np

from japols_jax.errors import InputError

WEIGHTS_FILE = "model.safetensors"
_INSTALL = "pip install '.[pretrained]' in the japols checkout"


def download(repository: str, setting: str) -> Path:
    """A repository's weights, from the hub's cache if they are there. `setting` is how users can give them instead."""
    try:
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
        from huggingface_hub.utils import httpx
    except ImportError as error:
        raise InputError(f"fetching {repository} needs huggingface_hub: {_INSTALL}") from error
    if isinstance(cached := try_to_load_from_cache(repository, WEIGHTS_FILE), str):
        return Path(cached)
    try:
        # This fails at once, where the download would retry for half a minute.
        get_hf_file_metadata(hf_hub_url(repository, WEIGHTS_FILE))
        return Path(hf_hub_download(repository, WEIGHTS_FILE))
    except (OSError, httpx.HTTPError) as error:
        raise InputError(f"cannot fetch {repository}: go online, or set {setting} to a copy") from error


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a safetensors or npz file."""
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


def checked(tensors: dict[str, np.ndarray], key: str, shape: tuple[int, ...], path: Path, wanted: str) -> np.ndarray:
    """One of the `tensors` from `path`. Raises InputError, which asks for the `wanted` file, unless it is sound."""
    tensor = tensors.get(key)
    if tensor is None or tensor.shape != shape or tensor.dtype.kind != "f" or not np.isfinite(tensor).all():
        raise InputError(f"{path} has no finite {key} of shape {shape}: give {wanted}")
    return tensor
