"""The wavelet paper's Table 4: trains on FaceForensics++ raw, and tests on four whole unseen datasets."""

from ml_collections import ConfigDict

from relafjax.config import load


def get_config() -> ConfigDict:
    config = load("in_dataset_wavelet")
    config.data.train = "faceforensics/raw"
    config.data.test = "celeb_df_v2,dfdc,dfdc_preview,dfd/raw"
    return config
