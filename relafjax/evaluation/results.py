"""A folder of results: a score file for each test set, what is known of its clips, and `metrics.json`."""

import collections
import contextlib
import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from relafjax import config as configs
from relafjax.errors import UserError
from relafjax.evaluation import intervals, metrics
from relafjax.evaluation.scores import Scores, is_score_file
from relafjax.records.sources import LABELS, REAL
from relafjax.runs.folder import History, ResultFiles, RunFolder, identity
from relafjax.system import storage, tables

TRAINING_LENGTH = ("train.steps", "train.epochs", "train.patience")


@dataclasses.dataclass(frozen=True)
class Result:
    """One test set's files in a folder of results."""

    files: ResultFiles

    @property
    def dataset(self) -> str:
        return self.details.get("dataset", self.files.scores.stem)

    @functools.cached_property
    def details(self) -> dict[str, Any]:
        return storage.read_json(self.files.details) if self.files.details.exists() else {}

    @functools.cached_property
    def scores(self) -> Scores:
        return Scores.read(self.files.scores)

    @functools.cached_property
    def coverage(self) -> list[dict[str, str]]:
        return (
            [row for _, row in tables.read(self.files.coverage, ("video", "status"))]
            if self.files.coverage.exists()
            else []
        )

    @functools.cached_property
    def groups(self) -> dict[str, str]:
        """Each clip's source video. A score file from another tool does not come with them."""
        return {row["video"]: row["group"] for row in self.coverage}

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
        sources = _numbered([self.groups.get(video, video) for video in scores.videos])
        summary: dict[str, Any] = {level: metrics.measure(*values[:2]) for level, values in self.levels.items()}
        summary["intervals"] = {
            level: intervals.bootstrap(labels, values, sources[videos])
            for level, (labels, values, videos) in self.levels.items()
        }
        summary["methods"] = self._by_method()
        summary["coverage"] = dict(collections.Counter(row["status"] for row in self.coverage))
        summary["left_out"] = self.details.get("left_out")
        summary["shares_videos_with"] = self.details.get("shares_videos_with", [])
        summary["caveats"] = self.details.get("caveats", [])
        if absent := [name for label, name in enumerate(LABELS) if label not in scores.video_labels]:
            summary["undefined"] = f"No {' or '.join(absent)} clip was scored, so only ACC is defined."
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
    """A folder that `train` or `evaluate` wrote, or any folder of score files."""

    folder: RunFolder

    def result(self, dataset: str) -> Result:
        return Result(self.folder.result(dataset))

    @functools.cached_property
    def results(self) -> list[Result]:
        """From `scores/`, or else from score files in the folder itself."""
        loose = (path for path in storage.files_in(self.folder.path, ".csv") if is_score_file(path))
        files = self.folder.results() or [self.folder.result(path.stem)._replace(scores=path) for path in loose]
        return list(map(Result, files))

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return storage.read_json(self.folder.config).get("config", {}) if self.folder.config.exists() else {}

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """Those that shaped its model or its scores, flat. Empty if another tool made the scores."""
        with contextlib.suppress(UserError):  # Another tool's folder may have a config.json too.
            if record := self.folder.record():
                settings = configs.flatten(configs.defaults().to_dict()) | record.settings
                return identity(settings) | {key: settings[key] for key in TRAINING_LENGTH}
        return {}

    @functools.cached_property
    def history(self) -> History:
        return storage.read_json(self.folder.history) if self.folder.history.exists() else {}

    def check_metrics_path(self, overwrite: bool) -> None:
        ours = re.compile(rb'\{\}\n$|\{\n  ".*": \{\n    "frame": \{\n      "auc": ')
        storage.check_replaceable(self.folder.metrics, overwrite, ours.match)

    def write_metrics(self) -> dict[str, Any]:
        summaries = {result.dataset: result.summary for result in self.results}
        storage.write_json(self.folder.metrics, summaries)
        return summaries


def find_runs(folder: epath.PathLike) -> list[Run]:
    """The run in this folder, or else those in its subfolders."""
    folder = storage.expanded(folder)
    if folder.name == "scores" and folder.is_dir():  # What else is known of its clips lies beside it.
        folder = folder.parent
    for candidates in ([folder], sorted(folder.iterdir()) if folder.is_dir() else []):
        runs = [Run(RunFolder(path)) for path in candidates if path.is_dir()]
        if runs := [run for run in runs if run.results or run.history]:
            return runs
    raise UserError(f"{folder} has no score files. It is not a run's folder, or the run has not finished.")


def _numbered(names: Sequence[str]) -> np.ndarray:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)
