"""Trains on FaceForensics++ c23, and tests on c40 and under the three perturbations of ReLAF-Net's Figure 7."""

from ml_collections import ConfigDict

from relafjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    perturbed = [
        f"faceforensics/c23+{kind}{level}" for kind in ("saturation", "blur", "blocks") for level in range(1, 6)
    ]
    config.data.test = ",".join(["faceforensics/c23", "faceforensics/c40", *perturbed])
    return config
