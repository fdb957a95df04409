"""Batch norm, with the max pooling that may follow it.

A channel's norm is monotonic, so the pooling is done first, on the raw map, and only a quarter of it is normalised.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from relafjax.ops import pooling
from relafjax.ops.linear import Linear
from relafjax.ops.maps import Normed, Pending

Moments = tuple[jax.Array, jax.Array]  # each channel's mean and variance


class Norm(NamedTuple):
    gain: jax.Array
    bias: jax.Array
    epsilon: float

    def scale_and_shift(self, moments: Moments) -> tuple[jax.Array, jax.Array]:
        mean, variance = moments
        scale = self.gain * jax.lax.rsqrt(variance + self.epsilon)
        return scale, self.bias - mean * scale


def batch_norm(linear: Linear, norm: Norm, pool: bool = False) -> tuple[Pending, Moments]:
    """For training: by the float32 moments of the whole batch, however it is sharded. Also returns those."""
    if pool:
        whole = linear.value()
        x, sums = pooling.pool_and_sums(whole, jnp.where(norm.gain < 0, -1.0, 1.0))
    else:
        x, sums = linear.with_sums()
        whole = x
    count = whole.size // whole.shape[-1]
    mean, mean_square = (total / count for total in sums)
    moments = mean, jnp.maximum(mean_square - jnp.square(mean), 0)
    return Normed(x, *norm.scale_and_shift(moments)), moments


def fixed_norm(linear: Linear, norm: Norm, moments: Moments, pool: bool = False) -> Pending:
    """For inference: by stored moments, folded into the weights."""
    scale, shift = norm.scale_and_shift(moments)
    return linear.replace(kernel=linear.kernel * scale, bias=shift, pool=pool)
