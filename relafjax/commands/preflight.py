"""Finds everything that a run needs before any long work starts, and reports all that is missing at once."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax.commands import setup
from relafjax.data.datasets import Dataset
from relafjax.data.digests import Seen
from relafjax.data.names import DatasetName
from relafjax.errors import Problems, UserError, unknown
from relafjax.models import contract, registry
from relafjax.records.sources import FAKE, LABELS, REAL, is_selected
from relafjax.runs import saved
from relafjax.runs import settings as run_settings
from relafjax.system import plugins, runtime
from relafjax.system.mesh import Devices
from relafjax.training.losses import Loss
from relafjax.training.schedule import TrainSettings
from relafjax.training.tuning import Tuning


@dataclasses.dataclass(frozen=True)
class Plan:
    config: ConfigDict  # as it will be run
    settings: TrainSettings
    loss: Loss
    model: nn.Module
    given: contract.Variables  # those that do not start at random
    code: list[float]  # the fingerprint of a user's own class
    seen: Seen  # by the end of this run
    devices: Devices
    train: Dataset
    methods: list[str]
    labels: tuple[int, ...]  # the classes that training reads
    tests: list[Dataset]

    def caveats(self) -> list[str]:
        """Why this run's figures would not compare with a paper's."""
        model, full, shortfall = self.config.model, configs.defaults().model, self.train.builder.shortfall("train")
        reasons = {
            "no pretrained weights": model.pretrained == "none" and model.name != "mesoinception",  # It has none.
            "a reduced model": (model.width, model.depth) != (full.width, full.depth) or model.size < 224,
            "started from another trained model": model.init_from,
            f"trained for a set {self.settings.steps:,} steps": self.settings.steps,
            f"trained on {shortfall}": shortfall,
        }
        return [reason for reason, holds in reasons.items() if holds]


def preflight(config: ConfigDict, begun: Mapping[str, Any]) -> Plan:
    """`begun` describes a run that is being resumed."""
    problems, catalogue = Problems(), setup.catalogue(config, begun)
    settings, loss, methods = (
        TrainSettings(**config.train),
        Loss(**config.loss),
        configs.comma_separated(config.data.methods),
    )
    labels = (REAL,) if config.data.augment.self_blend == 1 else (REAL, FAKE)  # Then none of its fakes is needed.
    with problems.check():
        _check_source_keys(config)
    with problems.check():
        devices = Devices(settings.shards)
        settings.check_batch(devices.count)
    seen = Seen()
    with problems.check():
        config = run_settings.resolve(config, begun.get("model"))
        model = registry.build(config.model.to_dict(), runtime.compute_dtype(config.precision))
        given, seen = _starting_point(config, model)
        shapes = contract.shapes(model, config.model.size)
        registry.overlay(shapes, given)
        Tuning(shapes, configs.comma_separated(settings.tune))
        if config.model.name not in registry.BUILT_IN:
            contract.check_training(model, shapes, config.model.size, loss.needs_features)
        code = saved.fingerprint_of(config, train=True)

    opened = []
    with problems.check():
        train = catalogue.open(config.data.train, trained_on=True)
        opened.append(train)
        _check_training_set(train, methods, labels)
        seen = seen.including(train.identity(), files_used(train, methods))
    for name in _test_names(config):
        with problems.check():
            opened.append(catalogue.open_test_set(name, seen))
            opened[-1].require("test")
    with problems.check():
        to_prepare = [dataset.builder for dataset in opened if dataset.has_files]
        if to_prepare or not opened:
            ready_made = bool(opened) and all(builder.ready_made for builder in to_prepare)
            dataclasses.replace(catalogue.recipe, ready_made=ready_made).fetch_models()
    problems.raise_any()
    return Plan(config, settings, loss, model, given, code, seen, devices, train, methods, labels, opened[1:])


def files_used(dataset: Dataset, methods: list[str]) -> list[int]:
    """The digests of those that a run is trained or validated on."""
    clips = (*dataset.clips("train"), *dataset.clips("val"))
    return dataset.digests(clip for clip in clips if is_selected(clip.label, clip.method, methods))


def _test_names(config: ConfigDict) -> list[str]:
    """By default, the training set's own test split."""
    return [] if config.data.test == "none" else configs.comma_separated(config.data.test) or [config.data.train]


def _starting_point(config: ConfigDict, model: nn.Module) -> tuple[contract.Variables, Seen]:
    if not config.model.init_from:
        return registry.pretrained_variables(model, config.model.pretrained), Seen()
    parent = saved.SavedModel.load(config.model.init_from, config.model.name)
    return parent.variables, parent.seen


def _check_source_keys(config: ConfigDict) -> None:
    used = (DatasetName.parse(name).source_key for name in (config.data.train, *_test_names(config)))
    known = {*plugins.names("dataset"), *used}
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
                "classes in train and in val; `relafjax inspect` shows the counts and the groups."
            )
