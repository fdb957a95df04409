"""A CSV file of videos or images: `path` and `label`, and optionally `split`, `method`, `video` and `group`."""

import collections
import dataclasses
import os
from pathlib import Path

from relafjax.data import layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import FAKE, REAL, SPLIT_NAMES, Clip
from relafjax.data.naming import join_fakes_to_sources, name_by_path
from relafjax.errors import UserError
from relafjax.media.suffixes import IMAGE_SUFFIXES
from relafjax.system import tables

LABELS = {"real": REAL, "0": REAL, "0.0": REAL, "fake": FAKE, "1": FAKE, "1.0": FAKE}
ALIASES = dict.fromkeys(("file", "filename", "file name", "filepath", "file path", "file_path"), "path")

Row = tuple[int, Clip]


class Manifest(ClipBuilder):
    """Rows of images with the same `method` and `video` are one clip's frames, and so is a folder of images."""

    name = "manifest"
    CONFIGS = ("", "crops")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "A manifest is a CSV file with the columns path and label."

    @property
    def file(self) -> Path:
        return self.source / "manifest.csv" if self.source.is_dir() else self.source

    def list_clips(self) -> list[Clip]:
        table = list(tables.read(self.file, ("path", "label"), ALIASES))
        spell = layout.Speller()
        paths = [spell(self._path(number, cells["path"])) for number, cells in table]
        root = Path(os.path.commonpath([path.parent for path in paths] or [Path()]))
        spellings: dict[str, str] = {}
        rows = []
        for (number, cells), path in zip(table, paths, strict=True):
            method = cells.get("method", "")
            cells["method"] = spellings.setdefault(method.lower(), method)
            rows.append((number, self._clip(number, cells, path, path.relative_to(root))))

        if len({bool(clip.split) for _, clip in rows}) > 1:
            raise self._error(next(n for n, clip in rows if not clip.split), "it has no split, though other rows do")
        has_groups = any(cells.get("group") for _, cells in table)
        for same in ("path", "key", "group") if has_groups else ("path", "key"):
            self._check_agreement(rows, same)
        by_key = collections.defaultdict(list)
        for number, clip in {clip.path: (number, clip) for number, clip in rows}.values():
            by_key[clip.key].append((number, clip))
        clips = [self._merge(members) for members in by_key.values()]
        if not any(cells.get("video") for _, cells in table):
            named = name_by_path(clips)
            clips = (
                [dataclasses.replace(c, video=n.video) for c, n in zip(clips, named, strict=True)]
                if has_groups
                else named
            )
        return clips if has_groups else join_fakes_to_sources(clips)

    def _path(self, number: int, text: str) -> Path:
        if not text or "\0" in text:
            raise self._error(number, "it has no path")
        return Path(os.path.normpath(self.file.parent / Path(text.replace("\\", "/")).expanduser()))

    def _clip(self, number: int, cells: dict[str, str], path: Path, relative: Path) -> Clip:
        label, split = cells["label"].lower(), cells.get("split", "").lower()
        if label not in LABELS:
            raise self._error(number, f"the label {cells['label']!r} is none of real, fake, 0 (real) and 1 (fake)")
        if split and split not in SPLIT_NAMES:
            raise self._error(number, f"the split {cells['split']!r} is none of train, val and test")
        video = cells.get("video") or relative.as_posix()
        group = cells.get("group") or cells.get("video") or path.stem
        frames = layout.frames_in(path) if path.is_dir() else ()
        return Clip(path, LABELS[label], SPLIT_NAMES.get(split, ""), cells["method"], video, group, frames)

    def _check_agreement(self, rows: list[Row], same: str) -> None:
        first: dict[object, Row] = {}
        for number, clip in rows:
            value = getattr(clip, same)
            earlier_number, earlier = first.setdefault(value, (number, clip))
            if clip.split != earlier.split:
                raise self._error(
                    number, f"{value} is in {clip.split} here, and in {earlier.split} in row {earlier_number}"
                )
            if same != "group" and clip.label != earlier.label:
                raise self._error(number, f"{value} has the other label in row {earlier_number}")

    def _merge(self, members: list[Row]) -> Clip:
        (first_number, first), *others = members
        if not others:
            return first
        if any(clip.path.suffix.lower() not in IMAGE_SUFFIXES for _, clip in members):
            raise self._error(others[0][0], f"another file is named {first.key} in row {first_number}")
        return dataclasses.replace(
            first, path=first.path.parent, frames=layout.in_frame_order(c.path for _, c in members)
        )

    def _error(self, number: int, problem: str) -> UserError:
        return UserError(f"{self.file}, row {number}: {problem}.")
