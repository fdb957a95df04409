"""95% intervals from a bootstrap over source videos, since a video's frames and fakes rise and fall together."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from relafjax.evaluation.metrics import ACC_THRESHOLD, NAMES, Counts

RESAMPLES = 1000
BINS = 4096  # Scores are grouped by rank, which moves an AUC by at most 1 / (2 * BINS) for balanced classes.
MIN_SOURCES = 10  # of each class; with fewer, such an interval is far too narrow
BLOCK = 250_000  # weights or counts held at once, so that they stay in the cache


def bootstrap(labels: np.ndarray, scores: np.ndarray, sources: np.ndarray) -> dict[str, list[float]] | None:
    """Each metric's percentile interval, or None if there are too few sources. `sources` numbers each row's."""
    if too_few(labels, sources):
        return None
    values = resample(labels, scores, sources, int(sources.max()) + 1)
    return {name: np.nanpercentile(values[name], (2.5, 97.5)).tolist() for name in NAMES}


def too_few(labels: np.ndarray, sources: np.ndarray) -> bool:
    return min(len(np.unique(sources[labels == label])) for label in (0, 1)) < MIN_SOURCES


def resample(labels: np.ndarray, scores: np.ndarray, sources: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Each metric in each resample of `count` sources. The draws depend on `count` alone, which pairs two runs'."""
    edges = np.unique([*np.sort(scores)[:: -(-len(scores) // BINS)], ACC_THRESHOLD])
    falling_bin = len(edges) - np.searchsorted(edges, scores, side="right")
    per_source = sparse.csr_array(
        (np.ones(len(scores), np.float32), (sources, labels * len(edges) + falling_bin)), shape=(count, 2 * len(edges))
    )

    parts = (np.split(totals.astype(np.float64), 2, axis=1) for totals in _totals(per_source))
    values = [Counts(edges[::-1], *part).metrics() for part in parts]
    return {name: np.concatenate([part[name] for part in values]) for name in NAMES}


def _totals(per_source: sparse.csr_array) -> Iterator[np.ndarray]:
    random, count = np.random.default_rng(0), per_source.shape[0]
    for block in np.array_split(np.arange(RESAMPLES), -(-RESAMPLES // max(1, BLOCK // max(per_source.shape)))):
        draws = [np.bincount(random.integers(count, size=count), minlength=count) for _ in block]
        yield np.array(draws, np.float32) @ per_source
