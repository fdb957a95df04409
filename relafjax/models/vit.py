"""A frozen DINOv2 or CLIP vision transformer, of which only the LayerNorms and a head are trained."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from relafjax.models import hub
from relafjax.models.layers import FeatureMap, Head
from relafjax.models.registry import FROZEN

# The mean and standard deviation of each family's input, on a scale of 0 to 1.
INPUT_MOMENTS = {
    "dinov2": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
}


def frozen(module: nn.Module, name: str, *shape: int) -> jax.Array:
    """A weight outside `params`, so it has no gradient and no optimiser state."""
    return module.variable(FROZEN, name, lambda: 0.02 * jax.random.normal(module.make_rng("params"), shape)).value


class FrozenDense(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, bias = frozen(self, "kernel", x.shape[-1], self.features), frozen(self, "bias", self.features)
        y = x.reshape(-1, x.shape[-1]) @ kernel.astype(x.dtype) + bias.astype(x.dtype)
        return y.reshape(*x.shape[:-1], self.features)


class Block(nn.Module):
    """Pre-norm attention and MLP. The residual stream stays in float32."""

    heads: int
    hidden: int
    activation: str
    epsilon: float
    dtype: DTypeLike
    cudnn: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, length, features = x.shape
        y = nn.LayerNorm(self.epsilon, dtype=self.dtype, name="attention_norm")(x)
        query, key, value = (
            FrozenDense(features, name=name)(y).reshape(batch, length, self.heads, -1)
            for name in ("query", "key", "value")
        )
        fused = self.cudnn and jax.default_backend() == "gpu" and query.dtype == jnp.bfloat16
        attended = jax.nn.dot_product_attention(query, key, value, implementation="cudnn" if fused else "xla")
        x += FrozenDense(features, name="out")(attended.reshape(x.shape))

        y = FrozenDense(self.hidden, name="up")(nn.LayerNorm(self.epsilon, dtype=self.dtype, name="mlp_norm")(x))
        y = y * nn.sigmoid(1.702 * y) if self.activation == "quick_gelu" else nn.gelu(y, approximate=False)
        return x + FrozenDense(features, name="down")(y)


class ViT(nn.Module):
    """[N, size, size, 3] to [N] logits. The fields from `family` on are read from `model.pretrained`'s config.

    Attributes:
        cudnn: Uses cuDNN's fused attention on a GPU, in bfloat16, instead of XLA's own fusion.
    """

    size: int = 224
    dtype: DTypeLike = jnp.float32
    cudnn: bool = False
    family: str = "dinov2"
    features: int = 384
    hidden: int = 1536
    layers: int = 12
    heads: int = 6
    patch: int = 14
    activation: str = "gelu"
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        batch, grid = images.shape[0], self.size // self.patch
        mean, deviation = map(jnp.asarray, INPUT_MOMENTS[self.family])
        x = (((images + 1) / 2 - mean) / deviation)[:, : grid * self.patch, : grid * self.patch].astype(self.dtype)
        x = x.reshape(batch, grid, self.patch, grid, self.patch, 3).swapaxes(2, 3).reshape(batch, grid**2, -1)
        x = FrozenDense(self.features, name="patches")(x) + frozen(self, "positions", grid**2, self.features)
        x = jnp.concatenate([jnp.broadcast_to(frozen(self, "token", self.features), (batch, 1, self.features)), x], 1)
        if self.family == "clip":
            x = nn.LayerNorm(self.epsilon, name="input_norm")(x)

        for index in range(self.layers):
            if index == self.layers - 1:  # the last point at which the patches still reach the class token
                patches = FeatureMap()(x[:, 1:].reshape(batch, grid, grid, self.features))
                x = jnp.concatenate([x[:, :1], jax.lax.collapse(patches, 1, 3)], 1)
            x = Block(
                self.heads, self.hidden, self.activation, self.epsilon, self.dtype, self.cudnn, name=f"block{index}"
            )(x)

        token = nn.LayerNorm(self.epsilon, name="norm")(x[:, 0])
        return Head(name="head")(token * jax.lax.rsqrt(jnp.square(token).mean(-1, keepdims=True) + 1e-12))

    @staticmethod
    def pretrained_settings(source: str) -> dict[str, Any]:
        return hub.architecture(source)

    @nn.nowrap
    def load_pretrained(self, source: str) -> dict[str, Any]:
        return hub.variables(source, self.family, self.layers, self.size // self.patch)
