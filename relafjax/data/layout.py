"""Helpers for builders, to find things in a download however its owner has arranged it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from relafjax.errors import UserError
from relafjax.media.decode import frame_number
from relafjax.media.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_media


def find(root: Path, *candidates: str) -> Path | None:
    """The first of these relative paths that exists, in any letter case."""
    for candidate in candidates:
        path: Path | None = root
        for part in Path(candidate).parts:
            if path is None or not path.is_dir():
                path = None
            elif (path / part).exists():
                path /= part
            else:
                path = next((child for child in sorted(path.iterdir()) if child.name.lower() == part.lower()), None)
        if path is not None and path.exists():
            return path
    return None


def videos(folder: Path | None) -> dict[str, Path]:
    """The videos at any depth in a folder, by stem. Mask videos are left out."""
    if folder is None:
        return {}
    paths = find_media(folder, VIDEO_SUFFIXES)
    return {path.stem: path for path in paths if "masks" not in path.parts[len(folder.parts) :]}


def in_frame_order(paths: Iterable[Path]) -> tuple[Path, ...]:
    """By number, so that 1000.png follows 999.png."""
    return tuple(sorted(set(paths), key=lambda path: (frame_number(path) or 0, path)))


def frames_in(folder: Path) -> tuple[Path, ...]:
    return in_frame_order(find_media(folder, IMAGE_SUFFIXES))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
