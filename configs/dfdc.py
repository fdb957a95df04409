"""Trains and tests on DFDC, with 8 frames a clip: 50 would take a terabyte."""

from ml_collections import ConfigDict

from relafjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.train = "dfdc"
    config.data.sampling.frames = 8
    return config
