"""Builds one split's records, or finds them built. After a kill, only unfinished shards are redone."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import tensorflow_datasets as tfds
from etils import epath

from relafjax import locks, storage
from relafjax.data import records
from relafjax.data.clips import Clip
from relafjax.data.contact_sheet import write_contact_sheet
from relafjax.data.recipe import Recipe
from relafjax.data.runners import Runner, local_runner
from relafjax.data.shards import Shard, outcome_of
from relafjax.progress import progress_bar

if TYPE_CHECKING:
    from relafjax.data.builder import ClipBuilder

# Raise this whenever the same clips and recipe would give other crops.
CROPS_REVISION = 1
CROPS_PER_SHARD = 2000
FEWEST_SHARDS, MOST_SHARDS = 64, 512  # enough to share among cores; few enough to hold open

log = logging.getLogger(__name__)


def prepare(
    builder: "ClipBuilder", split: str, recipe: Recipe, clips: list[Clip] | None = None, runner: Runner | None = None
) -> records.Records:
    """The records of a split, or of these `clips` of it."""
    clips = builder.clips(split) if clips is None else sorted(clips, key=lambda clip: clip.key)
    missing = builder.missing(split)
    key = records_key(clips, missing, recipe, builder.ready_made)
    name = re.sub(r"\W+", "_", f"{builder.name}_{builder.config}", flags=re.ASCII).strip("_").lower()
    folder = epath.Path(builder.data_dir_root) / "relafjax" / name / f"{split}-{key}"
    title = f"{builder.name}/{builder.config}".rstrip("/") + f" {split}"

    if not (folder / records.INDEX_FILE).exists():
        recipe.fetch_models(builder.ready_made)
        with locks.held(folder, lambda: log.info("Waiting for another run that is preparing %s", title)):
            if not (folder / records.INDEX_FILE).exists():
                template = tfds.core.ShardedFileTemplate(
                    data_dir=folder, dataset_name="faces", split=split, filetype_suffix="array_record"
                )
                shards = _plan(template, clips, recipe, builder.ready_made)
                _build(shards, title, runner)
                _publish(template, shards, missing, {"split": split, "recipe": dataclasses.asdict(recipe)})
    return records.Records(folder)


def records_key(clips: Iterable[Clip], missing: Iterable[Clip], recipe: Recipe, ready_made: bool) -> str:
    """Changes with anything that shapes the records, down to each file's size and time."""
    settings = dataclasses.asdict(recipe)
    if ready_made:
        settings.update(faces=recipe.faces.size, sampling=recipe.sampling.frames, every_face=False)
    key = hashlib.sha256(storage.digest([records.FORMAT_VERSION, CROPS_REVISION, settings]).encode())
    for clip in (*clips, *missing):
        files = [*clip.files, *([clip.mask] if clip.mask and clip.split == "train" else [])]
        key.update(ascii((clip.key, clip.label, clip.group, [_state(path) for path in files])).encode())
    return key.hexdigest()[:16]


def _state(path: os.PathLike[str]) -> tuple[object, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ()
    return os.path.basename(path), status.st_size, status.st_mtime_ns, os.access(path, os.R_OK)  # noqa: PTH119


def _plan(template: tfds.core.ShardedFileTemplate, clips: list[Clip], recipe: Recipe, ready_made: bool) -> list[Shard]:
    """Depends on the clips alone, so that any number of workers gives the same shards."""
    crops = sum(
        min(len(clip.files), recipe.sampling.frames) if ready_made else recipe.sampling.frames for clip in clips
    )
    count = min(len(clips), MOST_SHARDS, max(FEWEST_SHARDS, crops // CROPS_PER_SHARD))
    return [
        Shard(
            str(template.sharded_filepath(shard_index=index, num_shards=count)),
            tuple(clips[index * len(clips) // count : (index + 1) * len(clips) // count]),
            recipe,
            ready_made,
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
    template: tfds.core.ShardedFileTemplate, shards: list[Shard], missing: list[Clip], index: dict[str, object]
) -> None:
    folder, by_shard = template.data_dir, [shard.outcomes() for shard in shards]
    lengths = [sum(len(outcome.frames) for outcome in outcomes) for outcomes in by_shard]
    size = sum(epath.Path(shard.path).stat().length for shard in shards)
    identity = tfds.core.DatasetIdentity("faces", tfds.core.Version(f"{records.FORMAT_VERSION}.0.0"), str(folder), "")
    info = tfds.core.DatasetInfo(builder=identity, features=records.FEATURES)
    info.set_file_format("array_record")
    info.set_splits(tfds.core.SplitDict([tfds.core.SplitInfo(template.split, lengths, size, template)]))
    info.write_to_directory(folder)

    outcomes = [outcome for group in by_shard for outcome in group] + [outcome_of(clip, "missing") for clip in missing]
    records.write_coverage(folder / "coverage.csv", outcomes)
    if any(lengths):
        source = tfds.builder_from_directory(folder).as_data_source(template.split)
        write_contact_sheet(folder / "contact_sheet.jpg", source)
    storage.remove_drafts(folder)
    index = {"format_version": records.FORMAT_VERSION, **index, "outcomes": [dataclasses.asdict(o) for o in outcomes]}
    storage.write_json(folder / records.INDEX_FILE, index, indent=None)
