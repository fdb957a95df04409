"""Scores users' own photos and videos."""

import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from relafjax import config as configs
from relafjax.errors import UserError
from relafjax.inference.aggregation import video_means
from relafjax.inference.forward import Forward
from relafjax.media import extract
from relafjax.media.crop import resize
from relafjax.media.decode import Unreadable
from relafjax.media.settings import SCORED_FRAMES, FaceSettings, Sampling, sampling_to_score
from relafjax.media.suffixes import find_media
from relafjax.media.workers import Workers
from relafjax.ops import choice
from relafjax.runs.saved import SavedModel
from relafjax.system import runtime
from relafjax.system.mesh import Devices

BATCH = 32  # crops, on an accelerator
MOST_WAITING = 64  # files whose results are held back for a batch to fill

PathLike = str | os.PathLike[str]
Found = extract.Extraction | Unreadable


@dataclasses.dataclass(frozen=True)
class ScoredFace:
    frame: int
    seconds: float | None  # None for a still
    box: tuple[int, ...]  # left, top, right, bottom
    score: float


@dataclasses.dataclass(frozen=True)
class Prediction:
    """One file's result.

    Attributes:
        status: `ok`, `no_face` or `unreadable`. Only `ok` has a score and a verdict.
        score: The probability of fake: the mean over frames of each frame's highest score.
        verdict: `real` or `fake`.
        faces: The most found in any sampled frame.
        note: Why the file is unreadable, or a defect that did not stop it from being read.
    """

    path: str
    status: str
    score: float | None = None
    verdict: str | None = None
    faces: int = 0
    note: str = ""
    scored: tuple[ScoredFace, ...] = dataclasses.field(default=(), repr=False)


def list_files(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Each file as given, and the media in each folder."""
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        found = list(find_media(path)) if path.is_dir() else [path]
        if not found:
            raise UserError(f"There are no images or videos in {path}.")
        files += found
    return files


class Detector:
    """A trained model, with the face settings and the threshold that were stored with it."""

    def __init__(self, saved: SavedModel, face_detector: str | None, precision: str, kernels: str) -> None:
        runtime.cache_compiled_code()
        config = configs.override(saved.card.config(), {"precision": precision, "kernels": kernels})
        self.faces = FaceSettings(
            face_detector or config.data.faces.detector, config.data.faces.crop, config.model.size
        )
        self.stored_face_detector: str = config.data.faces.detector
        self.threshold = saved.card.threshold
        self.model, self.variables = saved.build(precision), saved.variables
        self.kernels = choice.choose(kernels, runtime.compute_dtype(precision).name)
        form = self.kernels.for_scoring(precision)
        self._forward = Forward(self.model, self.faces.size, form, Devices(devices=jax.local_devices()[:1]), BATCH)
        self._weights = self._forward.place(saved.variables)
        self._workers = Workers()

    def score_faces(self, crops: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
        """The probability of fake for each of these uint8 RGB crops, [N, H, W, 3]. Any size is resized."""
        crops = [np.asarray(crop) for crop in crops]
        for crop in crops:
            if crop.dtype != np.uint8 or crop.ndim != 3 or crop.shape[-1] != 3 or not crop.size:
                raise UserError(f"Faces must be uint8 RGB, [N, H, W, 3]. One is {crop.dtype} of shape {crop.shape}.")
        return self._forward.score_crops(
            self._weights, [resize(crop, self.faces.size, self.faces.crop) for crop in crops]
        )

    def predict(self, paths: PathLike | Iterable[PathLike], frames: int = SCORED_FRAMES) -> list[Prediction]:
        """One result for each file, and for each image or video in each folder."""
        return [prediction for prediction, _ in self.stream(list_files(paths), frames)]

    def stream(
        self, files: Iterable[Path], frames: int = SCORED_FRAMES
    ) -> Iterator[tuple[Prediction, list[np.ndarray]]]:
        """Results in order as they finish, each with the crops of its `scored`. Later files are decoded meanwhile."""
        self.faces.fetch_models()
        read = functools.partial(self._read, sampling_to_score(frames))
        return self._in_full_batches(self._workers.map(read, files))

    def _in_full_batches(self, results: Iterable[tuple[Path, Found]]) -> Iterator[tuple[Prediction, list[np.ndarray]]]:
        """A file waits for the faces of later ones to fill its last batch.

        Every batch has the same shape, and no op mixes its rows, so no score depends on what else is in it.
        """
        size = self._forward.batch.shape[0]
        waiting: collections.deque[tuple[Path, Found, list[np.ndarray]]] = collections.deque()
        unscored: list[np.ndarray] = []
        scores: list[float] = []
        for result in itertools.chain(results, [None]):
            if result:
                path, found = result
                waiting.append(
                    (path, found, [] if isinstance(found, Unreadable) else [crop.rgb for crop in found.crops])
                )
                unscored += waiting[-1][2]
            count = len(unscored) // size * size if result and len(waiting) < MOST_WAITING else len(unscored)
            scores += self.score_faces(unscored[:count]).tolist()
            del unscored[:count]
            while waiting and len(waiting[0][2]) <= len(scores):
                path, found, crops = waiting.popleft()
                yield self._judge(path, found, scores[: len(crops)]), crops
                del scores[: len(crops)]

    def _read(self, sampling: Sampling, path: Path) -> tuple[Path, Found]:
        try:
            return path, self._workers.call(extract.from_file, path.absolute(), sampling, self.faces)
        except Unreadable as error:
            return path, error

    def _judge(self, path: Path, found: Found, scores: list[float]) -> Prediction:
        if isinstance(found, Unreadable):
            return Prediction(str(path), "unreadable", note=str(found))
        if not found.crops:
            return Prediction(str(path), "no_face", note=found.note)
        frames = np.array([crop.frame for crop in found.crops])
        score = float(video_means(np.zeros_like(frames), frames, np.array(scores))[0])
        verdict = "fake" if score >= self.threshold.score else "real"
        scored = tuple(ScoredFace(*crop[:3], value) for crop, value in zip(found.crops, scores, strict=True))
        return Prediction(str(path), "ok", score, verdict, found.most_faces, found.note, scored)
