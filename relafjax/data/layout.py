"""Helpers for builders, to find things in a download however its owner has arranged it."""

import json
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from relafjax.errors import UserError
from relafjax.media.images import frame_number
from relafjax.media.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_media


class Speller:
    """Spells a path as it is on disk, whatever its letter case, and however its accents are encoded."""

    def __init__(self) -> None:
        self._children: dict[Path, dict[str, Path]] = {}

    def __call__(self, path: Path) -> Path:
        if path.exists() or path.parent == path:
            return path
        parent = self(path.parent)
        if (parent / path.name).exists() or not parent.is_dir():
            return parent / path.name
        if parent not in self._children:
            self._children[parent] = {_folded(child.name): child for child in sorted(parent.iterdir())}
        return self._children[parent].get(_folded(path.name), parent / path.name)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def find(root: Path, *candidates: str) -> Path | None:
    """The first of these relative paths that exists, in any letter case."""
    return next(filter(Path.exists, map(Speller(), (root / candidate for candidate in candidates))), None)


def videos(folder: Path | None) -> dict[str, Path]:
    """The videos at any depth in a folder, by stem. Mask videos are left out."""
    if folder is None:
        return {}
    folder = find(folder, "videos") or folder  # Beside it there may be millions of extracted frames.
    paths = find_media(folder, VIDEO_SUFFIXES)
    return {path.stem: path for path in paths if "masks" not in path.parts[len(folder.parts) :]}


def in_frame_order(paths: Iterable[Path]) -> tuple[Path, ...]:
    """By number, so that 1000.png follows 999.png."""
    return tuple(sorted(set(paths), key=lambda path: (frame_number(path) or 0, path)))


def frames_in(folder: Path) -> tuple[Path, ...]:
    return in_frame_order(find_media(folder, IMAGE_SUFFIXES))


def read_entries(path: Path) -> dict[str, dict[str, Any]]:
    """A JSON object of objects."""
    entries = read_json(path)
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise UserError(f"{path} is not in the dataset's format: a JSON object with one object for each name.")
    return entries


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
