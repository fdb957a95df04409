"""What records are made from: labelled footage. A dataset's `Clip` is that, and more."""

from collections.abc import Collection
from pathlib import Path
from typing import Protocol

REAL, FAKE = 0, 1
LABELS = ("real", "fake")


class Source(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def label(self) -> int: ...
    @property
    def method(self) -> str: ...
    @property
    def group(self) -> str: ...
    @property
    def files(self) -> tuple[Path, ...]: ...
    @property
    def guide(self) -> Path | None:
        """A video that is bright on the person to crop."""


def is_selected(label: int, method: str, methods: Collection[str]) -> bool:
    """Real clips always are; fakes, if made by one of `methods`, or if none is named."""
    return not methods or label == REAL or method in methods
