"""The wavelet paper's Table 4: trains on FaceForensics++ raw, and tests on four whole unseen datasets."""

from ml_collections import ConfigDict

from relafjax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.model.name = "wavelet_csa"
    config.data.train = "faceforensics/raw"
    config.data.test = "celeb_df_v2,dfdc,dfdc_preview,dfd/raw"
    config.train.batch_size = 64
    return config
