"""Layers that the networks share. Each computes in its input's type, and keeps its weights in float32."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from relafjax import ops

MOMENTUM = 0.9
EPSILON = 1e-3
LUMA = (0.299, 0.587, 0.114)  # BT.601


class BatchNorm(nn.Module):
    """Batch norm that leaves its scale and shift for the next op to apply."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> ops.Normed:
        channels = x.shape[-1:]
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        running_var = self.variable("batch_stats", "var", jnp.ones, channels)
        mean, var = ops.moments(x) if train else (running_mean.value, running_var.value)
        if train and not self.is_initializing():
            running_mean.value = MOMENTUM * running_mean.value + (1 - MOMENTUM) * mean
            running_var.value = MOMENTUM * running_var.value + (1 - MOMENTUM) * var
        scale = self.param("scale", nn.initializers.ones, channels) * jax.lax.rsqrt(var + EPSILON)
        return ops.Normed(x, scale, self.param("bias", nn.initializers.zeros, channels) - mean * scale)


# PyTorch's default, which the papers' layers start from.
kernel_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
depthwise_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform", in_axis=(0, 1), out_axis=2)


class Pointwise(nn.Module):
    """A 1x1 convolution."""

    features: int
    use_bias: bool = False
    kernel_init: nn.initializers.Initializer = kernel_init

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features))
        # As one matrix product, the kernel's gradient needs no transposed copy of the map.
        y = (x.reshape(-1, x.shape[-1]) @ kernel.astype(x.dtype)).reshape(*x.shape[:-1], self.features)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return y


class Head(nn.Module):
    """[N, C] features to [N] float32 logits."""

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        return Pointwise(1, use_bias=True, name="logit")(features.astype(jnp.float32))[:, 0]


class FeatureMap(nn.Module):
    """Marks a [N, H, W, C] map as one that heat maps are drawn from. Changes nothing."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return x


def channels(full: int, width: float) -> int:
    """A layer's channels at this width, as a multiple of eight."""
    return 8 * max(1, round(full * width / 8))


def grey(images: jax.Array) -> jax.Array:
    """[N, H, W, 3] to [N, H, W, 1]."""
    return (images * jnp.asarray(LUMA)).sum(-1, keepdims=True).astype(images.dtype)


def global_average(x: jax.Array) -> jax.Array:
    return x.mean((1, 2), dtype=jnp.float32)


def crop_to_smallest(*maps: jax.Array) -> list[jax.Array]:
    """At some input sizes, two streams' maps differ by a row and a column."""
    height, width = min(x.shape[1] for x in maps), min(x.shape[2] for x in maps)
    return [x[:, :height, :width] for x in maps]
