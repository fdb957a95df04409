"""One self-contained HTML page for one run or several."""

import collections
import contextlib
import os
import statistics
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import jinja2
import numpy as np
from etils import epath

from relafjax.config import flatten
from relafjax.data.names import DatasetName
from relafjax.errors import UserError
from relafjax.evaluation import intervals, metrics, plots
from relafjax.evaluation.concerns import concerns
from relafjax.evaluation.results import Result, Run
from relafjax.system import storage

CURVES = {
    "train/loss": "Training loss",
    "validation/auc": "Validation AUC",
    "validation/loss": "Validation loss",
    "train/learning_rate": "Learning rate",
    "train/gradient_norm": "Gradient norm",
    "train/crops_a_second": "Crops a second",
}
TITLE = b"<title>relafjax: "
SKIPPED_SHOWN = 50
VARIED_IN_A_MAP = ("seed", "data.methods", "data.test")


def check_report_path(path: epath.PathLike, overwrite: bool) -> None:
    storage.check_replaceable(path, overwrite, lambda start: TITLE in start)


def write_report(runs: Sequence[Run], path: epath.PathLike) -> None:
    named = _name(runs)
    clean: dict[str, dict[str, Result]] = collections.defaultdict(dict)
    for name, run in named.items():
        for result in run.results:
            if not _perturbed(result.dataset):
                clean[result.dataset][name] = result

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["percent"] = lambda value: "undefined" if value is None else f"{100 * value:.2f}"
    environment.filters["thousands"] = "{:,}".format
    page = environment.get_template("report.html.jinja").render(
        runs=named,
        metric_names=metrics.TITLES,
        min_sources=intervals.MIN_SOURCES,
        skipped_shown=SKIPPED_SHOWN,
        datasets=[(dataset, results, _roc_curves(results), _histograms(results)) for dataset, results in clean.items()],
        heat_maps=_cross_manipulation(named),
        robustness=_robustness(named),
        training=_training_curves(named),
        concerns=[(name, concern) for name, run in named.items() for concern in concerns(run.history)],
    )
    storage.write_text(path, page)


def _perturbed(dataset: str) -> DatasetName | None:
    with contextlib.suppress(UserError):  # Another detector's score files may have any name.
        name = DatasetName.parse(dataset)
        return name if name.level else None
    return None


def _name(runs: Sequence[Run]) -> dict[str, Run]:
    """By folder name, with as much of the path as it takes to tell them apart."""
    paths = {PurePosixPath("/", storage.absolute(run.folder.path)): run for run in runs}
    shared = os.path.commonpath([path.parent for path in paths])
    return {str(path.relative_to(shared)): run for path, run in paths.items()}


def _roc_curves(results: Mapping[str, Result]) -> list[plots.Chart]:
    defined = {name: result for name, result in results.items() if "undefined" not in result.summary}
    return [
        plots.roc(f"ROC, {level}s", {name: result.levels[level][:2] for name, result in defined.items()})
        for level in ("frame", "video")
        if defined
    ]


def _histograms(results: Mapping[str, Result]) -> dict[str, plots.Chart]:
    return {name: plots.histogram("Frame scores", *result.levels["frame"][:2]) for name, result in results.items()}


def _cross_manipulation(runs: Mapping[str, Run]) -> list[dict[str, Any]]:
    """Frame AUC by the method trained on and the method tested on. Runs that differ only in seed are averaged."""
    maps: dict[tuple[str, str], dict[tuple[str, str], list[float]]] = {}
    for run in runs.values():
        settings = flatten(run.config)
        recipe = storage.digest({key: value for key, value in settings.items() if key not in VARIED_IN_A_MAP})
        for result in run.results if settings.get("data.methods") else ():
            for method, levels in result.summary["methods"].items():
                if levels["frame"]["auc"] is not None:
                    cells = maps.setdefault((f"{settings['model.name']} on {result.dataset}", recipe), {})
                    cells.setdefault((settings["data.methods"], method), []).append(levels["frame"]["auc"])
    return [
        {
            "title": title,
            "rows": sorted({row for row, _ in cells}),
            "columns": sorted({column for _, column in cells}),
            "auc": {cell: statistics.mean(aucs) for cell, aucs in cells.items()},
        }
        for (title, _), cells in maps.items()
    ]


def _robustness(runs: Mapping[str, Run]) -> list[plots.Chart]:
    curves: dict[str, dict[str, dict[int, float | None]]] = collections.defaultdict(dict)
    for name, run in runs.items():
        auc = {result.dataset: result.summary["frame"]["auc"] for result in run.results}
        for dataset in auc:
            if parts := _perturbed(dataset):
                base = str(parts.clean())
                curve = curves[f"{parts.perturbation.title()}: {base}"].setdefault(name, {0: auc.get(base)})
                curve[parts.level] = auc[dataset]
    return [
        plots.lines(
            title,
            "Level",
            "Frame AUC (%)",
            {name: (list(curve), 100 * np.array(list(curve.values()), float)) for name, curve in by_run.items()},
        )
        for title, by_run in curves.items()
    ]


def _training_curves(runs: Mapping[str, Run]) -> list[plots.Chart]:
    charts = []
    terms = {
        key: f"Loss: {key.removeprefix('train/loss/')}"
        for run in runs.values()
        for key in run.history
        if key.startswith("train/loss/")
    }
    for key, title in (CURVES | terms).items():
        points = {name: np.array(run.history[key]) for name, run in runs.items() if run.history.get(key)}
        if points:
            charts.append(plots.lines(title, "Step", title, {name: (p[:, 0], p[:, 1]) for name, p in points.items()}))
    return charts
