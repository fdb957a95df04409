"""The layout that both versions of Celeb-DF share."""

import abc
import re
from collections.abc import Iterator
from pathlib import Path

from relafjax.data import layout
from relafjax.data.builder import ClipBuilder
from relafjax.data.clips import FAKE, REAL, Clip
from relafjax.errors import UserError

METHODS = {"Celeb-real": REAL, "YouTube-real": REAL, "Celeb-synthesis": FAKE}
TEST_LIST = "List_of_testing_videos.txt"
VERSION_BY_LIST_LENGTH = {100: "celeb_df_v1", 518: "celeb_df_v2"}
LINE = re.compile(r"([01])[\s,;]+([\w-]+)[/\\](?:videos[/\\])?(\w+)\.mp4", re.IGNORECASE)


class CelebDF(ClipBuilder):
    """Test clips are the official list's, and the rest train. `disjoint` drops those with a test source."""

    CONFIGS = ("", "disjoint")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Request it at https://github.com/yuezunli/celeb-deepfakeforensics."

    @abc.abstractmethod
    def official_counts(self) -> dict[str, int]: ...

    def list_clips(self) -> Iterator[Clip]:
        if layout.find(self.source, "Celeb-synthesis/FaceSwap", "Celeb-synthesis/FaceReenact"):
            raise UserError(f"{self.source} is Celeb-DF++, not {self.name}. List its videos in a manifest.")
        tests = self._test_list()
        test_sources = {_source_of(video) for _, video in tests}
        shared = 0
        for method, label in METHODS.items():
            found = layout.videos(layout.find(self.source, method))
            listed = {video: self.source / method / f"{video}.mp4" for folder, video in tests if folder == method}
            for video, path in (listed | found).items():
                shares_source = video not in listed and _source_of(video) in test_sources
                shared += shares_source
                if not (shares_source and self.config == "disjoint"):
                    yield Clip(path, label, "test" if video in listed else "train", method, group=_source_of(video))
        if shared and self.config != "disjoint":
            self.notes.append(
                f"As in the official protocol, {shared:,} training clips share their source video with a test clip. "
                f"{self.name}/disjoint leaves them out."
            )

    def _test_list(self) -> set[tuple[str, str]]:
        path = layout.find(self.source, TEST_LIST)
        if path is None:
            raise self.not_found(f"no {TEST_LIST}")
        lines = enumerate(path.read_text("utf-8-sig", "replace").splitlines(), start=1)
        tests = {_parse(path, number, line.strip()) for number, line in lines if line.strip()}
        version = VERSION_BY_LIST_LENGTH.get(len(tests))
        if version is None:
            self.notes.append(
                f"{path} has {len(tests)} entries; the official list has {self.official_counts()['test']}."
            )
        elif version != self.name:
            raise UserError(f"{path} has {len(tests)} entries, so this is {version}, not {self.name}.")
        return tests


def _parse(path: Path, number: int, line: str) -> tuple[str, str]:
    parts = LINE.fullmatch(line)
    method = parts and next((method for method in METHODS if method.lower() == parts[2].lower()), None)
    if not parts or not method:
        raise UserError(f"{path}, line {number}: expected the form '1 Celeb-real/id0_0000.mp4', not '{line[:80]}'.")
    if (parts[1] == "1") != (METHODS[method] == REAL):
        raise UserError(f"{path}, line {number}: the flag disagrees with the folder. In this list, 1 means real.")
    return method, parts[3]


def _source_of(video: str) -> str:
    """id0_id16_0003 is the real clip id0_0003 with id16's face."""
    return re.sub(r"_id\d+_", "_", video)
