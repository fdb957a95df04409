"""A frozen DINOv2 or CLIP vision transformer, of which by default only the LayerNorms and a head are trained."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from relafjax import ops
from relafjax.models import hub
from relafjax.models.contract import FROZEN, Output
from relafjax.models.layers import FeatureMap, Head

# The mean and standard deviation of each family's input, on a scale of 0 to 1.
INPUT_MOMENTS = {
    "dinov2": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
}


def frozen(module: nn.Module, name: str, *shape: int) -> jax.Array:
    """A weight outside `params`, so it is trained only if `train.tune` names it."""
    return module.variable(FROZEN, name, lambda: 0.02 * jax.random.normal(module.make_rng("params"), shape)).value


class FrozenWeights(nn.Module):
    features: int

    @nn.compact
    def __call__(self, inputs: int) -> tuple[jax.Array, jax.Array]:
        return frozen(self, "kernel", inputs, self.features), frozen(self, "bias", self.features)


def dense(x: jax.Array, features: int, *names: str) -> jax.Array:
    """The named layers of the calling module, side by side, as one product."""
    kernels, biases = zip(*(FrozenWeights(features, name=name)(x.shape[-1]) for name in names), strict=True)
    return ops.affine(x, jnp.concatenate(kernels, -1), jnp.concatenate(biases))


class Block(nn.Module):
    """Pre-norm attention and MLP. The residual stream stays in float32.

    Attributes:
        class_only: Returns the class token alone, and spares the work for the others.
    """

    heads: int
    hidden: int
    activation: str
    epsilon: float
    dtype: DTypeLike
    class_only: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        features = x.shape[-1]
        y = nn.LayerNorm(self.epsilon, dtype=self.dtype, name="attention_norm")(x)
        if self.class_only:
            x, parts = (
                x[:, :1],
                [dense(y[:, :1], features, "query"), *jnp.split(dense(y, features, "key", "value"), 2, -1)],
            )
        else:
            parts = jnp.split(dense(y, features, "query", "key", "value"), 3, -1)
        attended = ops.attention(*(part.reshape(*part.shape[:2], self.heads, -1) for part in parts))
        x += dense(attended.reshape(x.shape), features, "out")

        y = dense(nn.LayerNorm(self.epsilon, dtype=self.dtype, name="mlp_norm")(x), self.hidden, "up")
        y = y * nn.sigmoid(1.702 * y) if self.activation == "quick_gelu" else nn.gelu(y, approximate=False)
        return x + dense(y, features, "down")


class ViT(nn.Module):
    """[N, size, size, 3] to [N] logits and their features. `model.pretrained` sets the fields from `family` on."""

    size: int = 224
    dtype: DTypeLike = jnp.float32
    family: str = "dinov2"
    features: int = 384
    hidden: int = 1536
    layers: int = 12
    heads: int = 6
    patch: int = 14
    activation: str = "gelu"
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> Output:
        batch, grid = images.shape[0], self.size // self.patch
        mean, deviation = map(jnp.asarray, INPUT_MOMENTS[self.family])
        x = (((images + 1) / 2 - mean) / deviation)[:, : grid * self.patch, : grid * self.patch].astype(self.dtype)
        x = x.reshape(batch, grid, self.patch, grid, self.patch, 3).swapaxes(2, 3).reshape(batch, grid**2, -1)
        x = dense(x, self.features, "patches") + frozen(self, "positions", grid**2, self.features)
        x = jnp.concatenate([jnp.broadcast_to(frozen(self, "token", self.features), (batch, 1, self.features)), x], 1)
        if self.family == "clip":
            x = nn.LayerNorm(self.epsilon, name="input_norm")(x)

        for index in range(self.layers):
            if last := index == self.layers - 1:  # the last point at which the patches still reach the class token
                patches = FeatureMap()(x[:, 1:].reshape(batch, grid, grid, self.features))
                x = jnp.concatenate([x[:, :1], jax.lax.collapse(patches, 1, 3)], 1)
            x = Block(self.heads, self.hidden, self.activation, self.epsilon, self.dtype, last, name=f"block{index}")(x)

        token = nn.LayerNorm(self.epsilon, name="norm")(x[:, 0])
        return Head(name="head")(token * jax.lax.rsqrt(jnp.square(token).mean(-1, keepdims=True) + 1e-12))

    @staticmethod
    def pretrained_settings(source: str) -> dict[str, Any]:
        return hub.architecture(source)

    @nn.nowrap
    def load_pretrained(self, source: str) -> dict[str, Any]:
        return hub.variables(source, self.family, self.layers, self.size // self.patch)
