"""The wavelet paper's recipe, on DFDC as `dfdc` samples it."""

from ml_collections import ConfigDict

from relafjax.config import load


def get_config() -> ConfigDict:
    config = load("in_dataset_wavelet")
    config.data = load("dfdc").data
    return config
