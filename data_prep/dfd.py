"""DeepFakeDetection, by Google and Jigsaw (Dufour and Gully, 2019)."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from relafjax.data import layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import FAKE, REAL, Clip, sample

# 01__kitchen_pan is real; 01_02__kitchen_pan__YVGY8LOK is that clip with actor 02's face.
NAME = re.compile(r"(?P<target>\d+)(?P<donor>_\d+)?__(?P<scene>.+?)(__\w{8})?")


class DFD(ClipBuilder):
    """It has no official split, and is all test clips."""

    name = "dfd"
    CONFIGS = ("c23", "c40", "raw")
    FOLDERS = ("DFD", "DeepFakeDetection", "FaceForensics++", "FaceForensics", "FF++")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "It comes with FaceForensics++: https://github.com/ondyari/FaceForensics."

    @classmethod
    def default_source(cls, sources: Mapping[str, str]) -> Path | None:
        return Path(sources["faceforensics"]) if sources.get("faceforensics") else None

    def official_counts(self) -> dict[str, int]:
        return {"test": 363 + 3068}

    def paper_subset(self, clips: list[Clip]) -> list[Clip]:
        fakes = [clip for clip in clips if clip.label == FAKE]
        return [clip for clip in clips if clip.label == REAL] + sample(fakes, math.ceil(len(fakes) / 10))

    def list_clips(self) -> Iterator[Clip]:
        qualities = ("raw", "c0") if self.config == "raw" else (self.config,)
        reals = [f"original_sequences/actors/{quality}" for quality in qualities]
        fakes = [f"manipulated_sequences/DeepFakeDetection/{quality}" for quality in qualities]
        if self.config == "c23":  # mirrors on Kaggle
            reals += ["DFD_original sequences", "DFD_original_sequences", "real"]
            fakes += ["DFD_manipulated_sequences", "DeepFakeDetection", "FaceForensics++_C23/DeepFakeDetection", "fake"]

        labels = set()
        for folders in (reals, fakes):
            for stem, path in layout.videos(layout.find(self.source, *folders)).items():
                if name := NAME.fullmatch(stem):
                    label, method = (FAKE, "DeepFakeDetection") if name["donor"] else (REAL, "actors")
                    labels.add(label)
                    yield Clip(path, label, "test", method, group=f"{name['target']}__{name['scene']}")
                else:
                    self.notes.append(f"{path} is not named like a DFD video, and is left out.")
        if labels == {FAKE}:
            self.notes.append("This copy has no real videos, so AUC will be undefined.")
