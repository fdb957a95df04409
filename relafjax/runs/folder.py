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
from relafjax.data.names import DatasetName
from relafjax.errors import UserError
from relafjax.models import fingerprint
from relafjax.runs.upgrades import upgraded
from relafjax.system import hosts, locks, storage
from relafjax.system.hosts import leader_only

FORMAT_VERSION = 2
LIBRARIES = ("relafjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "tensorflow-datasets", "numpy")
# These may change when a run is resumed. Every other key shapes its weights, and so makes it the run that it is.
MAY_CHANGE = (
    *("train.steps", "train.epochs", "train.patience", "train.min_validation_gap"),
    *("train.checkpoint_every", "train.log_every", "train.shards", "kernels"),
    *("data.test", "data.records", "data.workers", "data.beam", "sources."),
)

History = dict[str, list[list[float]]]  # each curve's (step, value) points

log = logging.getLogger(__name__)


class ResultFiles(NamedTuple):
    """One test set's. Only the scores are required."""

    scores: epath.Path
    coverage: epath.Path
    details: epath.Path
    features: epath.Path


class Record(NamedTuple):
    """What a folder's config file says was run."""

    settings: dict[str, Any]  # flat, and as they stand after all changes
    data: dict[str, str]  # identifies the training and validation crops
    fingerprint: list[float]  # of a user's own model class
    version: int


def identity(settings: dict[str, Any]) -> dict[str, Any]:
    """Where the data lies is no part of it: the crops themselves are compared."""
    flat = {key: value for key, value in configs.flatten(settings).items() if not key.startswith(MAY_CHANGE)}
    paths = {key: flat[key].rstrip("/") for key in ("model.pretrained", "model.init_from") if key in flat}
    return flat | paths | {"data.train": str(DatasetName.parse(flat["data.train"]).anywhere())}


def _with_defaults(record: Record) -> dict[str, Any]:
    """A key that this version added has its default in an older run."""
    return configs.flatten(configs.defaults().to_dict()) | record.settings


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def file_stem(name: str) -> str:
    """A dataset's or a model's name as a file's. Names that hold a path are told apart by a digest."""
    if re.fullmatch(r"[\w+-]+(/[\w+-]+)*", name, re.ASCII):
        return name.replace("/", "_")
    return re.sub(r"[^\w+-]+", "_", name, flags=re.ASCII)[-60:].strip("_-") + "-" + storage.digest(name)[:8]


class RunFolder:
    """Of `train` or `evaluate`. On several hosts, all of them call the methods that are marked `leader_only`."""

    def __init__(self, path: epath.PathLike) -> None:
        self.path = path = storage.expanded(path)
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
        return [self._result(path.stem) for path in storage.files_in(self._scores, ".csv")]

    def place_for_damaged(self, step: int) -> epath.Path:
        return self.path / "damaged" / f"{step}-{uuid.uuid4().hex[:6]}"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        def refuse() -> None:
            raise UserError(f"Another run is using {self}. Wait for it, or choose another folder.")

        with contextlib.ExitStack() as stack:
            hosts.on_leader(lambda: stack.enter_context(locks.held(self.path, refuse)))
            yield

    def require_shared(self) -> None:
        """Each host writes its own part of a checkpoint. All of them call this."""
        if not hosts.share(self.path):
            raise UserError(f"The hosts do not share {self}. Choose a --workdir that all can reach, or a gs:// path.")

    def record(self) -> Record | None:
        if not self.config.exists():
            return None
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            stored = storage.read_json(self.config)
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise UserError(f"{self} was written by a newer relafjax. Upgrade to use it.")
            settings = upgraded(configs.flatten(stored["config"]), version)
            for change in stored.get("changes", []):
                settings |= change["settings"]
            return Record(settings, stored["data"], stored.get("fingerprint", []), version)
        raise UserError(f"{self.config} is not relafjax's, or is damaged. Choose another folder.")

    @leader_only
    def begun(self) -> dict[str, Any]:
        """The `version` and the `model`'s fields of the training that has been saved here, if any has."""
        if not (record := self._begun()):
            return {}
        model = {
            key.removeprefix("model."): value for key, value in record.settings.items() if key.startswith("model.")
        }
        return {"version": record.version, "model": model}

    @leader_only
    def check_resumable(self, config: ConfigDict, code: list[float], data: dict[str, str] | None = None) -> None:
        """Refuses to mix two runs. `code` and `data` are as in a `Record`, the latter once it is known."""
        if not (record := self._begun()):
            if found := [path.name for path in (*self._outputs, self.history) if path.exists()]:
                raise UserError(
                    f"{self} holds files that are not a training run's, such as {found[0]}. Choose another --workdir."
                )
            return
        changes = configs.differences(identity(_with_defaults(record)), identity(storage.as_json(config.to_dict())))
        if not changes and record.fingerprint and not fingerprint.same(record.fingerprint, code):
            changes.append(f"what the class {config.model.name} computes")
        changes += [
            f"the {split} clips or their crops"
            for split, crops in (data or {}).items()
            if record.data.get(split) != crops
        ]
        if changes:
            raise UserError(
                "\n  ".join([f"{self} holds another run. This has changed:", *changes])
                + "\nUndo that to resume it, or choose another --workdir."
            )

    @leader_only
    def record_training(self, config: ConfigDict, code: list[float], data: dict[str, str], steps: int) -> None:
        """Once training has been saved, the record stands. A change is added to it, with the step that it began at."""
        if not (record := self._begun()):
            return self._write_record(config, data=data, fingerprint=code)
        done = max(self._saved_steps(), default=0)
        if steps < done:
            raise UserError(
                f"{self} has been trained for {done:,} steps, so it cannot become a run of {steps:,}. "
                "Choose another --workdir."
            )
        before, now = _with_defaults(record), configs.flatten(storage.as_json(config.to_dict()))
        if changed := {key: value for key, value in now.items() if before.get(key) != value}:
            stored = storage.read_json(self.config)
            stored.setdefault("changes", []).append({"step": done, "settings": changed})
            storage.write_json(self.config, stored)
        return None

    @leader_only
    def record_evaluation(self, config: ConfigDict) -> None:
        if not self.record():
            self._write_record(config, data={})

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

    def _saved_steps(self) -> list[int]:
        return ocp.utils.checkpoint_steps(storage.absolute(self.checkpoints)) if self.checkpoints.exists() else []

    def _begun(self) -> Record | None:
        record = self.record()
        return record if self._saved_steps() or self.model.exists() else None

    def _write_record(self, config: ConfigDict, **facts: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "config": config.to_dict(), **facts, "versions": versions()}
        storage.write_json(self.config, record)

    def _result(self, stem: str) -> ResultFiles:
        details = self._details / f"{stem}.coverage.csv", self._details / f"{stem}.json"
        return ResultFiles(self._scores / f"{stem}.csv", *details, self._details / f"{stem}.features.npy")
