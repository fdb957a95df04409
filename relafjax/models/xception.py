"""Xception (Chollet, 2017) as Keras defines it, in stages that the other networks reuse.

Shapes are for a 299 px input at full width.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from relafjax import ops
from relafjax.models import imagenet
from relafjax.models.layers import (
    BatchNorm,
    FeatureMap,
    Head,
    Pointwise,
    channels,
    depthwise_init,
    global_average,
    kernel_init,
)


class Stem(nn.Module):
    """An unpadded 3x3 convolution, batch norm and ReLU."""

    features: int
    stride: int = 2

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        conv = nn.Conv(
            self.features,
            (3, 3),
            self.stride,
            "VALID",
            use_bias=False,
            dtype=x.dtype,
            kernel_init=kernel_init,
            name="conv",
        )
        return nn.relu(BatchNorm(name="norm")(conv(x), train).value())


class Separable(nn.Module):
    """ReLU, depthwise 3x3, pointwise and batch norm."""

    features: int
    relu: bool = True

    @nn.compact
    def __call__(self, normed: ops.Normed, train: bool) -> ops.Normed:
        kernel = self.param("depthwise", depthwise_init, (3, 3, normed.x.shape[-1]))
        x = ops.norm_relu_depthwise(normed, kernel) if self.relu else ops.depthwise(normed.value(), kernel)
        return BatchNorm(name="norm")(Pointwise(self.features, name="pointwise")(x), train)


class Block(nn.Module):
    """A residual block of separable convolutions, which may halve the map."""

    features: tuple[int, ...]
    downsample: bool

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        main = ops.Normed.identity(x)
        for index, features in enumerate(self.features):
            main = Separable(features, name=f"separable{index}")(main, train)
        if not self.downsample:
            return x + main.value()
        shortcut = Pointwise(self.features[-1], name="shortcut")(x[:, ::2, ::2])
        return ops.norm_pool_add(main, BatchNorm(name="shortcut_norm")(shortcut, train))


class EntryFlow(nn.Module):
    """[N, 149, 149, 32] to [N, 19, 19, 728]."""

    width: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = Stem(channels(64, self.width), stride=1, name="stem")(x, train)
        for index, full in enumerate((128, 256, 728)):
            x = Block((channels(full, self.width),) * 2, downsample=True, name=f"block{index}")(x, train)
        return x


class MiddleFlow(nn.Module):
    """`depth` blocks at [N, 19, 19, 728]."""

    depth: int = 8

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for index in range(self.depth):
            x = Block((x.shape[-1],) * 3, downsample=False, name=f"block{index}")(x, train)
        return x


class Trunk(nn.Module):
    """Everything from the second convolution to the last residual block: [N, 149, 149, 32] to [N, 10, 10, 1024]."""

    width: float = 1.0
    depth: int = 8

    def setup(self) -> None:
        self.entry = EntryFlow(self.width)
        self.middle = MiddleFlow(self.depth)
        self.exit = Block((channels(728, self.width), channels(1024, self.width)), downsample=True)

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return self.exit(self.middle(self.entry(x, train), train), train)


class Top(nn.Module):
    """The last two separable convolutions: [N, 10, 10, 1024] to [N, 10, 10, 2048]."""

    width: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        normed = Separable(channels(1536, self.width), relu=False, name="separable0")(ops.Normed.identity(x), train)
        normed = Separable(channels(2048, self.width), name="separable1")(normed, train)
        return FeatureMap()(nn.relu(normed.value()))


class Xception(nn.Module):
    """The baseline detector.

    Attributes:
        width: Multiplies every layer's channels.
        depth: Blocks in the middle flow.
        dtype: The type that it computes in.
    """

    width: float = 1.0
    depth: int = 8
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        x = Stem(channels(32, self.width), name="stem")(images.astype(self.dtype), train)
        x = Trunk(self.width, self.depth, name="trunk")(x, train)
        x = Top(self.width, name="top")(x, train)
        return Head(name="head")(global_average(x))

    @nn.nowrap
    def load_pretrained(self, source: str) -> imagenet.Variables:
        weights = imagenet.load(source, self.width, self.depth)
        return imagenet.place(stem=weights.stem(), trunk=weights.trunk, top=weights.top)
