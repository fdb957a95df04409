"""Names and groups for users' own files, which have only their paths to go by."""

import collections
import dataclasses
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from relafjax.data.clips import LABELS, REAL, SPLIT_NAMES, Clip


def name_by_path(clips: Iterable[Clip]) -> list[Clip]:
    """Shortens each `video`, a relative path, to its stem where that is unique, and guesses its group.

    Where stems repeat, as in `a/000.png` and `b/000.png`, the folder is what tells videos apart, and is the group.
    """
    clips = list(clips)

    def stem(clip: Clip) -> str:
        return PurePosixPath(clip.video).name if clip.frames else PurePosixPath(clip.video).stem

    uses = collections.Counter((clip.method, stem(clip)) for clip in clips)
    framed = {clip.path.parent for clip in clips if uses[clip.method, stem(clip)] > 1}
    named = []
    for clip in clips:
        folder = clip.path.parent
        by_folder = folder in framed and folder.name.lower() not in (*LABELS, *SPLIT_NAMES, clip.method.lower())
        group = folder.name if by_folder else re.sub(r"(?<=\w)[_-]frame[_-]?\d+$", "", stem(clip))
        video = stem(clip) if uses[clip.method, stem(clip)] == 1 else clip.video
        named.append(dataclasses.replace(clip, video=video, group=group))
    return named


def join_fakes_to_sources(clips: Iterable[Clip]) -> list[Clip]:
    """Puts a fake whose group is `000_003` in the group of a real clip `000`, as most datasets name them."""
    clips = list(clips)
    reals = {clip.group for clip in clips if clip.label == REAL}

    def source(group: str) -> str:
        prefixes = (group[:end] for end in range(len(group), 0, -1) if group[end : end + 1] in ("", "_", "-"))
        return next((prefix for prefix in prefixes if prefix in reals), group)

    return [dataclasses.replace(clip, group=source(clip.group)) for clip in clips]
