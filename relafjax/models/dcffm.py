"""ReLAF-Net's Dual-Channel Feature Fusion Module (section 3.2)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from relafjax import ops
from relafjax.models.layers import BatchNorm, Kernel, kernel_init


class DCFFM(nn.Module):
    """Eq. 3-7: two [N, H, W, C] maps to one [N, H, W, 2C], each weighted by its own attention map."""

    @nn.compact
    def __call__(self, rgb: jax.Array, frequency: jax.Array, train: bool) -> jax.Array:
        both = jnp.concatenate([rgb, frequency], axis=-1)  # Eq. 3
        mixed = ops.Pointwise(both, Kernel(name="hidden")(both.shape[-1], rgb.shape[-1]))
        hidden = ops.value(ops.relu(BatchNorm(name="norm")(mixed, train)))  # Eq. 4
        gate = nn.Conv(2, (3, 3), dtype=both.dtype, kernel_init=kernel_init, name="gate")
        weights = 1 + nn.sigmoid(gate(hidden))  # Eq. 5
        return jnp.concatenate([rgb * weights[..., :1], frequency * weights[..., 1:]], axis=-1)  # Eq. 6-7
