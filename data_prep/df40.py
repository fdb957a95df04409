"""DF40's ready-made crops (Yan et al., 2024), listed by its JSON files: `df40/simswap_ff` or `df40/FSAll_cdf`."""

import re
from collections.abc import Iterator
from pathlib import Path

from relafjax.data import layout
from relafjax.data.clips import REAL, Clip
from relafjax.data.indexed import IndexedCrops

FOOTAGE = {"FaceForensics++": "faceforensics", "Celeb-DF-v2": "celeb_df_v2"}  # The real crops are separate downloads.
TEST_FOLDERS, TRAIN_FOLDERS = ("DF40", "DF40_test", "test", "."), ("DF40_train", "train")
MAKERS_FOLDERS = re.compile(r"^(.*/(?=FaceForensics\+\+/|Celeb-DF-v2/)|(.*/)?DF40(_train|_test)?/|/+)")


class DF40(IndexedCrops):
    """The label is the class's. Folders say nothing: fakes lie in some that are named `Celeb-real`."""

    name = "df40"
    FOLDERS = ("DF40",)
    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "Request it, with its real crops and JSON files, at https://github.com/YZY-stack/DF40."
    )

    @property
    def footage(self) -> tuple[str, ...]:
        methods = {clip.method for clip in self.clips() if clip.label == REAL}
        return tuple(name for folder, name in FOOTAGE.items() if folder in methods) or (self.benchmark,)

    def clip(self, kind: str, split: str, video: str, frames: list[str]) -> Clip:
        label = self.label_of(kind)
        relative = MAKERS_FOLDERS.sub("", frames[0]).rpartition("/")[0] if frames else kind.rpartition("_")[0]
        top = relative.partition("/")[0]
        found = next(filter(Path.is_dir, self._places(relative, split)), self.source / relative)
        paths = layout.in_frame_order(found / frame.rpartition("/")[2] for frame in frames)
        method = "real" if label == REAL and top not in FOOTAGE else top
        return Clip(found, label, split, method, video, _source_of(found.name) or video, paths)

    def _places(self, folder: str, split: str) -> Iterator[Path]:
        """Where a listed folder may be. The archives do not unpack quite as the files say."""
        if folder.startswith(tuple(FOOTAGE)):
            yield from (root / folder for root in (self.source, self.source.parent, self.source / "real"))
            return
        renamed = (re.sub(r"/(?=\w+-real/)", "/Fake_from_", folder), folder.replace("/ff/", "/"))
        spellings = dict.fromkeys((folder, *renamed, renamed[0].replace("YouTube", "Youtube")))
        for root in (*TRAIN_FOLDERS, *TEST_FOLDERS) if split == "train" else (*TEST_FOLDERS, *TRAIN_FOLDERS):
            yield from (self.source / root / spelling for spelling in spellings)
        if split != "test":
            yield from (self.source.parent / "DF40_train" / spelling for spelling in spellings)


def _source_of(folder: str) -> str:
    """`000` for `000_999`; `id9_0008` for `id9_id6_0008`, or for `id9_VOICE_50011_0008`."""
    if parts := re.match(r"(id\d+)(?:_.*?)??(_\d{4})(?:_|$)", folder):
        return parts[1] + parts[2]
    first = folder.partition("_")[0]
    return first if first.isdigit() else ""
