"""Which of a user's files come from one source. Their names propose, and their looks decide.

Each word of the file names is left out in turn. If the images that then have one name look alike, that word only
counted frames or faces, and stays out.
"""

import collections
import dataclasses
import functools
import itertools
import random
import statistics
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from relafjax.data.clips import REAL, Clip
from relafjax.data.words import telling, words
from relafjax.media import thumbnails
from relafjax.media.suffixes import is_image

# As shares of the usual distance between two of the images. Between the two, the other proposals of its kind decide.
ALIKE, UNLIKE = 0.6, 0.85
SURELY_ALIKE = 8  # whatever the usual distance is
LOOKED_AT = 5  # images of one proposal
JUDGED_ALONE, LARGE = 60, 50  # So many proposals of a kind are looked at, and every one with more images than this.
MOST_WORDS = 8  # of a name, counted from its end

Proposal = list[list[Path]]  # groups that may be one
Key = tuple[Path, tuple[str, ...]]  # a group's folder, and its name's words from the end; those left out are empty


class Source(NamedTuple):
    """Where a file comes from."""

    name: str
    folder: Path | None = None  # if all files under this one come from it


class Judge:
    """Looks at a few images of each proposal. The same files always get the same verdicts."""

    def __init__(self, images: Sequence[Path]) -> None:
        self._images, self._thumbnail = images, functools.cache(thumbnails.of_file)

    def verdicts(self, proposals: Sequence[Proposal]) -> list[bool]:
        """For proposals of one kind, whether each one's groups are of one source."""
        looked_at = set(random.Random(0).sample(range(len(proposals)), min(len(proposals), JUDGED_ALONE)))
        spreads = [
            self._spread(groups, LOOKED_AT) if index in looked_at or sum(map(len, groups)) > LARGE else None
            for index, groups in enumerate(proposals)
        ]
        known = [spread for spread in spreads if spread is not None]
        if not known:
            return [False] * len(proposals)
        alike, unlike = (max(SURELY_ALIKE, share * self._usual) for share in (ALIKE, UNLIKE))
        most = statistics.median(known) < alike
        return [most if spread is None or alike <= spread <= unlike else spread < alike for spread in spreads]

    @functools.cached_property
    def _usual(self) -> float:
        return self._spread([[image] for image in self._images], 48) or 0

    def _spread(self, groups: Proposal, count: int) -> float | None:
        """The median distance between images of different groups. None if fewer than two can be read."""
        chosen = random.Random(0).sample(groups, min(count, len(groups)))
        looks = [look for group in chosen if (look := self._thumbnail(group[len(group) // 2])) is not None]
        if len(looks) < 2:
            return None
        return float(np.median(thumbnails.distances(np.stack(looks), np.stack(looks))[np.triu_indices(len(looks), 1)]))


def find_sources(files: Mapping[Path, int], all_frames: bool = False) -> dict[Path, Source]:
    """`files` gives the depth of each: how many folders above it are the user's own, and could name a video.

    With `all_frames`, each such folder is known to hold one video's frames.
    """
    by_folder, images = collections.defaultdict(list), collections.defaultdict(list)
    for file in sorted(files, key=str):
        by_folder[file.parent].append(file)
        if is_image(file):
            images[file.parent].append(file)
    judge = Judge(list(itertools.chain.from_iterable(images.values())))
    depths = {folder: files[members[0]] for folder, members in by_folder.items()}
    subfolders = {folder: members for folder, members in by_folder.items() if depths[folder]}
    whole = subfolders.keys() & images.keys() if all_frames else _folders_that_repeat_names(subfolders)

    sources = {file: Source(file.stem) for file in files if not is_image(file)}
    for folder, groups in _group_by_name({f: images[f] for f in images if f not in whole}, depths, judge):
        if len(groups) == 1 and depths[folder] and len(groups[0]) > 1:
            whole.add(folder)
        else:
            for group in groups:
                sources.update(dict.fromkeys(group, Source(_shared_name(group))))

    # A video's folder may have a subfolder for each face or shot.
    by_parent = collections.defaultdict(list)
    for folder in sorted(whole):
        by_parent[folder.parent if depths[folder] > 1 else folder].append(folder)
    parents = [parent for parent, folders in by_parent.items() if len(folders) > 1]
    verdicts = judge.verdicts([[by_folder[folder] for folder in by_parent[parent]] for parent in parents])
    joined = set(itertools.compress(parents, verdicts))
    uses = collections.Counter(folder.name for folder in whole)
    for folder in whole:
        # A name such as `face0`, which more videos have than this one has subfolders, names none of them.
        only_counts = depths[folder] > 1 and uses[folder.name] > max(4, len(by_parent[folder.parent]))
        top = folder.parent if folder.parent in joined or only_counts else folder
        name = next((part.name for part in (top, *top.parents) if telling(words(part.name))), top.name)
        sources.update(dict.fromkeys(by_folder[folder], Source(name, top)))
    return sources


def join_fakes_to_sources(clips: Iterable[Clip]) -> list[Clip]:
    """Puts a fake with the real clip whose name it contains: `000_003` with `000`, `id0_id7_01` with `id0_01`."""
    clips = list(clips)
    reals = {
        telling(words(group)): group for group in sorted({c.group for c in clips if c.label == REAL}, reverse=True)
    }
    lengths = sorted(set(map(len, reals)) - {0}, reverse=True)

    @functools.lru_cache(2**12)
    def source(group: str) -> str:
        parts = telling(words(group))
        for length in lengths:
            # One word could match by chance, so it must come first, unless there is only one other.
            anywhere = len(parts) <= (MOST_WORDS if length > 1 else 2)
            for candidate in itertools.combinations(parts, length) if anywhere else [parts[:length]]:
                if candidate in reals:
                    return reals[candidate]
        return group

    def joined(clip: Clip) -> Clip:
        group = clip.group if clip.label == REAL else source(clip.group)
        return clip if group == clip.group else dataclasses.replace(clip, group=group)

    return list(map(joined, clips))


def shorten_names(clips: Iterable[Clip]) -> list[Clip]:
    """Shortens each `video`, a relative path, to its stem where that is unique."""
    clips = list(clips)
    stems = [clip.video.rpartition("/")[2] for clip in clips]
    stems = [stem if clip.frames else stem.rpartition(".")[0] or stem for clip, stem in zip(clips, stems, strict=True)]
    uses = collections.Counter(zip((clip.method for clip in clips), stems, strict=True))
    return [
        dataclasses.replace(clip, video=stem) if uses[clip.method, stem] == 1 else clip
        for clip, stem in zip(clips, stems, strict=True)
    ]


def _folders_that_repeat_names(by_folder: Mapping[Path, list[Path]]) -> set[Path]:
    """Where more folders have a `000.png` than a folder has files, the folders are what tell videos apart."""
    uses = collections.Counter(image.name for members in by_folder.values() for image in members)
    return {
        folder
        for folder, members in by_folder.items()
        if statistics.median(uses[image.name] for image in members) > max(4, len(members))
    }


def _group_by_name(
    by_folder: Mapping[Path, list[Path]], depths: Mapping[Path, int], judge: Judge
) -> Iterator[tuple[Path, list[list[Path]]]]:
    groups: dict[Key, list[Path]] = collections.defaultdict(list)
    for folder, members in by_folder.items():
        for image in members:
            groups[folder, tuple(reversed(words(image.stem)))].append(image)

    for place in range(min(MOST_WORDS, max((len(parts) for _, parts in groups), default=0))):
        proposals: dict[Key, list[Key]] = collections.defaultdict(list)
        for folder, parts in groups:
            shorter = (*parts[:place], "", *parts[place + 1 :]) if place < len(parts) else parts
            proposals[folder, shorter].append((folder, parts))
        kinds: dict[Hashable, list[Key]] = collections.defaultdict(list)
        for key, keys in proposals.items():
            if len(keys) > 1 and not _counts_frames(key[1], place, depths[key[0]]):
                kinds[depths[key[0]], len(key[1])].append(key)
        refused = {
            key
            for keys in kinds.values()
            for key, alike in zip(
                keys, judge.verdicts([[groups[k] for k in proposals[key]] for key in keys]), strict=True
            )
            if not alike
        }
        merged: dict[Key, list[Path]] = {}
        for key, keys in proposals.items():
            for member in keys:
                merged.setdefault(member if key in refused else key, []).extend(groups[member])
        groups = merged

    found = collections.defaultdict(list)
    for (folder, _), group in groups.items():
        found[folder].append(group)
    yield from found.items()


def _counts_frames(parts: tuple[str, ...], place: int, depth: int) -> bool:
    """Whether the name says so itself, and something else is left to name the video."""
    before = parts[place + 1 : place + 2]
    says_so = before == ("frame",) or (before == ("face",) and "frame" in parts)
    return says_so and bool(depth or any(telling(list(parts))))


def _shared_name(group: list[Path]) -> str:
    """The words that all of these files have, in place."""
    if len(group) == 1:
        return group[0].stem
    columns = zip(*(reversed(words(image.stem)) for image in group), strict=False)
    shared = [column[0] for column in columns if len(set(column)) == 1]
    return "_".join(telling(shared[::-1])) or group[0].stem
