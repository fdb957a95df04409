"""Scores records, each exactly once, on any mesh."""

import contextlib

import numpy as np

from relafjax.batches import pipeline
from relafjax.evaluation.scores import Scores
from relafjax.inference.forward import Forward, Weights
from relafjax.records.reading import Records
from relafjax.system.progress import progress_bar


def score_records(forward: Forward, weights: Weights, records: Records, rows: np.ndarray, title: str) -> Scores:
    return describe_records(forward, weights, records, rows, title)[0]


def describe_records(
    forward: Forward, weights: Weights, records: Records, rows: np.ndarray, title: str
) -> tuple[Scores, np.ndarray | None]:
    """Every host reads its share of `rows`, and gets all of the scores, and the features if `forward` has them."""
    scores, features, done, devices = np.empty(len(rows)), None, 0, forward.devices
    if len(rows):
        batches = pipeline.evaluation_batches(records, rows, devices.batching(len(forward.batch)))
        with contextlib.closing(batches), progress_bar(title, len(rows), "face", leave=False) as bar:
            images = (devices.place_batch(batch["image"]) for batch in batches)
            for probabilities, described in forward.describe_batches(weights, images):
                count = min(len(probabilities), len(rows) - done)
                scores[done : done + count] = probabilities[:count]
                if described is not None:
                    features = np.empty((len(rows), *described.shape[1:]), np.float32) if features is None else features
                    features[done : done + count] = described[:count]
                done += count
                bar.update(count)
    clips, video_of = np.unique(records.clip_of_row[rows], return_inverse=True)
    outcomes = [records.outcomes[clip] for clip in clips]
    frames = np.array([frame for outcome in records.outcomes for frame in outcome.frames], np.int64)
    return Scores(
        [outcome.video for outcome in outcomes],
        [outcome.method for outcome in outcomes],
        np.array([outcome.label for outcome in outcomes], np.int64),
        video_of,
        frames[rows],
        scores,
    ), features
