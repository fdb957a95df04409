"""Folders named `real` and `fake`, with or without `train`, `val` and `test` above or below them."""

import collections
from collections.abc import Iterator
from pathlib import Path

from relafjax.data import layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import FAKE, LABELS, REAL, SPLIT_NAMES, Clip
from relafjax.data.naming import join_fakes_to_sources, name_by_path
from relafjax.errors import UserError
from relafjax.media.suffixes import IMAGE_SUFFIXES, find_media


class Folder(ClipBuilder):
    """Each file is a clip, except that in `folder/crops` a subfolder of images holds one video's frames."""

    name = "folder"
    CONFIGS = ("", "crops")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put the files in folders named real and fake."

    def list_clips(self) -> list[Clip]:
        files = list(self._files())
        if len({bool(split) for _, _, split, _ in files}) > 1:
            stray = next(path for path, _, split, _ in files if not split)
            raise UserError(f"{stray} is in no train, val or test folder, though other files are. Move it into one.")
        real_depth = max((len(parts) for _, label, _, parts in files if label == REAL), default=1)

        members = collections.defaultdict(list)
        for path, label, split, parts in files:
            is_image = path.suffix.lower() in IMAGE_SUFFIXES
            # A fake's first subfolder names its method, unless real images lie as deep: then it names a video.
            method = parts[0] if label == FAKE and len(parts) > (real_depth if is_image else 1) else ""
            parts = parts[bool(method) :]
            is_frame = self.ready_made and is_image and len(parts) > 1
            members[label, split, method, Path(split, *parts[: len(parts) - is_frame]).as_posix(), is_frame].append(
                path
            )
        clips = [
            Clip(paths[0].parent, label, split, method, video, frames=layout.in_frame_order(paths))
            if is_frame
            else Clip(paths[0], label, split, method, video)
            for (label, split, method, video, is_frame), paths in members.items()
        ]
        return join_fakes_to_sources(name_by_path(clips))

    def _files(self) -> Iterator[tuple[Path, int, str, tuple[str, ...]]]:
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
                yield path, labels[0], "".join(splits), parts[1 + len(splits) :]
            else:
                unlabelled += 1
        if unlabelled:
            self.notes.append(f"{unlabelled:,} files are outside the real and fake folders, and are left out.")
