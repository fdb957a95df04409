"""Reads records from ArrayRecord shards as ranges of bytes, many at once, and leaves no shard open.

ArrayRecord's own reader holds a file open for each shard, or in a bucket a client with its connections, and one set of
records has up to 512 shards. This reads only what we write: one uncompressed record in each Riegeli chunk.
"""

import functools
import os
import resource
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorstore as ts
from google.protobuf import empty_pb2, message, unknown_fields

from relafjax.errors import first_line
from relafjax.system import storage

REQUESTS = 384  # to a bucket at once. At 50 ms each, that is 7,680 a second.
FILES = 16  # read from a disk at once
BLOCK, BLOCK_HEADER = 2**16, 24  # A header interrupts the file at the start of each block.
CHUNK_HEADER = struct.Struct("<8xQ16xQ")  # the sizes of the chunk's data, and of the records with which that ends
POSTSCRIPT = 256  # bytes, at most

Span = tuple[int, int, int]  # a shard, and the start and stop of some of its bytes


class ShardFile(NamedTuple):
    path: str
    size: int

    def damaged(self) -> OSError:
        return OSError(f"{self.path} is damaged. Delete it, and copy or prepare it again.")


class Shards:
    """Shards on a disk or in a bucket. Any thread may read them."""

    def __init__(self, files: Sequence[ShardFile]) -> None:
        self._files, self._addresses = files, [_address(file.path) for file in files]
        self._starts: dict[int, np.ndarray] = {}  # of each shard's records, and then of its footer
        self._lock = threading.Lock()

    def read(self, places: Sequence[Sequence[int]]) -> list[memoryview]:
        """The record at each (shard, position)."""
        with self._lock:
            self._read_footers(list({shard for shard, _ in places} - self._starts.keys()))
        starts = self._starts
        return self._chunks([(shard, starts[shard].item(at), starts[shard].item(at + 1)) for shard, at in places])

    def _read_footers(self, shards: list[int]) -> None:
        """A postscript in the last block says where the footer is, and the footer where each record is."""
        last_blocks = {shard: self._files[shard].size - BLOCK for shard in shards}
        postscripts = self._offsets([(shard, start, start + POSTSCRIPT) for shard, start in last_blocks.items()])
        footers = [(shard, offsets[0], last_blocks[shard]) for shard, offsets in zip(shards, postscripts, strict=True)]
        for (shard, start, _), offsets in zip(footers, self._offsets(footers), strict=True):
            self._starts[shard] = np.array([*offsets, start])

    def _offsets(self, spans: list[Span]) -> Iterator[list[int]]:
        """In a postscript's messages, and in a footer's, a number in field 1 is a chunk's place in the file."""
        for (shard, *_), messages in zip(spans, self._chunks(spans), strict=True):
            try:
                fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(messages))
            except message.DecodeError as error:
                raise self._files[shard].damaged() from error
            if not (offsets := [field.data for field in fields if field.field_number == 1 and field.wire_type == 0]):
                raise self._files[shard].damaged()
            yield offsets

    def _chunks(self, spans: list[Span]) -> list[memoryview]:
        """The records of the chunk that starts each span."""
        reads = []
        for shard, start, stop in spans:
            if not 0 <= start < stop <= self._files[shard].size:
                raise self._files[shard].damaged()
            store, key = self._addresses[shard]
            reads.append(store.read(key, byte_range=slice(start, stop)))
        return [_records(read, start, self._files[shard]) for read, (shard, start, _) in zip(reads, spans, strict=True)]


def _records(read: ts.Future, start: int, file: ShardFile) -> memoryview:
    try:
        result = read.result()
    except ValueError as error:
        raise OSError(f"Could not read {file.path}: {first_line(error)}") from error
    if result.state != "value":
        raise FileNotFoundError(f"{file.path} is gone.")
    view, first = memoryview(result.value), -start % BLOCK
    chunk = b"".join([view[:first], *(view[at + BLOCK_HEADER : at + BLOCK] for at in range(first, len(view), BLOCK))])
    size, records = CHUNK_HEADER.unpack_from(chunk.ljust(CHUNK_HEADER.size))
    if not records < size <= len(chunk) - CHUNK_HEADER.size:
        raise file.damaged()
    return memoryview(chunk)[CHUNK_HEADER.size + size - records : CHUNK_HEADER.size + size]


def _address(path: str) -> tuple[ts.KvStore, bytes]:
    scheme, _, host, key = (path if storage.is_remote(path) else f"file://{storage.absolute(path)}").split("/", 3)
    return _store(f"{scheme}//{host}/"), os.fsencode(key)


@functools.cache
def _store(root: str) -> ts.KvStore:
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # Each request takes one.
    requests = REQUESTS if open_files == resource.RLIM_INFINITY else min(REQUESTS, open_files // 3)
    limits = {"gcs_request_concurrency": {"limit": requests}, "file_io_concurrency": {"limit": FILES}}
    return ts.KvStore.open(root, context=ts.Context(limits)).result()
