"""From a dataset's name to its builder and its records."""

import contextlib
import dataclasses
import functools
import inspect
import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from relafjax.data import layout, overlap
from relafjax.data.builder import RULES, ClipBuilder
from relafjax.data.clips import Clip, sample_each_class
from relafjax.data.digests import Identity, Seen
from relafjax.data.names import DatasetName
from relafjax.errors import UserError
from relafjax.media.settings import sampling_to_score
from relafjax.records.perturbations import Perturbation
from relafjax.records.reading import Records
from relafjax.records.recipe import Recipe
from relafjax.records.runners import Runner
from relafjax.records.sources import is_selected
from relafjax.system import plugins, storage

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A builder, as a run uses it.

    Attributes:
        name: As the user gave it.
        seen: For a test set, what the model has seen. No such clip is tested on.
    """

    name: str
    builder: ClipBuilder
    test_subset: bool = False
    seen: Seen = dataclasses.field(default_factory=Seen)

    def clips(self, split: str) -> list[Clip]:
        if split != "test":
            return self.builder.clips(split)
        return [clip for clip in self._test_clips if clip.group not in self._seen_groups]

    @property
    def left_out(self) -> int:
        """Test clips that the model has seen, or that share their source with one that it has."""
        return len(self._test_clips) - len(self.clips("test"))

    def is_subset(self, split: str) -> bool:
        return split == "test" and len(self._test_clips) < len(self.builder.clips(split))

    @functools.cached_property
    def _test_clips(self) -> list[Clip]:
        clips = self.builder.clips("test")
        return self.builder.paper_subset(clips) if self.test_subset else clips

    @functools.cached_property
    def _seen_groups(self) -> set[str]:
        seen = self.seen.holds_any([clip.files for clip in self._test_clips])
        return {clip.group for clip, is_seen in zip(self._test_clips, seen, strict=True) if is_seen}

    def require(self, split: str) -> None:
        """Raises unless this split can be prepared."""
        if split == "test" and self.left_out and not self.clips(split):
            raise UserError(
                f"The model was trained or validated on all {self.left_out:,} test clips of {self.name}, or on their "
                "sources, so none is left to test it on."
            )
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
        if split == "test" and self.left_out:
            log.warning(
                "%s: %s clips are left out, since the model was trained or validated on them or their sources",
                self.name,
                f"{self.left_out:,}",
            )
        return records

    def records_as_predicted(
        self, split: str, runner: Runner | None = None, methods: Collection[str] = (), most: int | None = None
    ) -> Records:
        """Every face in the frames that `predict` samples, from at most `most` clips of each class.

        A threshold's false-positive rate holds only under the rule for frames and faces that it was measured with.
        Ready-made crops have no such rule, and give their plain records, whole.
        """
        if self.builder.ready_made:
            return self.records(split, runner)
        self.require(split)
        clips = [clip for clip in self.clips(split) if is_selected(clip.label, clip.method, methods)]
        order = self.builder.order(split, clips if most is None else sample_each_class(clips, most))
        recipe = dataclasses.replace(order.recipe, sampling=sampling_to_score(), every_face=True, landmarks=False)
        return dataclasses.replace(order, recipe=recipe).prepare(runner)

    def key(self, split: str) -> str:
        """Changes with any file or setting that shapes this split's records."""
        return self.builder.order(split, self.clips(split)).key

    def identity(self) -> Identity:
        """The same for two datasets that list the same clips, wherever they lie."""
        clips = storage.digest([(clip.key, clip.label) for clip in self.builder.clips()])
        rules = {} if self.builder.rules == 1 else {"rules": str(self.builder.rules)}
        benchmark, footage = self.builder.benchmark, ",".join(self.builder.footage)
        return {"benchmark": benchmark, "clips": clips, **rules} | (
            {} if footage == benchmark else {"footage": footage}
        )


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
    rules: int = RULES

    def open(self, text: str, trained_on: bool) -> Dataset:
        name, recipe = DatasetName.parse(text), self.recipe
        builder_class = _builder_class(name.builder)
        source = name.source or self._default_source(builder_class, name.source_key)
        if name.level:
            recipe = dataclasses.replace(recipe, perturbation=Perturbation(name.perturbation, name.level))
        builder = builder_class(source, name.config, trained_on, self.records)
        builder.recipe, builder.rules = recipe, self.rules
        return Dataset(text, builder, self.test_subsets)

    def open_test_set(self, text: str, seen: Seen) -> Dataset:
        """For a model that has `seen` these. The dataset that it was trained on is divided as it was then."""
        if self.rules > 1 and any("rules" not in identity for identity in seen.datasets):
            with contextlib.suppress(UserError):  # What the earlier rules cannot read, they did not train on.
                earlier = dataclasses.replace(self, rules=1).open(text, trained_on=True)
                if earlier.identity() in seen.datasets and not earlier.builder.has_own_splits:
                    return dataclasses.replace(earlier, seen=seen)

        dataset = dataclasses.replace(self.open(text, trained_on=False), seen=seen)
        identity = dataset.identity()
        if clashing := overlap.made_from(seen.datasets, dataset.builder.clashes):
            raise UserError(
                f"{clashing[0]} and {identity['benchmark']} share videos and divide them differently, so a model "
                f"trained on the first cannot be tested on {text}."
            )
        # Other files may have the same names.
        if (
            identity in seen.datasets
            and not dataset.builder.has_own_splits
            and (dataset.left_out or not seen.is_complete)
        ):
            return dataclasses.replace(self.open(text, trained_on=True), seen=seen)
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
