"""A run's folder: who may write to it, and which configs may carry on in it."""

import contextlib
import importlib.metadata
import logging
import platform
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax import hosts, locks, storage
from relafjax.errors import UserError

FORMAT_VERSION = 1
LIBRARIES = ("relafjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "tensorflow-datasets", "numpy")
OUTPUTS = ("model", "scores", "details", "metrics.json", "report.html")
# What makes a run the run that it is. The rest, such as its length, its mesh and its test sets, may change.
IDENTITY = ("seed", "model.", "data.", "train.batch_size")
NOT_IDENTITY = ("data.test", "data.records", "data.workers", "data.beam")

log = logging.getLogger(__name__)


@contextlib.contextmanager
def claimed(folder: epath.Path) -> Iterator[None]:
    def refuse() -> None:
        raise UserError(f"Another run is using {folder}. Wait for it, or choose another folder.")

    with contextlib.ExitStack() as stack:
        hosts.on_leader(lambda: stack.enter_context(locks.held(folder, refuse)))
        yield


def identity(settings: dict[str, Any]) -> dict[str, Any]:
    flat = configs.flatten(settings)
    return {key: value for key, value in flat.items() if key.startswith(IDENTITY) and not key.startswith(NOT_IDENTITY)}


def check_resumable(folder: epath.Path, config: ConfigDict, data: dict[str, str] | None = None) -> None:
    """Refuses to mix two runs. `data` identifies the training and validation crops, once they are known."""
    stored = read_config(folder)
    if not stored or (not any(folder.glob("checkpoints/[0-9]*/progress")) and not (folder / "model").exists()):
        if any((folder / name).exists() for name in OUTPUTS):
            raise UserError(f"{folder} holds files that are not a training run's. Choose another --workdir.")
        return
    # A key that this version added has its default in an older run.
    before = identity(configs.defaults().to_dict()) | identity(stored["config"])
    changes = configs.differences(before, identity(storage.as_json(config.to_dict())))
    changes += [
        f"the {split} clips or their crops" for split in data or () if stored["data"].get(split) != (data or {})[split]
    ]
    if changes:
        raise UserError(
            "\n  ".join([f"{folder} holds a run with another model or other data. This has changed:", *changes])
            + "\nUndo that to resume it, or choose another --workdir."
        )


def read_config(folder: epath.Path) -> dict[str, Any]:
    """Empty if there is none."""
    path = folder / "config.json"
    if not path.exists():
        return {}
    with contextlib.suppress(ValueError, TypeError, KeyError):
        stored = storage.read_json(path)
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer relafjax. Upgrade to use it.")
        return {key: stored[key] for key in ("config", "data")}
    raise UserError(f"{path} is not relafjax's, or is damaged. Choose another folder.")


def write_config(folder: epath.Path, config: ConfigDict, data: dict[str, str]) -> None:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    facts = {"format_version": FORMAT_VERSION, "config": config.to_dict(), "data": data, "versions": versions}
    storage.write_json(folder / "config.json", facts)


def set_aside_outputs(folder: epath.Path) -> None:
    """Keeps a model that a better one is about to replace, with its results."""
    place = folder / "superseded" / uuid.uuid4().hex[:6]
    for name in reversed(OUTPUTS):  # The model goes last, so that a kill here is made good on restart.
        if (folder / name).exists():
            storage.move(folder / name, place / name)
    log.info("The earlier model and its results are now in %s", place)
