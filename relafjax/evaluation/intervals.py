"""95% intervals from a bootstrap over source videos, since a video's frames and fakes rise and fall together."""

import numpy as np
from scipy import sparse

from relafjax.evaluation.metrics import ACC_THRESHOLD, NAMES, Counts

RESAMPLES = 1000
BINS = 4096  # Scores are grouped by rank, which moves an AUC by at most 1 / (2 * BINS) for balanced classes.
MIN_SOURCES = 10  # of each class; with fewer, such an interval is far too narrow
BLOCK = 4_000_000  # weights held at once


def bootstrap(labels: np.ndarray, scores: np.ndarray, sources: np.ndarray) -> dict[str, list[float]] | None:
    """Each metric's percentile interval, or None if there are too few sources. `sources` numbers each row's."""
    if min(len(np.unique(sources[labels == label])) for label in (0, 1)) < MIN_SOURCES:
        return None
    edges = np.unique([*np.sort(scores)[:: -(-len(scores) // BINS)], ACC_THRESHOLD])
    falling_bin = len(edges) - np.searchsorted(edges, scores, side="right")
    count = int(sources.max()) + 1
    per_source = sparse.csr_array(
        (np.ones(len(scores), np.float32), (sources, labels * len(edges) + falling_bin)), shape=(count, 2 * len(edges))
    )

    random, totals = np.random.default_rng(0), []
    for block in np.array_split(np.arange(RESAMPLES), min(RESAMPLES, -(-RESAMPLES * count // BLOCK))):
        draws = [np.bincount(random.integers(count, size=count), minlength=count) for _ in block]
        totals.append(np.array(draws, np.float32) @ per_source)
    values = Counts(edges[::-1], *np.split(np.concatenate(totals, dtype=np.float64), 2, axis=1)).metrics()
    return {name: np.nanpercentile(values[name], (2.5, 97.5)).tolist() for name in NAMES}
