"""WildDeepfake (Zi et al., 2020): sequences of face crops, from videos that were found on the internet."""

import itertools
from collections.abc import Iterator

from relafjax.data import layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import LABELS, Clip
from relafjax.media.suffixes import IMAGE_SUFFIXES, find_media


class WildDeepfake(ClipBuilder):
    """A clip is `LABEL_SPLIT/VIDEO/LABEL/SEQUENCE/`, and its group is the video. Each top folder counts from one."""

    name = "wild_deepfake"
    FOLDERS = ("WildDeepfake", "deepfake_in_the_wild")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Request it at https://github.com/OpenTAI/wild-deepfake, and unpack its archives."

    @property
    def ready_made(self) -> bool:
        return True

    def official_counts(self) -> dict[str, int]:
        return {"train": 6508, "test": 806}

    def list_clips(self) -> Iterator[Clip]:
        root = layout.find(self.source, "deepfake_in_the_wild") or self.source
        for (label, kind), split in itertools.product(enumerate(LABELS), ("train", "test")):
            name = f"{kind}_{split}"
            if not (top := layout.find(root, name, f"{kind} {split}")):
                continue
            videos, strays = set(), 0
            for folder, images in itertools.groupby(find_media(top, IMAGE_SUFFIXES), lambda path: path.parent):
                frames, parts = layout.in_frame_order(images), folder.relative_to(top).parts
                if len(parts) < 3 or parts[-2].lower() != kind:
                    strays += len(frames)
                    continue
                videos.add(parts[-3])
                video = f"{name}/{parts[-3]}"
                yield Clip(folder, label, split, video=f"{video}/{folder.name}", group=video, frames=frames)
            if strays:
                self.notes.append(f"{strays:,} images in {top} are not under VIDEO/{kind}/SEQUENCE/, and are left out.")
            if packed := {path.name.partition(".")[0] for path in top.glob("[!.]*.tar*")} - videos:
                self.notes.append(f"{len(packed):,} archives in {top} are not unpacked, and are left out.")
