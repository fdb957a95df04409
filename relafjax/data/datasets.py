"""From a dataset's name in a config or on the command line to its builder and its records."""

import dataclasses
import inspect
import logging
import os
import re
from pathlib import Path

from ml_collections import ConfigDict

from relafjax import plugins, storage
from relafjax.data import layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import Clip
from relafjax.data.perturbations import Perturbation
from relafjax.data.prepare import prepare, records_key
from relafjax.data.recipe import Recipe
from relafjax.data.records import Records
from relafjax.data.runners import Runner
from relafjax.errors import UserError
from relafjax.media.settings import FaceSettings, Sampling

# NAME or FILE.py, then /CONFIG, +PERTURBATION LEVEL and @SOURCE, each optional
_NAME = re.compile(
    r"(?P<builder>[^@]+?\.py|[^/+@]+)(/(?P<config>[^@]*?))?(\+(?P<kind>[a-z]+)(?P<level>\d+))?(@(?P<source>.+))?",
    re.DOTALL,
)

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A builder, with the settings that it is used under. `name` is as the user gave it."""

    name: str
    builder: ClipBuilder
    recipe: Recipe
    test_subset: bool = False

    def clips(self, split: str) -> list[Clip]:
        clips = self.builder.clips(split)
        return self.builder.paper_subset(clips) if split == "test" and self.test_subset else clips

    def is_subset(self, split: str) -> bool:
        return len(self.clips(split)) < len(self.builder.clips(split))

    def recipe_for(self, split: str) -> Recipe:
        """Only training uses landmarks."""
        return dataclasses.replace(self.recipe, landmarks=self.recipe.landmarks and split == "train")

    def require(self, split: str) -> None:
        """Raises unless this split can be prepared."""
        if not self.clips(split):
            gone = self.builder.missing(split)
            example = f" ({len(gone):,} are listed but absent, such as {gone[0].path})" if gone else ""
            raise UserError(f"{self.name} has no {split} clips in {self.builder.source}{example}.")

    def records(self, split: str, runner: Runner | None = None) -> Records:
        self.require(split)
        while self.builder.notes:
            log.info("%s: %s", self.name, self.builder.notes.pop(0))
        records = prepare(self.builder, split, self.recipe_for(split), self.clips(split), runner)
        log.info("%s %s%s: %s", self.name, split, " (the paper's subset)" * self.is_subset(split), records.summary())
        return records

    def key(self, split: str) -> str:
        """Changes with any file or setting that shapes this split's records."""
        return records_key(
            self.clips(split), self.builder.missing(split), self.recipe_for(split), self.builder.ready_made
        )

    def identity(self) -> dict[str, str]:
        """The same for two datasets that list the same clips, wherever they lie."""
        clips = storage.digest([(clip.key, clip.label) for clip in self.builder.clips()])
        return {"benchmark": self.builder.benchmark, "clips": clips}


def recipe_from(config: ConfigDict) -> Recipe:
    faces = FaceSettings(**config.data.faces, size=config.model.size)
    return Recipe(Sampling(**config.data.sampling), faces, landmarks=config.data.augment.self_blend > 0)


def open_dataset(name: str, config: ConfigDict, trained_on: bool) -> Dataset:
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise UserError(f"'{name}' is not a dataset's name. The form is NAME[/CONFIG][@SOURCE].")
    builder_class = _builder_class(parts["builder"])
    source = parts["source"] or _default_source(builder_class, Path(parts["builder"]).stem, config)
    builder = builder_class(source, parts["config"] or "", trained_on, config.data.records)

    recipe = recipe_from(config)
    if parts["kind"] and int(parts["level"]):
        perturbation = Perturbation(parts["kind"], int(parts["level"]))
        perturbation.check_installed()
        recipe = dataclasses.replace(recipe, perturbation=perturbation)
    return Dataset(name, builder, recipe, config.data.test_subsets)


def open_test_set(name: str, config: ConfigDict, trained_on: dict[str, str] | None) -> Dataset:
    """`trained_on` is the training set's `identity`, so that no training clip is passed off as a test clip."""
    dataset = open_dataset(name, config, trained_on=False)
    identity = dataset.identity()
    if trained_on and {identity["benchmark"], trained_on["benchmark"]} == {"celeb_df_v1", "celeb_df_v2"}:
        raise UserError(
            f"The two versions of Celeb-DF share videos, so a model trained on one cannot be tested on {name}."
        )
    if identity == trained_on and not dataset.builder.has_own_splits:
        return open_dataset(name, config, trained_on=True)
    return dataset


def source_key(name: str) -> str:
    """The key under `sources` that this dataset's name reads."""
    parts = _NAME.fullmatch(name)
    return Path(parts["builder"]).stem if parts else name


def _builder_class(name: str) -> type[ClipBuilder]:
    module = plugins.load("dataset", name)
    classes = [
        value
        for _, value in inspect.getmembers(module, inspect.isclass)
        if issubclass(value, ClipBuilder) and value.__module__ == module.__name__ and not inspect.isabstract(value)
    ]
    if len(classes) != 1:
        raise UserError(f"{name} must define one subclass of ClipBuilder with list_clips; it has {len(classes)}.")
    return classes[0]


def _default_source(builder: type[ClipBuilder], key: str, config: ConfigDict) -> Path | str:
    if config.sources.get(key):
        return config.sources[key]
    if default := builder.default_source(config.sources):
        return default
    root = os.environ.get("RELAFJAX_DATA")
    if root and (found := layout.find(Path(root).expanduser(), *builder.FOLDERS, key)):
        return found
    usual = f", or put it at {Path(root or '$RELAFJAX_DATA', builder.FOLDERS[0])}" if builder.FOLDERS else ""
    raise UserError(
        f"{key} was not found. Pass --config.sources.{key}=PATH{usual}. {builder.MANUAL_DOWNLOAD_INSTRUCTIONS}".strip()
    )
