"""One split's face crops on disk: a TFDS ArrayRecord dataset, with what became of every clip."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from relafjax.errors import UserError
from relafjax.media.thumbnails import thumbnail
from relafjax.records.sources import LABELS, is_selected
from relafjax.system import storage, tables

FORMAT_VERSION = 1
INDEX_FILE = "records.json"  # written last, so its presence says that the rest is whole

DATASET_NAME = "faces"
FEATURES = tfds.features.FeaturesDict(
    {
        "image": tfds.features.Image(shape=(None, None, 3), encoding_format="png"),
        "label": tfds.features.ClassLabel(names=LABELS),
        "video": tfds.features.Text(),
        "method": tfds.features.Text(),
        "frame": np.int64,
        "landmarks": tfds.features.Tensor(shape=(5, 2), dtype=np.float32),
    }
)


@dataclasses.dataclass(frozen=True, slots=True)
class Outcome:
    """What became of one clip. Its records are consecutive, one for each of `frames`."""

    video: str  # the clip's key
    method: str
    label: int
    group: str
    status: str  # ok, no_face, unreadable or missing
    sampled: int = 0
    frames: Sequence[int] = ()
    note: str = ""
    checksum: int = 0  # of its crops
    people: Sequence[int] = ()  # whose face each crop is, where every face is kept


def beside(shard: epath.PathLike, kind: str) -> epath.Path:
    """Where something about a shard is kept."""
    return epath.Path(shard).parent / "shards" / f"{epath.Path(shard).name}.{kind}"


def empty_info(folder: epath.PathLike) -> tfds.core.DatasetInfo:
    identity = tfds.core.DatasetIdentity(DATASET_NAME, tfds.core.Version(f"{FORMAT_VERSION}.0.0"), str(folder), "")
    info = tfds.core.DatasetInfo(builder=identity, features=FEATURES)
    info.set_file_format("array_record")
    return info


def write_coverage(path: epath.PathLike, outcomes: Sequence[Outcome]) -> None:
    header = ("video", "method", "label", "group", "status", "sampled", "faces", "note")
    rows = ((o.video, o.method, o.label, o.group, o.status, o.sampled, len(o.frames), o.note) for o in outcomes)
    tables.write(path, header, rows)


class Records:
    """A finished set of records."""

    def __init__(self, folder: epath.PathLike) -> None:
        self.folder = epath.Path(folder)
        index = storage.read_json(self.folder / INDEX_FILE)
        if index["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.folder} was written by a newer relafjax. Upgrade to read it.")
        self.split: str = index["split"]
        self.outcomes = [Outcome(**outcome) for outcome in index["outcomes"]]

    def __len__(self) -> int:
        return sum(len(outcome.frames) for outcome in self.outcomes)

    @functools.cached_property
    def dataset(self) -> Any:
        """As TFDS sees it: a builder with this one split."""
        return tfds.builder_from_directory(self.folder)

    @functools.cached_property
    def source(self) -> Any:
        """The TFDS data source, whose examples have the keys of `FEATURES`."""
        return self.dataset.as_data_source(self.split)

    @functools.cached_property
    def content(self) -> str:
        """The same for the same crops and labels, wherever and whenever they were prepared."""
        return storage.digest([(o.video, o.label, o.status, o.checksum) for o in self.outcomes])

    @functools.cached_property
    def clip_of_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.outcomes)), [len(outcome.frames) for outcome in self.outcomes])

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return np.array([outcome.label for outcome in self.outcomes], np.int32)[self.clip_of_row]

    def video_of(self, row: int) -> str:
        return self.outcomes[self.clip_of_row[row]].video

    def has_all_shards(self) -> bool:
        """At the size at which they were written."""
        try:
            split = self.dataset.info.splits[self.split]
            return sum(path.stat().length for path in split.filepaths) == split.num_bytes
        except (OSError, ValueError):
            return False

    def thumbnails(self) -> Iterator[tuple[int, np.ndarray]]:
        """For each shard that has crops, its first row and their thumbnails."""
        split, start = self.dataset.info.splits[self.split], 0
        for shard, length in zip(split.filepaths, split.shard_lengths, strict=True):
            if length and (path := beside(shard, "thumbnails")).exists():
                yield start, np.frombuffer(path.read_bytes(), np.uint8).reshape(length, -1)
            elif length:  # Version 0.1.0 stored none.
                yield start, np.stack([thumbnail(self.source[row]["image"]) for row in range(start, start + length)])
            start += length

    def rows(self, methods: Collection[str] = ()) -> np.ndarray:
        """The records of real clips, and of fakes made by these methods (by any, if none is named)."""
        kept = [is_selected(outcome.label, outcome.method, methods) for outcome in self.outcomes]
        return np.flatnonzero(np.array(kept)[self.clip_of_row])

    def write_coverage(self, path: epath.PathLike) -> None:
        write_coverage(path, self.outcomes)

    def summary(self) -> str:
        counts = collections.Counter(outcome.status for outcome in self.outcomes)
        text = f"{len(self):,} crops from {counts.pop('ok', 0):,} clips"
        if counts:
            skipped = ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))
            text += f"; skipped {skipped} (see {self.folder / 'coverage.csv'})"
        return text
