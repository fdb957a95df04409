"""`in_dataset`, with the wavelet paper's network and batch size."""

from ml_collections import ConfigDict

from relafjax.config import load


def get_config() -> ConfigDict:
    return load("in_dataset", {"model.name": "wavelet_csa", "train.batch_size": 64})
