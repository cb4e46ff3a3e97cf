"""Trained networks as one .npz file, without pickle."""

import json
import zipfile
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from japols_jax.errors import InputError
from japols_jax.runtime.atomic import atomic
from japols_jax.sequence.config import Method, NetworkConfig
from japols_jax.sequence.networks import Params, initial_params

FORMAT = 1
SHIPPED = Path(__file__).with_name("weights.npz")


@dataclass(frozen=True)
class Weights:
    config: NetworkConfig
    params: Params

    def for_method(self, method: Method) -> "Weights":
        """Only the networks that `method` runs. Raises InputError rather than run an LSTM that was never trained."""
        if method not in ("cnn", "lstm"):
            raise ValueError(f"method must be 'cnn' or 'lstm', not {method!r}")
        if method not in self.params:
            raise InputError("these weights have no trained LSTM; use --method cnn, or train with --lstm-steps above 0")
        return Weights(self.config, {name: self.params[name] for name in ("cnn", method)})


def save_weights(weights: Weights, path: Path) -> None:
    header = json.dumps({"format": FORMAT, "network": asdict(weights.config)})
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, header=header, **flatten_dict(weights.params, sep="/"))


def load_weights(path: Path | None = None) -> Weights:
    """The weights in a file from `japols train`, or the shipped ones. Raises InputError for any other file."""
    path = SHIPPED if path is None else Path(path)
    remedy = "give the weights.npz that `japols train` wrote"
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file))
        header = json.loads(arrays.pop("header").item())
        if header["format"] != FORMAT:
            raise InputError(f"{path} has weights format {header['format']!r}, not {FORMAT}; train them again")
        config = NetworkConfig(**header["network"] | {"channels": tuple(header["network"]["channels"])})
        expected = jax.eval_shape(partial(initial_params, config, 0))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); {remedy}") from error
    except (EOFError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a weights file; {remedy}") from error

    params = unflatten_dict(arrays, sep="/")
    if "lstm" not in params:
        del expected["lstm"]
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, expected):
        raise InputError(f"{path} does not hold the network that it describes; {remedy}")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(f"{path} holds weights that are not finite; train them again")
    return Weights(config, params)
