"""Trains on FaceForensics++ c23 and tests on unseen datasets, with the subsets of ReLAF-Net's Table 5."""

from ml_collections import ConfigDict

from relafjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.test = "faceforensics/c23,celeb_df_v2,dfdc,dfd/c23"
    config.data.test_subsets = True
    return config
