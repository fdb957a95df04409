"""Trains and tests on one dataset: FaceForensics++ c23, unless `data.train` names another."""

from ml_collections import ConfigDict

from relafjax.config import defaults


def get_config() -> ConfigDict:
    return defaults()
