"""A model's features for each test crop, and their t-SNE."""

from typing import Any

import numpy as np
from etils import epath

from relafjax.evaluation.scores import Scores
from relafjax.system import storage

POINTS = 2000
FEWEST = 4
COMPONENTS = 50  # that are kept first, as t-SNE's authors advise


def save(path: epath.PathLike, features: np.ndarray) -> None:
    with storage.staged(path) as draft, draft.open("wb") as file:
        np.save(file, features)


def embed(scores: Scores, features: np.ndarray) -> dict[str, Any]:
    """Some `rows` of the scores, as evenly from both classes and all methods as may be, and their `points`."""
    from sklearn import decomposition, manifold  # They take a second to load.

    labels, methods = scores.labels, np.unique(scores.methods, return_inverse=True)[1][scores.video_of]
    order = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(features).all(1)))
    order = order[np.argsort(_turns(2 * methods[order] + labels[order]), kind="stable")]
    rows = np.sort(order[np.argsort(_turns(labels[order]), kind="stable")[:POINTS]])
    values = features[rows]
    if len(rows) < FEWEST or not np.ptp(values, axis=0).any():
        return {}
    if min(values.shape) > COMPONENTS:
        values = decomposition.PCA(COMPONENTS, random_state=0).fit_transform(values)
    start = "pca" if values.shape[1] > 1 else "random"
    points = manifold.TSNE(perplexity=min(30, (len(rows) - 1) / 3), init=start, random_state=0).fit_transform(values)
    return {"rows": rows.tolist(), "points": points.astype(float).round(2).tolist()}


def _turns(kinds: np.ndarray) -> np.ndarray:
    """How many of each one's kind come before it."""
    order = np.argsort(kinds, kind="stable")
    return (np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order]))[np.argsort(order)]
