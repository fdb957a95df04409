"""Finds everything that a run needs before any long work starts, and reports all that is missing at once."""

import dataclasses
from pathlib import Path

import flax.linen as nn
from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax import plugins, runtime
from relafjax.data import datasets
from relafjax.data.clips import FAKE, LABELS, REAL, is_selected
from relafjax.data.datasets import Dataset
from relafjax.errors import Problems, UserError, unknown
from relafjax.models import registry
from relafjax.training.mesh import Layout


@dataclasses.dataclass(frozen=True)
class Plan:
    config: ConfigDict  # as it will be run
    model: nn.Module
    pretrained: registry.Variables
    layout: Layout
    train: Dataset
    tests: list[Dataset]

    @property
    def methods(self) -> list[str]:
        return configs.comma_separated(self.config.data.methods)

    def caveats(self) -> list[str]:
        """Why this run's figures would not compare with a paper's."""
        model, shortfall = self.config.model, self.train.builder.shortfall("train")
        reasons = {
            "no pretrained weights": model.pretrained == "none",
            "a reduced model": (model.width, model.depth) != (1, 8) or model.size < 224,
            f"trained for a set {self.config.train.steps:,} steps": self.config.train.steps,
            f"trained on {shortfall}": shortfall,
        }
        return [reason for reason, holds in reasons.items() if holds]


def test_names(config: ConfigDict) -> list[str]:
    """By default, the training set's own test split."""
    return [] if config.data.test == "none" else configs.comma_separated(config.data.test) or [config.data.train]


def training_labels(config: ConfigDict) -> tuple[int, ...]:
    """The classes that training reads. With only self-blended fakes, it needs none of the dataset's."""
    return (REAL,) if config.data.augment.self_blend == 1 else (REAL, FAKE)


def preflight(config: ConfigDict) -> Plan:
    problems, recipe = Problems(), datasets.recipe_from(config)
    with problems.check():
        _check_source_keys(config)
    with problems.check():
        layout = Layout(config.train.batch_size, config.train.shards, config.train.accumulate)
    with problems.check():
        config = resolve(config)
        model = registry.build(config.model.to_dict(), runtime.compute_dtype(config.precision))
        pretrained = registry.pretrained_variables(model, config.model.pretrained)
        registry.overlay(registry.shapes(model, config.model.size), pretrained)

    opened, identity = [], None
    seen: set[Path] = set()
    with problems.check():
        train = datasets.open_dataset(config.data.train, config, trained_on=True)
        opened.append(train)
        identity = train.identity()
        seen = {clip.files[0].resolve() for split in ("train", "val") for clip in train.clips(split)}
        _check_training_set(train, configs.comma_separated(config.data.methods), training_labels(config))
    for name in test_names(config):
        with problems.check():
            opened.append(datasets.open_test_set(name, config, identity))
            opened[-1].require("test")
            if identity:
                _check_apart(seen, opened[-1])
    with problems.check():
        recipe.fetch_models(ready_made=bool(opened) and all(dataset.builder.ready_made for dataset in opened))
    problems.raise_any()
    return Plan(config, model, pretrained, layout, train, opened[1:])


def resolve(config: ConfigDict) -> ConfigDict:
    """With the model's own defaults spelled out, so that what is stored still holds if those change."""
    model_class = registry.find_class(config.model.name)
    given, source = config.model.to_dict(), config.model.pretrained
    if source == "imagenet" and not hasattr(model_class, "load_pretrained"):
        given["pretrained"] = "none"  # There are none to load.
    elif source != "none" and hasattr(model_class, "pretrained_settings"):
        given |= model_class.pretrained_settings(source)
    typed = ConfigDict({**config.to_dict(), "model": given | registry.defaults(model_class)})
    return configs.override(typed, configs.flatten({"model": given}))


def _check_source_keys(config: ConfigDict) -> None:
    known = {*plugins.names("dataset"), *map(datasets.source_key, [config.data.train, *test_names(config)])}
    for key in config.sources:
        if key not in known:
            raise unknown("config key", f"sources.{key}", (f"sources.{name}" for name in sorted(known)))


def _check_training_set(dataset: Dataset, methods: list[str], trained_labels: tuple[int, ...]) -> None:
    dataset.require("train")
    known = sorted({clip.method for clip in dataset.builder.clips() if clip.label != REAL})
    for method in methods:
        if method not in known:
            raise unknown(f"method of {dataset.name}", method, known)
    for split, needed in (("train", trained_labels), ("val", (REAL, FAKE))):
        labels = {c.label for c in dataset.clips(split) if is_selected(c.label, c.method, methods)}
        if absent := [LABELS[label] for label in needed if label not in labels]:
            raise UserError(
                f"{dataset.name} has no {' or '.join(absent)} clips in its {split} split. Training needs both "
                "classes in train and in val; `relafjax inspect` shows the counts."
            )


def _check_apart(seen: set[Path], test: Dataset) -> None:
    if shared := [clip.path for clip in test.clips("test") if clip.files[0].resolve() in seen]:
        raise UserError(f"{len(shared):,} test clips of {test.name} are trained or validated on, such as {shared[0]}.")
