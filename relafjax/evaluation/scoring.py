"""Scores records, each exactly once, on any mesh."""

import contextlib

import numpy as np

from relafjax.batches import pipeline
from relafjax.evaluation.scores import Scores
from relafjax.inference.forward import Forward, Weights
from relafjax.records.reading import Records
from relafjax.system.progress import progress_bar


def score_records(forward: Forward, weights: Weights, records: Records, rows: np.ndarray, title: str) -> Scores:
    """Every host reads its share of `rows`, and gets all of the scores."""
    parts, devices = [np.empty(0)], forward.devices
    if len(rows):
        batches = pipeline.evaluation_batches(records, rows, devices.batching(len(forward.batch)))
        with contextlib.closing(batches), progress_bar(title, len(rows), "face", leave=False) as bar:
            for part in forward.score_batches(weights, (devices.place_batch(batch["image"]) for batch in batches)):
                parts.append(part)
                bar.update(min(len(part), len(rows) - bar.n))
    clips, video_of = np.unique(records.clip_of_row[rows], return_inverse=True)
    outcomes = [records.outcomes[clip] for clip in clips]
    frames = np.array([frame for outcome in records.outcomes for frame in outcome.frames], np.int64)
    return Scores(
        [outcome.video for outcome in outcomes],
        [outcome.method for outcome in outcomes],
        np.array([outcome.label for outcome in outcomes], np.int64),
        video_of,
        frames[rows],
        np.concatenate(parts)[: len(rows)],
    )
