"""Score files: `video,frame,method,label,score`, one row for each face that was scored."""

import array
import csv
import dataclasses
import io
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath

from relafjax.errors import UserError
from relafjax.system import tables

HEADER = ["video", "frame", "method", "label", "score"]


@dataclasses.dataclass(frozen=True)
class Scores:
    """Three values for each video, and three for each frame."""

    videos: Sequence[str]
    methods: Sequence[str]
    video_labels: np.ndarray
    video_of: np.ndarray  # each frame's index into `videos`
    frames: np.ndarray
    scores: np.ndarray  # the probability of fake

    @property
    def labels(self) -> np.ndarray:
        return self.video_labels[self.video_of]

    @property
    def video_scores(self) -> np.ndarray:
        return video_means(self.video_of, self.frames, self.scores)

    def write(self, path: epath.PathLike) -> None:
        labels = self.video_labels.tolist()
        columns = zip(self.video_of.tolist(), self.frames.tolist(), self.scores.tolist(), strict=True)
        rows = (
            (self.videos[video], frame, self.methods[video], labels[video], score) for video, frame, score in columns
        )
        tables.write(path, HEADER, rows)

    @classmethod
    def read(cls, path: epath.PathLike) -> "Scores":
        known: dict[str, tuple[int, str, int]] = {}
        video_of, frames, scores = array.array("q"), array.array("q"), array.array("d")
        for number, cells in _rows(epath.Path(path)):
            try:
                video, frame, method, label, score = _parse(cells)
                index, *described = known.setdefault(video, (len(known), method, label))
                if described != [method, label]:
                    raise ValueError(f"{video} has another method or label in an earlier row")
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}.") from error
            video_of.append(index)
            frames.append(frame)
            scores.append(score)
        return cls(
            list(known),
            [method for _, method, _ in known.values()],
            np.array([label for *_, label in known.values()], np.int64),
            *map(np.asarray, (video_of, frames, scores)),
        )


def is_score_file(path: epath.Path) -> bool:
    start = _start(path).replace(b"\0", b"").lower()
    return any(all(name.encode() in line for name in ("video", "label", "score")) for line in start.splitlines())


def _parse(cells: Sequence[str]) -> tuple[str, int, str, int, float]:
    if len(cells) != len(HEADER):
        raise ValueError(f"expected {len(HEADER)} cells, but there are {len(cells)}")
    frame, label, score = float(cells[1]), float(cells[3]), float(cells[4].replace(",", "."))
    if label not in (0, 1) or not 0 <= score <= 1 or not 0 <= frame < 2**31 or frame % 1:
        raise ValueError("a label is 0 or 1, a score is from 0 to 1, and a frame is a whole number, 0 or more")
    return cells[0], int(frame), cells[2].strip(), int(label), score


def _start(path: epath.Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**12)


def _rows(path: epath.Path) -> Iterator[tuple[int, Sequence[str]]]:
    """A file as we write it is streamed, which is several times as fast as reading what a spreadsheet may save."""
    if _start(path).splitlines()[:1] != [",".join(HEADER).encode()]:
        for number, row in tables.read_saved(path, {name: [name] for name in HEADER}):
            yield number, [row[name] for name in HEADER]
        return
    with path.open("rb") as file:
        rows = csv.reader(io.TextIOWrapper(file, "utf-8", "backslashreplace", newline=""))
        try:
            for cells in itertools.islice(rows, 1, None):
                if text := "".join(cells).strip():
                    yield rows.line_num, list(map(tables.unescape, cells)) if "'" in text else cells
        except csv.Error as error:
            raise UserError(f"{path}, line {rows.line_num}: {error}.") from error


def video_means(video_of: np.ndarray, frames: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The mean over each video's frames. A frame with several faces counts once, by its highest score."""
    stride = int(frames.max(initial=0)) + 1
    distinct, place = np.unique(video_of.astype(np.int64) * stride + frames, return_inverse=True)
    highest = np.zeros(len(distinct))
    np.maximum.at(highest, place, scores)
    return np.bincount(distinct // stride, highest) / np.bincount(distinct // stride)
