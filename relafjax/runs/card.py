"""A model folder's `model.json`."""

import dataclasses
import hashlib
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax.data.digests import Seen
from relafjax.errors import UserError
from relafjax.runs.threshold import Threshold
from relafjax.runs.upgrades import upgraded
from relafjax.system import storage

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
