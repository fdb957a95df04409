"""DeepfakeBench's ready-made crops, listed by its JSON files: `deepfakebench/NAME` or `deepfakebench/NAME/QUALITY`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relafjax.data import grouping, layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import FAKE, REAL, Clip
from relafjax.errors import UserError, unknown

INDEX_FOLDERS = (
    "preprocessing/dataset_json",
    "dataset_json",
    ".",
    "../dataset_json",
    "../../preprocessing/dataset_json",
)
FF_METHODS = {
    "FF-real": "original",
    "FF-DF": "Deepfakes",
    "FF-F2F": "Face2Face",
    "FF-FS": "FaceSwap",
    "FF-NT": "NeuralTextures",
    "FF-FH": "FaceShifter",
    "FF-SH": "FaceShifter",
}


class DeepfakeBench(ClipBuilder):
    """Its files repeat test videos under train and val. Here a video that is listed under test is only there."""

    name = "deepfakebench"
    CONFIGS = ()
    FOLDERS = ("DeepfakeBench",)
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Its crops and JSON files are linked from https://github.com/SCLBD/DeepfakeBench."

    @property
    def ready_made(self) -> bool:
        return True

    @property
    def benchmark(self) -> str:
        return self.config.lower().replace("-", "_")

    def list_clips(self) -> list[Clip]:
        clips = list(self._entries())
        return clips if self.rules == 1 else grouping.join_fakes_to_sources(clips)

    def _entries(self) -> Iterator[Clip]:
        name, _, quality = self.config.partition("/")
        index = self._index(name)
        self._root = layout.find(self.source, "datasets/rgb", "rgb", "datasets") or self.source
        self._dropped_parts = 0
        seen, repeated = set(), 0
        for classes in layout.read_entries(index).values():
            for split in ("test", "val", "train"):
                for kind, splits in classes.items():
                    for video, entry in _videos(splits.get(split, {}), quality, index):
                        clip = self._clip(kind, split, video, entry["frames"], index)
                        repeated += clip.key in seen
                        if clip.key not in seen:
                            seen.add(clip.key)
                            yield clip
        if repeated:
            self.notes.append(
                f"{repeated:,} entries of {index.name} repeat a video of another split, and are left out."
            )

    def _index(self, name: str) -> Path:
        if found := name and layout.find(self.source, *(f"{folder}/{name}.json" for folder in INDEX_FOLDERS)):
            return found
        if names := sorted(path.stem for folder in INDEX_FOLDERS for path in (self.source / folder).glob("*.json")):
            raise unknown("DeepfakeBench dataset", name, names)
        raise self.not_found(f"no dataset_json/{name or 'NAME'}.json")

    def _clip(self, kind: str, split: str, video: str, frames: list[str], index: Path) -> Clip:
        if kind.lower().endswith("real"):
            label = REAL
        elif kind in FF_METHODS or "fake" in kind.lower():
            label = FAKE
        else:
            raise UserError(f"{index}: it is not clear whether the class '{kind}' is real or fake.")
        paths = self._resolve([frame.replace("\\", "/") for frame in frames])
        folder = paths[0].parent if paths else self._root / kind / video
        return Clip(folder, label, split, FF_METHODS.get(kind, kind), video, _source_of(kind, video, label), paths)

    def _resolve(self, frames: list[str]) -> tuple[Path, ...]:
        """A self-made file's paths start with its maker's folders: drop as many as it takes to find the frames."""
        if not frames:
            return ()
        parts = frames[0].split("/")
        if Path(frames[0]).is_absolute() and Path(frames[0]).is_file():
            return layout.in_frame_order(map(Path, frames))
        # The dataset's own folder, `frames`, the video and the file are never dropped.
        for dropped in (self._dropped_parts, *range(len(parts) - 3)):
            if self._root.joinpath(*parts[dropped:-1]).is_dir():
                self._dropped_parts = dropped
                break
        return layout.in_frame_order(self._root.joinpath(*frame.split("/")[self._dropped_parts :]) for frame in frames)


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


def _source_of(kind: str, video: str, label: int) -> str:
    """The real video that a fake was made from, by each dataset's naming."""
    if kind.startswith("FF-"):
        return video.partition("_")[0]
    if kind.startswith("DFDCP") and label == FAKE:
        return video.partition("_")[2]
    return re.sub(r"_id\d+(?=_)|(?<=^\d\d)_\d\d(?=__)|__[A-Z0-9]{8}$|_fake$", "", video)  # Celeb-DF, DFD twice, UADFV
