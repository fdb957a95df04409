"""A run's folder: every path in it, its lock, and the writes that only the leading host makes."""

import contextlib
import importlib.metadata
import logging
import platform
import re
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import orbax.checkpoint as ocp
from etils import epath
from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax.errors import UserError
from relafjax.runs.upgrades import upgraded
from relafjax.system import hosts, locks, storage
from relafjax.system.hosts import leader_only

FORMAT_VERSION = 2
LIBRARIES = ("relafjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "tensorflow-datasets", "numpy")
# What makes a run the run that it is. The rest, such as its length, its mesh and its test sets, may change.
IDENTITY = ("seed", "model.", "data.", "loss.", "train.batch_size", "train.optimizer", "train.tune")
NOT_IDENTITY = ("data.test", "data.records", "data.workers", "data.beam")

History = dict[str, list[list[float]]]  # each curve's (step, value) points

log = logging.getLogger(__name__)


class ResultFiles(NamedTuple):
    """One test set's. Only the scores are required."""

    scores: epath.Path
    coverage: epath.Path
    details: epath.Path


class Record(NamedTuple):
    """What a folder's config file says was run."""

    settings: dict[str, Any]  # flat
    data: dict[str, str]  # identifies the training and validation crops


def identity(settings: dict[str, Any]) -> dict[str, Any]:
    flat = configs.flatten(settings)
    return {key: value for key, value in flat.items() if key.startswith(IDENTITY) and not key.startswith(NOT_IDENTITY)}


def file_stem(name: str) -> str:
    """A dataset's or a model's name as a file's. Names that hold a path are told apart by a digest."""
    if re.fullmatch(r"[\w+-]+(/[\w+-]+)*", name, re.ASCII):
        return name.replace("/", "_")
    return re.sub(r"[^\w+-]+", "_", name, flags=re.ASCII)[-60:].strip("_-") + "-" + storage.digest(name)[:8]


class RunFolder:
    """Of `train` or `evaluate`. On several hosts, all of them call the methods that are marked `leader_only`."""

    def __init__(self, path: epath.PathLike) -> None:
        self.path = path = epath.Path(path)
        self.config, self.kernels = path / "config.json", path / "kernels.json"
        self.checkpoints, self.events, self.history = path / "checkpoints", path / "tensorboard", path / "history.json"
        self.model, self.metrics, self.report = path / "model", path / "metrics.json", path / "report.html"
        self.tested = path / "tested.json"  # a sweep's
        self._scores, self._details = path / "scores", path / "details"
        self._outputs = self.model, self._scores, self._details, self.metrics, self.report

    def __str__(self) -> str:
        return str(self.path)

    def result(self, dataset: str) -> ResultFiles:
        return self._result(file_stem(dataset))

    def results(self) -> list[ResultFiles]:
        return [self._result(path.stem) for path in sorted(self.path.glob(f"{self._scores.name}/*.csv"))]

    def place_for_damaged(self, step: int) -> epath.Path:
        return self.path / "damaged" / f"{step}-{uuid.uuid4().hex[:6]}"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        def refuse() -> None:
            raise UserError(f"Another run is using {self}. Wait for it, or choose another folder.")

        with contextlib.ExitStack() as stack:
            hosts.on_leader(lambda: stack.enter_context(locks.held(self.path, refuse)))
            yield

    def record(self) -> Record | None:
        if not self.config.exists():
            return None
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            stored = storage.read_json(self.config)
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise UserError(f"{self} was written by a newer relafjax. Upgrade to use it.")
            return Record(upgraded(configs.flatten(stored["config"]), version), stored["data"])
        raise UserError(f"{self.config} is not relafjax's, or is damaged. Choose another folder.")

    def begun(self) -> Record | None:
        """The record, if any training has been saved."""
        record = self.record()
        saved = self.checkpoints.exists() and ocp.utils.checkpoint_steps(storage.absolute(self.checkpoints))
        return record if saved or self.model.exists() else None

    @leader_only
    def begun_model(self) -> dict[str, Any]:
        """The fields of the model whose training has been saved here, if any has."""
        settings = record.settings if (record := self.begun()) else {}
        return {key.removeprefix("model."): value for key, value in settings.items() if key.startswith("model.")}

    @leader_only
    def check_resumable(self, config: ConfigDict, data: dict[str, str] | None = None) -> None:
        """Refuses to mix two runs. `data` is as in a `Record`, once it is known."""
        if not (record := self.begun()):
            if any(path.exists() for path in self._outputs):
                raise UserError(f"{self} holds files that are not a training run's. Choose another --workdir.")
            return
        # A key that this version added has its default in an older run.
        before = identity(configs.defaults().to_dict()) | identity(record.settings)
        changes = configs.differences(before, identity(storage.as_json(config.to_dict())))
        changes += [
            f"the {split} clips or their crops"
            for split, crops in (data or {}).items()
            if record.data.get(split) != crops
        ]
        if changes:
            raise UserError(
                "\n  ".join([f"{self} holds a run with another model or other data. This has changed:", *changes])
                + "\nUndo that to resume it, or choose another --workdir."
            )

    @leader_only
    def write_record(self, config: ConfigDict, data: dict[str, str], replace: bool = True) -> None:
        if not replace and self.record():
            return
        versions = {"python": platform.python_version()}
        for name in LIBRARIES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        facts = {"format_version": FORMAT_VERSION, "config": config.to_dict(), "data": data, "versions": versions}
        storage.write_json(self.config, facts)

    @leader_only
    def write_history(self, history: History) -> None:
        storage.write_json(self.history, history, indent=None)

    def set_aside_outputs(self) -> None:
        """Keeps a model that a better one is about to replace, with its results."""
        place = self.path / "superseded" / uuid.uuid4().hex[:6]
        for path in reversed(self._outputs):  # The model goes last, so that a kill here is made good on restart.
            if path.exists():
                storage.move(path, place / path.name)
        log.info("The earlier model and its results are now in %s", place)

    def _result(self, stem: str) -> ResultFiles:
        details = self._details / f"{stem}.coverage.csv", self._details / f"{stem}.json"
        return ResultFiles(self._scores / f"{stem}.csv", *details)
