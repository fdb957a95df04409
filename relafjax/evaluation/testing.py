"""Scores a model on test sets, once each, and writes the metrics and the report."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from relafjax.data import overlap
from relafjax.data.datasets import Dataset
from relafjax.data.names import DatasetName
from relafjax.evaluation import features
from relafjax.evaluation.metrics import LEVELS, NAMES, TITLES
from relafjax.evaluation.mistakes import worst_mistakes
from relafjax.evaluation.report import Report
from relafjax.evaluation.results import Run
from relafjax.evaluation.scores import Scores
from relafjax.evaluation.scoring import describe_records
from relafjax.inference.forward import Forward, Weights
from relafjax.records.reading import Records
from relafjax.runs.folder import ResultFiles, RunFolder
from relafjax.system import hosts, storage, tables

USABLE_SHARE = 0.9  # of a test set's clips, below which its figures are not the benchmark's

log = logging.getLogger(__name__)


def score_test_set(
    folder: RunFolder,
    dataset: Dataset,
    records: Records,
    forward: Forward,
    weights: Weights,
    model_id: str,
    model_caveats: Sequence[str],
) -> None:
    """Does nothing if this model has already been scored on these records. A `forward` with features saves them."""
    origin = origin_of(model_id, records)
    name, is_scored = _earlier_result(folder, dataset.name, origin, forward.features)
    if is_scored:
        return
    scores, described = describe_records(forward, weights, records, records.rows(), f"Testing on {dataset.name}")
    caveats = list(model_caveats)
    if shortfall := dataset.builder.shortfall("test"):
        caveats.append(f"tested on {shortfall}")
    if len(scores.videos) < USABLE_SHARE * len(dataset.clips("test")):
        caveats.append(f"only {len(scores.videos):,} of {len(dataset.clips('test')):,} test clips gave a face")
    if not dataset.seen.is_complete:
        caveats.append("overlap with the model's training files was not checked, since it has no digests of them")
    if dataset.left_out and dataset.builder.has_own_splits:
        caveats.append(f"{dataset.left_out:,} test clips are left out for overlapping with training")
    relatives = set(overlap.made_from(dataset.seen.datasets, dataset.builder.footage)) - {dataset.builder.benchmark}
    details = {
        "dataset": name,
        "origin": origin,
        "identity": dataset.identity(),
        "caveats": caveats,
        "left_out": dataset.left_out if dataset.left_out or dataset.seen.is_complete else None,
        "shares_videos_with": sorted(relatives),
        "subset": dataset.is_subset("test"),
    }
    _write(folder.result(name), scores, described, records, details)


def origin_of(model_id: str, records: Records) -> str:
    """The same for the same weights on the same crops."""
    return f"{model_id}:{records.content}"


@hosts.leader_only
def _earlier_result(folder: RunFolder, dataset: str, origin: str, with_features: bool) -> tuple[str, bool]:
    """The name that the result goes under, which a dataset that has only moved keeps, and whether it is complete."""
    name = DatasetName.parse(dataset).anywhere()
    for result in Run(folder).results:
        if result.details.get("origin") == origin and DatasetName.parse(result.dataset).anywhere() == name:
            return result.dataset, not with_features or result.files.features.exists()
    return dataset, False


@hosts.leader_only
def _write(
    files: ResultFiles, scores: Scores, described: np.ndarray | None, records: Records, details: dict[str, Any]
) -> None:
    """The scores go last, so that a kill leaves no half result."""
    files.scores.unlink(missing_ok=True)
    files.features.unlink(missing_ok=True)
    if described is not None:
        features.save(files.features, described)
        details = {**details, "tsne": features.embed(scores, described)}
    records.write_coverage(files.coverage)
    if not DatasetName.parse(details["dataset"]).level:  # The report shows none of a perturbed set's crops.
        details = {**details, "mistakes": worst_mistakes(scores, records)}
    storage.write_json(files.details, details)
    scores.write(files.scores)


@hosts.leader_only
def publish(folder: RunFolder) -> dict[str, Any]:
    """Writes `metrics.json` and `report.html` from the folder's score files, and returns the metrics."""
    run = Run(folder)
    summaries = run.write_metrics()
    Report([run]).write(folder.report)
    rows = [["Test set", "Level", *TITLES.values(), "Count"]]
    for dataset, summary in summaries.items():
        for level in LEVELS:
            figures = ("-" if summary[level][name] is None else f"{summary[level][name]:.4f}" for name in NAMES)
            rows.append([dataset, level, *figures, summary[level]["n"]])
        if "undefined" in summary:
            log.warning("%s: %s", dataset, summary["undefined"])
        for relative in summary["shares_videos_with"]:
            log.warning("%s is made from the real videos of %s, which the model was trained on", dataset, relative)
    if summaries:
        log.info("%s", tables.align(rows))
    return summaries
