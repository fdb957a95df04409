"""Files known by their content, whatever they are called and wherever they lie."""

import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from relafjax.media.suffixes import VIDEO_SUFFIXES
from relafjax.system.progress import progress_bar
from relafjax.system.threads import map_ahead

PIECES, PIECE = 16, 2**14  # of a video. Any change to compressed footage moves all that follows it, and so its size.
THREADS, FILES_AT_ONCE = 8, 256
NONE = 0  # for a file that is empty or cannot be read

Identity = dict[str, str]  # of a dataset, by its listing


def of_file(path: Path) -> int:
    """64 bits. Models store these, so how they are computed is part of the format."""
    try:
        status = os.stat(path)  # noqa: PTH116
        return _digest(os.fspath(path), status.st_size, status.st_mtime_ns) if status.st_size else NONE
    except (OSError, UnicodeError):
        return NONE


def of_files(paths: Sequence[Path]) -> np.ndarray:
    parts = (paths[start : start + FILES_AT_ONCE] for start in range(0, len(paths), FILES_AT_ONCE))
    digests: list[int] = []
    with progress_bar("Checking for copies", len(paths), "file", leave=False) as bar:
        for part in map_ahead(lambda part: list(map(of_file, part)), parts, THREADS):
            digests += part
            bar.update(len(part))
    return np.array(digests, np.uint64)


@functools.cache
def _digest(path: str, size: int, modified: int) -> int:
    digest = hashlib.sha256(str(size).encode())
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        if size > PIECES * PIECE and os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES:  # noqa: PTH122
            for index in range(PIECES):
                file.seek(index * (size - PIECE) // (PIECES - 1))
                digest.update(file.read(PIECE))
        else:
            while block := file.read(min(size, 2**20)):
                digest.update(block)
    return int.from_bytes(digest.digest()[:8])


@dataclasses.dataclass(frozen=True)
class Seen:
    """What a model has been trained or validated on.

    Attributes:
        files: Their digests, sorted.
        is_complete: False if some of its training left no digests.
    """

    datasets: Sequence[Identity] = ()
    files: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    is_complete: bool = True

    def including(self, dataset: Identity, paths: Iterable[Path]) -> Self:
        files = np.union1d(self.files, of_files(list(paths)))
        return dataclasses.replace(self, datasets=[*self.datasets, dataset], files=files[files != NONE])

    def holds_any(self, groups: Sequence[Sequence[Path]]) -> np.ndarray:
        """For each of these, whether one of its files has been seen."""
        if not len(self.files):
            return np.zeros(len(groups), bool)
        seen = np.isin(of_files(list(itertools.chain.from_iterable(groups))), self.files)
        return np.bincount(np.repeat(np.arange(len(groups)), list(map(len, groups))), seen, len(groups)) > 0
