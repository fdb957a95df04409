"""A job is one trained model. Its folder is named by what shapes the model, so that all sweeps share it."""

import dataclasses
import re
from typing import Any

from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax.data.names import DatasetName
from relafjax.runs.folder import RunFolder, identity
from relafjax.runs.settings import resolve
from relafjax.system import storage
from relafjax.system.hosts import leader_only

NO_EFFECT = ("train.log_every", "train.checkpoint_every", "train.shards")


def training_settings(config: ConfigDict) -> dict[str, Any]:
    settings = resolve(config).to_dict()
    recipe = configs.flatten({"train": settings["train"], "precision": settings["precision"]})
    return (
        identity(settings)
        | {"data.train": config.data.train}
        | {key: value for key, value in recipe.items() if key not in NO_EFFECT}
    )


def job_name(config: ConfigDict) -> str:
    settings, defaults = training_settings(config), configs.flatten(configs.defaults().to_dict())
    words = [
        config.model.name,
        settings.get("model.variant", ""),
        DatasetName.parse(config.data.train)._replace(source=""),
        config.data.methods,
    ]
    readable = "-".join(re.sub(r"\W+", "_", str(word))[-40:].strip("_") for word in words if word != "")
    # Leaving out the defaults keeps the name when a later version adds a key.
    changed = {key: value for key, value in settings.items() if value != defaults.get(key)}
    return f"{readable}-seed{config.seed}-{storage.digest(changed)[:6]}"


@dataclasses.dataclass
class Job:
    folder: RunFolder
    config: ConfigDict
    tests: list[str] = dataclasses.field(default_factory=list)

    def tested(self) -> dict[str, str]:
        """For each test set that is done, a digest of the files that the model was trained and tested on."""
        path = self.folder.tested
        return storage.read_json(path) if path.exists() else {}

    @leader_only
    def mark_tested(self, digests: dict[str, str]) -> None:
        storage.write_json(self.folder.tested, self.tested() | digests)
