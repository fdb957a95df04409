"""The families of vision transformer that `ViT` can be: how each is built, and how Hugging Face stores it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

Colour = tuple[float, float, float]


@dataclasses.dataclass(frozen=True)
class Family:
    """Names are those in `model.safetensors`, less any `prefix`. An empty one means that the family has no such part.

    Attributes:
        moments: The mean and standard deviation of its input, on a scale of 0 to 1.
        config: What its `config.json` means where it is silent.
        block: Our name for each layer of a block, and the family's.
        gains: LayerScale, by the layer that it follows.
        token: The class token, which becomes the feature.
        pool: The attention that gathers the patches into the feature, where there is no class token.
    """

    moments: tuple[Colour, Colour]
    config: Mapping[str, Any]
    prefix: str
    patches: str
    positions: str
    blocks: str
    block: Mapping[str, str]
    norm: str
    gains: Mapping[str, str] = dataclasses.field(default_factory=dict)
    patch_bias: bool = True
    input_norm: str = ""
    token: str = ""
    pool: str = ""


def _gelu(x: jax.Array) -> jax.Array:
    """JAX's own uses erfc, which takes a CPU several times as long."""
    wide = x.astype(jnp.float32)
    return (wide * (1 + jax.lax.erf(wide * 0.5**0.5)) / 2).astype(x.dtype)


BASE_SIZE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12}
MLP = {"up": "mlp.fc1", "down": "mlp.fc2"}

DINOV2 = Family(
    moments=((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    config=BASE_SIZE | {"mlp_ratio": 4, "patch_size": 14, "hidden_act": "gelu", "layer_norm_eps": 1e-6},
    prefix="dinov2.",
    patches="embeddings.patch_embeddings.projection",
    positions="embeddings.position_embeddings",
    token="embeddings.cls_token",
    blocks="encoder.layer",
    block={"attention_norm": "norm1", "mlp_norm": "norm2", "out": "attention.output.dense"}
    | {name: f"attention.attention.{name}" for name in ("query", "key", "value")}
    | MLP,
    gains={"out": "layer_scale1.lambda1", "down": "layer_scale2.lambda1"},
    norm="layernorm",
)
CLIP = Family(
    moments=((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    config=BASE_SIZE
    | {"intermediate_size": 3072, "patch_size": 32, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
    prefix="vision_model.",
    patches="embeddings.patch_embedding",
    patch_bias=False,
    positions="embeddings.position_embedding.weight",
    token="embeddings.class_embedding",
    input_norm="pre_layrnorm",  # sic
    blocks="encoder.layers",
    block={"attention_norm": "layer_norm1", "mlp_norm": "layer_norm2", "out": "self_attn.out_proj"}
    | {name: f"self_attn.{name[0]}_proj" for name in ("query", "key", "value")}
    | MLP,
    norm="post_layernorm",
)
# SigLIP 2 at a fixed resolution is stored as this too.
SIGLIP = dataclasses.replace(
    CLIP,
    moments=((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    config={**CLIP.config, "patch_size": 16, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6},
    patch_bias=True,
    token="",
    input_norm="",
    pool="head",
)

FAMILIES = {"dinov2": DINOV2, "clip": CLIP, "siglip": SIGLIP}  # by `model_type`
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {  # by `hidden_act`
    "gelu": _gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}
