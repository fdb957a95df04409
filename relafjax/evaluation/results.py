"""A folder of results: a score file for each test set, what is known of its clips, and `metrics.json`."""

import base64
import collections
import dataclasses
import functools
import io
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath
from PIL import Image

from relafjax import storage, tables
from relafjax.data.clips import FAKE, LABELS, REAL
from relafjax.errors import UserError
from relafjax.evaluation import intervals, metrics
from relafjax.evaluation.scores import Scores

if TYPE_CHECKING:
    from relafjax.data.records import Records

MISTAKES = 8  # of each class
THUMBNAIL = 160


def file_stem(dataset: str) -> str:
    """A dataset's name as a file's. Names that hold a path are told apart by a digest."""
    if re.fullmatch(r"[\w+-]+(/[\w+-]+)*", dataset, re.ASCII):
        return dataset.replace("/", "_")
    return re.sub(r"[^\w+-]+", "_", dataset, flags=re.ASCII)[-60:].strip("_-") + "-" + storage.digest(dataset)[:8]


@dataclasses.dataclass(frozen=True)
class Result:
    """One test set's files in a folder of results. Only the score file is required."""

    folder: epath.Path
    stem: str

    @property
    def files(self) -> tuple[epath.Path, epath.Path, epath.Path]:
        """The scores, each clip's coverage, and the details."""
        names = f"scores/{self.stem}.csv", f"details/{self.stem}.coverage.csv", f"details/{self.stem}.json"
        return self.folder / names[0], self.folder / names[1], self.folder / names[2]

    def write(self, scores: Scores, records: "Records", details: dict[str, Any]) -> None:
        """The scores go last, so that a kill leaves no half result."""
        score_file, coverage_file, details_file = self.files
        score_file.unlink(missing_ok=True)
        records.write_coverage(coverage_file)
        storage.write_json(details_file, {**details, "mistakes": _mistakes(scores, records)})
        scores.write(score_file)

    def comes_from(self, origin: str) -> bool:
        return self.files[0].exists() and self.details.get("origin") == origin

    @property
    def dataset(self) -> str:
        return self.details.get("dataset", self.stem)

    @functools.cached_property
    def details(self) -> dict[str, Any]:
        return storage.read_json(self.files[2]) if self.files[2].exists() else {}

    @functools.cached_property
    def scores(self) -> Scores:
        return Scores.read(self.files[0])

    @functools.cached_property
    def coverage(self) -> list[dict[str, str]]:
        return [row for _, row in tables.read(self.files[1], ("video", "status"))] if self.files[1].exists() else []

    @functools.cached_property
    def levels(self) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For frames and for videos: labels, scores, and each one's index among the videos."""
        scores = self.scores
        return {
            "frame": (scores.labels, scores.scores, scores.video_of),
            "video": (scores.video_labels, scores.video_scores, np.arange(len(scores.videos))),
        }

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """Its entry in `metrics.json`."""
        scores = self.scores
        groups = {row["video"]: row["group"] for row in self.coverage}
        sources = _numbered([groups.get(video, video) for video in scores.videos])
        summary: dict[str, Any] = {level: metrics.measure(*values[:2]) for level, values in self.levels.items()}
        summary["intervals"] = {
            level: intervals.bootstrap(labels, values, sources[videos])
            for level, (labels, values, videos) in self.levels.items()
        }
        summary["methods"] = self._by_method()
        summary["coverage"] = dict(collections.Counter(row["status"] for row in self.coverage))
        summary["caveats"] = self.details.get("caveats", [])
        if absent := [name for label, name in enumerate(LABELS) if label not in scores.video_labels]:
            summary["undefined"] = f"No {' or '.join(absent)} clip was scored, so AUC, AP and EER are undefined."
        return summary

    def _by_method(self) -> dict[str, dict[str, metrics.Metrics]]:
        """Each method's fakes against all of the real clips."""
        scores, by_method = self.scores, {}
        numbers, is_real = _numbered(scores.methods), scores.video_labels == REAL
        fakes = {
            method: number for method, number, real in zip(scores.methods, numbers, is_real, strict=True) if not real
        }
        for method, number in sorted(fakes.items()):
            kept = is_real | (numbers == number)
            by_method[method] = {
                level: metrics.measure(labels[kept[videos]], values[kept[videos]])
                for level, (labels, values, videos) in self.levels.items()
            }
        return by_method


@dataclasses.dataclass(frozen=True)
class Run:
    """A folder that `train` or `evaluate` wrote."""

    folder: epath.Path

    def result(self, dataset: str) -> Result:
        return Result(self.folder, file_stem(dataset))

    @functools.cached_property
    def results(self) -> list[Result]:
        return [Result(self.folder, path.stem) for path in sorted(self.folder.glob("scores/*.csv"))]

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return self._optional("config.json").get("config", {})

    @functools.cached_property
    def history(self) -> dict[str, list[list[float]]]:
        """Each training curve's (step, value) points."""
        return self._optional("history.json")

    def write_metrics(self) -> dict[str, Any]:
        summaries = {result.dataset: result.summary for result in self.results}
        storage.write_json(self.folder / "metrics.json", summaries)
        return summaries

    def _optional(self, name: str) -> dict[str, Any]:
        return storage.read_json(self.folder / name) if (self.folder / name).exists() else {}


def find_runs(folder: epath.PathLike) -> list[Run]:
    """The run in this folder, or else those in its subfolders."""
    folder = epath.Path(folder)
    for candidates in ([folder], sorted(folder.iterdir()) if folder.is_dir() else []):
        if runs := [run for run in map(Run, candidates) if run.folder.is_dir() and (run.results or run.history)]:
            return runs
    raise UserError(f"{folder} has no scores/*.csv. It is not a run's folder, or the run has not finished.")


def _numbered(names: Sequence[str]) -> np.ndarray:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)


def _mistakes(scores: Scores, records: "Records") -> list[dict[str, Any]]:
    """The worst wrongly scored frame of each of the worst videos, with its crop. Row k of the scores is record k."""
    mistakes, labels = [], scores.labels
    for label in (REAL, FAKE):
        wrong = np.flatnonzero((labels == label) & ((scores.scores >= metrics.ACC_THRESHOLD) != label))
        worst_first = wrong[np.argsort(-np.abs(scores.scores[wrong] - label), kind="stable")]
        firsts = np.sort(np.unique(scores.video_of[worst_first], return_index=True)[1])
        for row in worst_first[firsts[:MISTAKES]].tolist():
            buffer = io.BytesIO()
            Image.fromarray(records.source[row]["image"]).resize((THUMBNAIL, THUMBNAIL)).save(
                buffer, "JPEG", quality=85
            )
            mistakes.append(
                {
                    "video": scores.videos[scores.video_of[row]],
                    "frame": int(scores.frames[row]),
                    "label": LABELS[label],
                    "score": float(scores.scores[row]),
                    "jpeg": base64.b64encode(buffer.getvalue()).decode(),
                }
            )
    return mistakes
