"""FaceForensics++ (Rössler et al., 2019)."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from relafjax.data import layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import FAKE, REAL, SPLITS, Clip
from relafjax.errors import UserError
from relafjax.system import downloads

METHODS = ("Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures")
QUALITIES = ("c23", "c40", "raw")
SPLITS_URL = (
    "https://raw.githubusercontent.com/ondyari/FaceForensics/b952e41cba017eb37593c39e12bd884a934791e1/dataset/splits"
)
SPLIT_CHECKSUMS = {
    "train": "e59386911255e6fb0a79a7808ec2210536b8c0474268342694c4bca766d1b347",
    "val": "b48cc511f66938e05356aaa9c67e150b1e3638c355db3d745225b0022884b36e",
    "test": "886f5a0da623c25820692e0d8dc33d197ddb1db527a7f1cfcb9bcbca60fe4f40",
}


class FaceForensics(ClipBuilder):
    """Only the ids in the split files are listed, so DFD, which shares the tree, never gets in."""

    name = "faceforensics"
    CONFIGS = (*QUALITIES, *(f"{quality}_faceshifter" for quality in QUALITIES))
    FOLDERS = ("FaceForensics++", "FaceForensics++_C23", "FaceForensics", "FF++")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Request it at https://github.com/ondyari/FaceForensics."

    @property
    def methods(self) -> tuple[str, ...]:
        return (*METHODS, "FaceShifter") if self.config.endswith("faceshifter") else METHODS

    def official_counts(self) -> dict[str, int]:
        return {"train": 860 * (1 + len(self.methods)), "test": 140 * (1 + len(self.methods))}

    def list_clips(self) -> Iterator[Clip]:
        found = {method: layout.videos(self._folder(method)) for method in ("original", *self.methods)}
        if not any(found.values()):
            if any("__" in stem for stem in layout.videos(layout.find(self.source, "fake"))):
                raise UserError(f"The videos in {self.source} are named like DFD's, not FaceForensics++'s. Use dfd.")
            raise self.not_found(f"no {self.config} videos")
        masks = {m: layout.videos(layout.find(self.source, f"manipulated_sequences/{m}/masks")) for m in self.methods}

        for split, pair in self._pairs():
            for (target, donor), method in itertools.product(itertools.permutations(pair), found):
                label, video = (REAL, target) if method == "original" else (FAKE, f"{target}_{donor}")
                path = found[method].pop(video, None) or self.source / method / f"{video}.mp4"
                mask = masks.get(method, {}).get(video)
                yield Clip(path, label, split, method, video, group="_".join(sorted(pair)), mask=mask)
        if unlisted := sum(map(len, found.values())):
            self.notes.append(f"{unlisted:,} videos are in no split file, and are left out.")

    def _folder(self, method: str) -> Path | None:
        quality = self.config.partition("_")[0]
        parents = [f"manipulated_sequences/{method}"]
        if method == "original":
            parents = ["original_sequences/youtube", "original_sequences"]
        candidates = [
            f"{parent}/{name}" for parent in parents for name in {"raw": ("raw", "c0")}.get(quality, [quality])
        ]
        if quality == "c23":  # the flat mirror on Kaggle
            candidates += [method, f"FaceForensics++_C23/{method}"]
        return layout.find(self.source, *candidates)

    def _pairs(self) -> Iterator[tuple[str, list[str]]]:
        files = {split: layout.find(self.source, f"splits/{split}.json", f"{split}.json") for split in SPLITS}
        # One file of the user's own beside two official ones could put a video in two splits.
        if any(files.values()) and not all(files.values()):
            raise self.not_found(
                f"no {next(split for split in SPLITS if not files[split])}.json beside the other split files"
            )
        seen: dict[str, str] = {}
        for split, local in files.items():
            path = local or self._download(split)
            pairs = layout.read_json(path)
            if not isinstance(pairs, list) or any(not isinstance(pair, list) or len(pair) != 2 for pair in pairs):
                raise UserError(f'{path} must be a list of pairs of ids, such as [["000", "003"]].')
            for pair in pairs:
                ids = [str(video).zfill(3) for video in pair]
                if twice := [video for video in ids if seen.setdefault(video, split) != split]:
                    raise UserError(f"{path}: video {twice[0]} is in the {seen[twice[0]]} split too.")
                yield split, ids

    def _download(self, split: str) -> Path:
        return downloads.Download(
            "FaceForensics++'s official splits",
            f"faceforensics_{split}.json",
            f"{SPLITS_URL}/{split}.json",
            SPLIT_CHECKSUMS[split],
            advice=f"the other two, and put train.json, val.json and test.json in {self.source / 'splits'}",
        ).path()
