"""Folders named `real` and `fake`, with or without `train`, `val` and `test` above or below them."""

import collections
from collections.abc import Iterator
from pathlib import Path

from relafjax.data import layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import LABELS, SPLIT_NAMES, Clip
from relafjax.data.naming import join_fakes_to_sources, name_by_path
from relafjax.errors import UserError
from relafjax.media.suffixes import IMAGE_SUFFIXES, find_media


class Folder(ClipBuilder):
    """Each file is a clip, except that in `folder/crops` a subfolder of images holds one video's frames."""

    name = "folder"
    CONFIGS = ("", "crops")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put the files in folders named real and fake."

    def list_clips(self) -> list[Clip]:
        members = collections.defaultdict(list)
        for path, label, split, inner in self._files():
            is_frame = self.ready_made and len(inner.parts) > 1 and path.suffix.lower() in IMAGE_SUFFIXES
            members[label, split, inner.parent if is_frame else inner, is_frame].append(path)
        if len({bool(split) for _, split, *_ in members}) > 1:
            stray = next(paths[0] for (_, split, *_), paths in members.items() if not split)
            raise UserError(f"{stray} is in no train, val or test folder, though other files are. Move it into one.")

        clips = []
        for (label, split, inner, is_frames), paths in members.items():
            path = paths[0].parent if is_frames else paths[0]
            # fake/METHOD/clip.mp4 names its method; a real clip's subfolders are only its owner's filing.
            method = inner.parts[0] if label and len(inner.parts) > 1 else ""
            video = Path(split, *inner.parts[bool(method) :]).as_posix()
            frames = layout.in_frame_order(paths) if is_frames else ()
            clips.append(Clip(path, label, split, method, video, frames=frames))
        return join_fakes_to_sources(name_by_path(clips))

    def _files(self) -> Iterator[tuple[Path, int, str, Path]]:
        """Each file, with its label, its split, and its path below the folders that name them."""
        unlabelled = 0
        for path in find_media(self.source):
            parts = path.relative_to(self.source).parts
            top = [part.lower() for part in parts[:-1][:2]]
            labels = [LABELS.index(part) for part in top if part in LABELS]
            splits = [SPLIT_NAMES[part] for part in top if part in SPLIT_NAMES]
            if len(set(labels)) > 1:
                raise UserError(f"{path} is under both real and fake.")
            if labels and top[0] in (*LABELS, *SPLIT_NAMES):
                yield path, labels[0], "".join(splits), Path(*parts[1 + len(splits) :])
            else:
                unlabelled += 1
        if unlabelled:
            self.notes.append(f"{unlabelled:,} files are outside the real and fake folders, and are left out.")
