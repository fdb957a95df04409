"""DINOv2 and CLIP vision weights, from the Hugging Face hub or a folder in its layout. Only safetensors are read."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors

from relafjax.errors import UserError, first_line
from relafjax.system import storage

# Our name for each array of a block, and its prefix under each family's.
BLOCK_NAMES = {
    "dinov2": {
        "attention_norm": "norm1",
        "query": "attention.attention.query",
        "key": "attention.attention.key",
        "value": "attention.attention.value",
        "out": "attention.output.dense",
        "mlp_norm": "norm2",
        "up": "mlp.fc1",
        "down": "mlp.fc2",
    },
    "clip": {
        "attention_norm": "layer_norm1",
        "query": "self_attn.q_proj",
        "key": "self_attn.k_proj",
        "value": "self_attn.v_proj",
        "out": "self_attn.out_proj",
        "mlp_norm": "layer_norm2",
        "up": "mlp.fc1",
        "down": "mlp.fc2",
    },
}
# A CLIP config leaves out any value that equals these.
CLIP_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "patch_size": 32,
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
}


@functools.cache
def locate(source: str, name: str) -> Path:
    if Path(source).is_dir():
        if not Path(source, name).is_file():
            raise UserError(f"model.pretrained names the folder {source}, which has no {name}.")
        return Path(source, name)
    if source == "imagenet":
        raise UserError("vit needs model.pretrained to name its backbone, such as facebook/dinov2-small, or a folder.")
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(source, name))
    except Exception as error:  # The hub's client raises many kinds.
        raise UserError(
            f"Could not get {name} of {source} ({first_line(error)}). Download config.json and model.safetensors from "
            f"https://huggingface.co/{source} into a folder, and pass --config.model.pretrained=FOLDER."
        ) from error


def architecture(source: str) -> dict[str, Any]:
    """The fields of `ViT` that these weights need."""
    try:
        config = storage.read_json(locate(source, "config.json"))
        family = config["model_type"].removesuffix("_vision_model")
        if family == "clip":
            config = CLIP_DEFAULTS | config.get("vision_config", config)
        if (
            family not in BLOCK_NAMES
            or config.get("use_swiglu_ffn")
            or config["hidden_act"] not in ("gelu", "quick_gelu")
        ):
            raise UserError(
                f"{source} is not a model that vit can load: CLIP, or DINOv2 up to large without registers."
            )
        return {
            "family": family,
            "features": config["hidden_size"],
            "hidden": config["intermediate_size"]
            if family == "clip"
            else int(config["hidden_size"] * config["mlp_ratio"]),
            "layers": config["num_hidden_layers"],
            "heads": config["num_attention_heads"],
            "patch": config["patch_size"],
            "activation": config["hidden_act"],
            "epsilon": config["layer_norm_eps"],
        }
    except (ValueError, KeyError) as error:
        raise UserError(f"The config.json of {source} is damaged ({type(error).__name__}: {error}).") from error


def variables(source: str, family: str, layers: int, grid: int) -> dict[str, Any]:
    """`ViT`'s variables, with the position embedding resized to `grid` patches a side."""
    path = locate(source, "model.safetensors")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = {name.removeprefix("vision_model.").removeprefix("dinov2."): name for name in list(file.keys())}
            return _convert(lambda name: file.get_tensor(names[name]).astype(np.float32), family, layers, grid)
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"{path} is damaged, or does not fit its config.json ({first_line(error)}).") from error


def _convert(read: Any, family: str, layers: int, grid: int) -> dict[str, Any]:
    def norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": read(f"{name}.weight"), "bias": read(f"{name}.bias")}

    def dense(name: str, gain: Any = 1) -> dict[str, np.ndarray]:
        return {"kernel": read(f"{name}.weight").T * gain, "bias": read(f"{name}.bias") * gain}

    params: dict[str, Any]
    if family == "dinov2":
        params, blocks = {"norm": norm("layernorm")}, "encoder.layer"
        kernel, bias = (read(f"embeddings.patch_embeddings.projection.{name}") for name in ("weight", "bias"))
        token, positions = read("embeddings.cls_token").ravel(), read("embeddings.position_embeddings")[0]
    else:
        params, blocks = {"norm": norm("post_layernorm"), "input_norm": norm("pre_layrnorm")}, "encoder.layers"  # sic
        kernel = read("embeddings.patch_embedding.weight")
        bias = np.zeros(len(kernel), np.float32)
        token, positions = read("embeddings.class_embedding"), read("embeddings.position_embedding.weight")
    frozen: dict[str, Any] = {
        "patches": {"kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)), "bias": bias},
        "token": token + positions[0],
        "positions": _resize_positions(positions[1:], grid),
    }

    for index in range(layers):
        prefix, gains = f"{blocks}.{index}", {}
        if family == "dinov2":  # LayerScale is frozen too, so it folds into the projection before it.
            gains = {"out": read(f"{prefix}.layer_scale1.lambda1"), "down": read(f"{prefix}.layer_scale2.lambda1")}
        names = {ours: f"{prefix}.{theirs}" for ours, theirs in BLOCK_NAMES[family].items()}
        params[f"block{index}"] = {ours: norm(name) for ours, name in names.items() if "norm" in ours}
        frozen[f"block{index}"] = {
            ours: dense(name, gains.get(ours, 1)) for ours, name in names.items() if "norm" not in ours
        }
    return {"params": params, "frozen": frozen}


def _resize_positions(positions: np.ndarray, grid: int) -> np.ndarray:
    """With PyTorch's bicubic kernel, which these models were made with."""
    side = round(len(positions) ** 0.5)
    resized = jax.image.resize(
        positions.reshape(side, side, -1), (grid, grid, positions.shape[1]), "bicubic-pytorch", antialias=False
    )
    return np.asarray(resized).reshape(grid**2, -1)
