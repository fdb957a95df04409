"""Builds one split's records, or finds them built. After a kill, only unfinished shards are redone."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
import re
from collections.abc import Sequence

import tensorflow_datasets as tfds
from etils import epath

from relafjax.records import reading
from relafjax.records.contact_sheet import write_contact_sheet
from relafjax.records.crops import StoredCrops
from relafjax.records.recipe import Recipe
from relafjax.records.runners import Runner, local_runner
from relafjax.records.shards import Shard, blames_the_clip_wrongly, outcome_of
from relafjax.records.sources import Source
from relafjax.system import locks, storage
from relafjax.system.progress import progress_bar
from relafjax.system.threads import map_ahead

# Raise this whenever the same clips and recipe would give other crops.
CROPS_REVISION = 1
CROPS_PER_SHARD = 2000
FEWEST_SHARDS, MOST_SHARDS = 64, 512  # enough to share among cores; few enough to list quickly

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Order:
    """One split's records, which may not have been built yet.

    Attributes:
        root: Where all records go.
        dataset: Its name, for the folder and the log.
        clips: In order of key.
        missing: Clips that should be there, and are not.
    """

    root: epath.Path
    dataset: str
    split: str
    recipe: Recipe
    clips: Sequence[Source]
    missing: Sequence[Source] = ()

    @functools.cached_property
    def key(self) -> str:
        """Changes with anything that shapes the records, down to each file's size and time."""
        recipe, settings = self.recipe, dataclasses.asdict(self.recipe)
        if settings.pop("ready_made"):
            settings.update(faces=recipe.faces.size, sampling=recipe.sampling.frames, every_face=False)
        key = hashlib.sha256(storage.digest([reading.FORMAT_VERSION, CROPS_REVISION, settings]).encode())
        for clip in (*self.clips, *self.missing):
            files = [*clip.files, *([clip.guide] if clip.guide else [])]
            key.update(ascii((clip.key, clip.label, clip.group, [_state(path) for path in files])).encode())
        return key.hexdigest()[:16]

    @property
    def folder(self) -> epath.Path:
        name = re.sub(r"\W+", "_", self.dataset, flags=re.ASCII).strip("_").lower()
        return self.root / "relafjax" / name / f"{self.split}-{self.key}"

    def is_prepared(self) -> bool:
        return self._finished() is not None

    def prepare(self, runner: Runner | None = None) -> reading.Records:
        """Builds whichever shards are not there, or are no longer whole."""
        title = f"{self.dataset} {self.split}"
        if (records := self._finished()) is not None:
            return records
        self.recipe.fetch_models()
        with locks.held(self.folder, lambda: log.info("Waiting for another run that is preparing %s", title)):
            if not self.is_prepared():
                (self.folder / reading.INDEX_FILE).unlink(missing_ok=True)
                template = tfds.core.ShardedFileTemplate(
                    data_dir=self.folder,
                    dataset_name=reading.DATASET_NAME,
                    split=self.split,
                    filetype_suffix="array_record",
                )
                shards = _plan(template, self.clips, self.recipe)
                _build(shards, title, runner)
                _publish(
                    template, shards, self.missing, {"split": self.split, "recipe": dataclasses.asdict(self.recipe)}
                )
        return reading.Records(self.folder)

    def _finished(self) -> reading.Records | None:
        try:
            records = reading.Records(self.folder)
        except (FileNotFoundError, ValueError):
            return None
        return records if records.has_all_shards() and not any(map(blames_the_clip_wrongly, records.outcomes)) else None


def _state(path: os.PathLike[str]) -> tuple[object, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, UnicodeError):  # The locale may be unable to spell it.
        return ()
    return os.path.basename(path), status.st_size, status.st_mtime_ns, os.access(path, os.R_OK)  # noqa: PTH119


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
