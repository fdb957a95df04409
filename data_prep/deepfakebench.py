"""DeepfakeBench's ready-made crops, listed by its JSON files: `deepfakebench/NAME` or `deepfakebench/NAME/QUALITY`."""

import dataclasses
import functools
import re
from pathlib import Path

from relafjax.data import grouping, layout
from relafjax.data.clips import FAKE, REAL, Clip
from relafjax.data.indexed import IndexedCrops

FROM_FACEFORENSICS = ("faceforensics", "ff_", "faceshifter", "deeperforensics")  # how such files' names begin
FF_METHODS = {
    "FF-real": "original",
    "FF-DF": "Deepfakes",
    "FF-F2F": "Face2Face",
    "FF-FS": "FaceSwap",
    "FF-NT": "NeuralTextures",
    "FF-FH": "FaceShifter",
    "FF-SH": "FaceShifter",
}


class DeepfakeBench(IndexedCrops):
    name = "deepfakebench"
    FOLDERS = ("DeepfakeBench",)
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Its crops and JSON files are linked from https://github.com/SCLBD/DeepfakeBench."

    _dropped_parts = 0

    @property
    def benchmark(self) -> str:
        return self.config.lower().replace("-", "_")

    @property
    def footage(self) -> tuple[str, ...]:
        return ("faceforensics",) if self.benchmark.startswith(FROM_FACEFORENSICS) else (self.benchmark,)

    def clip(self, kind: str, split: str, video: str, frames: list[str]) -> Clip:
        label = FAKE if kind in FF_METHODS and kind != "FF-real" else self.label_of(kind)
        paths = self._resolve(frames)
        folder = paths[0].parent if paths else self._root / kind / video
        return Clip(folder, label, split, FF_METHODS.get(kind, kind), video, _source_of(kind, video, label), paths)

    def regroup(self, clips: list[Clip]) -> list[Clip]:
        if any(clip.method == "DF_real" for clip in clips):
            return _by_actor(clips)
        return clips if self.rules == 1 else grouping.join_fakes_to_sources(clips)

    @functools.cached_property
    def _root(self) -> Path:
        return layout.find(self.source, "datasets/rgb", "rgb", "datasets") or self.source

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


def _by_actor(clips: list[Clip]) -> list[Clip]:
    """In DeeperForensics, `000_M101` is FF++'s video 000 with actor M101's face. The real clips may be of either."""
    reals = {clip.video.partition("_")[0] for clip in clips if clip.label == REAL}
    return [
        dataclasses.replace(clip, group=next((word for word in clip.video.split("_") if word in reals), clip.video))
        for clip in clips
    ]


def _source_of(kind: str, video: str, label: int) -> str:
    """The real video that a fake was made from, by each dataset's naming."""
    if kind.startswith("FF-"):
        return video.partition("_")[0]
    if kind.startswith("DFDCP") and label == FAKE:
        return video.partition("_")[2]
    return re.sub(r"_id\d+(?=_)|(?<=^\d\d)_\d\d(?=__)|__[A-Z0-9]{8}$|_fake$", "", video)  # Celeb-DF, DFD twice, UADFV
