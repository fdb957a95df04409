"""A model folder: `model.json`, and the weights as an Orbax checkpoint. Nothing in it is ever run as code."""

import dataclasses
import hashlib
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util
from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax.data.digests import Seen
from relafjax.data.names import DatasetName
from relafjax.errors import UserError, first_line
from relafjax.models import contract, fingerprint, registry
from relafjax.runs.folder import RunFolder
from relafjax.runs.threshold import Threshold
from relafjax.runs.upgrades import upgraded
from relafjax.system import hosts, runtime, storage

FORMAT_VERSION = 2
CARD_FILE = "model.json"  # written last, so its presence says that the weights are whole
SEEN_FILE = "seen.bin"  # the sorted 64-bit digests of the files that it was trained and validated on
# No other key is written or obeyed: some say where to write, or what to run.
STORED_KEYS = ("model.", "data.faces.", "data.sampling.", "data.test_subsets", "data.methods", "data.train")


@dataclasses.dataclass(frozen=True)
class Card:
    """All that is stored beside the weights.

    Attributes:
        settings: The config keys that it was trained under, flat, without any that name a local path.
        training: The step, the validation AUC, what it has seen, a fingerprint of a user's own class, and the
            reasons, if any, why its results do not compare with published ones.
    """

    settings: dict[str, Any]
    threshold: Threshold
    training: dict[str, Any]
    checksum: str

    def seen(self, folder: epath.Path) -> Seen:
        """What the weights in this folder have learnt from."""
        datasets = [*self.training.get("earlier_datasets", []), self.training["dataset"]]
        if "seen" not in self.training:
            return Seen(datasets, is_complete=False)
        content = (folder / SEEN_FILE).read_bytes() if (folder / SEEN_FILE).exists() else b"gone"
        if hashlib.sha256(content).hexdigest() != self.training["seen"]["checksum"]:
            raise UserError(f"{folder / SEEN_FILE} is missing or damaged.")
        return Seen(datasets, np.frombuffer(content, "<u8"), self.training["seen"]["is_complete"])

    def config(self) -> ConfigDict:
        if foreign := [key for key in self.settings if not key.startswith(STORED_KEYS)]:
            raise UserError(f"The model's {CARD_FILE} sets {foreign[0]}, which a model may not.")
        return configs.override(configs.defaults(), self.settings)

    def write(self, folder: epath.Path, kind: str) -> None:
        fields = {**dataclasses.asdict(self), "threshold": self.threshold._asdict()}
        storage.write_json(folder / CARD_FILE, {"format_version": FORMAT_VERSION, "format": kind, **fields})

    @classmethod
    def read(cls, folder: epath.Path) -> "Card":
        try:
            fields = storage.read_json(folder / CARD_FILE)
            if (version := fields["format_version"]) > FORMAT_VERSION:
                raise UserError(f"{folder} has format version {version}, which needs a newer relafjax.")
            if fields["format"] != "orbax":
                raise UserError(
                    f"{folder} is a {fields['format']} export, which runs with JAX alone: see docs/scoring.md."
                )
            numbers = {"rule": 1, "score": None} | fields["threshold"]
            threshold = Threshold(**{name: number + 0 for name, number in numbers.items()})
            return cls(upgraded(fields["settings"], version), threshold, dict(fields["training"]), fields["checksum"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{folder / CARD_FILE} is damaged ({type(error).__name__}: {error}).") from error


@dataclasses.dataclass(frozen=True)
class SavedModel:
    card: Card
    variables: contract.Variables  # NumPy arrays
    seen: Seen = dataclasses.field(default_factory=Seen)

    def build(self, precision: str = "auto") -> nn.Module:
        return registry.build(self.card.config().model.to_dict(), runtime.compute_dtype(precision))

    def save(self, folder: epath.Path) -> None:
        """Every host calls this."""
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(storage.absolute(folder) / "weights", self.variables, force=True)
        self._write_rest(folder)

    @hosts.leader_only
    def _write_rest(self, folder: epath.Path) -> None:
        if "seen" in self.card.training:
            storage.write_bytes(folder / SEEN_FILE, _bytes(self.seen))
        self.card.write(folder, "orbax")

    @classmethod
    def load(cls, path: epath.PathLike, model_class: str | None = None) -> "SavedModel":
        folder = find_folder(path)
        card = Card.read(folder)
        config = card.config()
        check_class(folder, config.model.name, model_class, "--model_class or relafjax.load's model_class")
        shapes = contract.shapes(registry.build(config.model.to_dict()), config.model.size)
        target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)
        try:
            with ocp.StandardCheckpointer() as checkpointer:
                variables = checkpointer.restore(storage.absolute(folder) / "weights", target)
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise UserError(
                f"The weights in {folder} are damaged, or do not fit {config.model.name}: {first_line(error)}"
            ) from error
        if checksum(variables) != card.checksum:
            raise UserError(f"The weights in {folder} are damaged: their checksum differs from {CARD_FILE}'s.")
        if jax.tree.map(np.shape, variables) != jax.tree.map(np.shape, target):
            raise UserError(f"The weights in {folder} do not fit the model that {CARD_FILE} describes.")
        if (stored := card.training.get("fingerprint")) and not fingerprint.same(stored, fingerprint_of(config, False)):
            raise UserError(
                f"The class {config.model.name} computes something else than when the model in {folder} was trained, "
                "so these weights would give wrong scores. Undo the edit, or train anew."
            )
        return cls(card, variables, card.seen(folder))


def provenance(seen: Seen) -> dict[str, Any]:
    """For a `Card`'s `training`."""
    files = {"checksum": hashlib.sha256(_bytes(seen)).hexdigest(), "is_complete": seen.is_complete}
    return {"dataset": seen.datasets[-1], "earlier_datasets": seen.datasets[:-1], "seen": files}


def fingerprint_of(config: ConfigDict, train: bool) -> list[float]:
    """Empty for a built-in model, whose code never changes what stored weights mean."""
    if config.model.name in registry.BUILT_IN:
        return []
    return fingerprint.fingerprint(registry.build(config.model.to_dict()), config.model.size, train)


def _bytes(seen: Seen) -> bytes:
    return seen.files.astype("<u8").tobytes()


def portable_settings(config: ConfigDict) -> dict[str, Any]:
    """What a model needs of its config, with nothing that gives away where its files lay."""
    settings = {key: value for key, value in configs.flatten(config.to_dict()).items() if key.startswith(STORED_KEYS)}
    settings["data.train"] = str(DatasetName.parse(config.data.train).anywhere())
    return settings | {key: _last_part(settings[key]) for key in ("model.pretrained", "model.init_from")}


def _last_part(source: str) -> str:
    """Of a path, or of a name on the hub with its revision, which may have slashes."""
    name, at, revision = source.partition("@refs/")
    return epath.Path(name).name + at + revision


@hosts.leader_only
def make_room(folder: RunFolder, weights: str) -> bool:
    """Whether the run has yet to save the weights with this checksum. Any others are set aside, with their results."""
    if (folder.model / CARD_FILE).exists():
        if Card.read(folder.model).checksum == weights:
            return False
        folder.set_aside_outputs()
    return True


def checksum(variables: contract.Variables) -> str:
    digest = hashlib.sha256()
    for name, value in sorted(traverse_util.flatten_dict(variables, sep="/").items()):
        digest.update(name.encode())
        digest.update(value.tobytes())
    return digest.hexdigest()


def find_folder(path: epath.PathLike) -> epath.Path:
    """The model's own folder, given it or its run's."""
    run = RunFolder(path)
    folder = run.path
    for candidate in (folder, run.model):
        if (candidate / CARD_FILE).exists():
            return candidate
    if run.checkpoints.exists():
        raise UserError(
            f"The run in {folder} has not finished, so it has no model yet. Repeat its command to resume it."
        )
    raise UserError(
        f"{folder} is neither a run's folder nor a model: it has no {CARD_FILE}."
        if folder.exists()
        else f"There is no model folder {folder}."
    )


def check_class(folder: epath.Path, stored: str, named: str | None, option: str) -> None:
    """`option` is how the user can name a class."""
    if named and named != stored:
        raise UserError(f"{folder} holds a model of the class {stored!r}, not {named}.")
    if stored not in registry.BUILT_IN and not named:
        raise UserError(
            f"{folder} needs the class {stored!r}, and importing it would run its code. If you trust that code, name "
            f"the class yourself, with {option}."
        )
