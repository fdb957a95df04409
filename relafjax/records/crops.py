"""A set of crops to read by row, as grain's data sources are."""

import abc
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from google.protobuf import message
from tensorflow_datasets.proto import tf_example_pb2

from relafjax.records import ranges
from relafjax.system import storage

Example = dict[str, Any]  # with the keys of `reading.FEATURES`


class Crops(abc.ABC):
    """`ahead` is how many to ask for before they are needed, from any threads, to hide the wait for them."""

    ahead = 0

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitems__(self, rows: Sequence[int]) -> list[Example]: ...

    def __getitem__(self, row: int) -> Example:
        return self.__getitems__([row])[0]


class StoredCrops(Crops):
    """`places` is [rows, 2]: each one's shard, and its position there."""

    def __init__(self, files: Sequence[ranges.ShardFile], places: np.ndarray) -> None:
        self._files, self._shards, self._places = files, ranges.Shards(files), places
        if any(storage.is_remote(file.path) for file in files):
            self.ahead = 2 * ranges.REQUESTS  # Half are being decoded.

    def __len__(self) -> int:
        return len(self._places)

    def __getitems__(self, rows: Sequence[int]) -> list[Example]:
        places = self._places[list(rows)].tolist()
        records = self._shards.read(places)[::-1]
        return [self._decode(records.pop(), shard) for shard, _ in places]

    def _decode(self, record: memoryview, shard: int) -> Example:
        """Not by TFDS, whose decoder keeps other threads waiting for longer. A PNG has checksums of its own."""
        try:
            fields = tf_example_pb2.Example.FromString(record).features.feature
            example = {
                "image": cv2.imdecode(
                    np.frombuffer(fields["image"].bytes_list.value[0], np.uint8), cv2.IMREAD_COLOR_RGB
                ),
                "landmarks": np.array(fields["landmarks"].float_list.value, np.float32).reshape(5, 2),
                **{name: fields[name].int64_list.value[0] for name in ("label", "frame")},
                **{name: fields[name].bytes_list.value[0] for name in ("video", "method")},
            }
        except (message.DecodeError, IndexError, ValueError, cv2.error) as error:
            raise self._files[shard].damaged() from error
        if example["image"] is None:
            raise self._files[shard].damaged()
        return example
