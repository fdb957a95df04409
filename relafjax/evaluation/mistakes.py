"""The crops that a model got most wrong, for the report."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from relafjax.evaluation import metrics
from relafjax.evaluation.scores import Scores
from relafjax.records.reading import Records
from relafjax.records.sources import FAKE, LABELS, REAL

MISTAKES = 8  # of each class
THUMBNAIL = 160


def worst_mistakes(scores: Scores, records: Records) -> list[dict[str, Any]]:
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
