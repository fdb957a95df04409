"""A sweep's jobs, and its table as far as they are done."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax.errors import UserError
from relafjax.evaluation.report import write_report
from relafjax.evaluation.results import Run
from relafjax.runs import settings
from relafjax.runs.folder import RunFolder, file_stem
from relafjax.sweeps import formats
from relafjax.sweeps.jobs import Job, job_name, training_settings
from relafjax.sweeps.table import Cell, Table
from relafjax.system import plugins, tables

# What the user may change without leaving the paper's protocol.
FREE_KEYS = ("seed", "model.pretrained")


class Sweep:
    def __init__(self, sweep: str, workdir: epath.PathLike, seeds: Sequence[int], overrides: Mapping[str, Any]) -> None:
        self._module, self._workdir = plugins.load("sweep", sweep), epath.Path(workdir)
        if not hasattr(self._module, "get_table"):
            raise UserError(f"{sweep} defines no get_table(model, configure).")
        usual = settings.from_parent(configs.override(configs.defaults(), overrides), overrides).model
        named = "model.name" in overrides or usual.init_from
        self._model = usual.name if named else getattr(self._module, "MODEL", usual.name)
        self._stem = self._workdir / "tables" / f"{Path(sweep).stem}-{file_stem(self._model)}"
        self._seeds = list(dict.fromkeys(seeds)) or [overrides.get("seed", 0)]
        self._table, self._protocol = self._build_table(overrides), self._build_table({})

        self._jobs: dict[str, Job] = {}
        for cell in (cell for row in self._table.rows.values() for cell in row.values()):
            for job in self._jobs_of(cell):
                job.tests += [cell.test_set] * (cell.test_set not in job.tests)

    @property
    def jobs(self) -> list[Job]:
        return list(self._jobs.values())

    def listing(self) -> str:
        rows: list[list[object]] = [["job", "folder", "test sets done"]]
        for index, job in enumerate(self.jobs):
            rows.append([index, job.folder, f"{len(job.tested().keys() & job.tests)} of {len(job.tests)}"])
        return tables.align(rows)

    def write_tables(self) -> str:
        metrics = {job.folder: job.metrics() for job in self.jobs}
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
            return settings.load(config, {"model.name": self._model, **overrides, **fixed})

        return self._module.get_table(self._model, configure)

    def _jobs_of(self, cell: Cell) -> list[Job]:
        seeded = [configs.override(cell.config, {"seed": seed}) for seed in self._seeds]
        return [
            self._jobs.setdefault(name := job_name(config), Job(RunFolder(self._workdir / name), config))
            for config in seeded
        ]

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


def _figure(cell: Cell, summary: dict[str, Any]) -> float | None:
    parts = [summary["methods"].get(method) for method in cell.methods] or [summary]
    values = [part and part["frame"][cell.metric] for part in parts]
    return None if None in values else 100 * statistics.mean(values)
