"""GenD's and Effort's checkpoints. Both are OpenAI's CLIP with a linear head, and become a `ViT`."""

import math

import numpy as np

from relafjax.models import hub
from relafjax.models.families import CLIP
from relafjax.runs.published.checkpoint import Checkpoint, Converted, Misfit
from relafjax.system import storage

HEAD_DEPTH = 64  # in every size of CLIP. No array's shape shows it.
GEND_HEADS = {"LinearNorm": True, "linear": False}  # and whether each scales the feature to unit length


def gend(checkpoint: Checkpoint) -> Converted:
    prefix = "feature_extractor.vision_model."
    settings, variables = _tower(checkpoint, prefix, lambda name: checkpoint[prefix + name])
    checkpoint.pass_over("feature_extractor.visual_projection.weight")
    head = variables["params"]["head"] = checkpoint.head("model.linear")
    if normalise := _gend_normalises(checkpoint):
        head["logit"]["kernel"] /= math.sqrt(settings["features"])  # which is the length of our feature
    return settings | {"normalise": normalise}, variables


def effort(checkpoint: Checkpoint) -> Converted:
    def read(name: str) -> np.ndarray:
        layer, _, kind = f"backbone.{name}".rpartition(".")
        if ".self_attn." not in layer or kind != "weight":
            return checkpoint[f"{layer}.{kind}"]
        left, values, right = (checkpoint[f"{layer}.{factor}_residual"] for factor in "USV")
        return checkpoint[f"{layer}.weight_main"] + left * values @ right

    settings, variables = _tower(checkpoint, "backbone.", read)
    checkpoint.pass_over("backbone.*.self_attn.*.[USV]_r")  # the factors of weight_main, kept for a loss
    variables["params"]["head"] = checkpoint.head("head")
    return settings | {"normalise": False}, variables


def _tower(checkpoint: Checkpoint, prefix: str, read: hub.Read) -> Converted:
    features, _, patch, _ = read(f"{CLIP.patches}.weight").shape
    grid = math.isqrt(len(read(CLIP.positions)) - 1)
    layers = len(checkpoint.matching(f"{prefix}{CLIP.blocks}.*.{CLIP.block['up']}.bias"))
    if features % HEAD_DEPTH:
        raise Misfit(f"its width of {features} is not one of CLIP's")
    checkpoint.pass_over(f"{prefix}embeddings.position_ids")
    settings = {
        "name": "vit",
        "pretrained": "clip",
        "size": grid * patch,
        "family": "clip",
        "features": features,
        "hidden": len(read(f"{CLIP.blocks}.0.{CLIP.block['up']}.bias")),
        "layers": layers,
        "heads": features // HEAD_DEPTH,
        "patch": patch,
        "activation": CLIP.config["hidden_act"],
        "epsilon": CLIP.config["layer_norm_eps"],
    }
    return settings, hub.convert(read, CLIP, layers, grid)


def _gend_normalises(checkpoint: Checkpoint) -> bool:
    """Its two heads have the same arrays. The published one normalises; another training says which it used."""
    options, beside = checkpoint.options, checkpoint.path.with_name("config.json")
    if not options and beside.is_file() and (config := storage.read_json(beside)).get("model_type") == "GenD":
        options = config
    if (head := options.get("head", "linear") if options else "LinearNorm") not in GEND_HEADS:
        raise Misfit(f"its head is {head}, not {' or '.join(GEND_HEADS)}")
    return GEND_HEADS[head]
