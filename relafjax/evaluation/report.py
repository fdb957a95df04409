"""One self-contained HTML page for one run or several."""

import collections
import os
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import jinja2
import numpy as np
from etils import epath

from relafjax import storage
from relafjax.evaluation import intervals, metrics, plots
from relafjax.evaluation.results import Result, Run

PERTURBED = re.compile(r"(?P<base>[^@]*)\+(?P<kind>[a-z]+)(?P<level>[1-5])(?P<source>@.*)?", re.DOTALL)
CURVES = {"train/loss": "Training loss", "validation/auc": "Validation AUC", "validation/loss": "Validation loss"}
SKIPPED_SHOWN = 50


def write_report(runs: Sequence[Run], path: epath.PathLike) -> None:
    named = _name(runs)
    clean: dict[str, dict[str, Result]] = collections.defaultdict(dict)
    for name, run in named.items():
        for result in run.results:
            if not PERTURBED.fullmatch(result.dataset):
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
        metric_names=metrics.NAMES,
        min_sources=intervals.MIN_SOURCES,
        skipped_shown=SKIPPED_SHOWN,
        datasets=[(dataset, results, _dataset_charts(results)) for dataset, results in clean.items()],
        heat_maps=_cross_manipulation(named),
        robustness=_robustness(named),
        training=_training_curves(named),
    )
    storage.write_text(path, page)


def _name(runs: Sequence[Run]) -> dict[str, Run]:
    """By folder name, with as much of the path as it takes to tell them apart."""
    paths = {PurePosixPath("/", storage.absolute(run.folder)): run for run in runs}
    shared = os.path.commonpath([path.parent for path in paths])
    return {str(path.relative_to(shared)): run for path, run in paths.items()}


def _dataset_charts(results: Mapping[str, Result]) -> list[plots.Chart]:
    defined = {name: result for name, result in results.items() if "undefined" not in result.summary}
    charts = [
        plots.roc(f"ROC, {level}s", {name: result.levels[level][:2] for name, result in defined.items()})
        for level in ("frame", "video")
        if defined
    ]
    for name, result in results.items():
        title = "Frame scores" + (f": {name}" if len(results) > 1 else "")
        charts.append(plots.histogram(title, *result.levels["frame"][:2]))
    return charts


def _cross_manipulation(runs: Mapping[str, Run]) -> list[dict[str, Any]]:
    """For each model and dataset: frame AUC by the method trained on and the method tested on. Seeds are averaged."""
    cells: dict[str, dict[tuple[str, str], list[float]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    for run in runs.values():
        trained_on = run.config.get("data", {}).get("methods")
        for result in run.results if trained_on else ():
            for method, levels in result.summary["methods"].items():
                if levels["frame"]["auc"] is not None:
                    title = f"{run.config['model']['name']} on {result.dataset}"
                    cells[title][trained_on, method].append(levels["frame"]["auc"])
    return [
        {
            "title": title,
            "rows": sorted({row for row, _ in values}),
            "columns": sorted({column for _, column in values}),
            "auc": {cell: statistics.mean(aucs) for cell, aucs in values.items()},
        }
        for title, values in cells.items()
    ]


def _robustness(runs: Mapping[str, Run]) -> list[plots.Chart]:
    curves: dict[str, dict[str, dict[int, float | None]]] = collections.defaultdict(dict)
    for name, run in runs.items():
        auc = {result.dataset: result.summary["frame"]["auc"] for result in run.results}
        for parts in filter(None, map(PERTURBED.fullmatch, auc)):
            base = parts["base"] + (parts["source"] or "")
            curve = curves[f"{parts['kind'].title()}: {base}"].setdefault(name, {0: auc.get(base)})
            curve[int(parts["level"])] = auc[parts.string]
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
    for key, title in CURVES.items():
        points = {name: np.array(run.history[key]) for name, run in runs.items() if run.history.get(key)}
        if points:
            charts.append(plots.lines(title, "Step", title, {name: (p[:, 0], p[:, 1]) for name, p in points.items()}))
    return charts
