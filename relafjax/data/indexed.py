"""Ready-made crops that are listed in DeepfakeBench's kind of JSON file: by class, split and video."""

import abc
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relafjax.data import celeb_df, layout
from relafjax.data.builder import VALIDATION_SHARE, ClipBuilder
from relafjax.data.clips import FAKE, REAL, Clip, divide
from relafjax.errors import UserError, unknown

INDEX_FOLDERS = (
    "preprocessing/dataset_json",
    "dataset_json",
    ".",
    "../dataset_json",
    "../../preprocessing/dataset_json",
)


class IndexedCrops(ClipBuilder):
    """The config names the file, and perhaps a quality in it.

    Such files repeat test videos under train and val. Here a video that is listed under test is only there, unless
    that would leave its class nothing to train on.
    """

    CONFIGS = ()

    @property
    def ready_made(self) -> bool:
        return True

    @property
    def clashes(self) -> tuple[str, ...]:
        return celeb_df.other_versions(self.footage)

    @abc.abstractmethod
    def clip(self, kind: str, split: str, video: str, frames: list[str]) -> Clip:
        """An entry of the class `kind`. The paths of its frames are as the file's maker had them, with slashes."""

    def regroup(self, clips: list[Clip]) -> list[Clip]:
        """For groups that only the whole listing shows."""
        return clips

    def label_of(self, kind: str) -> int:
        if kind.lower().endswith("real"):
            return REAL
        if "fake" in kind.lower():
            return FAKE
        raise UserError(f"{self._index()}: it is not clear whether the class '{kind}' is real or fake.")

    def list_clips(self) -> list[Clip]:
        by_key: dict[str, Clip] = {}
        repeated, listed_to_train = 0, set()
        for clip in self._entries():
            repeated += by_key.setdefault(clip.key, clip) is not clip
            if clip.split == "train":
                listed_to_train.add(clip.label)
        clips = self.regroup(list(by_key.values()))
        undivided = listed_to_train - {clip.label for clip in clips if clip.split == "train"}
        if undivided and listed_to_train == {REAL, FAKE}:
            return self._give_splits(clips, undivided)
        if repeated:
            self.notes.append(
                f"{repeated:,} entries of {self._index().name} repeat a video of another split, and are left out."
            )
        return clips

    def _give_splits(self, clips: list[Clip], labels: set[int]) -> list[Clip]:
        """To classes that are listed whole under every split. Their clips join the other class's of the same group."""
        if labels == {REAL, FAKE}:
            return [dataclasses.replace(clip, split="") for clip in clips]
        if not self.trained_on:
            return clips
        self.notes.append(
            f"{self._index().name} lists one class under every split. To train, its clips join their groups' splits."
        )
        given = {clip.group: clip.split for clip in reversed(clips) if clip.label not in labels}  # Test prevails.
        shares = {split: VALIDATION_SHARE for split in ("test", "val") if split in given.values()}
        joined = [
            dataclasses.replace(clip, split=given[clip.group]) if clip.label in labels else clip
            for clip in clips
            if clip.group in given
        ]
        return joined + divide((clip for clip in clips if clip.group not in given), shares)

    def _entries(self) -> Iterator[Clip]:
        index, quality = self._index(), self.config.partition("/")[2]
        for classes in layout.read_entries(index).values():
            for split in ("test", "val", "train"):
                for kind, splits in classes.items():
                    try:
                        videos = _videos(splits.get(split, {}), quality, index)
                        listed = {video: [f.replace("\\", "/") for f in entry["frames"]] for video, entry in videos}
                    except (AttributeError, KeyError, TypeError) as error:
                        raise UserError(f"{index}: {kind} does not list frames by split and video.") from error
                    yield from (self.clip(kind, split, video, frames) for video, frames in listed.items())

    def _index(self) -> Path:
        name = self.config.partition("/")[0]
        if found := name and layout.find(self.source, *(f"{folder}/{name}.json" for folder in INDEX_FOLDERS)):
            return found
        if names := sorted(path.stem for folder in INDEX_FOLDERS for path in (self.source / folder).glob("*.json")):
            raise unknown(f"{self.name} list", name, names)
        raise self.not_found(f"no dataset_json/{name or 'NAME'}.json")


def _videos(node: dict[str, Any], quality: str, index: Path) -> list[tuple[str, Any]]:
    if "frames" in node:  # DFDC's val, which is malformed
        return []
    if node and set(node) <= {"raw", "c0", "c23", "c40"}:
        if (quality or "c23") not in node:
            raise UserError(f"{index} has no {quality or 'c23'} crops, only {', '.join(node)}.")
        node = node[quality or "c23"]
    elif node and quality:
        raise UserError(f"{index} has no quality levels. Leave out /{quality}.")
    return list(node.items())
