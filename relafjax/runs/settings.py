"""A config as it will be run: with the settings of the model that it starts from, and every model field spelled out."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from relafjax import config as configs
from relafjax.models import registry
from relafjax.runs import saved


def load(name: str, overrides: Mapping[str, Any]) -> ConfigDict:
    return from_parent(configs.load(name, overrides), overrides)


def from_parent(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """With `model.init_from`, that model's architecture and face settings replace the config's, but not `overrides`."""
    if not config.model.init_from:
        return config
    folder = saved.find_folder(config.model.init_from)
    parent = saved.Card.read(folder).config()
    named = None if config.model.name in registry.BUILT_IN else config.model.name
    saved.check_class(folder, parent.model.name, overrides.get("model.name", named), "--config.model.name")
    tree = config.to_dict()
    tree["model"] = parent.model.to_dict() | {"init_from": config.model.init_from}
    tree["data"]["faces"] = parent.data.faces.to_dict()
    return configs.override(ConfigDict(tree), overrides)


def resolve(config: ConfigDict, begun: Mapping[str, Any] | None = None) -> ConfigDict:
    """With the model's own defaults spelled out, so that what is stored still holds if those change.

    `begun` has the fields of a run that is being resumed, which keeps any default that has changed since.
    """
    model_class = registry.find_class(config.model.name)
    given, source = config.model.to_dict(), config.model.pretrained
    if source == "imagenet" and not hasattr(model_class, "load_pretrained"):
        given["pretrained"] = "none"  # There are none to load.
    elif source != "none" and hasattr(model_class, "pretrained_settings") and not config.model.init_from:
        given |= model_class.pretrained_settings(source)
    defaults = registry.defaults(model_class)
    typed = ConfigDict({**config.to_dict(), "model": given | defaults})
    kept = {name: value for name, value in (begun or {}).items() if name in registry.CHANGED_DEFAULTS & defaults.keys()}
    return configs.override(typed, configs.flatten({"model": kept | given}))
