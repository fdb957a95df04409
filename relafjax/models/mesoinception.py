"""MesoInception-4 (Afchar et al., 2018): a very small network that looks at an image's middle scales."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from relafjax.models.contract import Output
from relafjax.models.layers import MOMENTUM, FeatureMap, Head, kernel_init

BRANCHES = ((1, 4, 4, 2), (2, 4, 4, 2))  # the channels of each inception module's branches
POOLS = (2, 2, 2, 4)
FEATURES = 16


class Inception(nn.Module):
    """A 1x1 convolution, beside three that go on to a 3x3 at dilations of 1, 2 and 3."""

    branches: tuple[int, ...]
    relu: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def conv(x: jax.Array, features: int, size: int, dilation: int, name: str) -> jax.Array:
            layer = functools.partial(nn.Conv, kernel_init=kernel_init, dtype=x.dtype, use_bias=self.relu)
            y = layer(features, (size, size), kernel_dilation=dilation, name=name)(x)
            return nn.relu(y) if self.relu else y

        parts = []
        for dilation, features in enumerate(self.branches):
            y = conv(x, features, 1, 1, f"reduce{dilation}")
            parts.append(conv(y, features, 3, dilation, f"dilated{dilation}") if dilation else y)
        return jnp.concatenate(parts, -1)


class MesoInception(nn.Module):
    """[N, 256, 256, 3] to [N] logits and 16 features.

    Attributes:
        linear: DeepfakeBench's form, whose inception modules have no ReLU, and whose convolutions have no bias.
    """

    dtype: DTypeLike = jnp.float32
    linear: bool = False
    dropout: float = 0.5

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> Output:
        x = images.astype(self.dtype)
        for index, pool in enumerate(POOLS):
            if index < len(BRANCHES):
                x = Inception(BRANCHES[index], not self.linear, name=f"inception{index}")(x)
            else:
                conv = functools.partial(nn.Conv, kernel_init=kernel_init, dtype=self.dtype, use_bias=not self.linear)
                x = nn.relu(conv(FEATURES, (5, 5), name=f"conv{index}")(x))
            x = nn.BatchNorm(not train, momentum=MOMENTUM, dtype=self.dtype, name=f"norm{index}")(x)
            x = nn.max_pool(x, (pool, pool), (pool, pool))

        dropout = nn.Dropout(self.dropout, deterministic=not train)
        flat = jax.lax.collapse(FeatureMap()(x), 1).astype(jnp.float32)
        features = nn.leaky_relu(nn.Dense(FEATURES, kernel_init=kernel_init, name="hidden")(dropout(flat)), 0.1)
        return Head(name="head")(dropout(features)).replace(features=features)
