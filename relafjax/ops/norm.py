"""Batch norm, split in two so that its scale and shift can be applied inside the next operation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Normed(NamedTuple):
    """The map `x * scale + shift`, not yet written to memory."""

    x: jax.Array  # [N, H, W, C]
    scale: jax.Array  # [C], float32
    shift: jax.Array  # [C], float32

    @classmethod
    def identity(cls, x: jax.Array) -> "Normed":
        return cls(x, jnp.ones(x.shape[-1]), jnp.zeros(x.shape[-1]))

    def value(self) -> jax.Array:
        return (self.x * self.scale + self.shift).astype(self.x.dtype)


def moments(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each channel's float32 mean and variance, over the whole batch however it is sharded."""
    x = x.astype(jnp.float32)
    mean = x.mean((0, 1, 2))
    return mean, jnp.maximum(jnp.square(x).mean((0, 1, 2)) - jnp.square(mean), 0)
