"""Trains and validates on one FaceForensics++ method, `data.methods`, and tests on each of the four."""

from ml_collections import ConfigDict

from relafjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.methods = "Deepfakes"
    return config
