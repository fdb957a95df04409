"""Every setting and its default, and the `--config.KEY=VALUE` overrides."""

import ast
import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from relafjax.errors import UserError, unknown
from relafjax.media.settings import FaceSettings, Sampling
from relafjax.system import plugins

# Any key may be added under these: a model's class and the datasets in use check them.
OPEN_SECTIONS = ("model", "sources")

RANGES = {
    "seed": (0, 2**31 - 3),
    "model.size": (32, 2048),
    "model.width": (0.01, 8),
    "model.depth": (0, 64),
    "data.workers": (0, 1024),
    "data.sampling.window": (0, math.inf),
    "data.augment.shift": (0, 0.5),
    **{f"data.augment.{name}": (0, 1) for name in ("colour", "rescale", "blur", "compression", "self_blend")},
    "loss.label_smoothing": (0, 0.9),
    **{f"loss.{name}": (0, math.inf) for name in ("focal", "alignment", "uniformity")},
    "train.batch_size": (2, 2**16),
    "train.epochs": (1, 10**6),
    "train.steps": (0, 2**31 - 1),
    "train.learning_rate": (0, math.inf),
    "train.weight_decay": (0, math.inf),
    "train.momentum": (0, 0.9999),
    "train.clip_norm": (0, math.inf),
    "train.warmup_steps": (0, math.inf),
    "train.halve_every": (1, math.inf),
    "train.patience": (0, math.inf),
    "train.min_validation_gap": (1, math.inf),
    "train.checkpoint_every": (1, math.inf),
    "train.log_every": (1, math.inf),
    "train.accumulate": (1, math.inf),
    "train.shards": (1, math.inf),
}
CHOICES = {
    "train.optimizer": ("adam", "adamw", "sgd"),
    "train.schedule": ("step", "cosine", "constant"),
    "precision": ("auto", "float32", "bfloat16"),
    "kernels": ("auto", "portable", "interpreted"),
}


def defaults() -> ConfigDict:
    """ReLAF-Net's recipe. docs/configuration.md explains each key."""
    return ConfigDict(
        {
            "seed": 0,
            "precision": "auto",
            "kernels": "auto",
            "model": {
                "name": "relaf_net",
                "pretrained": "imagenet",
                "init_from": "",
                "size": FaceSettings.size,
                "width": 1.0,
                "depth": 8,
            },
            "data": {
                "train": "faceforensics/c23",
                "test": "",
                "methods": "",
                "records": "",
                "workers": 0,
                "beam": "",
                "faces": {"detector": FaceSettings.detector, "crop": FaceSettings.crop},
                "sampling": dataclasses.asdict(Sampling()),
                "test_subsets": False,
                "augment": {
                    "flip": True,
                    "shift": 0.05,
                    "colour": 0.1,
                    "rescale": 0.0,
                    "blur": 0.0,
                    "compression": 0.0,
                    "self_blend": 0.0,
                },
            },
            "sources": {},
            "loss": {"label_smoothing": 0.0, "focal": 0.0, "alignment": 0.0, "uniformity": 0.0},
            "train": {
                "batch_size": 32,
                "epochs": 50,
                "steps": 0,
                "optimizer": "adam",
                "learning_rate": 2e-4,
                "momentum": 0.9,
                "weight_decay": 1e-8,
                "clip_norm": 0.0,
                "schedule": "step",
                "warmup_steps": 0,
                "halve_every": 5,
                "tune": "",
                "patience": 10,
                "min_validation_gap": 100,
                "checkpoint_every": 2000,
                "log_every": 50,
                "accumulate": 1,
                "shards": 1,
            },
        }
    )


def load(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A built-in config or a config file, with overrides such as `{"train.steps": 20}`."""
    module = plugins.load("config", name)
    if not hasattr(module, "get_config"):
        raise UserError(f"{name} defines no get_config().")
    return override(defaults(), {**flatten(module.get_config().to_dict()), **(overrides or {})})


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A checked copy. Text is read as the type of the value that it replaces."""
    tree = config.to_dict()
    known = flatten(tree)
    for key, value in overrides.items():
        section, _, field = key.partition(".")
        if key not in known and not (section in OPEN_SECTIONS and field.isidentifier()):
            raise unknown("config key", key, known)
        *parents, leaf = key.split(".")
        node = functools.reduce(operator.getitem, parents, tree)
        node[leaf] = known[key] = str(value) if section == "sources" else _convert(key, value, known.get(key))
    for key, (low, high) in RANGES.items():
        if not low <= known[key] <= high:
            bounds = f"{low} or more" if high == math.inf else f"from {low} to {high}"
            raise UserError(f"{key} must be {bounds}, not {known[key]}.")
    for key, choices in CHOICES.items():
        if known[key] not in choices:
            raise unknown(key, known[key], choices)
    return ConfigDict(tree)


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    def leaves(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            yield from leaves(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]

    return dict(leaves(tree, ""))


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    old, new = flatten(old), flatten(new)
    return [f"{key}: {old.get(key)} -> {new.get(key)}" for key in sorted(old | new) if old.get(key) != new.get(key)]


def comma_separated(text: str) -> list[str]:
    return list(dict.fromkeys(part.strip() for part in text.split(",") if part.strip()))


def _convert(key: str, value: Any, current: Any) -> Any:
    if isinstance(current, str):
        return str(value)
    typed = value
    if isinstance(value, str):
        with contextlib.suppress(ValueError, SyntaxError):
            typed = ast.literal_eval(value.title() if value.lower() in ("true", "false") else value)
    if current is None:
        return typed
    if isinstance(typed, int | float) and math.isfinite(typed) and type(current)(typed) == typed:
        return type(current)(typed)
    expected = {bool: "true or false", int: "a whole number", float: "a number"}.get(type(current))
    if expected:
        raise UserError(f"{key} must be {expected}, not '{value}'.")
    return typed
