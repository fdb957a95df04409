"""Builds one split's records, or finds them built. After a kill, only unfinished shards are redone."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence

import tensorflow_datasets as tfds

from relafjax.errors import UserError
from relafjax.records import finding, reading
from relafjax.records.contact_sheet import write_contact_sheet
from relafjax.records.crops import StoredCrops
from relafjax.records.recipe import Recipe
from relafjax.records.request import CROPS_REVISION, Request
from relafjax.records.runners import Runner, local_runner
from relafjax.records.shards import Shard, outcome_of
from relafjax.records.sources import Source
from relafjax.system import locks, storage
from relafjax.system.progress import progress_bar
from relafjax.system.threads import map_ahead

CROPS_PER_SHARD = 2000
FEWEST_SHARDS, MOST_SHARDS = 64, 512  # enough to share among cores; few enough to list quickly

log = logging.getLogger(__name__)


class Order(Request):
    """A request that can build its records."""

    def is_prepared(self) -> bool:
        return finding.whole(self) is not None

    def prepare(self, runner: Runner | None = None) -> reading.Records:
        """Its records, as a folder of their own."""
        records = finding.whole(self)
        return self.build(runner) if records is None else records

    def build(self, runner: Runner | None = None) -> reading.Records:
        """Builds whichever shards of this revision are not there, or are no longer whole."""
        if self.files.absent:
            raise UserError(self.files.absent)
        title = f"{self.dataset} {self.split}{' (every face)' * self.recipe.every_face}"
        self.recipe.fetch_models()

        def is_built() -> bool:
            return finding.finished(self.folder) is not None

        with locks.held(self.folder, lambda: log.info("Waiting for another run that is preparing %s", title), is_built):
            if not is_built():
                (self.folder / reading.INDEX_FILE).unlink(missing_ok=True)
                template = tfds.core.ShardedFileTemplate(
                    data_dir=self.folder,
                    dataset_name=reading.DATASET_NAME,
                    split=self.split,
                    filetype_suffix="array_record",
                )
                shards = _plan(template, self.clips, self.recipe)
                _build(shards, title, runner)
                finding.write_origin(self, self.folder, CROPS_REVISION)
                _publish(
                    template, shards, self.missing, {"split": self.split, "recipe": dataclasses.asdict(self.recipe)}
                )
        return reading.Records(self.folder)


def _plan(template: tfds.core.ShardedFileTemplate, clips: Sequence[Source], recipe: Recipe) -> list[Shard]:
    """Depends on the clips alone, so that any number of workers gives the same shards."""
    crops = sum(
        min(len(clip.files), recipe.sampling.frames) if recipe.ready_made else recipe.sampling.frames for clip in clips
    )
    count = min(len(clips), MOST_SHARDS, max(FEWEST_SHARDS, crops // CROPS_PER_SHARD))
    return [
        Shard(
            str(template.sharded_filepath(shard_index=index, num_shards=count)),
            tuple(clips[index * len(clips) // count : (index + 1) * len(clips) // count]),
            recipe,
        )
        for index in range(count)
    ]


def _build(shards: list[Shard], title: str, runner: Runner | None) -> None:
    remaining = [shard for shard in shards if not shard.is_built()]
    total, left = (sum(len(shard.clips) for shard in group) for group in (shards, remaining))
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(progress_bar(f"Preparing {title}", total, "clip", initial=total - left))
        if remaining:
            (runner or stack.enter_context(local_runner()))(remaining, bar.update)


def _publish(
    template: tfds.core.ShardedFileTemplate, shards: list[Shard], missing: Sequence[Source], index: dict[str, object]
) -> None:
    folder, by_shard = template.data_dir, list(map_ahead(Shard.outcomes, shards, reading.THREADS))
    lengths = [sum(len(outcome.frames) for outcome in outcomes) for outcomes in by_shard]
    files = reading.measured(shard.path for shard in shards)
    size = sum(file.size for file in files)
    info = reading.empty_info(folder)
    info.set_splits(tfds.core.SplitDict([tfds.core.SplitInfo(template.split, lengths, size, template)]))
    info.write_to_directory(folder)

    outcomes = [outcome for group in by_shard for outcome in group] + [outcome_of(clip, "missing") for clip in missing]
    reading.write_coverage(folder / "coverage.csv", outcomes)
    if any(lengths):
        write_contact_sheet(folder / "contact_sheet.jpg", StoredCrops(files, reading.places_in(lengths)))
    storage.remove_drafts(folder)
    index = {"format_version": reading.FORMAT_VERSION, **index, "outcomes": [dataclasses.asdict(o) for o in outcomes]}
    storage.write_json(folder / reading.INDEX_FILE, index, indent=None)
