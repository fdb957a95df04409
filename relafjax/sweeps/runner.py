"""Runs a sweep's jobs, and fills in its table from those that are done."""

import functools
import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax import hosts, plugins, storage, tables
from relafjax.data import datasets
from relafjax.errors import Problems, UserError
from relafjax.evaluation.report import write_report
from relafjax.evaluation.results import Run, file_stem
from relafjax.sweeps import formats
from relafjax.sweeps.jobs import Job, job_name, training_settings
from relafjax.sweeps.table import Cell, Table
from relafjax.training.preemption import Preempted
from relafjax.training.run import train_and_evaluate

# Where a model's paper departs from the configs' recipe.
MODEL_RECIPES: dict[str, dict[str, Any]] = {"wavelet_csa": {"train.batch_size": 64}}
# What the user may change without leaving the paper's protocol.
FREE_KEYS = ("seed", "model.pretrained")

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, sweep: str, workdir: epath.PathLike, seeds: Sequence[int], overrides: Mapping[str, Any]) -> None:
        self._module, self._workdir = plugins.load("sweep", sweep), epath.Path(workdir)
        if not hasattr(self._module, "get_table"):
            raise UserError(f"{sweep} defines no get_table(model, configure).")
        self._model = overrides.get("model.name", getattr(self._module, "MODEL", "relaf_net"))
        self._stem = self._workdir / "tables" / f"{Path(sweep).stem}-{file_stem(self._model)}"
        self._seeds = list(dict.fromkeys(seeds)) or [overrides.get("seed", 0)]
        self._table, self._protocol = self._build_table(overrides), self._build_table({})

        self._jobs: dict[str, Job] = {}
        for cell in (cell for row in self._table.rows.values() for cell in row.values()):
            for job in self._jobs_of(cell):
                job.tests += [cell.test_set] * (cell.test_set not in job.tests)

    def listing(self) -> str:
        rows: list[list[object]] = [["job", "folder", "test sets done"]]
        for index, job in enumerate(self._jobs.values()):
            rows.append([index, job.folder, f"{len(job.tested().keys() & job.tests)} of {len(job.tests)}"])
        return tables.align(rows)

    def run(self, only: int | None = None) -> None:
        """Jobs and test sets whose data is not there are named at the start, and left out."""
        jobs = list(self._jobs.values())
        if only is not None and not 0 <= only < len(jobs):
            raise UserError(f"There is no job {only}: this sweep's are 0 to {len(jobs) - 1}.")
        log.info("%s", self.listing())
        absent = Problems()
        ready = [
            (job, digests) for job in (jobs if only is None else [jobs[only]]) if (digests := _available(job, absent))
        ]
        if not ready:
            absent.raise_any()
        for message in absent.messages:
            log.warning("Left out: %s", message)

        failed = Problems()
        for job, digests in ready:
            if digests.items() <= hosts.on_leader(job.tested).items():
                continue
            log.info("Running %s", job.folder)
            with failed.check(unless=Preempted):
                train_and_evaluate(configs.override(job.config, {"data.test": ",".join(digests)}), job.folder)
                hosts.on_leader(functools.partial(job.mark_tested, digests))
        if failed.messages:
            hosts.on_leader(self.write_tables)
            failed.raise_any()

    def write_tables(self) -> str:
        metrics = {job.folder: job.metrics() for job in self._jobs.values()}
        entries = []
        for row, cells in self._table.rows.items():
            for column, cell in cells.items():
                summaries = [
                    summary for job in self._jobs_of(cell) if (summary := metrics[job.folder].get(cell.test_set))
                ]
                values = [value for summary in summaries if (value := _figure(cell, summary)) is not None]
                caveats = dict.fromkeys(caveat for summary in summaries for caveat in summary["caveats"])
                departures = self._departures(row, column) if values else []
                entries.append(formats.Entry(row, column, values, cell.published, [*caveats, *departures]))
            if self._table.mean:
                entries.append(formats.mean_of(entries[-len(cells) :]))
        notes = list(self._table.notes)
        if any(0 < len(entry.values) < len(self._seeds) for entry in entries):
            notes.append(f"Some cells have fewer than {len(self._seeds)} seeds; the CSV file has the counts.")
        text = formats.write(self._stem, self._table.title, entries, notes)
        done = [Run(folder) for folder, summaries in metrics.items() if summaries]
        if done:
            write_report(done, f"{self._stem}.html")
        return f"{text}\nWritten to {self._stem}.{{md,csv,tex{',html' * bool(done)}}}"

    def _build_table(self, overrides: Mapping[str, Any]) -> Table:
        def configure(config: str, fixed: Mapping[str, Any] | None = None) -> ConfigDict:
            fixed = fixed or {}
            if clash := [key for key in (*fixed, "data.test") if key in overrides]:
                raise UserError(f"This sweep sets {clash[0]} itself.")
            model = fixed.get("model.name", self._model)
            return configs.load(config, {"model.name": model, **MODEL_RECIPES.get(model, {}), **overrides, **fixed})

        return self._module.get_table(self._model, configure)

    def _jobs_of(self, cell: Cell) -> list[Job]:
        seeded = [configs.override(cell.config, {"seed": seed}) for seed in self._seeds]
        return [self._jobs.setdefault(name := job_name(config), Job(self._workdir / name, config)) for config in seeded]

    def _departures(self, row: str, column: str) -> list[str]:
        """Where the user's overrides have left the sweep's own protocol."""
        ours, theirs = self._table.rows[row][column], self._protocol.rows.get(row, {}).get(column)
        if theirs is None:
            return []
        used, intended = (
            training_settings(c.config) | {"data.test_subsets": c.config.data.test_subsets} for c in (ours, theirs)
        )
        keys = [key for key in used if used[key] != intended.get(key) and key not in FREE_KEYS]
        return [f"changed from the protocol: {', '.join(keys)}"] if keys else []


def _available(job: Job, absent: Problems) -> dict[str, str]:
    """For each of the job's test sets that is there, a digest of the files to train and test on."""
    digests = {}
    with absent.check():
        train = datasets.open_dataset(job.config.data.train, job.config, trained_on=True)
        train.require("train")
        keys, identity = [train.key("train"), train.key("val")], train.identity()
        for name in job.tests:
            with absent.check():
                test = datasets.open_test_set(name, job.config, identity)
                test.require("test")
                digests[name] = storage.digest([*keys, test.key("test")])
    return digests


def _figure(cell: Cell, summary: dict[str, Any]) -> float | None:
    parts = [summary["methods"].get(method) for method in cell.methods] or [summary]
    values = [part and part["frame"][cell.metric] for part in parts]
    return None if None in values else 100 * statistics.mean(values)
