"""Measures a threshold on records, under `predict`'s own rule."""

import numpy as np

from relafjax.evaluation.metrics import Counts
from relafjax.evaluation.scoring import score_records
from relafjax.inference.forward import Forward, Weights
from relafjax.records.reading import Records
from relafjax.runs.threshold import Threshold


def score_files(
    forward: Forward, weights: Weights, records: Records, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The label of each clip that has a face, and the score that `predict` would give it."""
    scores = score_records(forward, weights, records, rows, "Choosing a threshold")
    return scores.video_labels, scores.video_scores


def balanced(labels: np.ndarray, scores: np.ndarray) -> Threshold:
    """The one with the best balanced accuracy, midway between two neighbouring scores."""
    counts = Counts.of(labels, scores)
    false, true = counts.roc()
    best = int(np.argmax(np.round(true - false, 12)[1:])) + 1
    above, below = np.append(counts.scores, 0)[best - 1 : best + 1]
    midway = max((above + below) / 2, np.nextafter(below, above))
    return Threshold(
        float(midway), float(false[best]), float(true[best]), int(counts.real.sum()), int(counts.fake.sum())
    )
