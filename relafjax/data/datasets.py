"""From a dataset's name to its builder and its records."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import logging
import os
import shlex
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from relafjax.data import layout, overlap, recall
from relafjax.data.builder import RULES, Absent, ClipBuilder
from relafjax.data.clips import Clip, sample_each_class
from relafjax.data.digests import Identity, Seen
from relafjax.data.inventory import Inventory
from relafjax.data.names import DatasetName
from relafjax.errors import UserError
from relafjax.media.settings import sampling_to_score
from relafjax.records import finding
from relafjax.records.perturbations import Perturbation
from relafjax.records.perturbed import Perturbed
from relafjax.records.prepare import Order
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
        seen: What the model has seen. No such clip is among those of `unseen_splits`.
        workers: How many processes cut a perturbed test set's crops.
    """

    name: str
    builder: ClipBuilder
    test_subset: bool = False
    seen: Seen = dataclasses.field(default_factory=Seen)
    unseen_splits: tuple[str, ...] = ("test",)
    workers: int = 0

    def clips(self, split: str) -> list[Clip]:
        seen = self._seen_groups.get(split, ()) if split in self.unseen_splits else ()
        return [clip for clip in self._listed(split) if clip.group not in seen]

    @property
    def left_out(self) -> int:
        """Test clips that the model has seen, or that share their source with one that it has."""
        return len(self._listed("test")) - len(self.clips("test"))

    @property
    def has_files(self) -> bool:
        """False if its records stand in for them."""
        return not self.builder.files.absent

    def is_subset(self, split: str) -> bool:
        return len(self._listed(split)) < len(self.builder.clips(split))

    def digests(self, clips: Iterable[Clip]) -> list[int]:
        """Of all their files, in order."""
        return [found.digest for found in self.builder.files.contents([path for clip in clips for path in clip.files])]

    def _listed(self, split: str) -> list[Clip]:
        clips = self.builder.clips(split)
        return self.builder.paper_subset(clips) if split == "test" and self.test_subset else clips

    @functools.cached_property
    def _seen_groups(self) -> dict[str, set[str]]:
        def seen_in(clips: list[Clip]) -> set[str]:
            groups = (clip.group for clip in clips for _ in clip.files)
            return set(itertools.compress(groups, self.seen.holds(self.digests(clips))))

        return {split: seen_in(self._listed(split)) for split in self.unseen_splits if len(self.seen.files)}

    def require(self, split: str) -> None:
        """Raises unless this split is prepared, or can be."""
        order = self._order(split)
        if not self.has_files and _found(order) is None:
            raise UserError(self.builder.files.absent)

    def records(self, split: str, runner: Runner | None = None, begun_on: str = "") -> Records:
        """`begun_on` is the `content` of those that a run began with, which are preferred to any others."""
        self._say_notes()
        order = self._order(split)
        if self.has_files and len(order.clips) < len(self.builder.clips(split)):
            finding.adopt(self.builder.order(split))
        records = _found(order, begun_on)
        if records is None and split == "test" and order.recipe.perturbation and self.has_files:
            records = Perturbed(order, _with_faces(order.changed(perturbation=None), runner), self.workers)
        return self._announced(order.build(runner) if records is None else records)

    def prepare(self, split: str, runner: Runner | None = None) -> Records:
        """As `records`, but always stored, in a folder of their own."""
        self._say_notes()
        return self._announced(self._order(split).prepare(runner))

    def records_as_predicted(
        self, split: str, runner: Runner | None = None, methods: Collection[str] = (), most: int | None = None
    ) -> Records:
        """Every face in the frames that `predict` samples, from at most `most` clips of each class.

        A threshold's false-positive rate holds only under the rule for frames and faces that it was measured with.
        Ready-made crops have no such rule, and give their plain records, whole.
        """
        if self.builder.ready_made:
            return self.records(split, runner)
        self._say_notes()
        clips = [clip for clip in self.clips(split) if is_selected(clip.label, clip.method, methods)]
        order = self._order(split, clips if most is None else sample_each_class(clips, most))
        order = order.changed(sampling=sampling_to_score(), every_face=True, landmarks=False, perturbation=None)
        if (records := _found(order)) is None:
            if not self.has_files:
                raise UserError(f"{self.builder.files.absent} For a threshold on the {split} split, add --every_face.")
            records = order.build(runner)
        self.builder.remember()
        return records

    def key(self, split: str) -> str:
        """Changes with any file or setting that shapes this split's records."""
        return self.builder.order(split, self.clips(split)).key

    def _order(self, split: str, clips: list[Clip] | None = None) -> Order:
        if self._listed(split) and not self.clips(split):
            raise UserError(
                f"The model was trained or validated on all {len(self._listed(split)):,} {split} clips of {self.name}, "
                "or on their sources, so none is left to test it on."
            )
        if not (clips := self.clips(split) if clips is None else clips):
            gone = self.builder.missing(split)
            example = f" ({len(gone):,} are listed but absent, such as {gone[0].path})" if gone else ""
            raise UserError(f"{self.name} has no {split} clips in {self.builder.source}{example}.")
        return self.builder.order(split, clips)

    def _say_notes(self) -> None:
        while self.builder.notes:
            log.info("%s: %s", self.name, self.builder.notes.pop(0))

    def _announced(self, records: Records) -> Records:
        self.builder.remember()
        split = records.split
        log.info("%s %s%s: %s", self.name, split, " (the paper's subset)" * self.is_subset(split), records.summary())
        if left_out := len(self._listed(split)) - len(self.clips(split)):
            log.warning(
                "%s: %s clips are left out, since the model was trained or validated on them or their sources",
                self.name,
                f"{left_out:,}",
            )
        return records

    def identity(self) -> Identity:
        """The same for two datasets that list the same clips, wherever they lie."""
        clips = storage.digest([(clip.key, clip.label) for clip in self.builder.clips()])
        rules = {} if self.builder.rules == 1 else {"rules": str(self.builder.rules)}
        benchmark, footage = self.builder.benchmark, ",".join(self.builder.footage)
        return {"benchmark": benchmark, "clips": clips, **rules} | (
            {} if footage == benchmark else {"footage": footage}
        )


def _found(order: Order, begun_on: str = "") -> Records | None:
    """Today's decoder would not make format version 1's crops of a video again, so a run may need the very same."""
    if begun_on:
        earlier = () if order.recipe.ready_made else finding.unadopted(order)
        for records in itertools.chain(finding.find(order), earlier):
            if records.content == begun_on:
                return records
    return next(finding.find(order), None)


def _with_faces(order: Order, runner: Runner | None) -> Records:
    """Its records, with where each crop was cut."""
    usable = (records for records in finding.find(order) if records.version > 1 or order.recipe.ready_made)
    return order.build(runner) if (records := next(usable, None)) is None else records


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """Opens datasets by name, all under the same settings.

    Attributes:
        sources: Where each lies, if its name does not say.
        records: Where records go. Default: TFDS's data dir.
        test_subsets: Whether test splits are cut to the paper's subsets.
        recalls: Whether a dataset's records may stand in for its files, if those are not there.
    """

    recipe: Recipe = dataclasses.field(default_factory=Recipe)
    sources: Mapping[str, str] = dataclasses.field(default_factory=dict)
    records: str = ""
    test_subsets: bool = False
    rules: int = RULES
    workers: int = 0
    recalls: bool = False

    def open(self, text: str, trained_on: bool, needed: str = "") -> Dataset:
        """`needed` is the split without whose files the records are used. Default: by `trained_on`, train or test."""
        name, recipe = DatasetName.parse(text), self.recipe
        builder_class = _builder_class(name.builder)
        source = name.source or self._default_source(builder_class, name.source_key)
        if name.level:
            recipe = dataclasses.replace(recipe, perturbation=Perturbation(name.perturbation, name.level))
        builder = builder_class(source or "", name.config, trained_on, self.records)
        builder.recipe, builder.rules = recipe, self.rules
        needed = needed or ("train" if trained_on else "test")
        try:
            if not source:
                raise _not_found(builder_class, name.source_key)
            if self.recalls and not builder.clips(needed):  # That split alone may have been deleted.
                with contextlib.suppress(UserError):
                    if (inventory := recall.choose(builder, needed, is_named=True)) and inventory.checksums(needed):
                        builder.recall(inventory, _lacking(name, inventory))
        except Absent:
            # The default place for records gathers all that a user has ever prepared, so it implies no folder.
            is_implied = source or builder.is_benchmark or self.records
            if not (self.recalls and is_implied and (inventory := recall.choose(builder, needed, bool(source)))):
                raise
            builder.recall(inventory, _lacking(name, inventory))
        return Dataset(text, builder, self.test_subsets, workers=self.workers)

    def open_test_set(self, text: str, seen: Seen) -> Dataset:
        """For a model that has `seen` these. The dataset that it was trained on is divided as it was then."""
        earlier, trained_by_old_rules = None, {old["benchmark"] for old in seen.datasets if "rules" not in old}
        if self.rules > 1 and trained_by_old_rules:
            with contextlib.suppress(UserError):  # What the earlier rules cannot read, they did not train on.
                earlier = dataclasses.replace(self, rules=1).open(text, trained_on=True, needed="test")
                if earlier.identity() in seen.datasets and not earlier.builder.has_own_splits:
                    return dataclasses.replace(earlier, seen=seen)

        dataset = dataclasses.replace(self.open(text, trained_on=False), seen=seen)
        identity = dataset.identity()
        if clashing := overlap.made_from(seen.datasets, dataset.builder.clashes):
            raise UserError(
                f"{clashing[0]} and {identity['benchmark']} share videos and divide them differently, so a model "
                f"trained on the first cannot be tested on {text}."
            )
        unknowable = self.rules > 1 and not (earlier or seen.is_complete or dataset.has_files)
        if unknowable and identity["benchmark"] in trained_by_old_rules and not dataset.builder.has_own_splits:
            raise UserError(
                f"This model has no digests of its training files, so only the files of {text}, and not its records, "
                "can show whether it was trained on them."
            )
        # Other files may have the same names.
        if (
            identity in seen.datasets
            and not dataset.builder.has_own_splits
            and (dataset.left_out or not seen.is_complete)
        ):
            return dataclasses.replace(self.open(text, trained_on=True, needed="test"), seen=seen)
        return dataset

    def _default_source(self, builder: type[ClipBuilder], key: str) -> Path | str | None:
        root = os.environ.get("RELAFJAX_DATA")
        default = self.sources.get(key) or builder.default_source(self.sources)
        return default or (root and layout.find(Path(root).expanduser(), *builder.FOLDERS, key))


def _lacking(name: DatasetName, inventory: Inventory) -> str:
    dataset = name._replace(source="")
    command = shlex.join(["relafjax", "prepare", str(dataset), inventory.listing.source])
    return (
        f"The files of {dataset} are not there, and its records lack crops that this needs: a split, a shard, or "
        f"another size, crop or sampling. Where the files are, run `{command}` with the same settings."
    )


def _not_found(builder: type[ClipBuilder], key: str) -> Absent:
    root = os.environ.get("RELAFJAX_DATA") or "$RELAFJAX_DATA"
    usual = f", or put it at {Path(root, builder.FOLDERS[0])}" if builder.FOLDERS else ""
    advice = f"Pass --config.sources.{key}=PATH{usual}. {builder.MANUAL_DOWNLOAD_INSTRUCTIONS}"
    return Absent(f"{key} was not found. {advice}".strip())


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
