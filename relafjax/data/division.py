"""Divides a user's clips among the splits, so that copies stay together and new files move no others."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph

from relafjax.data.clips import FAKE, REAL, Clip
from relafjax.records import files
from relafjax.system import storage


def divide_by_content(clips: Sequence[Clip], shares: Mapping[str, float], by: Callable[[Clip], str]) -> list[Clip]:
    """Each group falls in a named split with that split's share as its chance, and otherwise in `train`.

    The draw is the digest of the group's first file, a real one if it has any, so it owes nothing to other groups.
    Only a split that would lack a class takes a group from `train`.
    """
    members = collections.defaultdict(list)
    for clip in clips:
        members[by(clip)].append(clip)
    names = sorted(members)
    firsts = files.digests([min(members[name], key=lambda c: (c.label, c.files[0])).files[0] for name in names])
    draws = [(first or int(storage.digest(name), 16)) / 2**64 for first, name in zip(firsts, names, strict=True)]

    families = collections.defaultdict(list)  # groups that share a file
    for index, family in enumerate(_linked_by_copies([members[name] for name in names])):
        families[family].append(index)
    ranked = sorted(families.values(), key=lambda family: max(draws[index] for index in family))
    choices, edges = [*shares, "train"], np.cumsum(list(shares.values()))
    splits = [choices[place] for place in np.searchsorted(edges, [max(draws[k] for k in family) for family in ranked])]

    labels = [{clip.label for index in family for clip in members[names[index]]} for family in ranked]
    for split, label in ((split, label) for split in shares for label in (REAL, FAKE)):
        having = [k for k, found in enumerate(labels) if label in found]
        spare = [k for k in having if splits[k] == "train"]
        if len(spare) > 1 and not any(splits[k] == split for k in having):
            splits[spare[0]] = split
    return [
        dataclasses.replace(clip, split=split, group=names[family[0]] if len(family) > 1 else clip.group)
        for family, split in zip(ranked, splits, strict=True)
        for index in family
        for clip in members[names[index]]
    ]


def _linked_by_copies(groups: Sequence[Sequence[Clip]]) -> np.ndarray:
    """A number for each group, which those that share a file have in common. Only files of equal size are read."""
    by_size = collections.defaultdict(list)
    for index, clips in enumerate(groups):
        for path in (path for clip in clips for path in clip.files):
            with contextlib.suppress(OSError, UnicodeError):
                by_size[path.stat().st_size].append((index, path))
    suspects = [entry for entries in by_size.values() if len(entries) > 1 for entry in entries]
    owners = np.array([index for index, _ in suspects], int)
    found = np.array(files.digests([path for _, path in suspects]), np.uint64)
    owners, found = owners[found != files.NONE], found[found != files.NONE]
    _, first, place = np.unique(found, return_index=True, return_inverse=True)
    links = coo_array((np.ones(len(owners)), (owners, owners[first[place]])), shape=(len(groups),) * 2)
    return csgraph.connected_components(links, directed=False)[1]
