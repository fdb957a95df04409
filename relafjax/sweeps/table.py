"""What a sweep file describes: a table whose every cell names a run, a test set and a metric."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Protocol

from ml_collections import ConfigDict


class Configure(Protocol):
    def __call__(self, config: str, fixed: Mapping[str, Any] | None = None) -> ConfigDict:
        """The named config with the user's overrides, and with `fixed`, which the user may not override."""


@dataclasses.dataclass(frozen=True)
class Cell:
    """A frame-level figure.

    Attributes:
        test: The test set. Default: the training set's own test split.
        methods: If given, the figure is the mean over these methods, each against the real clips.
        published: The figure in the source, in percent.
    """

    config: ConfigDict
    test: str = ""
    metric: str = "auc"
    methods: tuple[str, ...] = ()
    published: float | None = None

    @property
    def test_set(self) -> str:
        return self.test or self.config.data.train


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    rows: dict[str, dict[str, Cell]]  # by the row's name, then the column's
    notes: tuple[str, ...] = ()
    mean: bool = False  # adds a column with each row's mean


def acc_and_auc(config: ConfigDict, published: tuple[float, float] | None) -> dict[str, Cell]:
    acc, auc = published or (None, None)
    return {"ACC": Cell(config, metric="acc", published=acc), "AUC": Cell(config, published=auc)}
