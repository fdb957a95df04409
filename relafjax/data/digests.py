"""What a model has seen, by the digests of the files."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from relafjax.records.files import NONE

Identity = dict[str, str]  # of a dataset, by its listing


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

    def including(self, dataset: Identity, digests: Iterable[int]) -> Self:
        files = np.union1d(self.files, np.fromiter(digests, np.uint64))
        return dataclasses.replace(self, datasets=[*self.datasets, dataset], files=files[files != NONE])

    def holds(self, digests: Iterable[int]) -> np.ndarray:
        return np.isin(np.fromiter(digests, np.uint64), self.files)
