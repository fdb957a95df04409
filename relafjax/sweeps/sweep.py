"""A sweep's jobs, and its table as far as they are done."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax.errors import UserError
from relafjax.evaluation.report import Report
from relafjax.evaluation.results import Result, Run
from relafjax.runs import settings
from relafjax.runs.folder import RunFolder, file_stem
from relafjax.sweeps import entries, formats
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
        # Unless a model is asked for, each config keeps its own.
        self._chosen = {"model.name": self._model} if named or hasattr(self._module, "MODEL") else {}
        self._seeds = list(dict.fromkeys(seeds)) or [overrides.get("seed", 0)]
        self._table, self._protocol = self._build_table(overrides), self._build_table({})

        is_of_model = named or all(cell.config.model.name == self._model for cell in self._table.cells)
        self._stem = self._workdir / "tables" / (Path(sweep).stem + f"-{file_stem(self._model)}" * bool(is_of_model))

        self._jobs: dict[str, Job] = {}
        for cell in self._table.cells:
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
        runs = {job.folder: Run(job.folder) for job in self.jobs}
        finished = {
            (job.folder, result.dataset): result
            for job in self.jobs
            for result in runs[job.folder].results
            if result.dataset in job.tested()
        }

        def results_of(cell: Cell) -> list[Result]:
            return [result for job in self._jobs_of(cell) if (result := finished.get((job.folder, cell.test_set)))]

        found = [
            dataclasses.replace(entry, caveats=[*entry.caveats, *self._departures(entry)] if entry.values else [])
            for entry in entries.fill(self._table, results_of)
        ]
        text = formats.write(self._stem, self._table, found)
        done = list({folder: runs[folder] for folder, _ in finished}.values())
        if done:
            Report(done).write(f"{self._stem}.html")
        return f"{text}\nWritten to {self._stem}.{{md,csv,tex{',html' * bool(done)}}}"

    def _build_table(self, overrides: Mapping[str, Any]) -> Table:
        def configure(config: str, fixed: Mapping[str, Any] | None = None) -> ConfigDict:
            fixed = fixed or {}
            if clash := [key for key in (*fixed, "data.test") if key in overrides]:
                raise UserError(f"This sweep sets {clash[0]} itself.")
            return settings.load(config, {**self._chosen, **overrides, **fixed})

        return self._module.get_table(self._model, configure)

    def _jobs_of(self, cell: Cell) -> list[Job]:
        seeded = [configs.override(cell.config, {"seed": seed}) for seed in self._seeds]
        return [
            self._jobs.setdefault(name := job_name(config), Job(RunFolder(self._workdir / name), config))
            for config in seeded
        ]

    def _departures(self, entry: entries.Entry) -> list[str]:
        """Where the user's overrides have left the sweep's own protocol."""
        ours, theirs = self._table.rows[entry.row], self._protocol.rows.get(entry.row, {})
        keys: dict[str, None] = {}
        for column in [entry.column] if entry.column in ours else ours:  # A mean rests on its whole row.
            if column in theirs:
                used, intended = (
                    training_settings(config) | {"data.test_subsets": config.data.test_subsets}
                    for config in (ours[column].config, theirs[column].config)
                )
                keys |= {key: None for key in used if used[key] != intended.get(key) and key not in FREE_KEYS}
        return [f"changed from the protocol: {', '.join(keys)}"] if keys else []
