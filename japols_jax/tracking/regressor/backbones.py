"""GoogLeNet and ResNet-18 up to their pooled features, with layers named as torchvision and timm name them."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

_INCEPTIONS = {
    # Channels of the 1x1 branch, of each 3x3 branch before and after its 3x3, and of the pooled branch.
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


def _max_pool(x: jax.Array, size: int, stride: int, padding: int = 0, ceil: bool = False) -> jax.Array:
    """PyTorch's pooling, from shifted slices: on a CPU their gradient is far quicker than `nn.max_pool`'s."""
    for axis in (1, 2):
        span = x.shape[axis] + 2 * padding - size
        last = stride * (-(-span // stride) if ceil else span // stride)
        widths = [(padding, padding + max(last - span, 0)) if index == axis else (0, 0) for index in range(4)]
        padded = jnp.pad(x, widths, constant_values=-jnp.inf)
        x = reduce(jnp.maximum, (jax.lax.slice_in_dim(padded, at, at + last + 1, stride, axis) for at in range(size)))
    return x


def _by_patches(x: jax.Array, kernel: jax.Array, strides: Sequence[int], padding: Any, **_: Any) -> jax.Array:
    """A convolution as one matrix product. On maps of a few pixels, XLA's own gradient is 90 times slower on a CPU."""
    (height, width), size, padded = x.shape[1:3], len(kernel), jnp.pad(x, [(0, 0), *padding, (0, 0)])
    taps = [
        padded[:, i : i + height : strides[0], j : j + width : strides[1]] for i in range(size) for j in range(size)
    ]
    patches = jnp.concatenate(taps, -1)
    return (patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(patches.shape[-1], -1)).reshape(
        *patches.shape[:3], -1
    )


class _Backbone(nn.Module):
    training: bool
    """Normalise by the batch's own statistics, and leave those in `batch_stats`."""

    def _layer(self, x: jax.Array, names: tuple[str, str], shape: tuple[int, int, int], epsilon: float) -> jax.Array:
        channels, size, stride = shape
        convolve = _by_patches if size == 1 or x.shape[1] * x.shape[2] < 4 * x.shape[3] else None
        x = nn.Conv(
            channels, (size, size), stride, size // 2, use_bias=False, conv_general_dilated=convolve, name=names[0]
        )(x)
        return nn.BatchNorm(not self.training, momentum=0, epsilon=epsilon, name=names[1])(x)


class GoogLeNet(_Backbone):
    """(n, h, w, 3) to (n, 1024), without the auxiliary heads. As in torchvision, the "5x5" branch is 3x3."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def layer(x: jax.Array, name: str, channels: int, size: int = 1, stride: int = 1) -> jax.Array:
            return nn.relu(self._layer(x, (f"{name}.conv", f"{name}.bn"), (channels, size, stride), 1e-3))

        x = _max_pool(layer(x, "conv1", 64, 7, 2), 3, 2, ceil=True)
        x = _max_pool(layer(layer(x, "conv2", 64), "conv3", 192, 3), 3, 2, ceil=True)
        for block, channels in _INCEPTIONS.items():
            if block in ("4a", "5a"):
                x = _max_pool(x, 3 if block == "4a" else 2, 2, ceil=True)
            name = f"inception{block}.branch"
            branches = [
                layer(x, f"{name}1", channels[0]),
                layer(layer(x, f"{name}2.0", channels[1]), f"{name}2.1", channels[2], 3),
                layer(layer(x, f"{name}3.0", channels[3]), f"{name}3.1", channels[4], 3),
                layer(_max_pool(x, 3, 1, 1), f"{name}4.1", channels[5]),
            ]
            x = jnp.concatenate(branches, -1)
        return x.mean((1, 2))


class ResNet18(_Backbone):
    """(n, h, w, 3) to (n, 512)."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def layer(x: jax.Array, conv: str, norm: str, channels: int, size: int, stride: int = 1) -> jax.Array:
            return self._layer(x, (conv, norm), (channels, size, stride), 1e-5)

        x = _max_pool(nn.relu(layer(x, "conv1", "bn1", 64, 7, 2)), 3, 2, 1)
        for stage, channels in enumerate((64, 128, 256, 512), 1):
            for block in range(2):
                name, stride = f"layer{stage}.{block}", 1 if channels == x.shape[-1] else 2
                y = nn.relu(layer(x, f"{name}.conv1", f"{name}.bn1", channels, 3, stride))
                y = layer(y, f"{name}.conv2", f"{name}.bn2", channels, 3)
                if stride == 2:
                    x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", channels, 1, 2)
                x = nn.relu(x + y)
        return x.mean((1, 2))


BACKBONES = {"googlenet": GoogLeNet, "resnet18": ResNet18}
