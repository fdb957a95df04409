"""Settings that an earlier format version stored, as this version spells them."""

from typing import Any


def upgraded(settings: dict[str, Any], version: int) -> dict[str, Any]:
    """`settings` are flat, as in `{"model.name": "vit"}`."""
    settings = dict(settings)
    if version == 1:
        if settings.get("model.name") == "vit":
            settings.pop("model.cudnn", None)  # The trial of the kernels decides.
            settings["model.normalise"] = True
        if settings.get("model.name") == "xception":
            settings["model.convention"] = "keras"
        if settings.get("model.name") == "wavelet_csa":
            settings["model.stem_epsilon"] = 1e-3  # Keras's, as in every other layer
    return settings
