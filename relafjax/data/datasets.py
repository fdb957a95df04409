"""From a dataset's name to its builder and its records."""

import dataclasses
import inspect
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from relafjax.data import layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import Clip
from relafjax.data.names import DatasetName
from relafjax.errors import UserError
from relafjax.records.perturbations import Perturbation
from relafjax.records.reading import Records
from relafjax.records.recipe import Recipe
from relafjax.records.runners import Runner
from relafjax.system import plugins, storage

Identity = dict[str, str]

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A builder, as a run uses it. `name` is as the user gave it."""

    name: str
    builder: ClipBuilder
    test_subset: bool = False

    def clips(self, split: str) -> list[Clip]:
        clips = self.builder.clips(split)
        return self.builder.paper_subset(clips) if split == "test" and self.test_subset else clips

    def is_subset(self, split: str) -> bool:
        return len(self.clips(split)) < len(self.builder.clips(split))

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
        records = self.builder.order(split, self.clips(split)).prepare(runner)
        log.info("%s %s%s: %s", self.name, split, " (the paper's subset)" * self.is_subset(split), records.summary())
        return records

    def key(self, split: str) -> str:
        """Changes with any file or setting that shapes this split's records."""
        return self.builder.order(split, self.clips(split)).key

    def identity(self) -> Identity:
        """The same for two datasets that list the same clips, wherever they lie."""
        clips = storage.digest([(clip.key, clip.label) for clip in self.builder.clips()])
        return {"benchmark": self.builder.benchmark, "clips": clips}


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """Opens datasets by name, all under the same settings.

    Attributes:
        sources: Where each lies, if its name does not say.
        records: Where records go. Default: TFDS's data dir.
        test_subsets: Whether test splits are cut to the paper's subsets.
    """

    recipe: Recipe = dataclasses.field(default_factory=Recipe)
    sources: Mapping[str, str] = dataclasses.field(default_factory=dict)
    records: str = ""
    test_subsets: bool = False

    def open(self, text: str, trained_on: bool) -> Dataset:
        name, recipe = DatasetName.parse(text), self.recipe
        builder_class = _builder_class(name.builder)
        source = name.source or self._default_source(builder_class, name.source_key)
        if name.level:
            perturbation = Perturbation(name.perturbation, name.level)
            perturbation.check_installed()
            recipe = dataclasses.replace(recipe, perturbation=perturbation)
        builder = builder_class(source, name.config, trained_on, self.records)
        builder.recipe = recipe
        return Dataset(text, builder, self.test_subsets)

    def open_test_set(self, text: str, trained_on: Sequence[Identity]) -> Dataset:
        """For a model that has learnt from these datasets, none of whose training clips may pass for a test clip."""
        dataset = self.open(text, trained_on=False)
        identity = dataset.identity()
        if any({identity["benchmark"], seen["benchmark"]} == {"celeb_df_v1", "celeb_df_v2"} for seen in trained_on):
            raise UserError(
                f"The two versions of Celeb-DF share videos, so a model trained on one cannot be tested on {text}."
            )
        if identity in trained_on and not dataset.builder.has_own_splits:
            return self.open(text, trained_on=True)
        return dataset

    def _default_source(self, builder: type[ClipBuilder], key: str) -> Path | str:
        if default := self.sources.get(key) or builder.default_source(self.sources):
            return default
        root = os.environ.get("RELAFJAX_DATA")
        if root and (found := layout.find(Path(root).expanduser(), *builder.FOLDERS, key)):
            return found
        usual = f", or put it at {Path(root or '$RELAFJAX_DATA', builder.FOLDERS[0])}" if builder.FOLDERS else ""
        advice = f"Pass --config.sources.{key}=PATH{usual}. {builder.MANUAL_DOWNLOAD_INSTRUCTIONS}"
        raise UserError(f"{key} was not found. {advice}".strip())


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
