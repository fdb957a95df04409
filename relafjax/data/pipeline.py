"""Records to uint8 batches, with grain. Batch k depends on the seed and k alone."""

import dataclasses
import functools
import os
from typing import Any, TypeAlias

import grain
import numpy as np

from relafjax.data.clips import FAKE, LABELS, REAL
from relafjax.data.records import Records
from relafjax.errors import UserError

PREFETCH = 8  # batches

Batches: TypeAlias = grain.DatasetIterator[dict[str, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Batching:
    """A global batch, of which each host reads its own consecutive rows."""

    size: int
    host: int = 0
    hosts: int = 1

    def positions(self, start: int, stop: int) -> grain.MapDataset[int]:
        """This host's places in the stream of examples, for batches `start` to `stop`."""
        return grain.MapDataset.range(start * self.local_size, max(start + 1, stop) * self.local_size).map(
            self._position
        )

    @property
    def local_size(self) -> int:
        return self.size // self.hosts

    def _position(self, index: int) -> int:
        batch, row = divmod(index, self.local_size)
        return batch * self.size + self.host * self.local_size + row


def rows_by_class(records: Records, rows: np.ndarray) -> list[np.ndarray]:
    classes = [rows[records.labels[rows] == label] for label in (REAL, FAKE)]
    for name, members in zip(LABELS, classes, strict=True):
        if not len(members):
            raise UserError(f"The {records.split} split has no {name} faces. See {records.folder / 'coverage.csv'}.")
    return classes


def training_batches(
    records: Records, classes: list[np.ndarray], seed: int, batching: Batching, stop: int, start: int = 0
) -> Batches:
    """Real and fake in turn. Each class is shuffled anew whenever it runs out."""
    order = grain.MapDataset.mix(
        [grain.MapDataset.source(rows).seed(seed + label).shuffle().repeat() for label, rows in enumerate(classes)]
    )
    examples = batching.positions(start, stop).map(order.__getitem__).map(functools.partial(_read, records.source))
    return _prefetch(examples.batch(batching.local_size))


def evaluation_batches(records: Records, rows: np.ndarray, batching: Batching) -> Batches:
    """`rows` in order. The last is repeated to fill the final batch."""
    positions = batching.positions(0, -(-len(rows) // batching.size))
    examples = positions.map(lambda position: _read(records.source, rows[min(position, len(rows) - 1)]))
    return _prefetch(examples.batch(batching.local_size))


def _read(source: Any, row: int) -> dict[str, np.ndarray]:
    example = source[int(row)]
    return {"image": example["image"], "label": np.int32(example["label"])}


def _prefetch(batches: grain.MapDataset[Any]) -> grain.DatasetIterator[Any]:
    # Threads are enough: reading and PNG decoding both release the GIL.
    threads = min(os.cpu_count() or 1, 2 * PREFETCH)
    return iter(batches.to_iter_dataset(grain.ReadOptions(threads, max(PREFETCH, threads))))
