"""Score files: `video,frame,method,label,score`, one row for each face that was scored."""

import array
import csv
import dataclasses
from collections.abc import Sequence

import numpy as np
from etils import epath

from relafjax.errors import UserError
from relafjax.inference.aggregation import video_means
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
        with epath.Path(path).open() as file:
            rows = csv.reader(file)
            try:
                if next(rows, None) != HEADER:
                    raise ValueError(f"the header must be {','.join(HEADER)}")
                for video, frame, method, label, score in filter(None, rows):
                    if label not in ("0", "1") or not 0 <= float(score) <= 1 or int(frame) < 0:
                        raise ValueError("a label is 0 or 1, a score is from 0 to 1, and a frame is 0 or more")
                    index, *described = known.setdefault(video, (len(known), method, int(label)))
                    if described != [method, int(label)]:
                        raise ValueError(f"{video} has another method or label in an earlier row")
                    video_of.append(index)
                    frames.append(int(frame))
                    scores.append(float(score))
            except (ValueError, csv.Error) as error:
                raise UserError(f"{path}, line {rows.line_num}: {error}.") from error
        return cls(
            [tables.unescape(video) for video in known],
            [tables.unescape(method) for _, method, _ in known.values()],
            np.array([label for *_, label in known.values()], np.int64),
            *map(np.asarray, (video_of, frames, scores)),
        )
